"""A user's module behind our scaler, as one member whose output becomes our logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._data.matrix import Matrix
from .._problem.loss import Loss, MultinomialLoss
from .scaler import Scaler
from .seeding import seeded_torch

# The least probability that float32 holds, and its least distance from 1.
TINY, EPSILON = torch.finfo(torch.float32).tiny, torch.finfo(torch.float32).eps / 2


class Output(NamedTuple):
    """What a module gives for each row."""

    shape: Sequence[int]  # () or (values,)
    is_probability: bool
    row_cells: int  # the values that it computes on the way


@dataclass
class ModuleNetwork:
    """A module that gives two values for two classes trains on both, under the multinomial loss.

    That spares autograd their difference, which only `as_estimators` takes.
    """

    scaler: Scaler
    module: nn.Module
    estimator_loss: Loss
    output: Output
    trained: Sequence[str] = ()  # the parameters that are on the member axis

    n_members = 1
    dtype = torch.float32

    @cached_property
    def loss(self) -> Loss:
        is_pair = self.estimator_loss.n_logits == 1 and tuple(self.output.shape) == (2,)
        return MultinomialLoss(2) if is_pair else self.estimator_loss

    @cached_property
    def n_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.module.parameters())

    @property
    def row_cells(self) -> int:
        return self.output.row_cells

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters()).device

    def cells_per_row(self, X: Matrix) -> int:
        return self.row_cells

    def parameters(self) -> list[nn.Parameter]:
        return [self.module.get_parameter(name) for name in self.trained]

    def flat_weights(self) -> Tensor:
        return torch.cat([parameter.detach().flatten() for parameter in self.parameters()])[None]

    def shaped(self, returned: Any, n_rows: int) -> Tensor:
        """The module's result as (rows, *shape), even if a `squeeze` took the axis of one row."""
        output, shape = first_of(returned), (n_rows, *self.output.shape)
        return output if output.shape == shape else output.reshape(shape)

    def logits_of(self, output: Tensor) -> Tensor:
        """(rows, logits)."""
        values = output if output.ndim == 2 else output[:, None]
        if not self.output.is_probability:
            return values
        if isinstance(self.loss, MultinomialLoss):
            return values.clamp(min=TINY).log()
        return values.clamp(TINY, 1 - EPSILON).logit()

    def evaluate(self, features: Tensor) -> Tensor:
        """The logits (rows, logits) in evaluation mode."""
        device = self.device
        with seeded_torch(0, device):
            if self.module.training:
                self.module.eval()
            return self.logits_of(self.shaped(self.module(features.to(device)), len(features)))

    def as_estimators(self, logits: Tensor) -> Tensor:
        """The logits as the estimator gives them, with one for two classes."""
        return logits if self.loss is self.estimator_loss else logits[:, 1:] - logits[:, :1]

    def logits(self, X: Matrix) -> Tensor:
        return self.evaluate(self.scaler.dense_features(X))

    def member_logits(self, x: Tensor) -> Tensor:
        """From (1, width, rows) to (1, logits, rows)."""
        return self.evaluate(x[0].T.contiguous()).T[None]


def first_of(returned: Any) -> Any:
    """Of several results, the first is the prediction, as in skorch."""
    return returned[0] if isinstance(returned, tuple | list) else returned
