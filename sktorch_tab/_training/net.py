"""The skorch net: it runs a Job's epochs, and shows them to callbacks as skorch would."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from skorch import NeuralNetClassifier
from skorch.dataset import Dataset
from torch import Tensor, nn
from tqdm.auto import tqdm

from .._columns.frames import read_numbers
from .._data.device import has_float64, to_tensor
from .._data.matrix import row_slices, to_numpy
from .._problem.loss import Loss
from .callbacks import ctrl_c_presses, has_batch_hooks, schedulers
from .job import Job
from .plan import Fold, Outcome, Plan, Split, batches
from .scorers import score_by_labels


class _AllStopped(Exception):
    """Leaves skorch's epoch loop once every model has stopped."""


def train(folds: list[Fold], plan: Plan, callbacks: Any = None) -> list[list[Outcome]]:
    """Train every setting on every fold. Callbacks need a job of one model."""
    job = Job(folds, plan)
    net = Net(job, callbacks).initialize()
    net.device = plan.device
    score_by_labels([each for _, each in net.callbacks_], folds[0].train.targets.classes)
    n_earlier = net.resume() if callbacks else 0
    # Inference mode saves the last of autograd's bookkeeping.
    with torch.inference_mode(not (callbacks or job.members.uses_autograd)), torch.no_grad():
        net.run()
    outcomes = job.outcomes()
    if callbacks:
        outcomes[0][0].optimizer_state |= net.callback_state()
        rows = net.history.to_list()[n_earlier:]
        outcomes[0][0].history = [{k: v for k, v in r.items() if k != "batches"} for r in rows]
    for fold, models in zip(folds, outcomes):
        for model in models:
            for number, row in enumerate(model.history, start=len(fold.history) + 1):
                row["epoch"] = number
    return outcomes


class _Criterion(nn.Module):
    """The mean loss of logits (rows, logits) for labels, for callbacks that ask for it."""

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        indicators = self.loss.indicators(labels.view(len(labels), -1).T.long())
        return self.loss.score(logits.T, indicators)[0].mean()


def _dataset(split: Split, rows: np.ndarray) -> Dataset:
    if len(rows) == split.X.shape[0] and (rows[1:] > rows[:-1]).all():
        return Dataset(split.X[:], split.targets.labels, length=len(rows))
    return Dataset(split.X[rows], split.targets.labels[rows], length=len(rows))


class Net(NeuralNetClassifier):
    """skorch's epoch loop, history and callbacks, over a Job's batches and steps.

    Callbacks see the training batches of an ensemble's first member, with class codes for labels.
    They see one validation batch, where each row is predicted only by members that held it out.
    """

    def __init__(self, job: Job, callbacks: Any) -> None:
        first, self.network_ = job.folds[0], job.members.network
        super().__init__(
            job.members.module,
            criterion=_Criterion(job.members.loss),
            lr=first.settings[0].lr,
            max_epochs=job.plan.n_epochs,
            batch_size=batches(job.plan.batch_size, len(first.train.rows[0]))[0],
            train_split=None,
            callbacks=list(callbacks or ()),
            classes=np.arange(len(first.train.targets.classes)),
            verbose=int(job.plan.verbose),
            device=None,  # or else skorch would move the scaler, whose float64 a device may lack
        )
        self.job_, self.fold_ = job, first
        self.watched_ = has_batch_hooks(callbacks)
        self.datasets_: list[Dataset | None] = [None, None]
        self.bar_: Any = None
        self.held_out_logits_: Any = None
        if callbacks:
            self.datasets_[0] = _dataset(first.train, first.train.rows[0])
        if callbacks and first.valid:
            held = np.unique(np.concatenate(first.valid.rows))
            self.datasets_[1] = _dataset(first.valid, held)
            self.positions_ = [np.searchsorted(held, rows) for rows in first.valid.rows]
            self.iterator_valid__batch_size = len(held)

    def resume(self) -> int:
        """Show callbacks the epochs of earlier `partial_fit` calls, and return their number."""
        if state := self.fold_.optimizer_state:
            self.history.extend({"batches": [{}], **row} for row in self.fold_.history)
            for parameter, trains in zip(self.module_.parameters(), state.get("trains", ())):
                parameter.requires_grad = trains
            # A scheduler that is built on a history expects the keys that it once added.
            for group, saved in zip_longest(self.optimizer_.param_groups, state.get("groups", ())):
                group.update((saved or {}) | group, initial_lr=group["lr"])
        return len(self.history)

    def _resume_schedulers(self) -> None:
        """skorch builds schedulers anew on every call. Put them back where they were."""
        state, current = self.fold_.optimizer_state or {}, schedulers(self.callbacks_)
        if state.get("settings") == self._settings():
            for group, saved in zip(self.optimizer_.param_groups, state["groups"]):
                group.update(saved)
            for scheduler, saved in zip(current, state["schedulers"]):
                scheduler.load_state_dict(copy.deepcopy(saved))

    def _settings(self) -> list[Any]:
        """What must be unchanged for the schedulers to resume."""
        names = [type(scheduler).__name__ for scheduler in schedulers(self.callbacks_)]
        return [self.lr, self.fold_.settings[0].momentum, *names]

    def callback_state(self) -> dict[str, Any]:
        """What callbacks have done to training, for the next `partial_fit`."""
        return {
            "trains": [parameter.requires_grad for parameter in self.module_.parameters()],
            "groups": [
                {key: value for key, value in group.items() if key != "params"}
                for group in self.optimizer_.param_groups
            ],
            "schedulers": [scheduler.state_dict() for scheduler in schedulers(self.callbacks_)],
            "settings": self._settings(),
        }

    def run(self) -> None:
        """What `partial_fit` does, except that a real Ctrl-C reaches the caller."""
        data = {"X": self.fold_.train.X, "y": self.fold_.train.targets.labels}
        self.bar_ = tqdm(total=self.max_epochs, unit="epoch") if self.verbose else None
        with ctrl_c_presses() if self.callbacks else nullcontext() as presses:
            try:
                try:
                    self.notify("on_train_begin", **data)
                finally:
                    self.job_.start()
                if self.callbacks:
                    self._resume_schedulers()
                self.fit_loop(**data)
            except _AllStopped:
                pass
            except KeyboardInterrupt:
                # Without a signal it is a callback's, and that is skorch's way to stop.
                if presses or not self.callbacks:
                    raise
            finally:
                if self.bar_ is not None:
                    self.bar_.close()
                if self.job_.graph:
                    self.job_.graph.close()
        self.job_.finish()
        self.held_out_logits_ = None
        self.notify("on_train_end", **data)

    def notify(self, method_name: str, **cb_kwargs: Any) -> None:
        super().notify(method_name, **cb_kwargs)
        if self.callbacks:
            self.job_.members.reclaim()

    def get_default_callbacks(self) -> list[Any]:
        return []

    def initialize_optimizer(self, triggered_directly: Any = None) -> "Net":
        self.optimizer_ = self.job_.optimizer.for_callbacks
        return self

    def check_data(self, X: Any, y: Any) -> None:
        """The estimator has checked it."""

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> list[Dataset | None]:
        return self.datasets_

    def get_iterator(self, dataset: Any, training: bool = False) -> None:
        """The job feeds itself."""

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        if not self.job_.monitor.running.any():
            raise _AllStopped
        super().on_epoch_begin(net, **kwargs)
        self.job_.begin_epoch()

    def run_single_epoch(self, iterator: None, training: bool, **kwargs: Any) -> None:
        job = self.job_
        if training:
            if self.callbacks:
                job.optimizer.hold_frozen()
            self.n_unseen_ = len(self.fold_.train.rows[0])
            # A recorded graph would not see a parameter freeze.
            watched = self.watched_ or job.optimizer.trainable is not None
            job.train_epoch(self._watched_step if watched else None)
        elif job.valid:
            logits = job.validate(job.valid, keep_logits=bool(self.callbacks))
            if self.callbacks:
                self._show_validation(torch.cat(logits, dim=2))

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        figures = self.job_.end_epoch()
        if self.bar_ is not None:
            self.bar_.set_postfix({k: v for k, v in figures.items() if "loss" in k}, refresh=False)
            self.bar_.update()
        if not self.callbacks:
            return
        for name in [name for name in figures if name.endswith(("_loss", "_acc"))]:
            sign = 1 if name.endswith("_loss") else -1
            earlier = reversed(self.history.to_list()[:-1])
            best = next((row[name] for row in earlier if row.get(f"{name}_best")), sign * np.inf)
            figures[f"{name}_best"] = sign * figures[name] < sign * best
        self.history[-1].update(figures, train_batch_count=self.job_.train.n_steps)
        if not self.history[-1]["batches"]:
            self.history.new_batch()  # Checkpoint reads the last batch

    def _watched_step(self, rows: np.ndarray, lr_factor: float, inputs: tuple[Any, ...]) -> Tensor:
        train, n_rows = self.fold_.train, max(1, min(len(rows), self.n_unseen_))
        self.n_unseen_ -= n_rows
        batch = self._batch(train.X[rows[:n_rows]], train.targets.labels[rows[:n_rows]])
        self.notify("on_batch_begin", batch=batch, training=True)
        logits = self.job_.members.backpropagate(*inputs)
        parameters = list(self.module_.named_parameters())
        self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)
        optimizer = self.job_.optimizer
        optimizer.step(optimizer.coefficients(np.array([lr_factor]))[0])
        self._end_batch("train", batch, logits[0, :, :n_rows].T)
        return logits

    def _show_validation(self, logits: Tensor) -> None:
        dataset: Any = self.datasets_[1]
        sums = logits.new_zeros(len(dataset), logits.shape[1])
        for member, positions in zip(logits, self.positions_):
            sums[positions] += member[:, : len(positions)].T
        votes = np.bincount(np.concatenate(self.positions_)).astype(np.float32)
        self.held_out_logits_ = sums / to_tensor(votes, sums.device)[:, None]
        if self.watched_:
            batch = self._batch(dataset.X, dataset.y)
            self.notify("on_batch_begin", batch=batch, training=False)
            self._end_batch("valid", batch, self.held_out_logits_)

    def _batch(self, X: Any, labels: np.ndarray) -> tuple[Any, Tensor]:
        rows, device = X, self.device
        if isinstance(X, np.ndarray):
            rows = to_tensor(X, device, None if has_float64(device) else torch.float32)
        return rows, to_tensor(labels, device)

    def _end_batch(self, prefix: str, batch: tuple[Any, Tensor], logits: Tensor) -> None:
        loss = self.criterion_(logits, batch[1])
        if losses := self.job_.members.losses:
            loss = losses[-1][0] * self.batch_size / len(logits)
        self.history.record_batch(f"{prefix}_loss", loss.item())
        self.history.record_batch(f"{prefix}_batch_size", len(logits))
        self.notify(
            "on_batch_end", batch=batch, training=prefix == "train", loss=loss, y_pred=logits
        )

    def forward_iter(self, X: Any, training: bool = False, device: Any = "cpu") -> Iterator[Tensor]:
        X = X.X if isinstance(X, Dataset) else X
        if self.held_out_logits_ is not None and X is getattr(self.datasets_[1], "X", None):
            yield self.held_out_logits_.to(device)
            return
        X = read_numbers(X)
        for rows in row_slices(X, self.network_.cells_per_row(X)):
            yield self.network_.logits(X[rows]).to(device)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.criterion_.loss.predict_proba(to_numpy(self.forward(X)))

    def predict(self, X: Any) -> np.ndarray:
        return self.criterion_.loss.predict_codes(to_numpy(self.forward(X))).astype(np.int64)

    def __getstate__(self) -> dict[str, Any]:
        """For `Checkpoint(f_pickle=...)`: what prediction needs, without the job and its data."""
        dropped = {"job_": None, "fold_": None, "bar_": None, "datasets_": [None, None]}
        # This reaches only the tensors inside the pickle, which its loader must trust already.
        trusting = {"torch_load_kwargs": {"weights_only": False}}
        return super().__getstate__() | dropped | trusting
