"""What the MLP asks of gradient training, and what it keeps of the result."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._modules.layout import Layout
from .._modules.network import Network
from .._problem.loss import loss_of
from .._training.optimizer import spread_moments
from .._training.plan import Footprint, Outcome, Setting
from . import mlp_recipe as recipe
from .batch import FitInput
from .gradient import Prepared, make_fold
from .importances import with_importances
from .input_stage import cross_fitted, first_stage, next_stage
from .network_training import (
    NetworkState,
    decayed_setting,
    plan_and_split,
    with_row_counts,
)
from .raw_input import read_training
from .samples import Samples
from .validation import read_validation


def prepare(
    model: Any, state: NetworkState, given: FitInput, partial: bool, n_models: int
) -> Prepared:
    state, data = read_training(model, state, given, is_stream=partial)
    valid = read_validation(model, state, given, data)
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

    solver = model.solver
    if solver == "auto":
        # Whitening needs more batches than a chunk may have.
        solver = "whitened" if is_embedded and not partial else "adamw"
    width = stage.scaler.width
    size = Footprint(model.n_estimators, layout.n_parameters(width), layout.row_cells(width))
    plan, train, held_out = plan_and_split(
        model, state, (data, valid), size, solver, partial, n_models
    )

    if previous:
        network, spread = previous.with_scaler(stage.scaler)
        state = replace(state, _optimizer_=spread_moments(state._optimizer_, spread))
    else:
        network = Network.of_zeros(stage.scaler, layout, model.n_estimators)
        recipe.initialize(network, data, train.rows, stage.state._unscaled_, plan.seed)
    splits = cross_fitted(train, data, stage.earlier), held_out
    fold = make_fold(state, network, splits, plan, partial)
    if plan.solver == "whitened":
        fold.variety = recipe.variety(network, data.effective_weights.sum())
    return Prepared(with_row_counts(state, data, partial, solver == "whitened"), fold, plan)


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


def setting(model: Any, prepared: Prepared) -> Setting:
    # Chunks take Adam's steps, far larger than the fit's whitened ones, so their share is squared.
    share = prepared.state.chunk_share**2
    setting = decayed_setting(model, prepared.plan.solver, model.momentum, share)
    return replace(setting, dropout=model.dropout)


def adopt(prepared: Prepared, outcome: Outcome, explain: bool) -> NetworkState:
    state, network, n_epochs = prepared.state, outcome.module, len(outcome.history)
    if explain:
        state = with_importances(state, network, prepared.fold, n_epochs)
    # In float64 a row gets the same probabilities alone as in a batch.
    return replace(state, module_=network.double(), n_iter_=n_epochs)
