"""A user's module as its class and NumPy arrays, for pickles."""

import copy
import pickle
from collections import OrderedDict
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .._data.device import CPU
from .arrays import as_arrays, as_tensors
from .blueprint import Recipe, copy_module, moved, plain_data, set_buffers, tensors_of


def store_module(module: nn.Module, recipe: Recipe | None) -> dict[str, Any]:
    """Store a class's module as its recipe, and a function's module whole if that can be pickled.

    Loading runs the recipe, and a function may read files that are gone by then.
    """
    if recipe is None:
        return store_whole(module)
    if isinstance(getattr(recipe.factory, "func", recipe.factory), type):
        return store_built(module, recipe)
    whole = store_whole(module)
    try:
        pickle.dumps(whole["skeleton"])
    # Lambdas and parametrized layers each refuse in their own way.
    except (AttributeError, pickle.PicklingError, RuntimeError):
        return store_built(module, recipe)
    return whole


def store_built(module: nn.Module, recipe: Recipe) -> dict[str, Any]:
    """The recipe and what training has changed, as torch advises: the class may change later."""
    state = module.state_dict()
    return {
        "recipe": tuple(recipe),
        "state": as_arrays(dict(state)),
        "buffers": as_arrays(dict(module.named_buffers())),
        "frozen": [name for name, each in module.named_parameters() if not each.requires_grad],
        "data": [(*key, as_arrays(value)) for key, value in plain_data(module).items()],
    }


def store_whole(module: nn.Module) -> dict[str, Any]:
    """A copy of the module, with a record of arrays in the place of each tensor."""
    records = {id(each): _record(each) for each in tensors_of(module)}
    return {"records": list(records.values()), "skeleton": copy_module(module, records)}


def _record(tensor: Tensor) -> dict[str, Any]:
    """`values` is None for a lazy tensor, and `trains` is None for one that is no parameter."""
    trains = tensor.requires_grad if isinstance(tensor, nn.Parameter) else None
    # Recurrent layers take weak references to their weights, which a plain dict refuses.
    return OrderedDict(values=None if is_lazy(tensor) else as_arrays(tensor), trains=trains)


def restore_module(stored: dict[str, Any]) -> nn.Module:
    if "skeleton" in stored:
        tensors = {id(record): _tensor(**record) for record in stored["records"]}
        return copy.deepcopy(stored["skeleton"], tensors)
    module = moved(Recipe(*stored["recipe"]).build(), CPU).float().eval()
    set_buffers(module, as_tensors(stored["buffers"]))
    module.load_state_dict(as_tensors(stored["state"]))
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(name not in stored["frozen"])
    for path, name, value in stored["data"]:
        setattr(module.get_submodule(path), name, as_tensors(value))
    return module


def _tensor(values: Any, trains: bool | None) -> Tensor:
    if values is None:
        if trains is None:
            return nn.UninitializedBuffer()
        return nn.UninitializedParameter(requires_grad=trains)
    return as_tensors(values) if trains is None else nn.Parameter(as_tensors(values), trains)
