"""The working set of a step: the parameters that it may move.

A kink is a value at which the penalty is not smooth: zero under L1, or a bound. The objective is
smooth on a face, as long as no parameter crosses a kink.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .objective import Objective, Point, new_key
from .penalty import Penalty

# This many parameters may leave a kink in one step, or more if many are free already.
MIN_RELEASED = 128


@dataclass(frozen=True)
class Face:
    """Some `columns` of the parameters, the last always among them, and their `free` entries."""

    columns: np.ndarray
    free: np.ndarray  # (logits, len(columns))
    penalty: Penalty  # on all columns
    key: int = field(default_factory=new_key)  # blocks cache the face's columns under this

    @classmethod
    def of(cls, free: np.ndarray, penalty: Penalty) -> "Face":
        """From a mask of all the parameters."""
        columns = np.append(np.flatnonzero(free[:, :-1].any(0)), free.shape[1] - 1)
        return cls(columns, free[:, columns], penalty)

    @cached_property
    def size(self) -> int:
        return int(np.count_nonzero(self.free))

    @cached_property
    def is_whole(self) -> bool:
        return len(self.columns) == len(self.penalty.l2)

    @property
    def columns_of_X(self) -> np.ndarray | None:
        return None if self.is_whole else self.columns[:-1]

    @cached_property
    def local_penalty(self) -> Penalty:
        return self.penalty if self.is_whole else self.penalty.take(self.columns)

    @cached_property
    def l2(self) -> np.ndarray:
        return self.take(self.penalty.l2)

    @cached_property
    def shiftable(self) -> np.ndarray:
        """Smooth columns that are free in all classes, so that a step's class shift is immaterial.

        `Penalty.best_shift` follows each step, so only its spread over the classes is penalised.
        """
        return ~self.take(self.penalty.kinked) & self.free.all(0) & (len(self.free) > 1)

    @property
    def intercepts(self) -> "Face":
        return Face(self.columns[-1:], self.free[:, -1:], self.penalty)

    def take(self, values: np.ndarray) -> np.ndarray:
        return values if self.is_whole else values.take(self.columns, axis=-1)

    def expand(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `take`, with zeros in the other columns."""
        if self.is_whole:
            return values
        whole = np.zeros((len(values), len(self.penalty.l2)))
        whole[:, self.columns] = values
        return whole

    def room(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """How far down and up each parameter can move before it meets a kink."""
        return self.local_penalty.room(self.take(point.theta), self.take(point.slope))

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """The inverse of `values[free]`, with zeros in the other entries."""
        values = np.zeros(self.free.shape)
        values[self.free] = packed
        return values

    def contains(self, point: Point, step: np.ndarray) -> bool:
        """Whether `step` crosses no kink, up to rounding."""
        return self.penalty.is_smooth or first_kink(step, *self.room(point))[1] > 1 - 1e-12

    def within(self, other: "Face") -> np.ndarray | None:
        """Its `free` entries on the columns of `other`, if they are all free there too."""
        free = np.zeros(other.free.shape, bool)
        positions = np.searchsorted(other.columns, self.columns)
        free[:, positions] = self.free
        is_within = np.array_equal(other.columns[positions], self.columns)
        return free if is_within and not (free & ~other.free).any() else None

    def equals(self, other: "Face") -> bool:
        return np.array_equal(self.columns, other.columns) and np.array_equal(self.free, other.free)


def choose_face(objective: Objective, point: Point, growth: int = 1) -> Face:
    """The parameters between kinks, and those on a kink with the largest KKT violations."""
    penalty, theta = objective.penalty, point.theta
    if penalty.is_smooth:
        return Face.of(np.tile(~penalty.fixed, (len(theta), 1)), penalty)
    free = penalty.between_kinks(theta)
    violating = np.flatnonzero((point.slope != 0) & ~free)
    if len(violating) > (limit := max(MIN_RELEASED, growth * int(np.count_nonzero(free)))):
        kkt_violation = (
            np.abs(point.slope.flat[violating]) / objective.scale[violating % theta.shape[1]]
        )
        violating = violating[np.argpartition(kkt_violation, -limit)[-limit:]]
    at_kink = ~free
    free.flat[violating] = True
    if len(theta) > 1:
        # If all of a column's classes were free, the Hessian would be singular along its class
        # shift. Keep the class with the least violation on its kink; `best_shift` makes that move.
        whole = np.flatnonzero(free.all(0) & at_kink.any(0))
        held = np.where(at_kink[:, whole], np.abs(point.slope[:, whole]), np.inf).argmin(0)
        free[held, whole] = False
    return Face.of(free, penalty)


def first_kink(step: np.ndarray, down: np.ndarray, up: np.ndarray) -> tuple[int, float]:
    """The ratio test: the first parameter to meet a kink (or -1), and the share of `step` to it."""
    crossing = np.flatnonzero((step < down) | (step > up))
    if not len(crossing):
        return -1, 1.0
    moves = step.flat[crossing]
    shares = np.where(moves < 0, down.flat[crossing], up.flat[crossing]) / moves
    return int(crossing[shares.argmin()]), max(float(shares.min()), 0.0)
