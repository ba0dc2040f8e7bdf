"""The penalty: its value, slope, proximal step and conjugate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np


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
    def kinked(self) -> Any:
        """Which coefficients can meet a point where the slope jumps: zero under L1, or a bound."""
        is_bounded = (self.low > -np.inf) | (self.high < np.inf)
        return ((self.l1 > 0) | is_bounded) & (self.low < self.high)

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
        value = np.einsum("kj,kj,j->", coef, coef, self.l2) / 2
        return float(
            value if self.is_smooth else value + np.einsum("kj,j->", np.abs(coef), self.l1)
        )

    def smooth_piece(self, coef: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The interval between two kinks that each coefficient is in, or enters going downhill."""
        side, has_kink = np.where(coef == 0, -slope, coef), self.l1 > 0
        low = np.where(has_kink & (side >= 0), np.maximum(self.low, 0), self.low)
        return low, np.where(has_kink & (side <= 0), np.minimum(self.high, 0), self.high)

    def slope(self, coef: np.ndarray, loss_gradient: np.ndarray) -> np.ndarray:
        """The smallest subgradient of loss and penalty, which is zero exactly at the optimum."""
        gradient = loss_gradient + self.l2 * coef
        if self.is_smooth:
            return gradient * ~self.fixed
        upward = np.minimum(gradient + np.where(coef < 0, -self.l1, self.l1), 0)
        downward = np.maximum(gradient + np.where(coef > 0, self.l1, -self.l1), 0)
        return upward * (coef < self.high) + downward * (coef > self.low)

    def prox(self, coef: Any, step: Any) -> Any:
        """The proximal step of the L1 term and the bounds, after a gradient `step` this long."""
        reach = self.l1 * step
        return (coef - coef.clip(-reach, reach)).clip(min=self.low).clip(max=self.high)

    def project(self, coef: np.ndarray) -> np.ndarray:
        """The coefficients at their best shift, and within their bounds."""
        return np.minimum(np.maximum(self.best_shift(coef), self.low), self.high)

    def best_shift(self, coef: np.ndarray) -> np.ndarray:
        """Shift each column's coefficients, in all classes alike, to where they cost the least.

        The multinomial loss does not change. The best shift is a median (Li and Osher, 2009).
        """
        if (n_classes := len(coef)) == 1:
            return coef
        mean = coef.mean(0)
        if self.is_smooth:
            return coef - mean
        pull = self.l2 * coef.sum(0) + self.l1 * np.sign(coef).sum(0)
        moving = np.flatnonzero((self.l1 > 0) & (np.abs(pull) > self.l1 * (coef == 0).sum(0)))
        reach = self.l1[moving] / np.maximum(self.l2[moving], 1e-100 * self.l1[moving])
        offsets = np.arange(-n_classes, n_classes + 1, 2)[:, None] / n_classes * reach
        shift = mean * (self.l1 == 0)
        shift[moving] = np.median(np.concatenate([coef[:, moving], mean[moving] + offsets]), axis=0)
        return coef - shift

    def feasible_share(self, dual: np.ndarray) -> float:
        """The largest share of `dual`, up to all of it, at which the conjugate is finite."""
        unbounded = np.where(dual > 0, self.high == np.inf, self.low == -np.inf) & (self.l2 == 0)
        excess = unbounded & (np.abs(dual) > self.l1)
        return float(
            (np.broadcast_to(self.l1, dual.shape)[excess] / abs(dual[excess])).min(initial=1)
        )

    def fenchel_gap(self, coef: np.ndarray, dual: np.ndarray) -> np.ndarray:
        """penalty(coef) + conjugate(dual) - coef * dual for each one, at a feasible `dual`."""
        pull = dual - dual.clip(-self.l1, self.l1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            # The conjugate is a maximum over coefficients, and `best` attains it.
            best = np.where(pull == 0, 0, pull / self.l2).clip(self.low, self.high)
        # Without L2 or a bound, a feasible dual exceeds l1 only by rounding.
        best = np.where(np.isinf(best) & (self.l2 == 0), 0, best)
        distance = coef - best
        quadratic = distance * (self.l2 * (coef + best) / 2 - dual)
        return np.maximum(quadratic + self.l1 * (np.abs(coef) - np.abs(best)), 0)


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
