"""Members that are our own networks, whose backward pass is written out, without autograd."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data.device import to_tensor
from .._modules.network import Network
from .dropout import DropoutMasks
from .feed import Feed
from .members import Members
from .optimizer import MemberOptimizer
from .plan import Fold, Plan, batches
from .whitening import Whitening


class WrittenMembers(Members):
    def __init__(self, folds: list[Fold], plan: Plan) -> None:
        super().__init__(folds, plan)
        self.weights = self.start_weights()
        ramps = [torch.cat(parts) for parts in zip(*(fold.network.ramps for fold in folds))]
        network = folds[0].network.with_weights(self.weights, ramps, self.scalers[0])
        self.module = self.network = network
        self.follow(list(network.parameters()))
        self.optimizer = optimizer = MemberOptimizer(
            list(network.parameters()),
            self.weights,
            plan.solver,
            self.settings,
            plan.patience is not None,
        )
        if plan.solver == "whitened":
            optimizer.whitening = Whitening(network, optimizer.mean, optimizer.grad)

        dropout = np.array([setting.dropout for setting in self.settings])
        if varieties := [fold.variety for fold in folds if fold.variety]:
            shifts = np.repeat([each.dropout_shift for each in varieties], self.shape[2])
            dropout = dropout + shifts * np.minimum(dropout, 1 - dropout)
        if varieties and network.embedding:
            decay = np.vstack([each.embedding_decay for each in varieties]).repeat(self.shape[2], 0)
            optimizer.embedding = network.unflatten(self.weights)["embedding.weight"]
            optimizer.embedding_decay = to_tensor(decay[:, None, None], plan.device)

        self.hidden, self.masks = network.widths[:-1], None
        longest = max(len(rows) for fold in folds for rows in fold.train.rows)
        batch_size = batches(plan.batch_size, longest)[0]
        if dropout.any() and self.hidden:
            self.masks = DropoutMasks(dropout, sum(self.hidden), batch_size, plan.seed, plan.device)
        self.logit_shape = (-1, self.shape[2], self.loss.n_logits, batch_size)
        self.categories = self.scalers[0].category_tables()

    def start(self) -> None:
        super().start()
        # A checkpoint brings its scaling, but its codes stand for the levels of other data.
        if self.categories:
            self.scalers[0].load_state_dict(self.categories, strict=False)

    def extras(self, feed: Feed, epoch: int | None) -> Iterable[tuple[Any, ...]]:
        if epoch is None or not self.masks:
            return repeat(())
        return zip(self.masks.of_epoch(epoch, feed.n_steps))

    def backpropagate(self, x: Any, target: Tensor, weight: Tensor, *mask: Any) -> Tensor:
        logits, backward = self.network.trace(x, mask and mask[0].split_with_sizes(self.hidden, 1))
        proba = self.loss.mean(logits)
        proba.view(self.logit_shape).sub_(target).mul_(weight)
        torch.cat(backward(proba), dim=1, out=self.optimizer.grad)
        return logits

    def predict(self, x: Any, target: Tensor, weight: Tensor, *extras: Any) -> Tensor:
        return self.network.member_logits(x)

    def trained(self, fold: int, setting: int, weights: np.ndarray) -> Network:
        ramps = [part.chunk(self.shape[0])[fold] for part in self.network.ramps]
        return self.network.with_weights(torch.from_numpy(weights), ramps, self.scalers[fold])
