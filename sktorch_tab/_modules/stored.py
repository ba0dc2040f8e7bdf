"""A network as NumPy arrays in plain containers, for pickles."""

from typing import Any

import numpy as np
import torch

from .._data.matrix import to_numpy
from .network import Network
from .scaler import Scaler


def store_network(network: Network) -> dict[str, Any]:
    return {
        "scaler": {name: to_numpy(buffer) for name, buffer in network.scaler.named_buffers()},
        "soft_clip": network.scaler.soft_clip,
        "widths": network.widths,
        "activation": network.activation,
        "embedding": network.embedding_shape,
        "ramps": [_compact(part) for part in network.ramps],  # slopes and offsets
        "weights": _compact(
            network.flat_weights()
        ),  # the embedding's, then each layer's and its bias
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
    layout = Network(scaler, 0, stored["widths"], stored["activation"], stored["embedding"])
    return layout.with_weights(weights, ramps)
