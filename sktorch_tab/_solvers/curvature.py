"""The Hessian of one block's loss, from all its rows or from those that matter most."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._data.blocks import Block, panel_product

# Rows of little curvature keep this share of their chance of being sampled.
CURVATURE_FLOOR = 0.5
CHUNK_CELLS = 2**19
MIN_HALVED_SIZE = 128


@dataclass(frozen=True)
class Request:
    """A Hessian for the features (X - center) * factor, and then a constant."""

    center: Tensor  # (columns, 1)
    factor: Tensor
    columns: Tensor | None  # None for all
    rows_per_mass: float | None  # rows to sample per unit of squared row norm; None for all rows
    keep_features: bool
    dtype: torch.dtype


def block_hessian(block: Block, proba: Tensor, request: Request) -> Tensor:
    """The Hessian for parameters laid out (logits, features)."""
    variance = block.weighted(torch.addcmul(proba, proba, proba, value=-1))
    rows, weights = None, block.weights
    if request.rows_per_mass is not None:
        rows, boost = _sample_rows(block, variance, request, request.rows_per_mass)
        variance = variance.index_select(1, rows).mul_(boost)
        weights = boost if weights is None else boost * weights[rows]
    n_logits, n_rows = variance.shape
    variance = variance.to(request.dtype)
    if n_logits == 1 and request.keep_features:
        return _gram(_kept_features(block, request), variance)
    roots = proba
    if n_logits > 1:
        roots = proba if rows is None else proba.index_select(1, rows)
        roots = (roots if weights is None else roots * weights.sqrt()).to(request.dtype)

    size = n_logits * len(request.center if request.columns is None else request.columns) + 1
    chunk, hessians = max(CHUNK_CELLS // size // 64 * 64, 1024), []
    for start in range(0, n_rows, chunk):
        part = slice(start, start + chunk)
        if request.keep_features:
            features = _kept_features(block, request)[:, part]
        else:
            features = _features(block, part if rows is None else rows[part], request)
        if n_logits == 1:
            hessians.append(_gram(features, variance[:, part]))
        else:
            hessians.append(_multinomial(features.contiguous(), variance[:, part], roots[:, part]))
        if len(hessians) > 1:
            hessians[0] += hessians.pop()
    return hessians[0]


def _features(block: Block, rows: Tensor | slice, request: Request) -> Tensor:
    """Standardised (features, rows), stored row by row if the rows are long."""
    center, factor = (v.to(block.device, block.dtype) for v in (request.center, request.factor))
    columns = None if request.columns is None else request.columns.to(block.device)
    if columns is not None:
        center, factor = center[columns], factor[columns]
    X = block.take(rows, columns).T
    shape = (X.shape[0] + 1, X.shape[1])
    strides = (1, shape[0]) if X.stride(0) == 1 and shape[0] > 32 else (shape[1], 1)
    features = X.new_empty_strided(shape, strides)
    torch.sub(X, center, out=features[:-1]).mul_(factor)
    features[-1] = 1
    return features.to(request.dtype)


def _kept_features(block: Block, request: Request) -> Tensor:
    key = f"features in {request.dtype}"
    if key not in block.memo:
        block.memo[key] = _features(block, slice(None), request)
    return block.memo[key]


def _gram(features: Tensor, weights: Tensor) -> Tensor:
    return _symmetric_product(features * weights, features)


def _symmetric_product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T, known to be symmetric. A large one is done in halves, to skip a quarter."""
    if left.shape[0] < MIN_HALVED_SIZE:
        return panel_product(left, right.T)
    half = left.shape[0] // 32 * 16
    product = left.new_empty(left.shape[0], left.shape[0])
    product[:half, :half] = _symmetric_product(left[:half], right[:half])
    product[half:, half:] = _symmetric_product(left[half:], right[half:])
    product[half:, :half] = corner = left[half:] @ right[:half].T
    product[:half, half:] = corner.T
    return product


def _multinomial(features: Tensor, variance: Tensor, roots: Tensor) -> Tensor:
    n_logits, width = len(roots), len(features)
    outer = (torch.nn.functional.hardshrink(roots, 1e-10)[:, None] * features).flatten(0, 1)
    hessian = _symmetric_product(outer, outer).neg_()
    # Each class's own block comes from p(1 - p) directly: p - p² would cancel.
    own = panel_product((variance[:, None] * features).flatten(0, 1), features.T)
    blocks = hessian.view(n_logits, width, n_logits, width).diagonal(0, 0, 2)
    blocks.copy_(own.view(n_logits, width, width).permute(1, 2, 0))
    return hessian


def _row_norms(block: Block, request: Request) -> tuple[Tensor, float]:
    """Squared norms of the standardised rows, and their sum. Rare categories stand out by them."""
    if "norms" not in block.memo:
        center, factor = (
            v.to(block.device, block.dtype).T for v in (request.center, request.factor)
        )
        scaled = factor.square()
        norms = block.squared().times(scaled).sub_(block.times(center * scaled), alpha=2)[0]
        norms.add_((center * factor).square().sum() + 1).clamp_(min=1)
        block.memo["norms"] = norms.float(), float(block.weighted(norms.clone()).sum())
    return block.memo["norms"]


def _sample_rows(
    block: Block, variance: Tensor, request: Request, rows_per_mass: float
) -> tuple[Tensor, Tensor]:
    """Pick rows in proportion to their share of the Hessian; return them and 1 / their chance."""
    norms, mass = _row_norms(block, request)
    # Each class counts alike, however little curvature it has.
    shares = variance / variance.mean(1, keepdim=True).add_(1e-30)
    score = (shares.mean(0) if len(shares) > 1 else shares[0]).add_(CURVATURE_FLOOR).mul_(norms)
    quota = max(rows_per_mass * mass, 8)
    chance = score.mul_(quota / float(score.sum())).clamp_(max=1)
    # A row is taken where the running total passes a whole number, which needs no generator.
    passed = chance.cumsum(0, dtype=torch.float64)
    marks = torch.arange(0.5, float(passed[-1]), dtype=torch.float64, device=block.device)
    rows = torch.searchsorted(passed, marks)
    return rows, chance.index_select(0, rows).reciprocal_()
