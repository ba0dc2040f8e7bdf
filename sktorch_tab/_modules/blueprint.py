"""Make a user's module as often as training and loading need it, always with the same start."""

import copy
import inspect
from collections.abc import Callable, Iterator
from itertools import chain
from numbers import Number
from typing import Any, NamedTuple

import joblib
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .._data.device import CPU
from .._data.memory import is_out_of_memory
from .arrays import as_arrays
from .seeding import seeded_libraries

_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))


class Recipe(NamedTuple):
    factory: Callable[..., nn.Module]
    arguments: dict[str, Any]
    seed: int

    def build(self) -> nn.Module:
        with seeded_libraries(self.seed):
            try:
                module = self.factory(**copy.deepcopy(self.arguments))
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise MemoryError(f"The module does not fit in memory: {error}") from error
                raise
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must give an nn.Module, but gave {type(module).__name__}.")
        return module


class Blueprint(NamedTuple):
    """A module to copy, or a recipe, which also suits modules that cannot be copied."""

    built: list[nn.Module]  # the module to copy, or those from the recipe that are not yet in use
    recipe: Recipe | None = None

    def make(self) -> nn.Module:
        if self.recipe is None:
            module = copy_module(self.built[0])
        else:
            module = self.built.pop() if self.built else self.recipe.build()
        return moved(module, CPU).float()


def blueprint_of(
    source: Any, params: dict[str, Any], sizes: dict[str, int], seed: int
) -> Blueprint:
    """A class or factory is given `params`, and those of the `sizes` that it names."""
    if isinstance(source, nn.Module):
        if isinstance(source, torch.jit.ScriptModule):
            raise TypeError("module cannot be TorchScript. Pass the module that it was made from.")
        if params:
            raise ValueError(
                f"module is an instance, so it cannot be given {list(params)}. Pass its class."
            )
        return Blueprint([source])
    signature = inspect.signature(source)
    arguments = {name: size for name, size in sizes.items() if name in signature.parameters}
    try:
        signature.bind(**arguments | params)
    except TypeError as error:
        raise TypeError(
            f"The module cannot be built: {error}. It is given n_features and n_classes if it has "
            "parameters of those names, and all others must be in module_params."
        ) from error
    recipe = Recipe(source, arguments | params, seed)
    built = [recipe.build(), recipe.build()]
    # A factory that hands out existing layers, or draws from a generator of its own, does not
    # repeat itself. Then the first module is copied instead.
    return Blueprint(built, recipe if _are_twins(*built) else None)


def tensors_of(module: nn.Module) -> Iterator[Tensor]:
    """Parameters, buffers, and tensors that are plain attributes."""
    attributes = (value for part in module.modules() for value in vars(part).values())
    plain = (value for value in attributes if isinstance(value, Tensor))
    return chain(module.parameters(), module.buffers(), plain)


def moved(module: nn.Module, device: torch.device) -> nn.Module:
    """`module.to(device)`, which for some kinds of device would untie shared parameters."""
    first_names = {id(each): name for name, each in module.named_parameters()}
    named = module.named_parameters(remove_duplicate=False)
    ties = [(name, first) for name, each in named if (first := first_names[id(each)]) != name]
    module.to(device)
    for name, first in ties:
        set_tensor(module, name, module.get_parameter(first))
    return module


def set_tensor(module: nn.Module, dotted_name: str, tensor: Tensor) -> None:
    path, _, name = dotted_name.rpartition(".")
    setattr(module.get_submodule(path), name, tensor)


def plain_data(module: nn.Module) -> dict[tuple[str, str], Any]:
    """State that torch does not track, such as a temperature that `forward` anneals."""
    return {
        (path, name): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if name not in _TORCH_ATTRIBUTES and _is_data(value)
    }


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    is_plain = isinstance(value, Number | str | np.ndarray | Tensor | None)
    return is_plain and not isinstance(value, nn.Parameter)


def data_hash(value: Any) -> str:
    return joblib.hash(as_arrays(value))


def set_buffers(module: nn.Module, buffers: dict[str, Tensor]) -> None:
    """In place where that is possible, since layers may share a buffer."""
    present = dict(module.named_buffers())
    for name, values in buffers.items():
        if name in present and not is_lazy(present[name]) and present[name].shape == values.shape:
            present[name].copy_(values)
        else:
            set_tensor(module, name, values)


def _are_twins(first: nn.Module, second: nn.Module) -> bool:
    """Whether they have equal values in memory of their own."""
    return data_hash(plain_data(first)) == data_hash(plain_data(second)) and all(
        a is not b and (is_lazy(a) or (a.data_ptr() != b.data_ptr() and torch.equal(a, b)))
        for a, b in zip(tensors_of(first), tensors_of(second))
    )


def copy_module(module: nn.Module, replacements: dict[int, Any] | None = None) -> nn.Module:
    """A deep copy, with `replacements` for some objects, by their id."""
    # deepcopy refuses lazy buffers, and results such as weight_norm leaves on its layer.
    memo: dict[int, Any] = {
        id(each): nn.UninitializedBuffer() for each in module.buffers() if is_lazy(each)
    }
    memo |= {id(each): each.detach().clone() for each in tensors_of(module) if each.grad_fn}
    return copy.deepcopy(module, memo | (replacements or {}))
