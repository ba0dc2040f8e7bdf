"""What logistic regression asks of gradient training, and what it keeps of the result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.device import device_of
from .._data.matrix import comes_from, require_finite
from .._data.moments import column_moments
from .._data.rows import LocalRows
from .._modules.linear import LinearNetwork
from .._problem.loss import base_rates, loss_of
from .._training.callbacks import has_early_stopping
from .._training.linear import batch_size, linear_setting, settled
from .._training.plan import Footprint, Outcome, Setting
from . import exact
from .batch import FitInput
from .gradient import Prepared, make_fold, plan_training, split_rows
from .linear import LinearState
from .per_column import read_column_terms
from .samples import Samples
from .validation import read_validation

DEFAULT_LR = {"adam": 0.03, "sgd": 0.05}
# What skorch holds out, for callbacks that watch validation scores.
VALIDATION_FRACTION = 0.2
# A fit with no lr, no callbacks and at least the default epochs ends within this relative gap.
DEFAULT_MAX_ITER, DEFAULT_GAP = 100, 0.01


@dataclass
class PreparedLinear(Prepared):
    dtype: Any  # of the coefficients


def prepare(
    model: Any, state: LinearState, data: FitInput, partial: bool, n_models: int
) -> Prepared:
    if comes_from(data.X, "dask"):
        raise TypeError("Dask input needs the exact solver: remove lr, and use solver='auto'.")
    state, X, targets = model._read_training(state, data, state.classes_ if partial else None)
    if partial:
        targets = replace(targets, earlier=state._weights_seen_)
    state = replace(state, _weights_seen_=tuple(targets.all_weights) if partial else None)
    samples = Samples(X, targets)
    if valid := read_validation(model, state, data, samples):
        require_finite(valid.X, state.names)

    rows, n_logits = LocalRows(X, targets, device_of(X)), loss_of(targets).n_logits
    size = Footprint(1, n_logits * (X.shape[1] + 1), X.shape[1] + n_logits)
    solver = "sgd" if model.solver == "sgd" else "adam"
    batch = batch_size(rows.n_rows) if model.batch_size == "auto" else model.batch_size
    plan = plan_training(model, state, X, size, solver, batch, model.max_iter, partial, n_models)

    moments = column_moments(rows, state.names)
    keeps_float32 = model._keeps_float32(rows, moments)
    # One chunk does not show that float32 would do for the rows before it.
    keeps_float32 &= not (partial and state.coef_ is not None and state.coef_.dtype != np.float32)
    follows_fit = partial and state._optimizer_ is None and state._total_weight_ is not None
    fit_weight = None
    if partial:
        fit_weight = state._total_weight_ if follows_fit else state._fit_weight_
    state = replace(state.with_moments(moments, rows, merge=partial), _fit_weight_=fit_weight)

    center, scale = state.moments.standardization(model.fit_intercept)
    coef, intercept = state.coefficients or (np.zeros((n_logits, X.shape[1])), base_rates(targets))
    # Clip the start to the bounds, and move the intercept so that the mean row keeps its logits.
    terms = read_column_terms(model, state)
    within = coef.clip(terms.low, terms.high)
    intercept = intercept - ((within - coef) * state.moments.mean).sum(1)
    network = LinearNetwork.on_scaled_columns(
        center, scale, within, intercept * model.fit_intercept
    )
    splits = split_rows(model, samples, valid, plan, 1, VALIDATION_FRACTION)
    fold = make_fold(state, network, splits, plan, partial)
    fold = settled(fold, plan) if follows_fit else fold
    plan = replace(plan, tol=0.0 if has_early_stopping(model.callbacks) else model.tol)
    return PreparedLinear(state, fold, plan, np.float32 if keeps_float32 else float)


def setting(model: Any, prepared: Any) -> Setting:
    state, solver = prepared.state, prepared.plan.solver
    return linear_setting(
        prepared.fold.network,
        model._penalty(state, state._total_weight_).on_columns,
        solver,
        model.lr or DEFAULT_LR[solver],
        model.momentum,
        model.fit_intercept,
        share=1 - (state._fit_weight_ or 0) / state._total_weight_,
    )


def adopt(model: Any, prepared: Any, outcome: Outcome, partial: bool) -> LinearState:
    state, train = prepared.state, prepared.fold.train
    penalty = model._penalty(state, state._total_weight_)
    coef, intercept = prepared.fold.network.to_user(outcome.module.flat_weights()[0].numpy())
    # Training keeps to the bounds only as closely as float32 can.
    coefficients = coef.clip(penalty.low, penalty.high), intercept
    if partial or model.lr or model.callbacks or model.max_iter < DEFAULT_MAX_ITER:
        coef, intercept = (part.astype(prepared.dtype) for part in coefficients)
        state = replace(state, coef_=coef, intercept_=intercept)
    else:
        # No fixed rate suits all data, so the exact solver checks the result and takes it further.
        rows = exact.local_rows(train.X, train.targets, prepared.plan.device)
        [state] = exact.solve(model, state, rows, [penalty], coefficients, goal=DEFAULT_GAP)
    n_iter = np.array([len(outcome.history)], np.int32)
    return replace(state, n_iter_=n_iter, dual_gap_=None, solver_=prepared.plan.solver)
