"""Tensors in plain containers as NumPy arrays, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data.matrix import to_numpy

_TAG = "__tensor__"


def as_arrays(value: Any) -> Any:
    """A copy. A tensor of a kind that NumPy lacks stays one."""
    if isinstance(value, Tensor):
        is_plain = value.layout == torch.strided and value.dtype != torch.bfloat16
        return {_TAG: to_numpy(value).copy()} if is_plain else value.detach().cpu().clone()
    return _map(as_arrays, value)


def as_tensors(value: Any) -> Any:
    if isinstance(value, dict) and _TAG in value:
        return torch.from_numpy(np.array(value[_TAG]))
    return _map(as_tensors, value)


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(function, value))
    return np.array(value) if isinstance(value, np.ndarray) else value
