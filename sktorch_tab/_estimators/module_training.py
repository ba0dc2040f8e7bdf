"""What a user's module asks of gradient training, and what it keeps of the result."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial as bind
from typing import Any

import numpy as np
from torch import nn

from .._modules import probe
from .._modules.blueprint import Recipe, blueprint_of, copy_module
from .._modules.module_network import ModuleNetwork, Output
from .._modules.scaler import Scaler, cells_left_out
from .._modules.stored_module import restore_module, store_module
from .._problem.loss import base_rates, loss_of
from .._training.plan import Fold, Footprint, Outcome, Setting, UserCode
from .._training.torch_optimizer import optimizer_arguments
from .batch import FitInput
from .gradient import Prepared, make_fold
from .importances import with_importances
from .input_stage import cross_fitted
from .module_input import module_stage
from .network_training import (
    NetworkState,
    decayed_setting,
    plan_and_split,
    with_row_counts,
)
from .raw_input import read_training
from .samples import Samples
from .validation import read_validation

DEFAULT_MOMENTUM = 0.9
# How far a bias can move early in training at the default rate, in logits. An empirical value.
BIAS_REACH = 1.5


@dataclass(frozen=True)
class ModuleState(NetworkState):
    _scaler_: Scaler | None = None
    _output_: Output | None = None
    # The recipe builds `module_` again. It is valid while repr(module_) still equals `_printed_`.
    _recipe_: Recipe | None = None
    _printed_: str | None = None
    _asked_for_: str | None = None  # the parameters that continued training must not change
    _trained_: list[str] | None = None  # the parameters that the optimizer's state is for

    @property
    def recipe(self) -> Recipe | None:
        return self._recipe_ if self._printed_ == repr(self.module_) else None


def prepare(
    model: Any, state: ModuleState, given: FitInput, partial: bool, n_models: int
) -> Prepared:
    solver, make_optimizer = _solver(model)
    state, data = read_training(model, state, given, is_stream=partial)
    valid = read_validation(model, state, given, data)
    stage = module_stage(model, state, data, partial)
    state = replace(stage.state, _scaler_=stage.scaler)
    start = _new if state.module_ is None else _continued
    state, network, user = start(model, state, data)

    # A callback may unfreeze any parameter.
    named = network.module.named_parameters()
    trained = [
        n for n, p in named if p.requires_grad or (model.callbacks and p.is_floating_point())
    ]
    if not trained:
        raise ValueError("The module has no parameter to train: none has requires_grad=True.")
    if trained != state._trained_:
        state = replace(state, _trained_=trained, _optimizer_=None)
    network = replace(network, trained=trained)
    # The module's batches are dense, whatever X is.
    size = Footprint(1, network.n_parameters, network.row_cells + cells_left_out(data.X))
    plan, train, held = plan_and_split(model, state, (data, valid), size, solver, partial, n_models)
    splits = cross_fitted(train, data, stage.earlier), held
    fold = make_fold(state, network, splits, plan, partial)
    fold.user = replace(user, criterion=model.criterion, make_optimizer=make_optimizer)
    is_protected = model.solver == "auto" and not make_optimizer
    return Prepared(with_row_counts(state, data, partial, is_protected), fold, plan)


def _solver(model: Any) -> tuple[str, Callable[..., Any] | None]:
    if (kind := model.optimizer) is None:
        return "adamw" if model.solver == "auto" else model.solver, None
    if model.solver != "auto":
        raise ValueError(f"optimizer takes the place of solver={model.solver!r}. Remove one.")
    arguments = optimizer_arguments(kind, model.lr, model.weight_decay, model.momentum)
    return repr(getattr(kind, "func", kind)), bind(kind, **arguments)


def _example_rows(data: Samples) -> np.ndarray:
    rows = data.targets.weighted_rows
    return rows[np.arange(probe.N_ROWS) * len(rows) // probe.N_ROWS]


def _asked_for(model: Any) -> str:
    """The parameters that define the module, as text, which still compares equal after a pickle."""
    columns, params = model.passthrough_features, sorted((model.module_params or {}).items())
    module = getattr(model.module, "__qualname__", model.module)
    printed = repr([module, params, model.output, None if columns is None else list(columns)])
    return re.sub(r" at 0x\w+", "", printed)


def _new(model: Any, state: Any, data: Samples) -> tuple[ModuleState, ModuleNetwork, UserCode]:
    scaler, loss, seed = state._scaler_, loss_of(data.targets), state._seed_
    example = scaler.dense_features(data.X[_example_rows(data)])
    sizes = {"n_features": scaler.width, "n_classes": loss.n_classes}
    blueprint = blueprint_of(model.module, model.module_params or {}, sizes, seed)

    def make() -> nn.Module:
        return probe.initialize_lazy_layers(blueprint.make(), example, seed)

    module, output = make(), probe.probe(make(), example, loss, model.output == "probabilities")
    state = replace(state, _output_=output, _asked_for_=_asked_for(model))
    state = replace(state, _recipe_=blueprint.recipe, _printed_=repr(module))
    return state, ModuleNetwork(scaler, module, loss, output), UserCode(make, example)


def _continued(
    model: Any, state: Any, data: Samples
) -> tuple[ModuleState, ModuleNetwork, UserCode]:
    if _asked_for(model) != state._asked_for_:
        raise ValueError(
            "module, module_params, output and passthrough_features cannot change while training "
            "continues. Call fit with warm_start=False to start afresh."
        )
    # Training works on a new module, so that a failure leaves the fitted one as it is.
    make = bind(copy_module, state.module_)
    if recipe := state.recipe:
        make = bind(restore_module, store_module(state.module_, recipe))
    example = state._scaler_.dense_features(data.X[_example_rows(data)])
    network = ModuleNetwork(state._scaler_, state.module_, loss_of(data.targets), state._output_)
    return state, network, UserCode(make, example)


def setting(model: Any, prepared: Prepared) -> Setting:
    momentum = DEFAULT_MOMENTUM if model.momentum is None else model.momentum
    if model.optimizer is not None:
        return Setting(model.lr, momentum)
    setting = decayed_setting(model, prepared.plan.solver, momentum, prepared.state.chunk_share)
    if model.solver == "auto" and not prepared.state._n_chunk_rows_:
        setting.rate_factor = _bias_factors(prepared.fold)
    return setting


def _bias_factors(fold: Fold) -> Any:
    """The MLP starts at the base rates. A module's last bias must get there, so it steps faster."""
    network, distance = fold.network, np.abs(base_rates(fold.train.targets)).max()
    sizes = [parameter.numel() for parameter in network.parameters()]
    names = zip(network.trained, sizes)
    is_bias = [name.endswith("bias") and size == network.loss.n_logits for name, size in names]
    if distance <= BIAS_REACH or not any(is_bias):
        return 1.0
    factors = np.ones(len(sizes))
    factors[np.flatnonzero(is_bias)[-1]] = (distance / BIAS_REACH) ** 2
    return np.repeat(factors, sizes)


def adopt(prepared: Prepared, outcome: Outcome, explain: bool) -> ModuleState:
    state, n_epochs = prepared.state, len(outcome.history)
    if explain:
        network = replace(prepared.fold.network, module=outcome.module)
        state = with_importances(state, network, prepared.fold, n_epochs)
    return replace(state, module_=outcome.module, n_iter_=n_epochs)
