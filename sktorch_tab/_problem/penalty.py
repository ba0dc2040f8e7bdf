"""The penalty: its value, slope, proximal step and conjugate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .algebra import add_product, dot, product, times

# A step to a non-zero bound overshoots by this share, so that clipping lands exactly on the bound.
OVERSHOOT = 1e-15


@dataclass(frozen=True)
class Penalty:
    """The sum of `l2 / 2 * w² + l1 * |w|` over coefficients w that lie from `low` to `high`.

    Each field is a number, or has one value per column. `prox` takes tensors too. The methods
    that take coefficients (logits, columns) need fields that are arrays.
    """

    l2: Any = 0.0
    l1: Any = 0.0
    low: Any = -np.inf
    high: Any = np.inf

    @property
    def fields(self) -> tuple[Any, ...]:
        return self.l2, self.l1, self.low, self.high

    @cached_property
    def fixed(self) -> Any:
        return self.low == self.high

    @cached_property
    def fixed_columns(self) -> np.ndarray:
        return np.flatnonzero(self.fixed)

    @cached_property
    def has_kink_at_zero(self) -> Any:
        return self.l1 > 0

    @cached_property
    def has_bound(self) -> Any:
        return (self.low > -np.inf) | (self.high < np.inf)

    @cached_property
    def is_bounded(self) -> bool:
        return bool(np.any(self.has_bound))

    @cached_property
    def kinked(self) -> Any:
        """Which coefficients can meet a point where the slope jumps: zero under L1, or a bound."""
        return (self.has_kink_at_zero | self.has_bound) & ~self.fixed

    @cached_property
    def is_smooth(self) -> bool:
        return not np.any(self.kinked)

    def in_units(self, scale: Any) -> Self:
        """The same penalty on coefficients that are multiplied by `scale`."""
        return replace(
            self,
            l2=self.l2 / scale / scale,
            l1=self.l1 / scale,
            low=self.low * scale,
            high=self.high * scale,
        )

    def value(self, coef: np.ndarray) -> float:
        value = dot(coef, product(coef, self.l2)) / 2
        return value if self.is_smooth else value + float(times(np.abs(coef), self.l1).sum())

    def between_kinks(self, coef: np.ndarray) -> np.ndarray:
        is_between = (coef != 0) | ~self.has_kink_at_zero
        if not self.is_bounded:
            return is_between
        return is_between & (coef > self.low) & (coef < self.high)

    def room(self, coef: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far down and up each coefficient can go before a kink. Zeros leave only downhill."""
        side = np.where(coef == 0, -slope, coef)
        low = np.where(self.has_kink_at_zero & (side >= 0), np.maximum(self.low, 0), self.low)
        high = np.where(self.has_kink_at_zero & (side <= 0), np.minimum(self.high, 0), self.high)
        if not self.is_bounded:
            return low - coef, high - coef
        down, up = ((end - coef) * (1 + OVERSHOOT * (end != 0)) for end in (low, high))
        return down, up

    def slope(self, coef: np.ndarray, loss_gradient: np.ndarray) -> np.ndarray:
        """The minimum-norm subgradient of loss plus penalty, which is zero only at an optimum."""
        slope = add_product(loss_gradient.copy(), coef, self.l2)
        if self.is_smooth:
            slope[:, self.fixed_columns] = 0
            return slope
        # The L1 term opposes the gradient at zero, and pulls towards zero elsewhere.
        pull = np.minimum(np.maximum(slope, self.negative_l1), self.l1)
        np.copysign(self.l1, -coef, out=pull, where=coef != 0)
        slope -= pull
        if self.is_bounded:
            slope *= np.where(slope < 0, coef < self.high, coef > self.low)
        return slope

    @cached_property
    def negative_l1(self) -> np.ndarray:
        return -self.l1

    def prox(self, coef: Any, step: Any) -> Any:
        """The proximal step of the L1 term and the bounds, after a gradient `step` this long."""
        threshold = self.l1 * step
        return (coef - coef.clip(-threshold, threshold)).clip(min=self.low).clip(max=self.high)

    def project(self, coef: np.ndarray) -> np.ndarray:
        """Apply `best_shift`, and clip to the bounds. Fixed coefficients need no clipping."""
        coef = self.best_shift(coef)
        if self.is_smooth or not self.is_bounded:
            return coef
        return np.minimum(np.maximum(coef, self.low), self.high)

    def best_shift(self, coef: np.ndarray) -> np.ndarray:
        """Apply the class shift that minimises the penalty.

        A class shift adds one number to a column's coefficients in all classes, which leaves the
        multinomial loss unchanged. The best one is a median (Li and Osher, 2009).
        """
        if (n_classes := len(coef)) == 1:
            return coef
        mean = coef.mean(0)
        if self.is_smooth:
            return coef - mean
        pull = self.l2 * coef.sum(0) + self.l1 * np.sign(coef).sum(0)
        moving = np.flatnonzero((self.l1 > 0) & (np.abs(pull) > self.l1 * (coef == 0).sum(0)))
        threshold = self.l1[moving] / np.maximum(self.l2[moving], 1e-100 * self.l1[moving])
        offsets = np.arange(-n_classes, n_classes + 1, 2)[:, None] / n_classes * threshold
        shift = mean * (self.l1 == 0)
        shift[moving] = np.median(np.concatenate([coef[:, moving], mean[moving] + offsets]), axis=0)
        return coef - shift

    def feasible_share(self, dual: np.ndarray) -> float:
        """The largest share of `dual`, up to all of it, at which the conjugate is finite."""
        columns = np.flatnonzero((self.l2 == 0) & (np.abs(dual).max(0) > self.l1))
        if not len(columns):
            return 1.0
        dual, penalty = dual.take(columns, 1), self.take(columns)
        unbounded = np.where(dual > 0, penalty.high == np.inf, penalty.low == -np.inf)
        excess = unbounded & (np.abs(dual) > penalty.l1)
        limits = np.broadcast_to(penalty.l1, dual.shape)[excess]
        return float((limits / abs(dual[excess])).min(initial=1))

    def take(self, columns: np.ndarray) -> "Penalty":
        return Penalty(*(field.take(columns) for field in self.fields))

    def fenchel_gap(self, coef: np.ndarray, dual: np.ndarray) -> float:
        """penalty(coef) + conjugate(dual) - coef . dual, at a feasible `dual`."""
        if self.is_smooth:
            slope = add_product(-dual, coef, self.l2)
            is_penalised = (self.l2 > 0) & ~self.fixed
            inverse = np.divide(0.5, self.l2, np.zeros(len(self.l2)), where=is_penalised)
            return dot(slope, product(slope, inverse))
        # A zero coefficient adds nothing to the gap if |dual| <= l1.
        columns = np.flatnonzero(((coef != 0) | ~(np.abs(dual) <= self.l1)).any(0))
        return self.take(columns)._kinked_gap(coef.take(columns, 1), dual.take(columns, 1))

    def _kinked_gap(self, coef: np.ndarray, dual: np.ndarray) -> float:
        pull = dual - dual.clip(-self.l1, self.l1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            # The conjugate is a maximum over coefficients, and `best` attains it.
            best = np.where(pull == 0, 0, pull / self.l2).clip(self.low, self.high)
        # Without L2 or a bound, a feasible dual exceeds l1 only by rounding.
        best = np.where(np.isinf(best) & (self.l2 == 0), 0, best)
        distance = coef - best
        quadratic = distance * (self.l2 * (coef + best) / 2 - dual)
        return float(np.maximum(quadratic + self.l1 * (np.abs(coef) - np.abs(best)), 0).sum())


class ElasticNet(NamedTuple):
    """A penalty as users state it. The last three are numbers, or have one value per column."""

    strength: float = 0.0
    l1_ratio: float = 0.0
    factor: Any = 1.0
    low: Any = -np.inf
    high: Any = np.inf

    @property
    def on_columns(self) -> Penalty:
        weight = self.strength * self.factor
        return Penalty(weight * (1 - self.l1_ratio), weight * self.l1_ratio, self.low, self.high)
