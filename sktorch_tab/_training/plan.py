"""What gradient training is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._data.matrix import Matrix
from .._data.targets import Targets
from .._problem.penalty import Penalty

# The weights, their start, best, average and a spare; the gradient, its parts and two moments.
COPIES_OF_WEIGHTS = 10
# An estimate of the values that a step holds for each activation, such as its gradient and mask.
COPIES_OF_ACTIVATIONS = 5


def batches(batch_size: int, n_rows: int) -> tuple[int, int]:
    """Rows per batch, and batches per epoch. A `batch_size` of -1 is full batch."""
    size = n_rows if batch_size == -1 else min(batch_size, n_rows)
    return size, -(-n_rows // size)


@dataclass(frozen=True)
class Footprint:
    """The size of one model."""

    n_members: int
    n_parameters: int  # per member
    row_cells: int  # activations per row and member

    def n_bytes(self, batch_rows: int) -> float:
        weights = COPIES_OF_WEIGHTS * self.n_parameters
        activations = COPIES_OF_ACTIVATIONS * self.row_cells * batch_rows
        return 4.0 * self.n_members * (weights + activations)  # in float32

    def flops(self, n_rows: int) -> float:
        """Of training on `n_rows`: for each weight and row, two forwards and four backwards."""
        return 6.0 * self.n_members * self.n_parameters * n_rows


@dataclass(frozen=True)
class Plan:
    """What all the models of one job share."""

    solver: str
    batch_size: int  # -1 for full batch
    n_epochs: int
    schedule: str
    seed: int
    device: torch.device
    patience: int | None = None  # epochs without a better validation loss; None: no early stop
    tol: float = 0.0  # stop once the training loss moves by less than this share
    verbose: bool = False


@dataclass
class Setting:
    """What may differ between models that train together.

    The penalty's fields and `rate_factor` are numbers, or have one value per parameter.
    """

    lr: float
    momentum: float
    weight_decay: float = 0.0  # decoupled from the gradient, as in AdamW
    penalty: Penalty = field(default_factory=Penalty)
    dropout: float = 0.0
    rate_factor: Any = 1.0


@dataclass
class Split:
    """Rows of one data set for each member of an ensemble."""

    X: Matrix
    targets: Targets
    rows: list[np.ndarray]
    # Cross-fitted target rates (members or 1, all rows, features). They replace the scaler's own,
    # which contain each training row's label.
    rates: np.ndarray | None = None
    # The rows' weights are scaled to this mean, so that a light chunk takes small steps.
    relative_weight: float = 1.0


@dataclass
class Variety:
    """How the members of an ensemble differ in their settings."""

    embedding_decay: np.ndarray  # (members, ramps), times the weight decay
    dropout_shift: np.ndarray  # (members,), from -1 for no dropout to 1 for twice the rate


@dataclass
class UserCode:
    """What training needs to run a user's module."""

    make: Callable[[], nn.Module]  # a new module at its starting weights
    example: Tensor  # some rows of its input
    criterion: Any = None
    make_optimizer: Callable[..., torch.optim.Optimizer] | None = None


@dataclass
class Fold:
    """One data set, with the network that each of `settings` starts from."""

    network: Any  # a Network, or with `user` a ModuleNetwork
    train: Split
    valid: Split | None
    settings: list[Setting] = field(default_factory=list)
    # From an earlier Outcome, to go on where it stopped.
    optimizer_state: dict[str, Any] | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    variety: Variety | None = None
    is_resumed: bool = False  # whether the network starts from an earlier fit of any kind
    user: UserCode | None = None

    @property
    def holds_out(self) -> bool:
        """Whether the validation rows are among those that were given for training."""
        return self.valid is not None and self.valid.targets is self.train.targets


@dataclass
class Outcome:
    """One trained model."""

    module: Any  # on the host
    optimizer_state: dict[str, Any]
    history: list[dict[str, Any]]  # of this job's epochs
    diverged: bool
