"""Members that are a user's module, whose gradients come from autograd."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._data.device import CPU
from .._modules.blueprint import moved, set_buffers
from .._modules.layers import SparseBatch
from .._modules.seeding import seeded_torch
from .criterion import Criterion
from .feed import Feed
from .members import Members
from .optimizer import MemberOptimizer
from .plan import Fold, Plan
from .seeds import STEP_KEY
from .torch_optimizer import TorchOptimizer

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
# A bias's gradient is only rounding error if it is below this share of the weight's gradient.
ROUNDING = 1e-5


class AutogradMembers(Members):
    """The module never sees padding, so sources whose batches differ in length run separately."""

    uses_autograd = True

    def __init__(self, folds: list[Fold], plan: Plan) -> None:
        super().__init__(folds, plan)
        assert folds[0].user
        self.user = folds[0].user
        self.module = moved(self.user.make(), plan.device).train()
        self.network = replace(folds[0].network, scaler=self.scalers[0], module=self.module)
        self.batch_norms = [part for part in self.module.modules() if isinstance(part, BATCH_NORMS)]
        if self.user.criterion is not None:
            is_weighted = folds[0].train.targets.weights is not None
            self.criterion = Criterion(self.user.criterion, self.network, is_weighted, plan.device)
        self.weights = self.start_weights()
        self.cancelled: list[Tensor] | None = None
        self.everyone = slice(0, len(self.weights))
        # Running statistics belong to the weights that made them, so those are not averaged.
        self.averages = plan.patience is not None and not list(self.module.buffers())

    @abstractmethod
    def _forward(self, span: slice, x: Tensor, *labels: Tensor) -> tuple[Tensor, ...]:
        """`_evaluate` for a span of members, from their sources' part of a batch."""

    @abstractmethod
    def _backward(self, span: slice, output: Tensor, gradient: Tensor) -> None:
        """Give the optimizer the gradients of a span of members, from that of their output."""

    def _evaluate(self, returned: Any, n_rows: int, *labels: Tensor) -> tuple[Tensor, ...]:
        """One member's logits (rows, logits), and with a criterion also its loss."""
        output = self.network.shaped(returned, n_rows)
        logits = self.network.logits_of(output)
        if not self.criterion:
            return (logits,)
        target, weight = labels
        whole = (output, *returned[1:]) if isinstance(returned, tuple | list) else output
        return logits, self.criterion(whole, logits, target[0].T, weight[0, 0])

    def extras(self, feed: Feed, epoch: int | None) -> Iterable[tuple[Any, ...]]:
        """Each source's number of real rows, and the step's seed, which all members share."""
        starts = feed.batch_size * np.arange(feed.n_steps)[:, None]
        sizes = np.clip(feed.lengths - starts, 0, feed.batch_size)
        rng = np.random.default_rng([self.plan.seed, STEP_KEY, epoch or 0])
        return zip(sizes.tolist(), rng.integers(2**31, size=feed.n_steps).tolist())

    def backpropagate(self, x: Any, target: Tensor, weight: Tensor, *extras: Any) -> Tensor:
        with torch.enable_grad():
            logits = self._run(True, x, target, weight, *extras)
        if self.batch_norms and isinstance(self.optimizer, MemberOptimizer):
            if self.cancelled is None:
                self.cancelled = self._cancelled_gradients()
            for gradient in self.cancelled:
                gradient.zero_()
        return logits

    def _cancelled_gradients(self) -> list[Tensor]:
        """Gradients of biases that batch norm cancels. Adam would enlarge their rounding error."""
        named = dict(zip(self.network.trained, self.optimizer.gradients))
        biases = [name for name in named if name.endswith("bias")]
        pairs = ((named[name], named.get(name.removesuffix("bias") + "weight")) for name in biases)
        return [
            bias
            for bias, weight in pairs
            if weight is not None and bias.norm() < ROUNDING * weight.norm()
        ]

    def predict(self, x: Any, target: Tensor, weight: Tensor, *extras: Any) -> Tensor:
        return self._run(False, x, target, weight, *extras)

    def _run(
        self, training: bool, x: Any, target: Tensor, weight: Tensor, sizes: list[int], seed: int
    ) -> Tensor:
        if self.module.training != training:
            self.module.train(training)
        if isinstance(x, SparseBatch):
            x = x.first_columns(self.scalers[0].width)
        if min(sizes) == x.shape[2]:
            logits, losses = self._run_span(training, self.everyone, seed, x, target, weight)
        else:
            logits = x.new_zeros(len(self.weights), *target.shape[2:])
            losses, n_settings = x.new_zeros(len(logits)), self.shape[2]
            for start, stop, size in _runs(sizes):
                span = slice(n_settings * start, n_settings * stop)
                part = (each[start:stop, ..., :size] for each in (x, target, weight))
                logits[span, :, :size], losses[span] = self._run_span(training, span, seed, *part)
        if self.criterion:
            self.losses.append(losses)
        return logits

    def _run_span(
        self, training: bool, span: slice, seed: int, x: Tensor, target: Tensor, weight: Tensor
    ) -> tuple[Tensor, Any]:
        """The logits (members, logits, rows), and each member's loss under a criterion."""
        n_sources, _, n_logits, n_rows = target.shape
        # One row has no variance, so it is normalised by the running statistics.
        paused = [each for each in self.batch_norms if each.training] if n_rows == 1 else []
        for layer in paused:
            layer.eval()
        with seeded_torch(seed, self.plan.device):
            results = self._forward(span, x, *((target, weight) if self.criterion else ()))
        for layer in paused:
            layer.train()
        logits = results[0].detach().mT.contiguous()
        if training and self.criterion:
            self._backward(span, results[1], torch.ones_like(results[1]))
        elif training:
            residuals = self.loss.mean(logits)
            residuals.view(n_sources, -1, n_logits, n_rows).sub_(target).mul_(weight)
            self._backward(span, results[0], residuals.mT)
        losses = results[1].detach().view(-1) if self.criterion else 0.0
        return logits.view(-1, n_logits, n_rows), losses


class OneModule(AutogradMembers):
    """The module itself, run as any training loop runs it."""

    def __init__(self, folds: list[Fold], plan: Plan) -> None:
        super().__init__(folds, plan)
        self.follow(parameters := self.network.parameters())
        if self.user.make_optimizer:
            optimizer = self.user.make_optimizer(self.module.parameters())
            self.optimizer = TorchOptimizer(optimizer, self._closure)
        else:
            self.optimizer = MemberOptimizer(
                parameters, self.weights, plan.solver, self.settings, self.averages
            )
        self.kept_buffers: dict[str, Tensor] = {}

    def _forward(self, span: slice, x: Tensor, *labels: Tensor) -> tuple[Tensor, ...]:
        # A copy, since a module may work in place.
        rows = x[0].T.clone(memory_format=torch.contiguous_format)
        return self._evaluate(self.module(rows), x.shape[2], *[each[0] for each in labels])

    def _backward(self, span: slice, output: Tensor, gradient: Tensor) -> None:
        self.optimizer.zero_grad()
        if output.requires_grad:
            output.backward(gradient)

    def _run(self, *arguments: Any) -> Tensor:  # type: ignore[override]
        logits = super()._run(*arguments)
        with torch.no_grad():
            self.reclaim()
        return logits

    def backpropagate(self, *batch: Any) -> Tensor:  # type: ignore[override]
        self.batch = batch
        return super().backpropagate(*batch)

    def _closure(self) -> Tensor:
        logits = self.backpropagate(*self.batch)
        if self.criterion:
            return self.losses.pop()[0]
        target, weight = self.batch[1:3]
        return (self.loss.score(logits, target[:, 0])[0] * weight).sum()

    def keep(self, members: np.ndarray) -> None:
        super().keep(members)
        self.kept_buffers = {name: each.clone() for name, each in self.module.named_buffers()}

    def restore(self) -> None:
        super().restore()
        set_buffers(self.module, self.kept_buffers)

    def trained(self, fold: int, setting: int, weights: np.ndarray) -> nn.Module:
        for parameter in self.network.parameters():
            parameter.set_(parameter.clone())
        self.module.zero_grad()
        return moved(self.module, CPU).eval()


def _runs(sizes: list[int]) -> Iterable[tuple[int, int, int]]:
    """Where each run of sources with equally long batches starts and stops, and that length."""
    start = 0
    for size, run in groupby(sizes):
        stop = start + len(list(run))
        if size:
            yield start, stop, size
        start = stop
