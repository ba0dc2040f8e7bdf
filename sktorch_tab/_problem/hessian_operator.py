"""The Hessian of the mean loss on a face, as products with vectors."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._data.blocks import Block
from .algebra import add_scaled, converted
from .face import Face
from .objective import Objective
from .sample import Sampling, block_sample


class _Request(NamedTuple):
    sampling: Sampling
    columns: np.ndarray | None  # None for all
    face_key: int
    dtype: torch.dtype


def _prepare(block: Block, request: _Request) -> tuple[Block, Tensor, Tensor]:
    """The face's columns and the rows' probabilities, both in `request.dtype`, and the targets."""
    sampling, columns, face_key, dtype = request

    def make() -> tuple[Block, Tensor, Tensor]:
        sample = block_sample(block, sampling)
        part = block.cached("face", face_key, lambda: block.with_columns(columns))
        part = block.cached("rounded", (face_key, dtype), lambda: part.with_dtype(dtype))
        return part, part.like_logits(sample.proba.to(dtype)), sample.target

    return block.cached("products", (sampling.key, face_key, dtype), make)


def _product_terms(block: Block, request: _Request, direction: Tensor) -> list[Tensor]:
    part, proba, target = _prepare(block, request)
    change = request.sampling.at.loss.curvature(proba, target, part.logits(direction))
    return [part.gradient(part.weighted(change))]


def _diagonal_terms(block: Block, request: _Request) -> list[Tensor]:
    part, sample = _prepare(block, request)[0], block_sample(block, request.sampling)
    variance = sample.loss.variance(sample.residuals.to(request.dtype))
    variance = part.like_logits(part.weighted(variance))
    return [part.gradient(variance), part.mapped("square").gradient(variance)]


class HessianOperator:
    """The Hessian of all rows, never formed. Each call is a pass over the face's columns."""

    def __init__(
        self, objective: Objective, face: Face, sampling: Sampling, dtype: torch.dtype
    ) -> None:
        self.rows = objective.rows
        # The type in which products are computed.
        self.product_dtype: np.dtype[Any] = np.dtype(f"f{dtype.itemsize}")
        # The type of the vectors. Steps that end on a kink need all their digits.
        self.dtype: np.dtype[Any] = (
            self.product_dtype if face.penalty.is_smooth else np.dtype(float)
        )
        self.face, self.sampling = face, sampling
        self.request = _Request(sampling, face.columns_of_X, face.key, dtype)

    def add_product(self, target: np.ndarray, direction: np.ndarray) -> np.ndarray:
        rounded = torch.from_numpy(converted(direction, self.product_dtype))
        [total] = self.rows.sum(_product_terms, self.request, rounded)
        return add_scaled(target, total, 1 / self.rows.n_rows)

    def column_sums(self) -> list[np.ndarray]:
        """The columns' means of curvature * x, and of curvature * x², which is the diagonal."""
        totals = self.rows.sum(_diagonal_terms, self.request)
        return [np.divide(total, self.rows.n_rows, dtype=self.dtype) for total in totals]
