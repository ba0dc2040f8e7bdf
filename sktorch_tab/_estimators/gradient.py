"""From an estimator's parameters to gradient training, for one model or for many."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._data.device import choose_device, require_memory
from .._data.matrix import Matrix
from .._data.targets import Targets, encode_labels, read_targets
from .._modules.scaler import cells_left_out
from .._training.callbacks import need_validation, schedule_lr
from .._training.holdout import all_rows, hold_out
from .._training.net import train
from .._training.plan import Fold, Outcome, Plan, Setting, Split
from .base import Classifier

# The weights, their start, best, average and a spare; the gradient, its parts and two moments.
COPIES_OF_WEIGHTS = 10


@dataclass
class Samples:
    """Checked input."""

    X: Matrix
    targets: Targets


@dataclass(frozen=True)
class Footprint:
    """The size of one model."""

    n_members: int
    n_parameters: int  # per member
    row_cells: int  # activations per row and member

    def n_bytes(self, batch_rows: int) -> float:
        cells = COPIES_OF_WEIGHTS * self.n_parameters + 5 * self.row_cells * batch_rows
        return 4.0 * self.n_members * cells


class GradientTrained(Classifier):
    """Subclasses say what to train (`_prepare`, `_setting`) and keep the result (`_adopt`)."""

    # Candidates that differ only in these can train together.
    _member_parameters: ClassVar[frozenset[str]]
    _n_together = 1  # how many such models a search trains at once
    batch_size: Any
    callbacks: Any
    class_weight: Any
    device: Any
    lr_schedule: str
    random_state: Any
    verbose: int
    history_: list[dict[str, Any]]

    def _prepare(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        partial: bool = False,
    ) -> tuple[Fold, Plan]:
        """Check the input, record what it shows, and lay out the training."""
        raise NotImplementedError

    def _setting(self, fold: Fold) -> Setting:
        raise NotImplementedError

    def _adopt(self, fold: Fold, outcome: Outcome, explain: bool) -> None:
        """Keep the weights; with `explain`, also work out what takes extra time."""
        raise NotImplementedError

    def _train(self, *data: Any, **options: Any) -> None:
        fold, plan = self._prepare(*data, **options)
        fold.settings = [self._setting(fold)]
        [[outcome]] = train([fold], plan, self.callbacks)
        partial, n_epochs = options.get("partial"), len(fold.history) + 1
        # A stream of small chunks would spend most of its time on importances.
        explain = not partial or n_epochs.bit_count() == 1 or n_epochs % 16 == 0
        self._finish(fold, plan, outcome, fold.settings[0].lr, explain)
        if partial:
            self._optimizer_ = outcome.optimizer_state | {"solver": plan.solver}

    def _finish(self, fold: Fold, plan: Plan, outcome: Outcome, lr: float, explain: bool) -> None:
        if outcome.diverged:
            losses = [row["train_loss"] for row in outcome.history]
            raise ValueError(
                f"Training diverged: the loss reached {np.max(losses, initial=0):.3g} with "
                f"lr={lr:g}. Use a smaller lr."
            )
        self.history_ = fold.history + outcome.history
        self.device_ = str(plan.device)
        self.__dict__.pop("_optimizer_", None)
        self._adopt(fold, outcome, explain)

    def _partial_fit(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Self:
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' is not supported for partial_fit, which sees one chunk "
                "at a time. Pass a dict from sklearn.utils.compute_class_weight."
            )
        with self._draft(keep_state=True) as draft:
            if classes is not None:
                given = encode_labels(list(classes) if isinstance(classes, set) else classes)[0]
                if not np.array_equal(given, draft.__dict__.setdefault("classes_", given)):
                    raise ValueError(
                        f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                        f"was: {self.classes_!r}"
                    )
            if len(getattr(draft, "classes_", ())) < 2:
                raise ValueError(
                    "classes must be passed on the first call to partial_fit, at least 2 of them."
                )
            draft._train(X, y, sample_weight, partial=True)
        return self

    def _seed(self) -> int:
        """Drawn once per model, so that continued training keeps its streams and its holdout."""
        if "_seed_" not in vars(self):
            state = self.random_state
            if isinstance(state, np.random.RandomState):
                state = state.randint(2**31 - 1)
            self._seed_ = int(np.random.default_rng().integers(2**62) if state is None else state)
        return self._seed_

    def _read(self, X: Any) -> Matrix:
        """X as numbers, checked against the columns of the fit."""
        raise NotImplementedError

    def _read_validation(self, X_val: Any, y_val: Any) -> Samples | None:
        if not require_both(X_val, y_val):
            return None
        matrix = self._read(X_val)
        targets = read_targets(y_val, matrix.shape[0], None, self.class_weight, self.classes_)
        return Samples(matrix, targets)

    def _splits(
        self,
        data: Samples,
        valid: Samples | None,
        n_members: int,
        fraction: float,
        stop_early: bool,
    ) -> tuple[Split, Split | None]:
        if valid:
            return all_rows(data.X, data.targets, n_members), all_rows(
                valid.X, valid.targets, n_members
            )
        if stop_early or need_validation(self.callbacks):
            return hold_out(data.X, data.targets, n_members, fraction, self._seed())
        return all_rows(data.X, data.targets, n_members), None

    def _plan(
        self,
        data: Samples,
        size: Footprint,
        solver: str,
        batch_size: int,
        n_epochs: int,
        partial: bool,
    ) -> Plan:
        """Choose the schedule and the device, and refuse what cannot fit."""
        schedule = self.lr_schedule
        if schedule == "auto":
            schedule = "constant" if partial or schedule_lr(self.callbacks) else "linear"
        elif partial and schedule != "constant":
            raise ValueError(
                f"lr_schedule={schedule!r} needs to know when training ends, and partial_fit does "
                "not. Use lr_schedule='constant', or an LRScheduler callback."
            )
        n_rows = data.X.shape[0]
        size = replace(size, row_cells=size.row_cells - cells_left_out(data.X))
        n_bytes = size.n_bytes(n_rows if batch_size == -1 else min(batch_size, n_rows))
        n_epochs = 1 if partial else n_epochs
        flops = 6.0 * size.n_members * size.n_parameters * n_rows * n_epochs * self._n_together
        device = choose_device(self.device, data.X, flops, n_bytes)
        require_memory(n_bytes, device, "Use smaller layers or batches, or fewer estimators.")
        return Plan(
            solver, batch_size, n_epochs, schedule, self._seed(), device, verbose=bool(self.verbose)
        )

    def _fold(
        self, network: Any, splits: tuple[Split, Split | None], plan: Plan, partial: bool
    ) -> Fold:
        state = getattr(self, "_optimizer_", None)
        resumes = partial and state is not None and state["solver"] == plan.solver
        history = getattr(self, "history_", [])
        return Fold(network, *splits, optimizer_state=state if resumes else None, history=history)


def require_both(X_val: Any, y_val: Any) -> bool:
    """Whether validation data was given."""
    if (X_val is None) != (y_val is None):
        raise ValueError("X_val and y_val must be passed together.")
    return X_val is not None
