"""Dask partitions as a source of row blocks. Only sums travel; the rows stay where they are."""

import copy
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from dask.sizeof import sizeof
from distributed import default_client
from torch import Tensor

from .device import choose_device, own_torch_modes
from .matrix import Matrix, comes_from, require_finite, to_numpy
from .rows import LocalRows, Rows
from .targets import Targets, class_factors, encode_labels, read_weights, require_classes

SUM_FAN_IN = 16


class Partition:
    """One partition's checked rows, which live on a worker."""

    def __init__(self, read: Callable[[Any], Matrix], X: Any, y: Any, sample_weight: Any) -> None:
        if X.shape[0] != len(y):
            raise ValueError(
                f"A partition of X has {X.shape[0]} rows, but that of y has {len(y)}. "
                "Partition X, y and sample_weight alike."
            )
        self.X: Any = read(X) if len(y) else np.empty((0, X.shape[1]), np.float32)
        self.targets = Targets(*encode_labels(y), read_weights(sample_weight, len(y)))
        self.views: dict[Any, LocalRows | None] = {}

    def __sizeof__(self) -> int:
        return sizeof(self.X) * 3 // 2 + 3 * self.targets.codes.nbytes  # with a float32 copy

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"views": {}}

    def describe(self) -> dict[str, Any]:
        targets = self.targets
        counts = np.bincount(targets.codes[targets.weighted_rows], minlength=len(targets.classes))
        return {
            "classes": targets.classes,
            "totals": targets.totals,
            "counts": counts,
            "n_stored": self.X.size,
            "single": self.X.dtype == np.float32,
            "sparse": sp.issparse(self.X),
        }

    def require_finite(self, names: Any) -> None:
        if self.X.shape[0]:
            require_finite(self.X, names)

    def rows(self, view: "View") -> LocalRows | None:
        """The rows under the whole data's classes and weights; None if none of them counts."""
        key = view.key
        if key not in self.views:
            codes = np.searchsorted(view.classes, self.targets.classes)[self.targets.codes]
            weights = self.targets.weights
            if view.factors is not None:
                weights = view.factors[codes] * (1 if weights is None else weights)
            targets, rows = Targets(view.classes, codes, weights), None
            if len(targets.weighted_rows):
                device = choose_device(str(view.device), self.X, 0, 0)
                rows = LocalRows(self.X, targets, device, view.mean_weight)
                rows.set_precision(view.dtype, view.shift)
            self.views = {key: rows}
            return rows
        return self.views[key]


class View:
    """What a worker needs to know of the whole data."""

    def __init__(self, rows: "DaskRows") -> None:
        self.classes, self.factors, self.device = rows.classes, rows.factors, rows.device
        self.dtype, self.shift = rows.dtype, rows.shift
        self.mean_weight = rows.totals.sum() / rows.n_rows
        self.key = rows.version


class _Pass:
    """One function over a partition's blocks."""

    def __init__(self, view: View, function: Callable[..., list[Tensor]], args: Any) -> None:
        self.view, self.function, self.args = view, function, args

    def run(self, partition: Partition) -> list[np.ndarray]:
        with own_torch_modes():
            rows = partition.rows(self.view)
            return rows.sum(self.function, *self.args) if rows else []


def _add_up(*parts: list[np.ndarray]) -> list[np.ndarray]:
    return [
        np.asarray(np.sum(terms, axis=0, dtype=np.float64)) for terms in zip(*filter(None, parts))
    ]


def _pieces(values: Any, X: Any, X_pieces: list[Any]) -> list[Any]:
    """y or the weights, cut where X is."""
    if values is None or np.isscalar(values):
        return [values] * len(X_pieces)
    if not comes_from(values, "dask"):
        known = isinstance(X, da.Array) and not np.isnan(X.shape[0])
        lengths = X.chunks[0] if known else dask.compute(*(piece.shape[0] for piece in X_pieces))
        if sum(lengths) != len(values):
            raise ValueError(
                f"X has {sum(lengths)} rows, but y or sample_weight has {len(values)}."
            )
        return np.split(to_numpy(values), np.cumsum(lengths)[:-1])
    if isinstance(values, da.Array) and isinstance(X, da.Array) and values.shape[0] == X.shape[0]:
        values = values.rechunk({0: X.chunks[0]})
    pieces = values.to_delayed(optimize_graph=False)
    return list(pieces.ravel()) if isinstance(values, da.Array) else pieces


def _row_partitions(X: Any) -> tuple[Any, list[Any], pd.DataFrame | None]:
    """X with whole rows in each partition, those partitions, and a frame's empty header."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D Dask array or DataFrame, got {X.ndim}D.")
    if isinstance(X, da.Array):
        X = X.rechunk({1: -1})
        return X, list(X.to_delayed()[:, 0]), None
    return X, X.to_delayed(optimize_graph=False), pd.DataFrame(columns=X.columns)


class DaskRows(Rows):
    """On a cluster, partitions stay with the workers between passes, and a lost one is remade."""

    def __init__(
        self,
        read: Callable[[Any], Matrix],
        X: Any,
        y: Any,
        sample_weight: Any,
        class_weight: Any,
        device: Any,
    ) -> None:
        """`read` makes a matrix of each partition."""
        X, pieces, self.header = _row_partitions(X)
        labels, weights = (_pieces(values, X, pieces) for values in (y, sample_weight))
        if not len(pieces) == len(labels) == len(weights):
            raise ValueError(
                f"X has {len(pieces)} partitions, but y has {len(labels)} and sample_weight "
                f"{len(weights)}. Partition them alike."
            )
        self.partitions = [
            dask.delayed(Partition)(read, *each) for each in zip(pieces, labels, weights)
        ]
        # Without a cluster there is nowhere to spill to, so each pass reads the partitions again.
        with suppress(ValueError):
            self.partitions = default_client().persist(self.partitions)
        described = dask.compute(*(dask.delayed(Partition.describe)(p) for p in self.partitions))
        described = [part for part in described if len(part["classes"])]
        if not described:
            raise ValueError("Found Dask input with 0 samples, while a minimum of 1 is required.")

        merged = {key: [part[key] for part in described] for key in described[0]}
        self.classes, codes = encode_labels(np.concatenate(merged["classes"]))
        self.totals, counts = (
            np.bincount(codes, np.concatenate(merged[k])) for k in ("totals", "counts")
        )
        self.factors = None
        if class_weight is not None:
            self.factors = class_factors(class_weight, self.classes, self.totals)
            self.totals = self.totals * self.factors
        self.n_rows, self.n_columns = int(counts[self.totals > 0].sum()), X.shape[1]
        require_classes(self.classes, self.totals, self.n_rows)
        self.n_stored, self.is_sparse = sum(merged["n_stored"]), any(merged["sparse"])
        self.holds_float32 = all(merged["single"])
        self.dtype = torch.float32 if self.holds_float32 else torch.float64
        self.version = uuid.uuid4()  # of the blocks that workers keep
        self.device = torch.device("cpu" if device == "auto" else device)

    def _forget_blocks(self) -> None:
        self.version = uuid.uuid4()

    def sum(self, function: Callable[..., list[Tensor]], *args: Any) -> list[np.ndarray]:
        one_pass = dask.delayed(_Pass(View(self), function, args).run, pure=False)
        parts = [one_pass(partition) for partition in self.partitions]
        while len(parts) > SUM_FAN_IN:
            starts = range(0, len(parts), SUM_FAN_IN)
            parts = [dask.delayed(_add_up)(*parts[i : i + SUM_FAN_IN]) for i in starts]
        return _add_up(*dask.compute(*parts, optimize_graph=False))

    def require_finite(self, names: Any) -> None:
        dask.compute(*(dask.delayed(Partition.require_finite)(p, names) for p in self.partitions))


def map_lazily(
    model: Any, method: str, X: Any, empty: np.ndarray, check_columns: Callable[[Any, int], None]
) -> da.Array:
    """A prediction method's result as a Dask array, partitioned like X. `empty` is its type."""
    X, pieces, header = _row_partitions(X)
    check_columns(header, X.shape[1])
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(pieces)
    shared = dask.delayed(copy.deepcopy(model), traverse=False)
    results = (dask.delayed(_predict)(shared, method, piece, empty) for piece in pieces)
    return da.concatenate(
        [da.from_delayed(r, (n, *empty.shape[1:]), meta=empty) for r, n in zip(results, lengths)]
    )


def _predict(model: Any, method: str, X: Any, empty: np.ndarray) -> np.ndarray:
    return getattr(model, method)(X).astype(empty.dtype, copy=False) if X.shape[0] else empty
