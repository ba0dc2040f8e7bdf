"""The models on a job's member axis, in the order (fold, ensemble member, setting)."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._data.device import to_tensor
from .feed import Feed
from .optimizer import views_like
from .plan import Fold, Plan


class Members(ABC):
    """One kind of model: how it turns a batch into logits and a gradient.

    A batch is features, targets and row weights as in `Chunk`, and then a step's `extras`.
    """

    weights: Tensor  # (M, P); the parameters are views of it
    kept: Tensor  # the weights that each member ends with
    optimizer: Any
    module: nn.Module  # what callbacks see
    network: Any  # what predicts when a callback asks
    uses_autograd = False

    def __init__(self, folds: list[Fold], plan: Plan) -> None:
        self.folds, self.plan = folds, plan
        self.shape = (len(folds), len(folds[0].train.rows), len(folds[0].settings))
        self.settings = [s for fold in folds for _ in fold.train.rows for s in fold.settings]
        self.loss = folds[0].network.loss
        self.views: list[tuple[Any, Tensor]] = []
        self.criterion: Any = None  # the user's, in place of `loss`
        self.losses: list[Tensor] = []  # the members' losses under `criterion`, for each batch
        self.scalers = [fold.network.scaler.beside(plan.device) for fold in folds]

    def start_weights(self) -> Tensor:
        start = torch.cat([fold.network.flat_weights() for fold in self.folds])
        return start.to(self.plan.device, torch.float32).repeat_interleave(self.shape[2], dim=0)

    def follow(self, parameters: list[Tensor]) -> None:
        """Make `parameters` views of the weights. `reclaim` keeps them so."""
        self.views = list(zip(parameters, views_like(self.weights, parameters)))
        for parameter, view in self.views:
            parameter.set_(view)

    def reclaim(self) -> None:
        """If user code has assigned a parameter's `data`, copy it in and restore the view."""
        for parameter, view in self.views:
            if parameter.data_ptr() != view.data_ptr():
                parameter.set_(view.copy_(parameter))

    def start(self) -> None:
        """Begin from the module as callbacks have left it, since one may load a checkpoint."""
        self.kept = self.weights.clone()
        if self.optimizer.average is not None:
            self.optimizer.average.copy_(self.weights)

    @abstractmethod
    def extras(self, feed: Feed, epoch: int | None) -> Iterable[tuple[Any, ...]]:
        """The rest of each batch, for an epoch of training, or for validation if that is None."""

    @abstractmethod
    def backpropagate(self, x: Any, target: Tensor, weight: Tensor, *extras: Any) -> Tensor:
        """Give the optimizer a batch's gradient, and return its logits (M, logits, rows)."""

    @abstractmethod
    def predict(self, x: Any, target: Tensor, weight: Tensor, *extras: Any) -> Tensor:
        """A batch's logits, with no dropout."""

    def keep(self, members: np.ndarray) -> None:
        """Note the present state of the members in a mask, for `restore`."""
        chosen = to_tensor(members.reshape(-1, 1), self.weights.device)
        torch.where(chosen, self.weights, self.kept, out=self.kept)

    def restore(self) -> None:
        self.weights.copy_(self.kept)

    @abstractmethod
    def trained(self, fold: int, setting: int, weights: np.ndarray) -> nn.Module:
        """One model on the host, given its members' weights."""
