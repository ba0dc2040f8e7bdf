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
    # A certificate is likely to succeed once the Newton decrement is this share of the goal.
    decrement_share = 0.7
    factor: Factor | None = None
    n_passes = 0  # spent on Hessian-free steps

    @property
    @abstractmethod
    def column_rms(self) -> np.ndarray:
        """Each column's curvature-weighted root mean square, on the face."""

    @property
    def inflation(self) -> float:
        """The sum of the variance inflation factors: how much a solve magnifies rounding errors."""
        return 0.0

    @abstractmethod
    def step(self, point: Point) -> np.ndarray:
        """A step on the face that lowers the model and crosses no kink."""

    def update(self, old: Point, new: Point) -> bool:
        """Update the model after a step, and return whether it should take the next one too."""
        return False


class NewtonModel(Model):
    """A model that knows the Hessian of some rows, which a certificate needs."""

    sampling: Sampling

    @abstractmethod
    def newton_step(self, point: Point) -> np.ndarray:
        """The Newton step of that Hessian, without quasi-Newton updates. It crosses no kink."""
