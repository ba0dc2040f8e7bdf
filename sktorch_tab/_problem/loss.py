"""The log loss: its link, value, gradient, curvature and dual.

Tensors are laid out (..., logits, rows), and class codes (..., 1, rows). Predictions are NumPy
arrays (rows, logits), since the threads of NumPy's and torch's matrix libraries slow each other.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.special import expit, log_expit
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus, threshold

from .._data.device import take
from .._data.targets import Targets

# The dual point may change a probability by at most this share. Rows that are being separated need
# nearly all of it, but at 1, rounding alone could cancel an outlier's huge gradient.
MAX_DUAL_CHANGE = 0.999


@dataclass(frozen=True)
class Loss(ABC):
    """One form of the log loss."""

    n_classes: int
    is_multilabel: ClassVar[bool] = False

    @property
    @abstractmethod
    def n_logits(self) -> int: ...

    @abstractmethod
    def link(self, log_proba: Tensor) -> Tensor:
        """Logits from log probabilities (..., classes, rows)."""

    @abstractmethod
    def log_proba(self, logits: Tensor) -> Tensor:
        """Log probabilities (..., classes, rows)."""

    @abstractmethod
    def mean(self, logits: Tensor) -> Tensor:
        """The expected `indicators`. The gradient of the loss is this minus the actual ones."""

    @abstractmethod
    def indicators(self, codes: Tensor) -> Tensor:
        """The labels as float32 zeros and ones, in the shape of the logits."""

    @abstractmethod
    def score(self, logits: Tensor, indicators: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss, and whether its own class is strictly the most probable."""

    @abstractmethod
    def target(self, codes: Tensor, dtype: torch.dtype) -> Tensor:
        """Codes (1, rows) in the form that the exact solver's methods, below, take."""

    @abstractmethod
    def evaluate(self, logits: Tensor, target: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        """Each row's loss and residuals, p - y, exact even where they are tiny.

        Probabilities below `floor` count as zero. `logits` is overwritten.
        """

    @abstractmethod
    def proba(self, residuals: Tensor, target: Tensor) -> Tensor:
        """Recover the probabilities from the residuals."""

    def variance(self, residuals: Tensor) -> Tensor:
        """The diagonal of each row's Hessian, p(1 - p). Entry (j, k) is -p_j p_k."""
        return residuals.abs().addcmul_(residuals, residuals, value=-1).clamp_(min=0)

    @abstractmethod
    def curvature(self, proba: Tensor, target: Tensor, change: Tensor) -> Tensor:
        """Each row's Hessian times a `change` of its logits, which is overwritten."""

    @abstractmethod
    def dual_step(self, proba: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
        """Clip a `change` of the probabilities p to MAX_DUAL_CHANGE of each, for q = p + change.

        Also returns an upper bound on each row's KL(q, p), which is the loss's Fenchel gap at q.
        """

    @abstractmethod
    def predict_codes(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def predict_proba(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def predict_log_proba(self, logits: np.ndarray) -> np.ndarray: ...

    def decision_function(self, logits: np.ndarray) -> np.ndarray:
        """The logits in the shape of scikit-learn's `decision_function`."""
        return logits

    def base_rates(self, totals: np.ndarray, n_rows: int) -> np.ndarray:
        """Logits of the classes' shares of the weight. An absent class gets less than one row's."""
        logs = np.log(np.where(totals > 0, totals / totals.sum(), 1 / (n_rows + 1)))
        return self.link(torch.from_numpy(logs[:, None] - logs.mean())).numpy()[:, 0]

    @property
    def of_guessing(self) -> float:
        """The loss of a model that gives all outcomes the same probability."""
        return math.log(self.n_classes)

    def centered(self, logits: Any) -> Any:
        """Logits (a tensor or an array), less their mean over classes if that has no effect."""
        return logits


class BinaryLoss(Loss):
    """One logit, the log odds of the second class.

    `proba` gives the probability of the wrong class. It has the same curvature as that of the
    right one, and keeps its digits when it is small.
    """

    n_logits = 1

    def link(self, log_proba: Tensor) -> Tensor:
        return log_proba.diff(dim=-2)

    def log_proba(self, logits: Tensor) -> Tensor:
        return logsigmoid(torch.cat([-logits, logits], dim=-2))

    def mean(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def indicators(self, codes: Tensor) -> Tensor:
        return codes.to(torch.float32)

    def score(self, logits: Tensor, indicators: Tensor) -> tuple[Tensor, Tensor]:
        wrong = logits * self.target(indicators, logits.dtype)
        return softplus(wrong), wrong < 0

    def target(self, codes: Tensor, dtype: torch.dtype) -> Tensor:
        """+1 for the first class and -1 for the second: the sign of the wrong class's logit."""
        return 1 - 2 * codes.to(dtype)

    def evaluate(self, logits: Tensor, target: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        wrong = logits.mul_(target)
        # exp is slow where it underflows or overflows. Above 40, log1p(exp(x)) is x in float64.
        odds = threshold(wrong.clamp(math.log(floor) - 1, 40).exp_(), floor, 0, inplace=True)
        return torch.maximum(wrong, odds.log1p()), odds.div_(odds + 1).mul_(target)

    def proba(self, residuals: Tensor, target: Tensor) -> Tensor:
        return residuals.abs()

    def curvature(self, proba: Tensor, target: Tensor, change: Tensor) -> Tensor:
        return change.mul_(torch.addcmul(proba, proba, proba, value=-1))

    def dual_step(self, proba: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
        room = torch.minimum(proba, 1 - proba).mul_(MAX_DUAL_CHANGE)
        change = change.clamp_(-room, room)
        return change, _divergence(change, torch.addcmul(proba, proba, proba, value=-1))

    def decision_function(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0]

    def predict_codes(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0] > 0

    def predict_proba(self, logits: np.ndarray) -> np.ndarray:
        proba = np.empty((len(logits), 2), logits.dtype)
        # The bound keeps exp from overflowing.
        odds_against = np.exp(np.minimum(-logits[:, 0], 80 if logits.itemsize == 4 else 700))
        np.divide(1, 1 + odds_against, out=proba[:, 1])
        np.multiply(odds_against, proba[:, 1], out=proba[:, 0])
        return proba

    def predict_log_proba(self, logits: np.ndarray) -> np.ndarray:
        margin = logits[:, 0]
        shared = np.log1p(np.exp(-np.abs(margin)))
        return np.stack([np.minimum(-margin, 0) - shared, np.minimum(margin, 0) - shared], axis=1)


class MultinomialLoss(Loss):
    """A logit for each class. Adding one number to all of a row's logits changes nothing."""

    @property
    def n_logits(self) -> int:
        return self.n_classes

    def link(self, log_proba: Tensor) -> Tensor:
        return log_proba

    def centered(self, logits: Any) -> Any:
        return logits - logits.mean(-2)[..., None, :]

    def log_proba(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-2)

    def mean(self, logits: Tensor) -> Tensor:
        return logits.softmax(-2)

    def indicators(self, codes: Tensor) -> Tensor:
        shape = (*codes.shape[:-2], self.n_classes, codes.shape[-1])
        return codes.new_zeros(shape, dtype=torch.float32).scatter_(-2, codes, 1.0)

    def score(self, logits: Tensor, indicators: Tensor) -> tuple[Tensor, Tensor]:
        leads = logits - (logits * indicators).sum(-2, keepdim=True)
        return leads.logsumexp(-2, keepdim=True), (leads - indicators).amax(-2, keepdim=True) < 0

    def target(self, codes: Tensor, dtype: torch.dtype) -> Tensor:
        """The position of each row's own class among the flattened logits."""
        return codes * codes.shape[1] + torch.arange(codes.shape[1], device=codes.device)

    def evaluate(self, logits: Tensor, target: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        own_lead = take(logits.sub_(logits.amax(0)), target)
        odds = threshold(logits.clamp_(min=math.log(floor) - 1).exp_(), floor, 0, inplace=True)
        # The sum over the other classes keeps its digits, where 1 - p would not.
        own = take(odds, target)
        wrong = odds.view(-1).index_fill_(0, target[0], 0).view_as(odds).sum(0, keepdim=True)
        values = (own - 1).add_(wrong).log1p_().sub_(own_lead)
        odds.view(-1).scatter_(0, target[0], -wrong[0])
        return values, odds.div_(own.add_(wrong))

    def proba(self, residuals: Tensor, target: Tensor) -> Tensor:
        own = take(residuals, target).add_(1).clamp_(min=0)
        return residuals.view(-1).scatter(0, target[0], own[0]).view_as(residuals)

    def curvature(self, proba: Tensor, target: Tensor, change: Tensor) -> Tensor:
        # Subtracting the own class's change avoids cancellation when its probability is near 1.
        scaled = change.sub_(take(change, target)).mul_(proba)
        return scaled.addcmul_(proba, scaled.sum(-2, keepdim=True), value=-1)

    def dual_step(self, proba: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
        room = proba * MAX_DUAL_CHANGE
        cut = change.clamp(-room, room)
        excess = (cut - change).sum(-2, keepdim=True)
        change = cut.addcmul_(proba, excess, value=-1).div_(1 + excess)
        return change, _divergence(change, proba).sum(-2, keepdim=True)

    def predict_codes(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)

    def predict_proba(self, logits: np.ndarray) -> np.ndarray:
        logits -= logits.max(axis=1, keepdims=True)
        np.exp(logits, out=logits)
        logits /= logits.sum(axis=1, keepdims=True)
        return logits

    def predict_log_proba(self, logits: np.ndarray) -> np.ndarray:
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits


class MultilabelLoss(BinaryLoss):
    """The sum of a binary loss for each label. A row is right if all its labels are.

    `log_proba` has the absence of each label, and then the presence of each.
    """

    is_multilabel = True

    @property
    def n_logits(self) -> int:  # type: ignore[override]
        return self.n_classes

    @property
    def of_guessing(self) -> float:
        return self.n_classes * math.log(2)

    def link(self, log_proba: Tensor) -> Tensor:
        absent, present = log_proba.chunk(2, dim=-2)
        return present - absent

    def score(self, logits: Tensor, indicators: Tensor) -> tuple[Tensor, Tensor]:
        losses, is_right = super().score(logits, indicators)
        return losses.sum(-2, keepdim=True), is_right.all(-2, keepdim=True)

    def decision_function(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def predict_codes(self, logits: np.ndarray) -> np.ndarray:
        return (logits > 0).astype(np.int64)

    def predict_proba(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits)

    def predict_log_proba(self, logits: np.ndarray) -> np.ndarray:
        return log_expit(logits)


def _divergence(change: Tensor, expected: Tensor) -> Tensor:
    """The chi-squared divergence, which is an upper bound on the KL divergence."""
    return (change / expected.clamp(min=torch.finfo(change.dtype).tiny)).mul_(change)


@cache
def log_loss(n_classes: int, is_multilabel: bool = False) -> Loss:
    if is_multilabel:
        return MultilabelLoss(n_classes)
    return BinaryLoss(2) if n_classes == 2 else MultinomialLoss(n_classes)


def loss_of(targets: Targets) -> Loss:
    return log_loss(len(targets.classes), targets.is_multilabel)


def base_rates(targets: Targets) -> np.ndarray:
    n_rows = len(targets.weighted_rows)
    if targets.label_sets is None:
        return loss_of(targets).base_rates(targets.totals, n_rows)
    totals = (np.bincount(label, targets.weights, 2) for label in targets.label_sets.T)
    return np.concatenate([log_loss(2).base_rates(each, n_rows) for each in totals])
