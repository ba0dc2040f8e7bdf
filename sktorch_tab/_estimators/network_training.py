"""What the MLP and a user's module share in planning their training and keeping its result."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from .._problem.penalty import Penalty
from .._training.callbacks import has_early_stopping
from .._training.plan import Footprint, Plan, Setting, Split
from . import mlp_recipe as recipe
from .gradient import plan_training, split_rows
from .raw_input import RawInputState
from .samples import Samples


@dataclass(frozen=True)
class NetworkState(RawInputState):
    module_: Any = None
    feature_importances_: np.ndarray | None = None
    feature_directions_: np.ndarray | None = None
    # For `chunk_share`: the total weight of the rows of `fit`, and that of the chunks since.
    _n_fit_rows_: float | None = None
    _n_chunk_rows_: float | None = None

    @property
    def chunk_share(self) -> float:
        """The chunks' share of all rows seen. It scales their steps, which would undo a fit."""
        n_rows = self._n_chunk_rows_
        return n_rows / (n_rows + (self._n_fit_rows_ or 0)) if n_rows else 1.0


S = TypeVar("S", bound=NetworkState)


def plan_and_split(
    model: Any,
    state: NetworkState,
    samples: tuple[Samples, Samples | None],
    size: Footprint,
    solver: str,
    partial: bool,
    n_models: int,
) -> tuple[Plan, Split, Split | None]:
    """The plan, and each member's share of the training and validation `samples`."""
    data, valid = samples
    fraction, n_rows = model.validation_fraction, len(data.targets.weighted_rows)
    if fraction == "auto":
        fraction = recipe.validation_fraction(n_rows)
    stops_early = model.early_stopping
    if stops_early == "auto":
        can_validate = valid is not None or recipe.can_hold_out(data, fraction)
        stops_early = can_validate and not partial and not has_early_stopping(model.callbacks)
    batch = recipe.batch_size(n_rows) if model.batch_size == "auto" else model.batch_size
    n_epochs = recipe.n_epochs(n_rows) if model.max_iter == "auto" else int(model.max_iter)
    plan = plan_training(model, state, data.X, size, solver, batch, n_epochs, partial, n_models)
    plan = replace(plan, patience=model.n_iter_no_change if stops_early else None)
    return plan, *split_rows(model, data, valid, plan, size.n_members, float(fraction))


def with_row_counts(state: S, data: Samples, partial: bool, is_protected: bool) -> S:
    """Count these rows. After a fit that `is_protected`, `chunk_share` scales the later steps."""
    n_rows = data.targets.own_weights.total
    if partial:
        return replace(state, _n_chunk_rows_=(state._n_chunk_rows_ or 0) + n_rows)
    return replace(state, _n_fit_rows_=n_rows if is_protected else None, _n_chunk_rows_=None)


def decayed_setting(model: Any, solver: str, momentum: float, share: float) -> Setting:
    decay = recipe.WEIGHT_DECAY[solver] if model.weight_decay is None else model.weight_decay
    setting = Setting(model.lr, momentum, rate_factor=share)
    if solver in ("whitened", "adamw"):
        return replace(setting, weight_decay=share * decay)
    return replace(setting, penalty=Penalty(l2=decay))
