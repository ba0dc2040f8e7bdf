"""How much memory a job may take."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

PROC, CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")
# The fields of /proc/self/statm that count all mapped pages, and those of data.
STATM_SIZE, STATM_DATA = 0, 5


def usable_memory(device: torch.device) -> float:
    """The free bytes of a CUDA device, or the host's memory within container and `ulimit` caps."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if os.name != "posix":
        return math.inf
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if sys.platform != "linux":
        return installed
    return min(installed, _container_limit(), _room_under_ulimit())


@cache
def _container_limit() -> float:
    """The lowest memory limit of this process's control group and its ancestors."""
    files = []
    with suppress(OSError):
        for line in (PROC / "cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            own = Path(group.lstrip("/"))
            for each in (own, *own.parents):
                if not controllers:  # version 2
                    files.append(CGROUPS / each / "memory.max")
                elif "memory" in controllers.split(","):
                    files.append(CGROUPS / "memory" / each / "memory.limit_in_bytes")
    limits = [math.inf]
    for file in files:
        with suppress(OSError, ValueError):  # "max" is no limit
            limits.append(int(file.read_text()))
    return min(limits)


def _room_under_ulimit() -> float:
    """`ulimit -v` and `-d` count what is mapped already, and torch alone maps gigabytes."""
    import resource

    room = math.inf
    for kind, field in ((resource.RLIMIT_AS, STATM_SIZE), (resource.RLIMIT_DATA, STATM_DATA)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            n_pages = int((PROC / "statm").read_text().split()[field])
            room = min(room, limit - n_pages * resource.getpagesize())
    return room


def require_memory(n_bytes: float, device: torch.device, remedy: str) -> None:
    """Refuse a job that cannot fit, before anything is allocated."""
    if n_bytes > (usable := usable_memory(device)):
        raise MemoryError(
            f"This fit needs about {n_bytes / 1e9:,.1f} GB of memory on {device}, "
            f"which has {usable / 1e9:,.1f} GB. {remedy}"
        )


def is_out_of_memory(error: Exception) -> bool:
    # Torch's CPU allocator raises a plain RuntimeError, so only its message tells.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "CPUAllocator" in str(error)
