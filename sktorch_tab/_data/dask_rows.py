"""Dask partitions as a source of row blocks. Only sums travel; the rows stay where they are."""

import uuid
from collections.abc import Callable
from typing import Any

import dask
import numpy as np
import scipy.sparse as sp
import torch
from dask.base import get_scheduler
from dask.sizeof import sizeof
from distributed import Client
from torch import Tensor

from .dask_partitions import partitions_of, require_matching
from .device import choose_device
from .matrix import Matrix, require_finite
from .modes import own_torch_modes
from .rows import LocalRows, Rows
from .targets import Targets, class_factors, encode_labels, read_weights, require_classes

# Workers add up this many sums at a time, so that the client receives no more than that.
SUM_FAN_IN = 16


class Partition:
    """One partition's checked rows, which live on a worker."""

    def __init__(self, read: Callable[[Any], Matrix], X: Any, y: Any, sample_weight: Any) -> None:
        require_matching(X, y, "y")
        require_matching(X, sample_weight, "sample_weight")
        self.X: Any = read(X) if len(y) else np.empty((0, X.shape[1]), np.float32)
        self.targets = Targets(*encode_labels(y), read_weights(sample_weight, len(y)))
        self.cache: dict[uuid.UUID, LocalRows | None] = {}  # for the latest version only

    def __sizeof__(self) -> int:
        """Dask spills by this size, which allows for a float32 copy and a few values per row."""
        return sizeof(self.X) * 3 // 2 + 3 * self.targets.codes.nbytes

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    def describe(self) -> dict[str, Any]:
        targets = self.targets
        counts = np.bincount(targets.codes[targets.weighted_rows], minlength=len(targets.classes))
        return {
            "classes": targets.classes,
            "totals": targets.totals,
            "counts": counts,
            "n_stored": self.X.size,
            "is_float32": self.X.dtype == np.float32,
            "is_sparse": sp.issparse(self.X),
        }

    def require_finite(self, names: Any) -> None:
        if self.X.shape[0]:
            require_finite(self.X, names)

    def rows(self, whole: "WholeData") -> LocalRows | None:
        """The rows under the whole data's classes and weights; None if none of them counts."""
        if whole.version not in self.cache:
            codes = np.searchsorted(whole.classes, self.targets.classes)[self.targets.codes]
            weights = self.targets.weights
            if whole.factors is not None:
                weights = whole.factors[codes] * (1 if weights is None else weights)
            targets, rows = Targets(whole.classes, codes, weights), None
            if len(targets.weighted_rows):
                device = choose_device(str(whole.device), self.X, 0, 0)
                rows = LocalRows(self.X, targets, device, whole.mean_weight)
                rows.set_precision(whole.dtype, whole.shift)
            self.cache = {whole.version: rows}
        return self.cache[whole.version]


class WholeData:
    """What a worker needs to know of the whole data."""

    def __init__(self, rows: "DaskRows") -> None:
        self.classes, self.factors, self.device = rows.classes, rows.factors, rows.device
        self.dtype, self.shift = rows.dtype, rows.shift
        self.mean_weight = rows.totals.sum() / rows.n_rows
        self.version = rows.version


class _Pass:
    """One function over a partition's blocks."""

    def __init__(self, whole: WholeData, function: Callable[..., list[Tensor]], args: Any) -> None:
        self.whole, self.function, self.args = whole, function, args

    def run(self, partition: Partition) -> list[np.ndarray]:
        with own_torch_modes():
            rows = partition.rows(self.whole)
            return rows.sum(self.function, *self.args) if rows else []


def _add_up(*parts: list[np.ndarray]) -> list[np.ndarray]:
    """Add the partitions' sums term by term. A partition without rows gives an empty list."""
    return [
        np.asarray(np.sum(terms, axis=0, dtype=np.float64)) for terms in zip(*filter(None, parts))
    ]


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
        parts = partitions_of(X)
        X, pieces, self.header = parts
        labels, weights = parts.matching(y, "y"), parts.matching(sample_weight, "sample_weight")
        self.partitions = [
            dask.delayed(Partition)(read, *each) for each in zip(pieces, labels, weights)
        ]
        # Without a cluster there is nowhere to spill to, so each pass reads the partitions again.
        if isinstance(client := getattr(get_scheduler(), "__self__", None), Client):
            self.partitions = client.persist(self.partitions)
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
        self.n_stored, self.is_sparse = sum(merged["n_stored"]), any(merged["is_sparse"])
        self.holds_float32 = all(merged["is_float32"])
        self.version = uuid.uuid4()  # a new one makes the workers rebuild their blocks
        self.device = torch.device("cpu" if device == "auto" else device)
        self.dtype = self.first_dtype()

    def _forget_blocks(self) -> None:
        self.version = uuid.uuid4()

    def sum(self, function: Callable[..., list[Tensor]], *args: Any) -> list[np.ndarray]:
        one_pass = dask.delayed(_Pass(WholeData(self), function, args).run, pure=False)
        parts = [one_pass(partition) for partition in self.partitions]
        while len(parts) > SUM_FAN_IN:
            starts = range(0, len(parts), SUM_FAN_IN)
            parts = [dask.delayed(_add_up)(*parts[i : i + SUM_FAN_IN]) for i in starts]
        return _add_up(*dask.compute(*parts, optimize_graph=False))

    def require_finite(self, names: Any) -> None:
        dask.compute(*(dask.delayed(Partition.require_finite)(p, names) for p in self.partitions))
