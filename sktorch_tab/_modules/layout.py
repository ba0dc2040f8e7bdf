"""The sizes of a network, and where its parameters lie in one (members, parameters) buffer."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor


class Layout(NamedTuple):
    """What follows the scaler. The methods take the number of features that the scaler gives."""

    widths: list[int]  # of the hidden layers, and then the logits
    activation: str = "identity"
    embedding: list[int] | None = None  # (columns, ramps, functions)
    is_gated: bool = False
    is_multilabel: bool = False

    def shapes(self, n_features: int) -> dict[str, tuple[int, ...]]:
        """The shapes of one member's parameters, by name and in their order in the buffer."""
        n_columns, n_ramps, n_functions = self.embedding or (0, 0, 0)
        shapes: dict[str, tuple[int, ...]] = {}
        if self.embedding:
            shapes["embedding.weight"] = n_columns, n_functions, n_ramps
        sizes = [n_features + n_columns * n_functions, *self.widths]
        for depth, (n_in, n_out) in enumerate(pairwise(sizes)):
            shapes[f"layers.{depth}.weight"] = n_out, n_in
            shapes[f"layers.{depth}.bias"] = n_out, 1
            if self.is_gated and depth == 0:
                shapes["layers.0.gate"] = 1, n_in
        return shapes

    def n_parameters(self, n_features: int) -> int:
        """Of one member."""
        return sum(map(math.prod, self.shapes(n_features).values()))

    def row_cells(self, n_features: int) -> int:
        """The values that one member computes for a row."""
        n_columns, n_ramps, n_functions = self.embedding or (0, 0, 0)
        return n_features + n_columns * (n_ramps + n_functions) + sum(self.widths)


def views(flat: Tensor, shapes: Iterable[Sequence[int]]) -> list[Tensor]:
    """Split (M, P) along P into views of the given shapes. Each view spans all M members."""
    shapes = list(shapes)
    pieces = flat.split_with_sizes([math.prod(shape) // len(flat) for shape in shapes], dim=1)
    return [piece.view(shape) for piece, shape in zip(pieces, shapes)]
