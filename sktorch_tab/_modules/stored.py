"""A network as NumPy arrays in plain containers, for pickles."""

from typing import Any

import numpy as np
import torch

from .._data.matrix import to_numpy
from .layout import Layout
from .network import Network
from .scaler import Scaler


def store_network(network: Network) -> dict[str, Any]:
    return {
        "scaler": network.scaler.arrays(),
        "soft_clip": network.scaler.soft_clip,
        **network.layout._asdict(),
        "ramps": [_compact(part) for part in network.ramps],  # slopes and offsets
        # The embedding's, then each layer's and its bias.
        "weights": _compact(network.flat_weights()),
    }


def _compact(values: torch.Tensor) -> np.ndarray:
    """Training is in float32, so that loses nothing unless the user has edited the values."""
    single = values.float()
    return to_numpy(single if torch.equal(single.double(), values) else values)


def restore_network(stored: dict[str, Any]) -> Network:
    scaler = Scaler(stored["soft_clip"], **stored["scaler"])
    weights, *ramps = (
        torch.from_numpy(np.array(values, np.float64))
        for values in (stored["weights"], *stored["ramps"])
    )
    layout = Layout(**{name: stored[name] for name in Layout._fields if name in stored})
    return Network(scaler, layout, weights, ramps).eval()
