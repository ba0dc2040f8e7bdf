"""From an estimator's parameters to gradient training, for one model or for many."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from .._data.device import choose_device
from .._data.matrix import Matrix
from .._data.memory import require_memory
from .._data.modes import own_torch_modes
from .._data.targets import encode_labels
from .._modules.scaler import cells_left_out
from .._training.callbacks import has_lr_scheduler, need_validation
from .._training.groups import train_in_groups
from .._training.holdout import all_rows, hold_out
from .._training.net import train
from .._training.plan import Fold, Footprint, Outcome, Plan, Setting, Split, batches
from .batch import Fit, FitInput, attempt
from .samples import Samples
from .state import State

# A stream of small chunks would spend most of its time on importances. So they are computed only
# after epochs 1, 2, 4, 8 and so on, and after each multiple of this.
EXPLAIN_EVERY_EPOCHS = 16


@dataclass
class Prepared:
    """A fit that is ready to train: the state after reading the input, its data and its plan."""

    state: Any
    fold: Fold
    plan: Plan


class Trainable(Protocol):
    """An estimator that says what to train, and what to keep of the result."""

    _state_type: Any
    callbacks: Any
    class_weight: Any
    device: Any
    lr_schedule: str
    random_state: Any
    verbose: int

    def _with(self, state: State) -> Any: ...

    def _prepare(self, state: Any, data: FitInput, partial: bool, n_models: int) -> Prepared:
        """Check the input, for a job of `n_models` such models."""

    def _setting(self, prepared: Prepared) -> Setting: ...

    def _adopt(self, prepared: Prepared, outcome: Outcome, partial: bool, explain: bool) -> Any:
        """The state with the trained weights; with `explain`, also with feature importances."""


def train_one(model: Trainable, state: State, data: FitInput, partial: bool = False) -> Any:
    prepared = model._prepare(_seeded(model, state), data, partial, 1)
    prepared.fold.settings = [setting := model._setting(prepared)]
    [[outcome]] = train([prepared.fold], prepared.plan, model.callbacks)
    n_epochs = len(prepared.fold.history) + 1
    explain = not partial or n_epochs.bit_count() == 1 or n_epochs % EXPLAIN_EVERY_EPOCHS == 0
    return _finish(model, prepared, setting, outcome, partial, explain)


def train_on_chunk(model: Trainable, data: FitInput, classes: Any) -> Any:
    """The state after one call of `partial_fit`."""
    if model.class_weight == "balanced":
        raise ValueError(
            "class_weight='balanced' is not supported for partial_fit, which sees one chunk "
            "at a time. Pass a dict from sklearn.utils.compute_class_weight."
        )
    state = model._state_type.of(model)
    if classes is not None:
        given = encode_labels(list(classes) if isinstance(classes, set) else classes)[0]
        if state.classes_ is not None and not np.array_equal(given, state.classes_):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                f"was: {state.classes_!r}"
            )
        state = replace(state, classes_=given) if state.classes_ is None else state
    if state.classes_ is None or len(state.classes_) < 2:
        raise ValueError(
            "classes must be passed on the first call to partial_fit, at least 2 of them."
        )
    return train_one(model, state, data, partial=True)


def train_many(
    models: Sequence[Trainable], data: Sequence[FitInput], explain: bool
) -> Iterator[Fit]:
    """`Batchable._fit_many` on the member axis."""
    first, prepared = models[0], {}
    state = _seeded(first, first._state_type())  # one seed for all folds
    for index, each in enumerate(data):
        with own_torch_modes():
            ready = attempt(first._prepare, state, each, False, len(models) * len(data))
        if isinstance(ready, Exception):
            yield from (Fit(candidate, index, ready, 0.0) for candidate in range(len(models)))
        else:
            ready.fold.settings = [model._setting(ready) for model in models]
            prepared[index] = ready
    jobs = {index: (ready.fold, ready.plan) for index, ready in prepared.items()}
    for index, candidate, outcome, seconds in train_in_groups(jobs):
        began, model, ready = time.perf_counter(), models[candidate], prepared[index]
        setting = ready.fold.settings[candidate]
        result: Any = outcome
        if isinstance(outcome, Outcome):
            with own_torch_modes():
                result = attempt(_finish, model, ready, setting, outcome, False, explain)
        fitted = result if isinstance(result, Exception) else model._with(result)
        yield Fit(candidate, index, fitted, seconds + time.perf_counter() - began)


def _seeded(model: Trainable, state: State) -> State:
    if state._seed_ is not None:
        return state
    seed = model.random_state
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31 - 1)
    return replace(
        state, _seed_=int(np.random.default_rng().integers(2**62) if seed is None else seed)
    )


def _finish(
    model: Trainable,
    prepared: Prepared,
    setting: Setting,
    outcome: Outcome,
    partial: bool,
    explain: bool,
) -> Any:
    if outcome.diverged:
        losses = [row["train_loss"] for row in outcome.history]
        raise ValueError(
            f"Training diverged: the loss reached {np.max(losses, initial=0):.3g} with "
            f"lr={setting.lr:g}. Use a smaller lr."
        )
    plan = prepared.plan
    return replace(
        model._adopt(prepared, outcome, partial, explain),
        history_=prepared.fold.history + outcome.history,
        device_=str(plan.device),
        _optimizer_=outcome.optimizer_state | {"solver": plan.solver} if partial else None,
    )


def split_rows(
    model: Trainable,
    data: Samples,
    valid: Samples | None,
    plan: Plan,
    n_members: int,
    fraction: float,
) -> tuple[Split, Split | None]:
    """The training rows and the validation rows of each member."""
    if not valid and (plan.patience is not None or need_validation(model.callbacks)):
        return hold_out(data.X, data.targets, data.keys, n_members, fraction, plan.seed)
    train = all_rows(data.X, data.targets, n_members)
    return train, all_rows(valid.X, valid.targets, n_members) if valid else None


def plan_training(
    model: Trainable,
    state: State,
    X: Matrix,
    size: Footprint,
    solver: str,
    batch_size: int,
    n_epochs: int,
    partial: bool,
    n_models: int,
) -> Plan:
    """Choose the schedule and the device, and refuse a model that would not fit in memory."""
    schedule = model.lr_schedule
    if schedule == "auto":
        schedule = "constant" if partial or has_lr_scheduler(model.callbacks) else "linear"
    elif partial and schedule != "constant":
        raise ValueError(
            f"lr_schedule={schedule!r} needs to know when training ends, and partial_fit does "
            "not. Use lr_schedule='constant', or an LRScheduler callback."
        )
    size = replace(size, row_cells=size.row_cells - cells_left_out(X))
    n_epochs = 1 if partial else n_epochs
    n_bytes = size.n_bytes(batches(batch_size, X.shape[0])[0])
    device = choose_device(model.device, X, size.flops(X.shape[0] * n_epochs) * n_models, n_bytes)
    require_memory(n_bytes, device, "Use smaller layers or batches, or fewer estimators.")
    assert state._seed_ is not None
    return Plan(
        solver, batch_size, n_epochs, schedule, state._seed_, device, verbose=bool(model.verbose)
    )


def make_fold(
    state: State, network: Any, splits: tuple[Split, Split | None], plan: Plan, partial: bool
) -> Fold:
    train, valid = splits
    if partial:
        train = replace(train, relative_weight=train.targets.relative_weight)
    saved = state._optimizer_
    keeps_optimizer = partial and saved is not None and saved["solver"] == plan.solver
    return Fold(
        network,
        train,
        valid,
        optimizer_state=saved if keeps_optimizer else None,
        history=state.history_ or [],
        is_resumed=state.n_iter_ is not None,
    )
