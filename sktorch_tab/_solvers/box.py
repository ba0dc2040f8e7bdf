"""The box between the penalty's kinks, within which conjugate gradients must keep a step."""

import numpy as np

from .._problem.algebra import dot, row_dots
from .._problem.face import Face, first_kink
from .._problem.objective import Point

# The values below are empirical.
# A projected move counts as descent if its slope is this share of the sum of its terms' sizes.
MIN_DESCENT = 0.01
MAX_SHORTENINGS = 4
# A move that pins parameters is taken in full if the model's minimum along it lies beyond this
# share of it. With the minimum at one half, the full move would gain nothing.
MIN_PINNING_LENGTH = 0.55
# Limits on the guess of the next move's length: on its change from the last, and on its size.
MIN_LENGTH_RATIO, MAX_LENGTH_RATIO = 0.1, 3
MAX_LENGTH = 100


class Box:
    def __init__(self, face: Face, point: Point, center: np.ndarray) -> None:
        """When a move is clipped, the intercepts keep the logits at `center` as they were."""
        self.center = center
        self.ends = [np.where(face.free, room, 0) for room in face.room(point)]
        self.down, self.up = self.ends  # the room that is left after the step so far
        self.length = 1.0  # of the last move, which is the guess for the next

    def shrink(self, step: np.ndarray) -> None:
        self.down, self.up = self.ends[0] - step, self.ends[1] - step

    def movable(self, direction: np.ndarray) -> np.ndarray:
        return np.where(direction > 0, self.up, self.down) != 0

    def projected_move(self, direction: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """A move along `direction`: projected if that goes downhill, or else up to a kink."""
        for _ in range(MAX_SHORTENINGS):
            straight = self.length * direction
            move = np.minimum(np.maximum(straight, self.down), self.up)
            self.pins = bool((move != straight).any())
            if not self.pins:
                return move
            move[:, -1] += row_dots(straight - move, self.center)
            if dot(move, residual) > MIN_DESCENT * dot(abs(move), abs(residual)):
                return move
            self.length /= 4
        # The length of this move says nothing about the next one's.
        self.length = 1.0
        return self._cut(direction * self.movable(direction))[0]

    def _cut(self, move: np.ndarray) -> tuple[np.ndarray, float]:
        """The move up to its first kink, and the share of it that this keeps."""
        index, share = first_kink(move, self.down, self.up)
        if index < 0:
            return move, 1.0
        cut = np.minimum(np.maximum(share * move, self.down), self.up)
        cut.flat[index] = (self.down if move.flat[index] < 0 else self.up).flat[index]
        return cut, share

    def advance(self, step: np.ndarray, move: np.ndarray, best: float) -> float:
        """Add a multiple of `move` to `step`, as near to `best` as kinks allow, and return it."""
        ratio = min(max(best, MIN_LENGTH_RATIO), MAX_LENGTH_RATIO)
        self.length = min(self.length * ratio, MAX_LENGTH)
        if self.pins and MIN_PINNING_LENGTH < best < 1:
            length = 1.0
        else:
            move, share = self._cut(best * move) if best > 1 else (best * move, 1.0)
            length = best * share
        step += move
        # A parameter that has reached a kink must lie exactly on it, whatever the rounding.
        for end, room in zip(self.ends, (self.down, self.up)):
            np.copyto(step, end, where=move == room)
        self.shrink(step)
        return length
