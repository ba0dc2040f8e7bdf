"""Where a job runs, how much memory it has there, and how data gets to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")
# A job of fewer operations takes the CPU less time than opening a CUDA context.
CUDA_MIN_FLOPS = 1e11


def choose_device(requested: Any, X: Any, flops: float, n_bytes: float) -> torch.device:
    """Resolve `device` for a job of `flops` operations that must hold `n_bytes` on it."""
    if requested != "auto":
        return _named_device(requested)
    if isinstance(X, torch.Tensor):
        return X.device
    if flops >= CUDA_MIN_FLOPS and torch.cuda.is_available():
        device = _named_device("cuda")
        if n_bytes < usable_memory(device) / 2:
            return device
    return CPU


def device_of(X: Any) -> torch.device:
    return X.device if isinstance(X, torch.Tensor) else CPU


def prediction_device(fitted_on: str, X: Any, flops: float) -> torch.device:
    """The device of a tensor, else the one of the fit if it is here and the job is large."""
    if isinstance(X, torch.Tensor):
        return X.device
    if flops >= CUDA_MIN_FLOPS / 100 and (device := torch.device(fitted_on)).type == "cuda":
        return device if device.index < torch.cuda.device_count() else CPU
    return CPU


def _named_device(name: Any) -> torch.device:
    try:
        probe = torch.zeros(1, dtype=torch.float64, device=name)
        probe.item()
    # Each missing backend fails in its own way.
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={name!r} is not available: {str(error).splitlines()[0]}. "
            "Use device='auto' or 'cpu'."
        ) from error
    return probe.device


def usable_memory(device: torch.device) -> float:
    """Bytes free on a CUDA device, or installed in the host where the system tells."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if os.name != "posix":
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_memory(n_bytes: float, device: torch.device, remedy: str) -> None:
    """Refuse a job that cannot fit, before anything is allocated."""
    if n_bytes > (usable := usable_memory(device)):
        raise MemoryError(
            f"This fit needs about {n_bytes / 1e9:,.1f} GB of memory on {device}, "
            f"which has {usable / 1e9:,.1f} GB. {remedy}"
        )


def is_out_of_memory(error: Exception) -> bool:
    """torch's CPU allocator raises a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "CPUAllocator" in str(error)


def to_tensor(values: Any, device: torch.device = CPU) -> torch.Tensor:
    """View an array as a tensor on `device`, copying only what torch cannot view."""
    if isinstance(values, torch.Tensor):
        return values.to(device)
    if not viewable(values):
        native = values.dtype.newbyteorder("=") if values.itemsize <= 8 else np.float64
        values = np.array(values, dtype=native, order="C")
    # DLPack shares a read-only array, where from_numpy warns about it.
    tensor = torch.from_numpy(values) if values.flags.writeable else torch.from_dlpack(values)
    if device.type == "cuda":
        # The copy overlaps the device's work, and torch reuses the pinned buffer after it.
        pinned = torch.empty_like(tensor, pin_memory=True)  # dense, where pin_memory keeps gaps
        return pinned.copy_(tensor).to(device, non_blocking=True)
    return tensor.to(device)


def empty_matrix(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, by_column: bool
) -> torch.Tensor:
    """On the CPU it comes from NumPy, whose huge pages fill several times faster than torch's."""
    if by_column:
        return empty_matrix(shape[::-1], dtype, device, False).T
    if device != CPU:
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(shape, f"f{dtype.itemsize}"))


def viewable(array: np.ndarray) -> bool:
    """Whether torch can share the array's memory."""
    size = array.itemsize
    regular = all(stride >= 0 and stride % size == 0 for stride in array.strides)
    return regular and size <= 8 and array.dtype.isnative and array.flags.aligned


@contextmanager
def own_torch_modes() -> Iterator[None]:
    """Set aside the caller's autograd and autocast modes, in this thread only."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield
