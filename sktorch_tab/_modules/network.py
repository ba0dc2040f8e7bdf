"""An ensemble of fully connected networks; with no hidden layer, a linear model."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from .._data.device import own_torch_modes, prediction_device
from .._data.matrix import BLOCK_CELLS, Matrix, row_slices, to_numpy
from .._problem.loss import Loss, loss_of_logits
from .layers import ACTIVATIONS, GatedLinear, Linear, PiecewiseLinearEmbedding, SparseBatch
from .scaler import Scaler, cells_left_out


class Network(nn.Module):
    """Map numeric input (rows, columns) to logits (rows, classes), or (rows, 1) for two classes.

    Parameters have a leading member axis. `forward` averages the members.
    """

    def __init__(
        self,
        scaler: Scaler,
        n_members: int,
        widths: Sequence[int],
        activation: str = "identity",
        embedding: Sequence[int] | None = None,
    ) -> None:
        """`widths` ends with the logits; `embedding` is (columns, ramps, functions)."""
        super().__init__()
        self.scaler = scaler
        self.activation = activation
        self.embedding = PiecewiseLinearEmbedding(n_members, *embedding) if embedding else None
        n_inputs = scaler.width + (self.embedding.width if self.embedding else 0)
        # A plain list is several times quicker to walk than a ModuleList.
        first = (GatedLinear if embedding else Linear)(n_members, n_inputs, widths[0])
        self.linears = [first, *(Linear(n_members, *sizes) for sizes in pairwise(widths))]
        self.layers = nn.ModuleList(self.linears)
        self.widths, self.embedding_shape = list(widths), embedding
        self.n_parameters = sum(math.prod(p.shape[1:]) for p in self.parameters())  # per member
        self.row_cells = n_inputs + sum(widths) + (math.prod(embedding[:2]) if embedding else 0)

    @property
    def n_members(self) -> int:
        return self.linears[0].weight.shape[0]

    def forward(self, x: Tensor) -> Tensor:
        weight = self.linears[0].weight
        logits = self.average(self.trace(self.scaler(x, weight.dtype).T[None])[0])
        return logits.to(x.dtype) if x.is_floating_point() else logits

    def logits(self, X: Matrix) -> Tensor:
        """`forward` for rows in any container, in the parameters' dtype."""
        features = self.scaler.features(X, self.linears[0].weight.dtype)
        return self.average(self.trace(self.batch(features))[0])

    def predict_logits(self, X: Matrix, fitted_on: str) -> np.ndarray:
        """`logits` in bounded chunks, on the device that suits the size of the job."""
        network, logits = self, np.empty((X.shape[0], self.widths[-1]))
        with own_torch_modes():
            flops = 2.0 * len(logits) * self.n_members * self.n_parameters
            device = prediction_device(fitted_on, X, flops)
            if device != self.scaler.center.device:
                network = self.with_weights(self.flat_weights().to(device))
            cells = BLOCK_CELLS * 32 if device.type == "cuda" else BLOCK_CELLS // 2
            width = self.n_members * self.cells_per_row(X)
            for rows in row_slices(X, width, max(cells, 4 * self.n_parameters)):
                logits[rows] = to_numpy(network.logits(X[rows]))
        return logits

    def batch(self, features: Any) -> Any:
        """The scaler's output as an input of `trace` that all members share."""
        sparse = sp.issparse(features)
        return SparseBatch.of([features], self.linears[0].weight) if sparse else features.T[None]

    def cells_per_row(self, X: Matrix) -> int:
        """The values that one member holds for each row of X."""
        return self.row_cells - cells_left_out(X)

    @property
    def loss(self) -> Loss:
        return loss_of_logits(self.widths[-1])

    def average(self, logits: Tensor) -> Tensor:
        """Members' logits (M, logits, rows) as those of their mean probabilities (rows, logits)."""
        if len(logits) == 1:
            return logits[0].T
        loss = self.loss
        return loss.link(loss.log_proba(logits).logsumexp(0) - math.log(len(logits))).T

    def trace(
        self, x: Any, masks: Sequence[Tensor] = ()
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """Run each member on features (S, width, rows), with a dropout mask per hidden layer.

        Returns the logits (M, logits, rows), and a function from their gradient to the gradients
        of `parameters()`, each (M, size).
        """
        activate, differentiate = ACTIVATIONS[self.activation]
        embedding, linears = self.embedding, self.linears
        if embedding:
            x, embedded = embedding.trace(x)
        inputs, hidden = [x], []
        for depth, layer in enumerate(linears[:-1]):
            before = layer.forward(inputs[-1])
            after = activate(before)
            hidden.append((before, after))
            inputs.append(after * masks[depth] if masks else after)

        def backward(grad: Tensor) -> list[Tensor]:
            gradients: list[Tensor] = []
            for depth in range(len(hidden), 0, -1):
                gradients[:0] = linears[depth].gradients(grad, inputs[depth])
                grad = linears[depth].input_gradient(grad)
                if masks:
                    grad.mul_(masks[depth - 1])
                grad = differentiate(grad, *hidden[depth - 1])
            gradients[:0] = linears[0].gradients(grad, inputs[0])
            if embedding:
                grad = linears[0].input_gradient(grad, embedding.width)
                gradients[:0] = embedding.gradients(grad, embedded)
            return gradients

        return linears[-1].forward(inputs[-1]), backward

    def flat_weights(self) -> Tensor:
        """A copy of all parameters as (M, P)."""
        return torch.cat([p.detach().flatten(1) for p in self.parameters()], dim=1)

    def unflatten(self, flat: Tensor) -> list[Tensor]:
        """Views of (M, P) in the shapes of the parameters."""
        shapes = [p.shape[1:] for p in self.parameters()]
        pieces = flat.split([math.prod(shape) for shape in shapes], dim=1)
        return [piece.unflatten(1, shape) for piece, shape in zip(pieces, shapes)]

    def with_weights(self, flat: Tensor, ramps: Sequence[Tensor] | None = None) -> Self:
        """The same kind of network over views of (M, P), for any number of members.

        It shares this one's scaler and, unless `ramps` are given, its embedding's ramps.
        """
        twin, scaler = type(self).__new__(type(self)), self.scaler.beside(flat.device)
        Network.__init__(twin, scaler, 0, self.widths, self.activation, self.embedding_shape)
        for parameter, view in zip(twin.parameters(), self.unflatten(flat)):
            parameter.data = view
        if twin.embedding:
            twin.embedding.slope, twin.embedding.offset = (r.to(flat) for r in ramps or self.ramps)
        return twin.eval()

    @property
    def ramps(self) -> list[Tensor]:
        return [self.embedding.slope, self.embedding.offset] if self.embedding else []

    def randomize(self, seed: int, constant: np.ndarray, prior: np.ndarray) -> None:
        """Draw starting weights as `torch.nn.Linear` does, and start the logits at `prior`.

        Features that training may never see vary, and so never corrects, start at zero weight:
        those of `constant` columns, and each category's slot for unseen values.
        """
        rng = np.random.default_rng(seed)

        def draw(parameter: Tensor, bound: float) -> None:
            values = rng.random(tuple(parameter.shape), dtype=np.float32)
            parameter.copy_(torch.from_numpy(values).sub_(0.5).mul_(2 * bound))

        for layer in self.linears:
            draw(layer.weight, layer.weight.shape[2] ** -0.5)
            draw(layer.bias, layer.weight.shape[2] ** -0.5)
        first = self.linears[0].weight[:, :, -self.scaler.width :]
        scaler = self.scaler
        first[:, :, : len(scaler.numeric)][:, :, constant[scaler.numeric.numpy()]] = 0
        first[:, :, scaler.width - scaler.n_slots.flip(0).cumsum(0)] = 0
        self.linears[-1].bias.copy_(torch.from_numpy(prior)[:, None])
