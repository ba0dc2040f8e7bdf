"""Layers of M members, each with its backward pass beside its forward pass.

Activations are (members, width, rows). An input may have S < M entries on its first axis: then
each run of M / S members shares one. Written-out gradients skip autograd's cost per operation,
which is most of a small network's step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from .._data.device import to_tensor

aten = torch.ops.aten
# In scaled units. A narrower ramp would turn float32 rounding into a signal.
MIN_RAMP_WIDTH = 1e-4
GATE_SPEED = 3.0  # an input's factor is 1 + GATE_SPEED * gate; the value is empirical


class Activation(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor, Tensor], Tensor]  # (gradient, input, output)


ACTIVATIONS = {
    "identity": Activation(lambda x: x, lambda g, x, y: g),
    "relu": Activation(torch.relu_, lambda g, x, y: aten.threshold_backward.default(g, y, 0)),
    "tanh": Activation(torch.tanh_, lambda g, x, y: aten.tanh_backward.default(g, y)),
    "logistic": Activation(torch.sigmoid_, lambda g, x, y: aten.sigmoid_backward.default(g, y)),
    "gelu": Activation(nn.functional.gelu, lambda g, x, y: aten.gelu_backward.default(g, x)),
    "silu": Activation(nn.functional.silu, lambda g, x, y: aten.silu_backward.default(g, x)),
}


class SparseBatch(NamedTuple):
    """The non-zero entries of S batches, padded with zeros to (S, 1, entries)."""

    rows: Tensor
    columns: Tensor
    values: Tensor
    n_rows: int
    leading: Tensor | None = None  # dense features (M, width, rows) that come before the columns

    @classmethod
    def of(cls, batches: list[sp.csr_array], like: Tensor) -> "SparseBatch":
        """Pack matrices of equal height, on the device and in the dtype of `like`."""
        shape = (len(batches), 1, max(batch.nnz for batch in batches))
        packed = [np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.zeros(shape)]
        for source, batch in enumerate(batches):
            entries = batch.tocoo()
            for array, values in zip(packed, (entries.row, entries.col, entries.data)):
                array[source, 0, : batch.nnz] = values
        rows, columns = (to_tensor(array, like.device) for array in packed[:2])
        stored = to_tensor(packed[2], like.device, like.dtype)
        return cls(rows, columns, stored, batches[0].shape[0])

    def first_columns(self, n_columns: int) -> Tensor:
        """As dense values (S, columns, rows)."""
        cells = self.columns.clamp(max=n_columns) * self.n_rows + self.rows
        dense = self.values.new_zeros(len(cells), 1, (n_columns + 1) * self.n_rows)
        # A cell gets one value and otherwise zeros, so the order of adding does not matter.
        return dense.scatter_add_(2, cells, self.values).view(len(cells), -1, self.n_rows)[:, :-1]

    def multiply(self, dense: Tensor, read: Tensor, write: Tensor, size: int) -> Tensor:
        """Add each value times `dense` at index `read` into a new last axis at index `write`."""
        shape = (*dense.shape[:2], -1)
        products = dense.gather(2, read.expand(shape)) * self.values
        if dense.is_cpu:
            return dense.new_zeros(*shape[:2], size).scatter_add_(2, write.expand(shape), products)
        # On CUDA, only this way of adding up keeps to one order, and so to one result.
        sources = torch.arange(len(dense), device=dense.device)[:, None]
        sums = dense.new_zeros(len(dense), size, shape[1])
        return sums.index_put_((sources, write[:, 0]), products.mT, accumulate=True).mT.contiguous()


class Layer(nn.Module):
    weight: nn.Parameter

    def run(self, x: Any) -> Any:
        """The output of every member, in this file's layout."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        """In torch's layout: ([members,] rows, width), with no member axis for a single network."""
        by_member = x if x.ndim == 3 else x[None]
        output = self.run(by_member.to(self.weight.dtype).mT).mT.to(x.dtype)
        return output[0] if x.ndim == 2 and output.shape[0] == 1 else output


class Linear(Layer):
    """An affine map per member."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        """(members, outputs, inputs) and (members, outputs, 1)."""
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def extra_repr(self) -> str:
        return "members={0}, in_features={2}, out_features={1}".format(*self.weight.shape)

    def matrix(self) -> Tensor:
        return self.weight

    def run(self, x: Any) -> Tensor:
        weight = self.matrix()
        if isinstance(x, SparseBatch):
            n_dense = 0 if x.leading is None else x.leading.shape[1]
            shared = weight.reshape(len(x.values), -1, weight.shape[2])
            product = x.multiply(shared, x.columns + n_dense, x.rows, x.n_rows)
            if x.leading is not None:
                product.view(*weight.shape[:2], -1).baddbmm_(weight[:, :, :n_dense], x.leading)
        elif x.shape[0] == weight.shape[0]:
            return torch.baddbmm(self.bias, weight, x)
        else:
            product = torch.bmm(weight.reshape(x.shape[0], -1, weight.shape[2]), x)
        return product.view(*weight.shape[:2], -1).add_(self.bias)

    def gradients(self, grad: Tensor, x: Any) -> list[Tensor]:
        """Gradients of the weight and the bias, from that of the output."""
        if isinstance(x, SparseBatch):
            shared = grad.view(len(x.values), -1, x.n_rows)
            n_dense = 0 if x.leading is None else x.leading.shape[1]
            weight_grad = x.multiply(shared, x.rows, x.columns + n_dense, self.weight.shape[2])
            if x.leading is not None:
                weight_grad.view_as(self.weight)[:, :, :n_dense] = grad @ x.leading.mT
        elif x.shape[0] == grad.shape[0]:
            weight_grad = torch.bmm(grad, x.mT)
        else:
            weight_grad = torch.bmm(grad.view(x.shape[0], -1, x.shape[2]), x.mT)
        return [weight_grad.view(grad.shape[0], -1), grad.sum(2)]

    def input_gradient(self, grad: Tensor, n_inputs: int | None = None) -> Tensor:
        """Gradient of the input, or of its first `n_inputs` features."""
        weight = self.matrix() if n_inputs is None else self.matrix()[:, :, :n_inputs]
        return torch.bmm(weight.mT, grad)


class GatedLinear(Linear):
    """A Linear with a learned factor on each input, which quickly turns up those that matter."""

    def __init__(self, weight: Tensor, bias: Tensor, gate: Tensor) -> None:
        super().__init__(weight, bias)
        self.gate = nn.Parameter(gate)

    def matrix(self) -> Tensor:
        return torch.addcmul(self.weight, self.weight, self.gate, value=GATE_SPEED)

    def gradients(self, grad: Tensor, x: Any) -> list[Tensor]:
        flat, bias_grad = super().gradients(grad, x)
        matrix_grad = flat.view_as(self.weight)
        gate_grad = (matrix_grad * self.weight).sum(1).mul_(GATE_SPEED)
        matrix_grad.addcmul_(matrix_grad, self.gate, value=GATE_SPEED)
        return [flat, bias_grad, gate_grad]


class PiecewiseLinearEmbedding(Layer):
    """Describe each of the first `n_columns` features by learned piecewise-linear functions.

    Each function mixes fixed ramps, which rise from -1 to 1 between two knots. Its values are put
    in front of the features, which pass through. The ramps have one entry per input, (S, ...).
    """

    slope: Tensor
    offset: Tensor

    def __init__(self, weight: Tensor, slope: Tensor, offset: Tensor) -> None:
        """The weight is (members, columns, functions, ramps), the others (S, columns, ramps, 1)."""
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.register_buffer("slope", slope)
        self.register_buffer("offset", offset)
        self.n_columns, self.width = weight.shape[1], weight.shape[1] * weight.shape[2]

    def place_ramps(self, ends: np.ndarray) -> None:
        """Set where each ramp begins and ends, (members, columns, ramps, 2)."""
        low, high = ends[..., :1], ends[..., 1:]
        # A ramp of no width is unused, and stays at 0.
        slope = np.divide(2, high - low, out=np.zeros(low.shape), where=high - low > MIN_RAMP_WIDTH)
        self.slope.copy_(torch.from_numpy(slope))
        self.offset.copy_(torch.from_numpy(-slope * (low + high) / 2))

    def run(self, x: Any) -> Any:
        return self.trace(x)[0]

    def trace(self, x: Any) -> tuple[Any, Tensor]:
        """The output, and the ramps (M, columns, ramps, rows) for `gradients`."""
        weight = self.weight
        is_sparse = isinstance(x, SparseBatch)
        values = x.first_columns(self.n_columns) if is_sparse else x[:, : self.n_columns]
        ramps = torch.addcmul(self.offset, self.slope, values[:, :, None].contiguous())
        ramps.clamp_(-1, 1)
        if (n_sharing := len(weight) // len(ramps)) > 1:
            ramps = ramps.repeat_interleave(n_sharing, dim=0)
            x = x if is_sparse else x.repeat_interleave(n_sharing, dim=0)
        functions = (weight @ ramps).view(len(weight), self.width, -1)
        if is_sparse:
            return x._replace(leading=functions), ramps
        return torch.cat([functions, x.expand(len(weight), -1, -1)], dim=1), ramps

    def gradients(self, grad: Tensor, ramps: Tensor) -> list[Tensor]:
        """Gradient of the weight, from that of the functions' values."""
        return [(grad.view(*self.weight.shape[:3], -1) @ ramps.mT).flatten(1)]
