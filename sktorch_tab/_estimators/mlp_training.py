"""What the MLP asks of gradient training, and what it keeps of the result."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._columns.encoding import sources_of
from .._columns.numbers import Number
from .._modules.network import Layout, Network
from .._modules.sensitivity import column_effects
from .._problem.loss import loss_of
from .._problem.penalty import Penalty
from .._training.callbacks import stop_training
from .._training.optimizer import spread_moments
from .._training.plan import Footprint, Outcome, Plan, Setting
from . import mlp_recipe as recipe
from .batch import FitInput
from .gradient import Prepared, Samples, make_fold, plan_training, read_validation, split_rows
from .input_stage import cross_fitted, first_stage, next_stage
from .raw_input import RawInputState, read_training

# A training row costs about three predictions, so this is under 2% of a fit.
IMPORTANCE_ROWS_PER_TRAINING_ROW = 0.05


@dataclass(frozen=True)
class NetworkState(RawInputState):
    module_: Network | None = None
    feature_importances_: np.ndarray | None = None
    feature_directions_: np.ndarray | None = None
    # After a whitened fit, its rows, and those of the chunks since.
    _n_fit_rows_: int | None = None
    _n_chunk_rows_: int | None = None


def prepare(
    model: Any, state: NetworkState, given: FitInput, partial: bool, n_models: int
) -> Prepared:
    state, data = read_training(model, state, given, is_stream=partial)
    valid = read_validation(model, state, given)
    widths, is_embedded = _widths(model, data), model.embedding is not None
    if previous := state.module_:
        _require_same_shape(model, previous, widths)
        layout = previous.layout
        stage = next_stage(state, data, previous.scaler, (layout.embedding or [0])[0])
    else:
        stage = first_stage(state, data, is_robust=is_embedded)
        embedding = recipe.embedding_shape(stage.n_continuous)
        layout = Layout(
            widths, model.activation, embedding, is_embedded, data.targets.is_multilabel
        )
    state = stage.state

    fraction, n_rows = model.validation_fraction, len(data.targets.weighted_rows)
    if fraction == "auto":
        fraction = recipe.validation_fraction(n_rows)
    stops_early = model.early_stopping
    if stops_early == "auto":
        can_validate = valid is not None or recipe.can_hold_out(data, fraction)
        stops_early = can_validate and not partial and not stop_training(model.callbacks)
    size = _footprint(model.n_estimators, stage.scaler.width, layout)
    plan = _plan(model, state, data, size, partial, n_models)
    plan = replace(plan, patience=model.n_iter_no_change if stops_early else None)
    train, held_out = split_rows(model, data, valid, plan, model.n_estimators, float(fraction))

    if previous:
        network, spread = previous.with_scaler(stage.scaler)
        state = replace(state, _optimizer_=spread_moments(state._optimizer_, spread))
    else:
        network = Network(stage.scaler, model.n_estimators, layout)
        recipe.initialize(network, data, train.rows, stage.state._unscaled_, plan.seed)
    splits = cross_fitted(train, data, stage.earlier), held_out
    fold = make_fold(state, network, splits, plan, partial)
    if plan.solver == "whitened":
        fold.variety = recipe.variety(network, data.evidence.sum())
    if partial:
        state = replace(state, _n_chunk_rows_=(state._n_chunk_rows_ or 0) + n_rows)
    else:
        state = replace(state, _n_fit_rows_=n_rows if fold.variety else None, _n_chunk_rows_=None)
    return Prepared(state, fold, plan)


def _widths(model: Any, data: Samples) -> list[int]:
    hidden = model.hidden_layer_sizes
    if isinstance(hidden, str):
        hidden = recipe.hidden_layers(len(data.targets.classes))
    return [*map(int, np.atleast_1d(hidden)), loss_of(data.targets).n_logits]


def _require_same_shape(model: Any, network: Network, widths: list[int]) -> None:
    layout = network.layout
    fitted = (layout.widths, layout.activation, network.n_members, network.scaler.soft_clip)
    if fitted != (widths, model.activation, model.n_estimators, model.embedding is not None):
        raise ValueError(
            "hidden_layer_sizes, activation, n_estimators and embedding cannot change while "
            "training continues. Call fit with warm_start=False to start afresh."
        )


def _footprint(n_members: int, n_features: int, layout: Layout) -> Footprint:
    n_columns, n_ramps, n_functions = layout.embedding or (0, 0, 0)
    sizes = [n_features + n_columns * n_functions, *layout.widths]
    n_parameters = sum(math.prod(pair) for pair in pairwise(sizes))
    return Footprint(n_members, n_parameters, sum(sizes) + n_columns * n_ramps)


def _plan(
    model: Any, state: NetworkState, data: Samples, size: Footprint, partial: bool, n_models: int
) -> Plan:
    n_rows, solver = len(data.targets.weighted_rows), model.solver
    if solver == "auto":
        # Whitening needs more batches than a chunk may have.
        solver = "adamw" if partial or model.embedding is None else "whitened"
    batch = recipe.batch_size(n_rows) if model.batch_size == "auto" else model.batch_size
    n_epochs = recipe.n_epochs(n_rows) if model.max_iter == "auto" else int(model.max_iter)
    return plan_training(model, state, data.X, size, solver, batch, n_epochs, partial, n_models)


def setting(model: Any, prepared: Prepared) -> Setting:
    state, solver = prepared.state, prepared.plan.solver
    decay = recipe.WEIGHT_DECAY[solver] if model.weight_decay is None else model.weight_decay
    # Steps at the full rate would undo a fit, so chunks go by their share of all the rows seen.
    # It is squared, because Adam's steps are also far larger than the fit's whitened ones.
    n_rows = state._n_chunk_rows_
    share = (n_rows / (n_rows + (state._n_fit_rows_ or 0))) ** 2 if n_rows else 1.0
    result = Setting(model.lr, model.momentum, dropout=model.dropout, rate_factor=share)
    if solver in ("whitened", "adamw"):
        return replace(result, weight_decay=share * decay)
    return replace(result, penalty=Penalty(l2=decay))


def adopt(prepared: Prepared, outcome: Outcome, explain: bool) -> NetworkState:
    state, train, n_epochs = prepared.state, prepared.fold.train, len(outcome.history)
    network = outcome.module
    if explain:
        sources = sources_of(state._encoding_, state.n_features_in_)
        budget = int(IMPORTANCE_ROWS_PER_TRAINING_ROW * n_epochs * sum(map(len, train.rows)))
        importance, directions = column_effects(network, train.X, train.targets, sources, budget)
        # A larger postcode is not more of anything.
        numbers = [reader for reader in state._encoding_ or () if isinstance(reader, Number)]
        directions[:, [reader.source for reader in numbers if reader.max_unread]] = np.nan
        shares = importance / (importance.sum() or 1)
        state = replace(state, feature_importances_=shares, feature_directions_=directions)
    # In float64 a row gets the same probabilities alone as in a batch.
    return replace(state, module_=network.double(), n_iter_=n_epochs)
