"""The epochs of training: every fold, ensemble member and setting on one member axis."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data.device import at_once, fetch, widest_float
from .autograd import OneModule
from .feed import CHUNK_CELLS, Chunk, Features, Feed
from .graph import MIN_GRAPHED_STEPS, GraphedStep
from .members import Members
from .monitor import Monitor, has_diverged
from .optimizer import SCHEDULES
from .plan import Fold, Outcome, Plan, Split
from .stacked import StackedModules
from .whitening import needs_refresh
from .written import WrittenMembers

FLUSH_EVERY_STEPS = 64  # between flushes of denormals, each of which is a pass over the weights
FIGURES = ("loss", "acc", "log_loss")  # log_loss only if "loss" is a user's criterion


class Job:
    """Members are ordered (fold, ensemble member, setting): neighbours share their batches."""

    def __init__(self, folds: list[Fold], plan: Plan) -> None:
        self.folds, self.plan = folds, plan
        self.members = members = _members(folds, plan)
        self.shape, self.weights, self.optimizer = members.shape, members.weights, members.optimizer
        if folds[0].optimizer_state:
            self.optimizer.resume(folds[0].optimizer_state)
        self.monitor = Monitor(plan, self.shape, members.keep)
        # Between epochs the weights hold their moving average, and the iterate waits here.
        self.unaveraged: Tensor | None = None
        self.graph: GraphedStep | None = None
        self.figures: dict[str, np.ndarray] = {}
        self.totals: dict[str, tuple[Feed, Tensor]] = {}  # of this epoch
        self.total_dtype = widest_float(plan.device)
        self.n_steps = 0

    def start(self) -> None:
        """Make the feeds. Call it after `on_train_begin`, which may load a checkpoint's scaler."""
        folds, members, device = self.folds, self.members, self.plan.device
        members.start()

        def features_of(splits: list[Split]) -> list[Features]:
            share = 1 / len(folds)
            return [Features(s, split, device, share) for s, split in zip(members.scalers, splits)]

        splits = [fold.train for fold in folds]
        features = features_of(splits)
        self.train = Feed(splits, features, members.loss, self.plan.batch_size, device)
        self.valid = None
        if splits := [fold.valid for fold in folds if fold.valid]:
            features = features if folds[0].holds_out else features_of(splits)
            longest = max(len(rows) for split in splits for rows in split.rows)
            cells = longest * len(self.weights) * members.network.cells_per_row(splits[0].X)
            n_batches = -(-cells // (at_once(CHUNK_CELLS, device)))
            self.valid = Feed(splits, features, members.loss, -(-longest // n_batches), device)
        graphed = device.type == "cuda" and not features[0].sparse and not members.uses_autograd
        is_long = self.plan.n_epochs * self.train.n_steps >= MIN_GRAPHED_STEPS
        self.graph = GraphedStep(device) if graphed and is_long else None

    def _step(self, coefficients: Tensor, *batch: Any) -> Tensor:
        logits = self.members.backpropagate(*batch)
        self.optimizer.update(coefficients)
        return logits

    def begin_epoch(self) -> None:
        self.began = time.perf_counter()
        if self.unaveraged is not None and self.optimizer.average is not None:
            # Go back to the iterate by a difference, so that a callback's changes carry over.
            self.weights.sub_(self.optimizer.average).add_(self.unaveraged)

    def train_epoch(self, watched_step: Callable[..., Tensor] | None = None) -> None:
        """Take an epoch's steps; a `watched_step(rows, lr factor, batch)` takes each if given."""
        epoch, n_steps = len(self.monitor.epochs), self.train.n_steps
        progress = (epoch + np.arange(n_steps) / n_steps) / self.plan.n_epochs
        schedule = SCHEDULES[self.plan.schedule](progress)
        self.figures = {"lr": self.optimizer.learning_rates * schedule[0]}
        # A watched step makes its own coefficients, since a callback may have changed the rate.
        rates = iter(schedule if watched_step else self.optimizer.coefficients(schedule))
        epoch += len(self.folds[0].history)
        chunks = self.train.shuffled(self.plan.seed, epoch)
        totals: Any = 0
        for chunk, batches in _with_batches(chunks, self.members.extras(self.train, epoch)):
            logits = []
            for index, (batch, rate) in enumerate(zip(batches, rates)):
                if self.optimizer.whitening and needs_refresh(self.n_steps):
                    self.optimizer.whitening.refresh(batch[0], batch[2])
                if watched_step:
                    logits.append(watched_step(chunk.rows[index, 0].cpu().numpy(), rate, batch))
                elif self.graph:
                    logits.append(self.graph.run(self._step, rate, *batch))
                else:
                    logits.append(self._step(rate, *batch))
                self.n_steps += 1
                if self.n_steps % FLUSH_EVERY_STEPS == 0:
                    self.optimizer.flush_denormals()
            totals += self._tally(chunk, logits)
        self.totals = {"train": (self.train, totals)}
        if self.optimizer.average is not None:
            self.unaveraged = self.weights.clone()
            self.weights.copy_(self.optimizer.average)

    def validate(self, feed: Feed, keep_logits: bool) -> list[Tensor]:
        """Score each member on its validation rows; on request, return each batch's logits."""
        totals: Any = 0
        # Logits are kept only on request: small tensors that outlive a chunk fragment the heap.
        kept: list[Tensor] = []
        for chunk, batches in _with_batches(feed.in_order(), self.members.extras(feed, None)):
            logits = [self.members.predict(*batch) for batch in batches]
            totals += self._tally(chunk, logits)
            if keep_logits:
                kept += logits
        self.totals["valid"] = feed, totals
        return kept

    def _tally(self, chunk: Chunk, logits: list[Tensor]) -> Tensor:
        """Weighted sums (figures, sources, settings), in the order of FIGURES."""
        stacked = torch.stack(logits).view(len(logits), -1, self.shape[2], *logits[0].shape[1:])
        scores = torch.stack(self.members.loss.score(stacked, chunk.target))
        totals = (scores * chunk.weight).sum(5).sum((1, 4), dtype=self.total_dtype)
        if losses := self.members.losses:
            own = torch.stack(losses).sum(0, dtype=self.total_dtype).view_as(totals[0])
            totals = torch.stack([own, totals[1], totals[0]])
            losses.clear()
        return totals

    def end_epoch(self) -> dict[str, float]:
        """Update the monitor, and return the first model's figures."""
        # This is where the host waits for the device.
        fetched = fetch([totals for _, totals in self.totals.values()])
        for (prefix, (feed, _)), totals in zip(self.totals.items(), fetched):
            means = totals / feed.total_weights[:, None]
            self.figures |= {f"{prefix}_{name}": mean for name, mean in zip(FIGURES, means)}
        self.figures["dur"] = np.full(self.shape, time.perf_counter() - self.began)
        return self.monitor.observe(self.figures)

    def finish(self) -> None:
        """Put each model's final weights in the network."""
        self.monitor.stop(True)
        self.members.restore()

    def outcomes(self) -> list[list[Outcome]]:
        """The trained models, by fold and setting."""
        weights, saved = self.weights.cpu().numpy(), self.optimizer.saver()
        positions = np.arange(len(weights)).reshape(self.shape)
        starts = [fold.network.flat_weights().cpu().numpy() for fold in self.folds]

        def outcome(fold: int, setting: int, rows: list[dict[str, float]]) -> Outcome:
            own = positions[fold, :, setting]
            moved, resumed = weights[own] - starts[fold], self.folds[fold].is_resumed
            diverged = has_diverged(moved, rows, self.members.loss.of_guessing, resumed)
            module = self.members.trained(fold, setting, weights[own])
            return Outcome(module, saved(own), rows, diverged)

        return [
            [outcome(fold, setting, rows) for setting, rows in enumerate(histories)]
            for fold, histories in enumerate(self.monitor.histories())
        ]


def _members(folds: list[Fold], plan: Plan) -> Members:
    if not folds[0].user:
        return WrittenMembers(folds, plan)
    is_alone = len(folds) == len(folds[0].settings) == 1
    return OneModule(folds, plan) if is_alone else StackedModules(folds, plan)


def _with_batches(
    chunks: Iterable[Chunk], extras: Iterable[tuple[Any, ...]]
) -> Iterator[tuple[Chunk, list[tuple[Any, ...]]]]:
    """Each chunk, with the batch of each of its steps."""
    rest = iter(extras)
    for chunk in chunks:
        steps = zip(chunk.features, chunk.target.unbind(), chunk.weight.unbind())
        yield chunk, [(*step, *next(rest)) for step in steps]
