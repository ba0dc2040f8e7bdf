"""The MLP's defaults that depend on the data. The numbers are empirical choices."""

import numpy as np
import torch

from .._columns.knots import quantile_ramps, threshold_ramps
from .._columns.scaling import sample_rows
from .._data.matrix import to_numpy
from .._modules.network import Network
from .._problem.loss import base_rates
from .._training.plan import Variety
from .samples import Samples

# Decoupled decay is on another scale than an L2 penalty.
WEIGHT_DECAY = {"whitened": 0.02, "adamw": 0.05, "adam": 1e-4, "sgd": 1e-4}
VALIDATION_ROWS = 100  # small data holds out a larger share, to come near this many
# For each embedded column: its ramps, the functions that mix them, and the share of steep ramps.
N_RAMPS, N_FUNCTIONS, STEEP_SHARE = 24, 2, 1 / 3
# Beyond so many columns, each gets fewer ramps and functions.
FULLY_EMBEDDED_COLUMNS, MIN_RAMPS = 100, 6
# The middle member's embedding decay is EMBEDDING_DECAY_ROWS / rows, times the weight decay.
# The members' decays span a factor of EMBEDDING_DECAY_SPREAD.
EMBEDDING_DECAY_ROWS, EMBEDDING_DECAY_SPREAD = 40_000, 30.0
TARGET_STEPS, MAX_EPOCHS = 1800, 100
# However few epochs TARGET_STEPS would take, training sees LARGE_DATA_ROWS rows in all, as far as
# the range LARGE_DATA_EPOCHS allows.
LARGE_DATA_EPOCHS, LARGE_DATA_ROWS = (6, 14), 5_000_000


def batch_size(n_rows: int) -> int:
    """Small batches generalise better, but with many rows larger ones do as well, and quicker."""
    return 2 ** int(np.clip(np.round(np.log2(n_rows / 40)), 7, 10))


def n_epochs(n_rows: int) -> int:
    least = np.clip(LARGE_DATA_ROWS // n_rows, *LARGE_DATA_EPOCHS)
    return int(np.clip(round(TARGET_STEPS * batch_size(n_rows) / n_rows), least, MAX_EPOCHS))


def hidden_layers(n_classes: int) -> list[int]:
    """Many narrow members do better than a few wide ones, unless the classes need the room."""
    return [2 ** int(np.clip(np.round(np.log2(4 * n_classes)), 6, 8))] * 2


def _n_steep(n_ramps: int) -> int:
    """How many of a column's ramps, the last ones, are for thresholds."""
    return int(n_ramps * STEEP_SHARE)


def variety(network: Network, n_rows: float) -> Variety:
    """No one amount of smoothing suits all data, so each member gets its own.

    Few rows cannot pin down a curve, so the embedding's decay falls as they grow. The steep ramps
    have passed a chi-squared test already, so they get no extra decay.
    """
    n_members, n_ramps = network.n_members, (network.layout.embedding or [0, 0])[1]
    positions = (np.arange(n_members) + 0.5) / n_members - 0.5
    decays = EMBEDDING_DECAY_ROWS / n_rows * EMBEDDING_DECAY_SPREAD**positions
    is_gentle = np.arange(n_ramps) < n_ramps - _n_steep(n_ramps)
    # In another order, so that no member is the most or the least smooth in both ways.
    shifts = 2 * np.roll(positions, n_members // 2)
    return Variety(np.outer(decays, is_gentle).astype(np.float32), shifts)


def validation_fraction(n_rows: int) -> float:
    return float(np.clip(VALIDATION_ROWS / n_rows, 0.1, 0.25))


def can_hold_out(data: Samples, fraction: float) -> bool:
    """Whether some class has more than a row to spare for validation."""
    return bool(np.bincount(data.targets.codes[data.targets.weighted_rows]).max() * fraction > 1)


def embedding_shape(n_columns: int) -> list[int] | None:
    """(columns, ramps, functions)."""
    if not n_columns:
        return None
    share = min(FULLY_EMBEDDED_COLUMNS / n_columns, 1)
    return [n_columns, max(round(N_RAMPS * share), MIN_RAMPS), max(round(N_FUNCTIONS * share), 1)]


def initialize(
    network: Network, data: Samples, train: list[np.ndarray], constant: np.ndarray, seed: int
) -> None:
    targets = data.targets
    network.randomize(seed, constant, base_rates(targets))
    if not (embedding := network.embedding):
        return
    rows, weights = sample_rows(targets, network.scaler.width)
    features = network.scaler.features(data.X[rows], torch.float32)
    columns = to_numpy(features[:, : embedding.n_columns]).T.astype(np.float32)
    # Each member finds its thresholds on its own training rows, so its holdout stays unseen.
    counts = np.array([np.isin(rows, each) for each in train]) * data.effective_weights[rows]
    n_ramps = embedding.weight.shape[3]
    n_steep = _n_steep(n_ramps)
    ends = [
        np.hstack(
            [
                quantile_ramps(column, weights, network.n_members, n_ramps - n_steep),
                threshold_ramps(column, targets.codes[rows], counts, n_steep),
            ]
        )
        for column in columns
    ]
    embedding.place_ramps(np.stack(ends, axis=1))
