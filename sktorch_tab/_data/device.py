"""Where a job runs, and how data gets to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .memory import usable_memory
from .modes import can_use_cuda

CPU = torch.device("cpu")
# A job of fewer operations takes the CPU less time than opening a CUDA context.
CUDA_MIN_FLOPS = 1e11
# A model that was fitted on CUDA has usually opened the context, so less work pays.
CUDA_MIN_PREDICTION_FLOPS = CUDA_MIN_FLOPS / 100
# The share of a GPU's free memory that a job may need. The rest is for data and temporaries.
CUDA_MEMORY_SHARE = 0.5
# A call to an accelerator needs this many times the CPU's values to make up for its launch.
DEVICE_CELLS_RATIO = 64


def choose_device(requested: Any, X: Any, flops: float, n_bytes: float) -> torch.device:
    """Resolve `device` for a job of `flops` operations that must hold `n_bytes` on it."""
    if requested != "auto":
        return _named_device(requested)
    if isinstance(X, torch.Tensor):
        return X.device
    if flops >= CUDA_MIN_FLOPS and can_use_cuda():
        device = _named_device("cuda")
        if n_bytes < CUDA_MEMORY_SHARE * usable_memory(device):
            return device
    return CPU


def device_of(X: Any) -> torch.device:
    return X.device if isinstance(X, torch.Tensor) else CPU


def prediction_device(fitted_on: str, X: Any, flops: float) -> torch.device:
    """A tensor's own device; otherwise the fit's GPU, if it is available and the job is large."""
    if isinstance(X, torch.Tensor):
        return X.device
    if flops >= CUDA_MIN_PREDICTION_FLOPS and (device := torch.device(fitted_on)).type == "cuda":
        return device if can_use_cuda() and device.index < torch.cuda.device_count() else CPU
    return CPU


def _named_device(name: Any) -> torch.device:
    try:
        probe = torch.zeros(1, dtype=torch.float32, device=name)
        probe.item()
    # Each missing backend fails in its own way.
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={name!r} is not available: {str(error).splitlines()[0]}. "
            "Use device='auto' or 'cpu'."
        ) from error
    return probe.device


def has_float64(device: torch.device) -> bool:
    """Whether the device supports float64, which Apple's MPS does not."""
    if device.type in ("cpu", "cuda"):
        return True
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except (RuntimeError, TypeError):
        return False
    return True


def float64_device(device: torch.device) -> torch.device:
    """The device for a job's float64 work: its own if possible, otherwise the CPU."""
    return device if has_float64(device) else CPU


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float64 if has_float64(device) else torch.float32


def multiplies_in_float32(device: torch.device) -> bool:
    """False if the caller has allowed TF32 or bfloat16 in float32 matrix products."""
    backend: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("none", "ieee")


def to_tensor(values: Any, device: torch.device = CPU, dtype: torch.dtype | None = None) -> Tensor:
    """View an array as a tensor on `device`, copying only what torch cannot view."""
    tensor = values if isinstance(values, Tensor) else _view(values)
    if tensor.device == device or not tensor.is_cpu:
        # Move before casting, since the source device may lack the new type.
        return tensor.to(device) if dtype is None else tensor.to(device).to(dtype)
    if device.type != "cuda" or tensor.requires_grad:
        return tensor.to(dtype or tensor.dtype).to(device)
    # A copy from pinned memory overlaps the device's work. `empty_like` gives a dense buffer,
    # whereas `Tensor.pin_memory` would keep the gaps of a strided view.
    pinned = torch.empty_like(tensor, dtype=dtype, pin_memory=True)
    return pinned.copy_(tensor).to(device, non_blocking=True)


def _view(values: np.ndarray) -> Tensor:
    if not viewable(values):
        native = values.dtype.newbyteorder("=") if values.itemsize <= 8 else np.float64
        values = np.array(values, dtype=native, order="C")
    # DLPack shares a read-only array without from_numpy's warning.
    return torch.from_numpy(values) if values.flags.writeable else torch.from_dlpack(values)


def take(values: Tensor, index: Tensor) -> Tensor:
    """`Tensor.take`, which MPS lacks."""
    if values.is_cpu:
        return values.take(index)
    return values.reshape(-1).index_select(0, index.reshape(-1)).view(index.shape)


def fetch(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Copy tensors of one type to arrays in one transfer, so that the host waits only once."""
    if tensors[0].is_cpu:
        return [each.numpy() for each in tensors]
    flat = torch.cat([each.flatten() for each in tensors]).cpu()
    parts = flat.split([each.numel() for each in tensors])
    return [part.view(each.shape).numpy() for part, each in zip(parts, tensors)]


def at_once(n_cells: int, device: torch.device) -> int:
    """How many values to process at a time on the device, given `n_cells` for the CPU."""
    return n_cells if device.type == "cpu" else DEVICE_CELLS_RATIO * n_cells


def empty_matrix(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, by_column: bool
) -> torch.Tensor:
    """On the CPU, NumPy allocates it: its huge pages fill several times faster than torch's."""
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
