"""A network's logits for any number of rows, in bounded memory."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .._data.device import (
    CPU,
    at_once,
    multiplies_in_float32,
    prediction_device,
    to_tensor,
    widest_float,
)
from .._data.matrix import BLOCK_CELLS, Matrix, row_slices, to_numpy
from .._data.modes import own_torch_modes
from .blueprint import copy_module, moved
from .layers import ACTIVATIONS, PiecewiseLinearEmbedding
from .module_network import ModuleNetwork
from .network import Network
from .scaler import stays_sparse

# From this many rows, building a BulkNetwork saves more time than it takes.
MANY_ROWS = 8192
KNOTS_AT_ONCE = 32  # bounds the memory of building an EmbeddingTable


def predict_logits(network: Network, X: Matrix, fitted_on: str) -> np.ndarray:
    n_rows = X.shape[0]
    flops = 2.0 * n_rows * network.n_members * network.n_parameters
    device = prediction_device(fitted_on, X, flops)
    with own_torch_modes(), torch.inference_mode():
        # The faster forms of the network would not have its hooks.
        if device != network.device and not network.has_hooks:
            network = network.with_weights(
                to_tensor(network.flat_weights(), device, widest_float(device))
            )
        is_bulk = device == CPU and n_rows >= MANY_ROWS and _suits_float32(network, X)
        predict = BulkNetwork(network).logits if is_bulk else network.logits
        return in_blocks(predict, network, X, device)


def predict_module_logits(network: ModuleNetwork, X: Matrix, fitted_on: str) -> np.ndarray:
    device = prediction_device(fitted_on, X, 2.0 * X.shape[0] * network.n_parameters)
    with own_torch_modes():
        # A module that the user has moved off the CPU stays there.
        if device != network.device == CPU:
            module = moved(copy_module(network.module), device)
            network = replace(network, module=module, scaler=network.scaler.beside(device))
        return in_blocks(
            lambda rows: network.as_estimators(network.logits(rows)), network, X, device
        )


def in_blocks(
    function: Callable[[Matrix], Tensor], network: Any, X: Matrix, device: torch.device = CPU
) -> np.ndarray:
    """Apply a function to as many rows at a time as suit the size of a network."""
    cells = max(at_once(BLOCK_CELLS, device), 4 * network.n_parameters)
    result = None
    for rows in row_slices(X, network.n_members * network.cells_per_row(X), cells):
        block = to_numpy(function(X[rows]))
        if result is None:
            result = np.empty((X.shape[0], block.shape[1]), block.dtype)
        result[rows] = block
    assert result is not None
    return result


def _suits_float32(network: Network, X: Matrix) -> bool:
    """The soft clip bounds the features, and so the rounding, unless the caller allows bfloat16."""
    is_bounded = multiplies_in_float32(CPU) and network.scaler.soft_clip
    return is_bounded and not (stays_sparse(X) or network.has_hooks)


class BulkNetwork:
    """The same function with float32 layers, and with its embedding read from a table."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.table = EmbeddingTable(network.embedding) if network.embedding else None
        self.layers = network.with_weights(network.flat_weights().float()).linears
        matrix, width = network.linears[0].matrix().float(), network.scaler.width
        self.of_functions = matrix[:, :, :-width].contiguous()
        # The members share their other features, so one product serves them all.
        self.of_features = matrix[:, :, -width:].reshape(-1, width)

    def logits(self, X: Matrix) -> Tensor:
        network, bias = self.network, self.layers[0].bias
        features = network.scaler.features(X, torch.float64).T
        x = torch.addmm(bias.flatten(0, 1), self.of_features, features.float())
        x = x.view(*bias.shape[:2], -1)
        if self.table:
            x.baddbmm_(self.of_functions, self.table.functions(features))
        for layer in self.layers[1:]:
            x = layer.run(ACTIVATIONS[network.activation].forward(x))
        return network.average(x.double())


class EmbeddingTable:
    """The members' functions at the ends of all their ramps, for exact linear interpolation."""

    def __init__(self, embedding: PiecewiseLinearEmbedding) -> None:
        slope, n_columns = embedding.slope, embedding.n_columns
        ends = torch.cat([(side - embedding.offset) / slope for side in (-1, 1)], dim=3)
        # (columns, knots). An unused ramp has no ends, and any knot will do in their place.
        self.knots = ends.nan_to_num(0, 0, 0).transpose(0, 1).reshape(n_columns, -1).sort().values
        self.n_members, n_knots = len(slope), self.knots.shape[1]
        parts = self.knots.split(KNOTS_AT_ONCE, 1)
        values = [embedding.run(part[None])[:, : embedding.width] for part in parts]
        by_column = torch.cat(values, dim=2).view(self.n_members, n_columns, -1, n_knots)
        self.values = by_column.permute(1, 3, 0, 2).reshape(self.knots.numel(), -1).float()
        self.starts = torch.arange(n_columns, device="cpu")[:, None] * n_knots

    def functions(self, features: Tensor) -> Tensor:
        """(M, columns * functions, rows), from features (width, rows)."""
        x = features[: len(self.knots)].contiguous()
        above = torch.searchsorted(self.knots, x).clamp_(1, self.knots.shape[1] - 1)
        low, high = self.knots.gather(1, above - 1), self.knots.gather(1, above)
        share = (x - low).div_(high - low).nan_to_num_(0).clamp_(0, 1)
        index = torch.stack([above - 1, above], dim=2).add_(self.starts[..., None]).view(-1, 2)
        shares = torch.stack([1 - share, share], dim=2).float().view(-1, 2)
        mixed = embedding_bag(index, self.values, mode="sum", per_sample_weights=shares)
        by_member = mixed.view(*x.shape, self.n_members, -1).permute(2, 0, 3, 1)
        return by_member.reshape(self.n_members, -1, x.shape[1])
