"""What the solver asks of a quadratic model of the objective."""

from abc import ABC, abstractmethod

import numpy as np

from .._problem.face import Face
from .._problem.objective import Point
from .._problem.sample import Sampling
from .cholesky import Factor


class Model(ABC):
    face: Face
    mean_curvature: np.ndarray  # of each logit, (logits, 1)
    # The Newton decrement, as a share of the goal, at which a proof is likely to succeed.
    tightness = 0.7
    factor: Factor | None = None
    n_passes = 0  # that it has spent for want of a factored Hessian

    @property
    @abstractmethod
    def magnitude(self) -> np.ndarray:
        """Each column's curvature-weighted root mean square, on the face."""

    @property
    def inflation(self) -> float:
        """The sum of the variance inflation factors, by which it magnifies a gradient's errors."""
        return 0.0

    @abstractmethod
    def step(self, point: Point) -> np.ndarray:
        """A step on the face that lowers the model and crosses no kink."""

    def follow(self, old: Point, new: Point) -> bool:
        """Learn from a step, and return whether to take the next one too."""
        return False


class NewtonModel(Model):
    """A model that knows the Hessian of some rows, and so can back a certificate."""

    sampling: Sampling

    @abstractmethod
    def correction(self, point: Point) -> np.ndarray:
        """The Newton step of that Hessian, up to any kinks."""
