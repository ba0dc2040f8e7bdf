"""An ensemble of fully connected networks; with no hidden layer, a linear model."""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from .._data.device import to_tensor
from .._data.matrix import Matrix, to_numpy
from .._problem.loss import Loss, log_loss
from .layers import ACTIVATIONS, GatedLinear, Linear, PiecewiseLinearEmbedding, SparseBatch
from .layout import Layout, views
from .scaler import Scaler, cells_left_out, stays_sparse


class Network(nn.Module):
    """Map numeric input (rows, columns) to logits (rows, classes), or (rows, 1) for two classes.

    Parameters have a leading member axis. `forward` averages the members.
    """

    def __init__(
        self, scaler: Scaler, layout: Layout, flat: Tensor, ramps: Sequence[Tensor] = ()
    ) -> None:
        """The parameters are views of `flat` (M, P). `ramps` are the embedding's buffers."""
        super().__init__()
        self.scaler, self.layout = scaler, layout
        self.widths, self.activation = layout.widths, layout.activation
        self.n_parameters, self.row_cells = flat.shape[1], layout.row_cells(scaler.width)
        parts = iter(self.unflatten(flat).values())
        self.embedding = None
        if layout.embedding:
            ramps = [to_tensor(each, flat.device, flat.dtype) for each in ramps]
            self.embedding = PiecewiseLinearEmbedding(next(parts), *ramps)
        first = GatedLinear(*islice(parts, 3)) if layout.is_gated else Linear(*islice(parts, 2))
        # A plain list is several times quicker to walk than a ModuleList.
        self.linears = [first, *(Linear(*islice(parts, 2)) for _ in self.widths[1:])]
        self.layers = nn.ModuleList(self.linears)

    @classmethod
    def of_zeros(cls, scaler: Scaler, layout: Layout, n_members: int) -> Self:
        shape = (n_members, layout.n_parameters(scaler.width))
        flat = torch.from_numpy(np.zeros(shape, np.float32))
        n_columns, n_ramps, _ = layout.embedding or (0, 0, 0)
        ramps = flat.new_zeros(2, n_members, n_columns, n_ramps, 1).unbind()
        return cls(scaler, layout, flat, ramps)

    @property
    def n_members(self) -> int:
        return self.linears[0].weight.shape[0]

    @property
    def dtype(self) -> torch.dtype:
        return self.linears[0].weight.dtype

    @property
    def device(self) -> torch.device:
        return self.linears[0].weight.device

    @property
    def has_hooks(self) -> bool:
        """torch has no public way to ask."""
        return any(part._forward_hooks or part._forward_pre_hooks for part in self.modules())

    def forward(self, x: Tensor) -> Tensor:
        logits = self.linears[-1](self.last_hidden(x))
        logits = logits if logits.ndim == 2 else self.average(logits.mT)
        return to_tensor(logits, x.device, x.dtype if x.is_floating_point() else None)

    def last_hidden(self, x: Tensor) -> Tensor:
        """The last layer's input ([members,] rows, units), through calls that hooks can see."""
        x = to_tensor(self.scaler(x, self.dtype), self.device)
        x = self.embedding(x) if self.embedding else x
        for layer in self.linears[:-1]:
            # Some activations work in place, and a hook may have kept the layer's output.
            x = ACTIVATIONS[self.activation].forward(layer(x).clone())
        return x

    def logits(self, X: Matrix) -> Tensor:
        """`forward` for rows in any container."""
        if stays_sparse(X):
            return self.average(self.member_logits(self.batch(self.scaler.features(X, self.dtype))))
        return self(self.scaler.dense(X))

    def embed(self, X: Matrix) -> Tensor:
        """`last_hidden` for rows in any container, with the members side by side."""
        if stays_sparse(X):
            hidden = self.layer_inputs(self.batch(self.scaler.features(X, self.dtype)))[-1].mT
        else:
            hidden = self.last_hidden(self.scaler.dense(X))
        return hidden if hidden.ndim == 2 else hidden.transpose(0, 1).flatten(1)

    def member_logits(self, x: Any) -> Tensor:
        return self.trace(x)[0]

    def batch(self, features: Any) -> Any:
        """The scaler's output as an input of `trace` that all members share."""
        sparse = sp.issparse(features)
        return SparseBatch.of([features], self.linears[0].weight) if sparse else features.T[None]

    def cells_per_row(self, X: Matrix) -> int:
        """The values that one member holds for each row of X."""
        return self.row_cells - cells_left_out(X)

    @property
    def loss(self) -> Loss:
        return log_loss(max(self.widths[-1], 2), self.layout.is_multilabel)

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
        differentiate = ACTIVATIONS[self.activation].backward
        embedding, linears = self.embedding, self.linears
        if embedding:
            x, embedded = embedding.trace(x)
        inputs, hidden = self._hidden_layers(x, masks)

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

        return linears[-1].run(inputs[-1]), backward

    def _hidden_layers(
        self, x: Any, masks: Sequence[Tensor] = ()
    ) -> tuple[list[Any], list[tuple[Tensor, Tensor]]]:
        """Each layer's input, and each hidden layer's values before and after its activation."""
        activate, inputs, hidden = ACTIVATIONS[self.activation].forward, [x], []
        for depth, layer in enumerate(self.linears[:-1]):
            before = layer.run(inputs[-1])
            after = activate(before)
            hidden.append((before, after))
            inputs.append(after * masks[depth] if masks else after)
        return inputs, hidden

    def layer_inputs(self, x: Any) -> list[Any]:
        return self._hidden_layers(self.embedding.run(x) if self.embedding else x)[0]

    def flat_weights(self) -> Tensor:
        """A copy of all parameters as (M, P)."""
        return torch.cat([p.detach().flatten(1) for p in self.parameters()], dim=1)

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of (M, P) in the shapes of the parameters, by their names."""
        shapes = self.layout.shapes(self.scaler.width)
        return dict(zip(shapes, views(flat, ((len(flat), *each) for each in shapes.values()))))

    def with_weights(
        self, flat: Tensor, ramps: Sequence[Tensor] | None = None, scaler: Scaler | None = None
    ) -> Self:
        """The same kind of network over views of (M, P), for any number of members.

        It shares this one's scaler and its embedding's ramps, unless others are given.
        """
        scaler = (scaler or self.scaler).beside(flat.device)
        return type(self)(scaler, self.layout, flat, ramps or self.ramps).eval()

    def with_scaler(self, scaler: Scaler) -> tuple[Self, Callable[[np.ndarray], np.ndarray]]:
        """This network behind another scaler, whose new features start at zero weight.

        Also returns the function that lays (M, P) values out for the new network.
        """
        old_keys, keys = self.scaler.feature_keys(), scaler.feature_keys()
        if np.array_equal(old_keys, keys):
            return self.with_weights(self.flat_weights(), scaler=scaler), np.asarray
        n_functions = self.embedding.width if self.embedding else 0
        kept = pd.Index(old_keys).get_indexer(keys)
        inputs = np.append(np.arange(n_functions), np.where(kept < 0, -1, n_functions + kept))
        # Where each new parameter comes from, counting from 1, so that 0 can stand for none.
        parts = self.unflatten(torch.arange(1, self.n_parameters + 1, device="cpu")[None])
        for name in parts.keys() & {"layers.0.weight", "layers.0.gate"}:
            parts[name] = nn.functional.pad(parts[name], (0, 1))[..., torch.from_numpy(inputs)]
        origins = torch.cat([part.flatten() for part in parts.values()]).numpy()

        def spread(values: np.ndarray) -> np.ndarray:
            return np.insert(values, 0, 0, axis=1).take(origins, axis=1)

        weights = torch.from_numpy(spread(to_numpy(self.flat_weights())))
        return self.with_weights(weights, scaler=scaler), spread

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
        first[:, :, torch.from_numpy(np.isin(scaler.feature_columns(), constant))] = 0
        first[:, :, len(scaler.numeric) + len(scaler.flagged) + scaler.first_slot] = 0
        self.linears[-1].bias.copy_(torch.from_numpy(prior)[:, None])
