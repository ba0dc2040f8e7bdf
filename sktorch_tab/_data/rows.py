"""Training data as the exact solver sees it: apply a function to each block of rows, and add up."""

import copy
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import chain
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .blocks import Block
from .dense_block import DenseBlock
from .device import CPU, fetch, float64_device, has_float64, multiplies_in_float32, viewable
from .matrix import (
    BLOCK_CELLS,
    Matrix,
    count_stored,
    is_mapped,
    require_finite,
    row_slices,
    sparse_rows,
)
from .memory import usable_memory
from .sparse_block import SparseBlock
from .targets import Targets

# The sizes below are empirical trade-offs between time and memory.
# Blocks that are copies of X are kept between passes up to this size, and remade otherwise.
HOST_COPY_BYTES = 2**26
# Up to this many values, a sparse X may also be kept by column, so that L1 can select columns.
MAX_TRANSPOSED_VALUES = 2**25
# Up to this many, any other copy of a sparse X that saves time is kept too.
MAX_COPIED_VALUES = 2**22
DEVICE_BLOCK_CELLS = 2**27  # for data that is on the device already
# With fewer values, converting to float32 costs more time than it saves.
MIN_FLOAT32_CELLS = 2**14
# Blocks cache their probabilities if there are at most this many, or no more than X has values.
MAX_CACHED_CELLS = 2**26


class Rows:
    """Any source of row blocks. Weights are scaled to a mean of 1 over the rows that have one."""

    n_rows: int  # with a weight above zero
    n_columns: int
    n_stored: int  # values in X
    is_sparse: bool
    totals: np.ndarray  # the weight of each class, in the user's units
    device: torch.device
    holds_float32: bool
    dtype: torch.dtype  # of the blocks
    shift: np.ndarray | None = None

    def sum(self, function: Callable[..., list[Tensor]], *args: Any) -> list[np.ndarray]:
        """Add up `function(block, *args)` over the blocks. Blocks are added in float64."""
        raise NotImplementedError

    def mean(self, function: Callable[..., list[Tensor]], *args: Any) -> list[np.ndarray]:
        totals = self.sum(function, *args)
        return [np.divide(total, self.n_rows, dtype=np.float64) for total in totals]

    def first_dtype(self) -> torch.dtype:
        is_single = self.holds_float32 and multiplies_in_float32(self.device)
        return torch.float32 if is_single else torch.float64

    @property
    def block_device(self) -> torch.device:
        """The device, or the CPU if it lacks float64 or sparse products, which only CUDA has."""
        if self.is_sparse and self.device.type != "cuda":
            return CPU
        return self.device if self.dtype == torch.float32 else float64_device(self.device)

    def float32_is_faster(self) -> bool:
        """Whether float32 blocks are worth converting to, for having half the bytes to read."""
        is_worth_it = self.n_stored >= MIN_FLOAT32_CELLS or not has_float64(self.device)
        return is_worth_it and multiplies_in_float32(self.device)

    def set_precision(self, dtype: torch.dtype, shift: np.ndarray | None) -> None:
        """From now on give blocks of this type, with `shift` subtracted from the rows."""
        if dtype != self.dtype or shift is not self.shift:
            self.dtype, self.shift = dtype, shift
            self._forget_blocks()

    def _forget_blocks(self) -> None:
        raise NotImplementedError

    def require_finite(self, names: Any) -> None:
        raise NotImplementedError

    def copy(self) -> Self:
        return copy.copy(self)


class LocalRows(Rows):
    """An array, memory map, sparse matrix or tensor, streamed to the device if it is too large."""

    def __init__(
        self, X: Matrix, targets: Targets, device: torch.device, mean_weight: float | None = None
    ) -> None:
        self.X, self.targets, self.device = X, targets, device
        self.totals = targets.totals
        self.n_rows = len(targets.weighted_rows) if targets.has_dropped_rows else X.shape[0]
        self.mean_weight = mean_weight or self.totals.sum() / self.n_rows
        self.n_columns, self.is_sparse = X.shape[1], sp.issparse(X)
        self.n_stored = count_stored(X)
        self.holds_float32 = str(X.dtype).endswith("float32")
        self.dtype = self.first_dtype()
        n_logits = len(targets.classes) - 1
        # Larger blocks save calls. Those of a file stay small, since each may be copied.
        cells = BLOCK_CELLS * (16 if device.type != "cpu" else 2 if is_mapped(X) else 6)
        self.has_spare_memory = not self.is_sparse or self.n_stored <= MAX_COPIED_VALUES
        cells = cells if self.has_spare_memory or device.type == "cuda" else 2 * BLOCK_CELLS
        if isinstance(X, Tensor) and X.device == device and self._can_keep_blocks(self.dtype):
            cells = DEVICE_BLOCK_CELLS
        # Each block returns a whole gradient, so it should hold several times as many values.
        self.slices = list(row_slices(X, 6 * n_logits, max(cells, 4 * n_logits * X.shape[1])))
        self.may_cache = n_logits * self.n_rows <= max(self.n_stored, MAX_CACHED_CELLS)
        self._forget_blocks()

    def _forget_blocks(self) -> None:
        self.memos: list[dict[str, Any]] = [{} for _ in self.slices]
        self.kept: list[Block] | None = None

    def float32_is_faster(self) -> bool:
        # Converting on every pass would cost more than it saves.
        converts = str(self.X.dtype).endswith("float64") and not self._can_keep_blocks(
            torch.float32
        )
        return super().float32_is_faster() and not converts

    def _can_keep_blocks(self, dtype: torch.dtype) -> bool:
        """Whether all blocks may be held at once: they are views, or small enough copies."""
        X, n_bytes = self.X, self.n_stored * dtype.itemsize
        is_unchanged = self.shift is None and self.n_rows == X.shape[0]
        is_unchanged &= str(dtype).endswith(str(X.dtype).removeprefix("torch."))
        if isinstance(X, Tensor) and is_unchanged and X.device == self.device:
            return True
        if self.device != CPU:
            return n_bytes * (6 if self.is_sparse else 1) < usable_memory(self.device) / 2
        if self.is_sparse or n_bytes <= HOST_COPY_BYTES:
            return True
        if not isinstance(X, np.ndarray):
            return False
        is_small_copy = n_bytes <= X.nbytes / 2 and X.nbytes < usable_memory(CPU) / 2
        if is_small_copy and not is_mapped(X):
            return True
        return is_unchanged and viewable(X) and X.itemsize in X.strides

    def _load(self) -> Iterator[Block]:
        may_copy = self.n_stored <= MAX_TRANSPOSED_VALUES and self.may_cache
        kind: Any = (
            partial(SparseBlock, may_copy=may_copy, has_spare_memory=self.has_spare_memory)
            if self.is_sparse
            else DenseBlock
        )
        device = self.block_device
        for rows, memo in zip(self.slices, self.memos):
            X = sparse_rows(self.X, rows) if self.is_sparse else self.X[rows]
            part, positions = self.targets.take(rows), rows
            if self.targets.has_dropped_rows and part.has_dropped_rows:
                kept = part.weighted_rows
                X, part, positions = X[kept], part.take(kept), rows.start + kept
            if len(part.codes):
                weights = None if part.weights is None else part.weights / self.mean_weight
                block = kind(X, self.shift, part.codes, weights, device, self.dtype)
                block.memo, block.cache = memo, {} if self.may_cache else None
                block.positions = positions
                yield block

    def sum(self, function: Callable[..., list[Tensor]], *args: Any) -> list[np.ndarray]:
        if self.kept is None and self._can_keep_blocks(self.dtype):
            self.kept = list(self._load())
        results = (function(block, *args) for block in self.kept or self._load())
        totals = next(results)
        if not has_float64(totals[0].device):
            fetched = (fetch(parts) for parts in chain([totals], results))
            return reduce(lambda a, b: [np.add(*each, dtype=float) for each in zip(a, b)], fetched)
        for parts in results:
            totals = [total.double().add_(part) for total, part in zip(totals, parts)]
        return fetch(totals)

    def require_finite(self, names: Any) -> None:
        require_finite(self.X, names)
