"""The arithmetic of training: every fold, ensemble member and setting on one member axis."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data.device import to_tensor
from .dropout import DropoutMasks
from .feed import CHUNK_CELLS, Chunk, Features, Feed
from .graph import GraphedStep
from .monitor import Monitor, has_diverged
from .optimizer import SCHEDULES, MemberOptimizer
from .plan import Fold, Outcome, Plan, Split
from .whitening import is_due

FLUSH_EVERY_STEPS = 64


class Job:
    """Members are ordered (fold, ensemble member, setting): neighbours share their batches."""

    def __init__(self, folds: list[Fold], plan: Plan) -> None:
        self.folds, self.plan = folds, plan
        first, device = folds[0], plan.device
        self.shape = (len(folds), len(first.train.rows), len(first.settings))
        start = torch.cat([fold.network.flat_weights() for fold in folds]).to(device, torch.float32)
        self.weights = start.repeat_interleave(self.shape[2], dim=0)
        ramps = [torch.cat(parts) for parts in zip(*(fold.network.ramps for fold in folds))]
        self.network = first.network.with_weights(self.weights, ramps)
        self.loss = self.network.loss
        settings = [s for fold in folds for _ in fold.train.rows for s in fold.settings]
        average = plan.patience is not None
        self.optimizer = MemberOptimizer(self.network, self.weights, plan.solver, settings, average)
        rates = np.array([setting.dropout for setting in settings])
        if varieties := [fold.variety for fold in folds if fold.variety]:
            shifts = np.repeat([each.dropout_shift for each in varieties], self.shape[2])
            rates = rates + shifts * np.minimum(rates, 1 - rates)
        if varieties and self.network.embedding:
            decay = np.vstack([each.embedding_decay for each in varieties]).repeat(self.shape[2], 0)
            self.optimizer.embedding_decay = to_tensor(decay[:, None, None], device)
        if first.optimizer_state:
            self.optimizer.load_state_dict(first.optimizer_state)
        self.monitor = Monitor(plan, self.shape, self.weights)
        self.unaveraged: Tensor | None = None
        self.figures: dict[str, np.ndarray] = {}
        self.n_steps = 0

        def features_of(splits: list[Split]) -> list[Features]:
            scalers = [fold.network.scaler.beside(device) for fold in folds]
            return [Features(s, split, device, 1 / len(folds)) for s, split in zip(scalers, splits)]

        splits = [fold.train for fold in folds]
        features = features_of(splits)
        self.train = Feed(splits, features, plan.batch_size, device)
        self.valid = None
        if splits := [fold.valid for fold in folds if fold.valid]:
            features = features if first.holds_out else features_of(splits)
            longest = max(len(rows) for split in splits for rows in split.rows)
            cells = longest * len(settings) * self.network.cells_per_row(splits[0].X)
            n_batches = -(-cells // (CHUNK_CELLS * (1 if device.type == "cpu" else 256)))
            self.valid = Feed(splits, features, -(-longest // n_batches), device)

        self.hidden = self.network.widths[:-1]
        self.masks = None
        if rates.any() and self.hidden:
            batch_size = self.train.batch_size
            self.masks = DropoutMasks(rates, sum(self.hidden), batch_size, plan.seed, device)
        self.logit_shape = (-1, self.shape[2], self.loss.n_logits, self.train.batch_size)
        graphed = device.type == "cuda" and not features[0].sparse
        self.graph = GraphedStep(device) if graphed else None

    def backpropagate(self, x: Any, target: Tensor, weight: Tensor, *mask: Tensor) -> Tensor:
        """Put a batch's gradient in the optimizer's buffer, and return its logits."""
        logits, backward = self.network.trace(x, mask and mask[0].split_with_sizes(self.hidden, 1))
        proba = self.loss.mean(logits)
        proba.view(self.logit_shape).sub_(target).mul_(weight)
        torch.cat(backward(proba), dim=1, out=self.optimizer.grad)
        return logits

    def _step(self, coefficients: Tensor, *batch: Any) -> Tensor:
        logits = self.backpropagate(*batch)
        self.optimizer.update(coefficients)
        return logits

    def begin_epoch(self) -> None:
        self.began = time.perf_counter()
        if self.unaveraged is not None and self.optimizer.average is not None:
            # As a difference, so that a callback's change to the weights carries over.
            self.weights.sub_(self.optimizer.average).add_(self.unaveraged)

    def train_epoch(self, watched_step: Callable[..., Tensor] | None = None) -> None:
        """Take an epoch's steps; a `watched_step(rows, lr factor, batch)` takes each if given."""
        epoch, n_steps = len(self.monitor.epochs), self.train.n_steps
        progress = (epoch + np.arange(n_steps) / n_steps) / self.plan.n_epochs
        schedule = SCHEDULES[self.plan.schedule](progress)
        self.figures = {"lr": self.optimizer.learning_rates * schedule[0]}
        rates = iter(schedule if watched_step else self.optimizer.coefficients(schedule).unbind())
        totals: Any = 0
        for chunk, batches in self._batches(epoch + len(self.folds[0].history)):
            logits = []
            for index, (batch, rate) in enumerate(zip(batches, rates)):
                if self.optimizer.whitening and is_due(self.n_steps):
                    self.optimizer.whitening.refresh(batch[0], batch[2])
                if watched_step:
                    logits.append(watched_step(chunk.rows[index, 0], rate, batch))
                elif self.graph:
                    logits.append(self.graph.run(self._step, rate, *batch))
                else:
                    logits.append(self._step(rate, *batch))
                self.n_steps += 1
                if self.n_steps % FLUSH_EVERY_STEPS == 0:
                    self.optimizer.flush_denormals()
            totals += self._tally(chunk, logits)
        self._record("train", self.train, totals)
        if self.optimizer.average is not None:
            self.unaveraged = self.weights.clone()
            self.weights.copy_(self.optimizer.average)

    def _batches(self, epoch: int) -> Iterator[tuple[Chunk, list[tuple[Any, ...]]]]:
        """Each chunk of an epoch, with the arguments of `backpropagate` for its steps."""
        masks = iter(self.masks.of_epoch(epoch, self.train.n_steps)) if self.masks else None
        for chunk in self.train.shuffled(self.plan.seed, epoch):
            steps = zip(chunk.features, chunk.target.unbind(), chunk.weight.unbind())
            yield chunk, [(*step, next(masks)) if masks else step for step in steps]

    def validate(self, feed: Feed, keep_logits: bool) -> list[Tensor]:
        """Score each member on its validation rows; on request, return each batch's logits."""
        totals: Any = 0
        kept: list[Tensor] = []  # small tensors that outlive their chunk fragment the heap
        for chunk in feed.in_order():
            logits = [self.network.trace(x)[0] for x in chunk.features]
            totals += self._tally(chunk, logits)
            if keep_logits:
                kept += logits
        self._record("valid", feed, totals)
        return kept

    def _tally(self, chunk: Chunk, logits: list[Tensor]) -> Tensor:
        """Weighted sums of log loss and right answers, (2, sources, settings)."""
        stacked = torch.stack(logits).view(len(logits), -1, self.shape[2], *logits[0].shape[1:])
        scores = torch.stack(self.loss.score(stacked, chunk.target))
        return (scores * chunk.weight).sum(5).sum((1, 4), dtype=torch.float64)

    def _record(self, prefix: str, feed: Feed, totals: Tensor) -> None:
        # This is where the host waits for the device.
        loss, accuracy = totals.cpu().numpy() * (feed.batch_rows / feed.lengths)[:, None]
        self.figures |= {f"{prefix}_loss": loss, f"{prefix}_acc": accuracy}

    def end_epoch(self) -> dict[str, float]:
        """Update the monitor, and return the first model's figures."""
        self.figures["dur"] = np.full(self.shape, time.perf_counter() - self.began)
        return self.monitor.observe(self.figures, self.weights)

    def finish(self) -> None:
        """Put each model's final weights in the network."""
        self.monitor.stop(True, self.weights)
        self.weights.copy_(self.monitor.kept)

    def outcomes(self) -> list[list[Outcome]]:
        """The trained models, by fold and setting."""
        state = self.optimizer.state_dict()
        weights, mean, square = (
            tensor.cpu().numpy().reshape(*self.shape, tensor.shape[1])
            for tensor in (self.weights, state["mean"], state["square"])
        )
        starts = [fold.network.flat_weights().cpu().numpy() for fold in self.folds]

        def outcome(fold: int, setting: int, rows: list[dict[str, float]]) -> Outcome:
            model = (fold, slice(None), setting)
            moved, resumed = weights[model] - starts[fold], self.folds[fold].is_resumed
            diverged = has_diverged(moved, rows, self.loss.n_classes, resumed)
            moments = {"mean": mean[model].copy(), "square": square[model].copy()}
            return Outcome(weights[model], state | moments, rows, diverged)

        return [
            [outcome(fold, setting, rows) for setting, rows in enumerate(histories)]
            for fold, histories in enumerate(self.monitor.histories())
        ]
