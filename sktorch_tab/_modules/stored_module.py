"""A user's module as its class and NumPy arrays, for pickles."""

import copy
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .._data.matrix import to_numpy
from .blueprint import Recipe, copy_module, set_buffers, tensors_of


def plain_numbers(module: nn.Module) -> dict[tuple[str, str], Any]:
    """State that torch does not track, such as a temperature that `forward` anneals."""
    return {
        (path, name): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, Number)
    }


def store_built(module: nn.Module, recipe: Recipe) -> dict[str, Any]:
    """The recipe and what training has changed, as torch advises: the class may change later."""
    state = module.state_dict()
    return {
        "recipe": tuple(recipe),
        "state": as_arrays(dict(state)),
        "buffers": as_arrays(dict(module.named_buffers())),
        "frozen": [name for name, each in module.named_parameters() if not each.requires_grad],
        "numbers": [(*key, value) for key, value in plain_numbers(module).items()],
    }


def store_whole(module: nn.Module) -> dict[str, Any]:
    """A copy of the module that has a record of each tensor in its place."""
    records = {id(each): _record(each) for each in tensors_of(module)}
    return {"records": list(records.values()), "skeleton": copy_module(module, records)}


def _record(tensor: Tensor) -> dict[str, Any]:
    trains = tensor.requires_grad if isinstance(tensor, nn.Parameter) else None
    return {"values": None if is_lazy(tensor) else as_arrays(tensor), "trains": trains}


def restore_module(stored: dict[str, Any]) -> nn.Module:
    if "skeleton" in stored:
        tensors = {id(record): _tensor(**record) for record in stored["records"]}
        return copy.deepcopy(stored["skeleton"], tensors)
    module = Recipe(*stored["recipe"]).build().float().cpu()
    set_buffers(module, as_tensors(stored["buffers"]))
    module.load_state_dict(as_tensors(stored["state"]))
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(name not in stored["frozen"])
    for path, name, value in stored["numbers"]:
        setattr(module.get_submodule(path), name, value)
    return module


def _tensor(values: Any, trains: bool | None) -> Tensor:
    if values is None:
        return (
            nn.UninitializedBuffer()
            if trains is None
            else nn.UninitializedParameter(requires_grad=trains)
        )
    return as_tensors(values) if trains is None else nn.Parameter(as_tensors(values), trains)


def as_arrays(value: Any) -> Any:
    """Plain containers with a copy of each tensor as an array, if NumPy has its kind."""
    if isinstance(value, Tensor):
        is_plain = value.layout == torch.strided and value.dtype != torch.bfloat16
        return to_numpy(value).copy() if is_plain else value.detach().cpu()
    return _map(as_arrays, value)


def as_tensors(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(np.array(value))
    return _map(as_tensors, value)


def _map(function: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    return [function(item) for item in value] if isinstance(value, list) else value
