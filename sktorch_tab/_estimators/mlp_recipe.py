"""The MLP's defaults that depend on the data."""

from typing import NamedTuple

import numpy as np
import torch

from .._data.frames import Encoding
from .._data.matrix import to_numpy
from .._data.scaling import sample_rows, summarize_columns
from .._modules.network import Network
from .._modules.scaler import WIDE, Scaler
from .._problem.loss import base_rates
from .gradient import Samples

# Decoupled decay is on another scale than an L2 penalty.
WEIGHT_DECAY = {"adamw": 0.05, "adam": 1e-4, "sgd": 1e-4}
VALIDATION_ROWS = 100
N_RAMPS, N_FUNCTIONS = 24, 3
MAX_EMBEDDED_COLUMNS = 128
TARGET_STEPS = 2000
EPOCH_RANGE = (6, 100)


def batch_size(n_rows: int) -> int:
    """Small batches generalise better; many rows make up for larger, quicker ones."""
    return 2 ** int(np.clip(np.round(np.log2(n_rows / 200)), 7, 10))


def n_epochs(n_rows: int) -> int:
    return int(np.clip(round(TARGET_STEPS * batch_size(n_rows) / n_rows), *EPOCH_RANGE))


def validation_fraction(n_rows: int) -> float:
    return float(np.clip(VALIDATION_ROWS / n_rows, 0.1, 0.25))


def can_hold_out(data: Samples, fraction: float) -> bool:
    """Whether some class has more than a row to spare for validation."""
    return bool(np.bincount(data.targets.codes[data.targets.weighted_rows]).max() * fraction > 1)


class InputStage(NamedTuple):
    scaler: Scaler
    embedding: list[int] | None  # (columns, ramps, functions)
    constant: np.ndarray  # a mask of the columns


def input_stage(data: Samples, encoding: Encoding | None, embed: bool) -> InputStage:
    """Without an embedding, the scaling is plain standardisation."""
    columns = summarize_columns(data.X, data.targets, robust=embed)
    slots = {i: len(e["levels"]) + 1 for i, e in enumerate(encoding or ()) if "levels" in e}
    numeric = np.ones(data.X.shape[1], bool)
    numeric[list(slots)] = False
    embedded = numeric & columns.continuous & (embed and len(numeric) <= WIDE)
    embedded &= embedded.sum() <= MAX_EMBEDDED_COLUMNS
    order = np.concatenate([np.flatnonzero(embedded), np.flatnonzero(numeric & ~embedded)])
    constant = numeric & (columns.scale == 0)
    scale = np.where(constant, np.maximum(np.abs(columns.center), 1), columns.scale)
    scaler = Scaler(
        soft_clip=embed,
        numeric=order,
        center=columns.center[order],
        scale=scale[order],
        flagged=np.flatnonzero(columns.has_missing),
        coded=np.array(list(slots)),
        n_slots=np.array(list(slots.values())),
    )
    shape = [int(embedded.sum()), N_RAMPS, N_FUNCTIONS] if embedded.any() else None
    return InputStage(scaler, shape, constant)


def initialize(network: Network, data: Samples, constant: np.ndarray, seed: int) -> Network:
    network.randomize(seed, constant, base_rates(data.targets))
    if embedding := network.embedding:
        rows, weights = sample_rows(data.targets, network.scaler.width)
        features = to_numpy(network.scaler.features(data.X[rows], torch.float32))
        # Each member's knots are shifted, so that the ensemble has no kink in common.
        shifts = (np.arange(network.n_members)[:, None] + 0.5) / network.n_members - 0.5
        levels = (np.arange(N_RAMPS + 1) + shifts) / N_RAMPS
        levels[:, 0], levels[:, -1] = 0, 1
        knots = [_knots(column, weights, levels) for column in features.T[: embedding.n_columns]]
        embedding.place_knots(np.stack(knots, axis=1).astype(np.float64))
    return network


def _knots(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Quantiles, half by weight and half by distinct value: rare values get ramps too."""
    distinct, positions = np.unique(values, return_inverse=True)
    shares = np.bincount(positions, weights) / weights.sum() + 1 / len(distinct)
    return distinct[np.searchsorted(np.cumsum(shares) / 2, levels - 1e-9)]
