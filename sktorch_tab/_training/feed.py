"""Batches for every member, gathered many steps at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._data.device import to_tensor, usable_memory
from .._data.matrix import row_slices, to_numpy
from .._modules.layers import SparseBatch
from .._modules.scaler import Scaler, stays_sparse
from .._problem.loss import Loss
from .plan import Split, batches

CHUNK_CELLS = 2**19
# Larger features are made from the input batch by batch, so a memory map is never copied whole.
HOST_RESIDENT_BYTES = 2**29


class Chunk(NamedTuple):
    """T steps for S sources; a source is one member's rows of one fold."""

    features: Any  # T tensors (S, width, rows), or SparseBatches
    target: Tensor  # (T, S, 1, logits, rows), one-hot
    weight: Tensor  # (T, S, 1, 1, rows), zero on padding
    rows: np.ndarray  # (T, S, rows)


class Features:
    """A data set's scaled features, kept on the device when they fit there."""

    def __init__(self, scaler: Scaler, split: Split, device: torch.device, share: float) -> None:
        X = split.X
        self.scaler, self.X = scaler, X
        self.sparse = stays_sparse(X)
        self.resident: Any = None
        self.rates = None if split.rates is None else to_tensor(split.rates, device)
        room = usable_memory(device) / 4 if device.type == "cuda" else HOST_RESIDENT_BYTES
        if self.sparse:
            self.resident = scaler.features(X, torch.float32)
            if self.rates is not None:
                self.resident = self.resident[:, : -scaler.n_rates]
        elif not sp.issparse(X) and 4 * X.shape[0] * scaler.width <= room * share:
            shape = (X.shape[0], scaler.width)
            self.resident = torch.empty(shape, dtype=torch.float32, device=device)
            for rows in row_slices(X, scaler.width, cells=CHUNK_CELLS):
                self.resident[rows] = scaler.features(X[rows], torch.float32)

    def take(self, rows: np.ndarray, index: Tensor) -> Any:
        """Features of rows (T, members, B), which `index` holds on the device."""
        rates = self._rates(index)
        if self.sparse and rates is None:
            return [[self.resident[batch] for batch in step] for step in rows]
        if self.sparse:
            return [
                [sp.hstack([self.resident[b], r], format="csr") for b, r in zip(*step)]
                for step in zip(rows, to_numpy(rates))
            ]
        if self.resident is None:
            features = self.scaler.features(self.X[rows.ravel()], torch.float32).to(index.device)
        else:
            features = self.resident.index_select(0, index.reshape(-1))
        features = features.view(*rows.shape, -1)
        if rates is not None:
            features[..., -self.scaler.n_rates :] = rates
        return features

    def _rates(self, index: Tensor) -> Tensor | None:
        if self.rates is None:
            return None
        n_members, n_rows, width = self.rates.shape
        starts = torch.arange(n_members, device=index.device)[:, None] * n_rows
        taken = self.rates.view(-1, width).index_select(0, (index + starts).flatten())
        return taken.view(*index.shape, width)


class Feed:
    """The batches of one epoch. Short batches are padded with rows of no weight."""

    def __init__(
        self,
        splits: list[Split],
        features: list[Features],
        loss: Loss,
        batch_size: int,
        device: torch.device,
    ) -> None:
        self.splits, self.features, self.device = splits, features, device
        self.loss = loss
        self.lengths = np.array([len(rows) for split in splits for rows in split.rows])
        self.batch_size, self.n_steps = batches(batch_size, int(self.lengths.max()))
        # Weights are normalised over all rows, so that a light batch takes a small step.
        self.batch_rows = np.minimum(self.lengths, self.batch_size)
        width = 1 if features[0].sparse else features[0].scaler.width
        step_cells = len(self.lengths) * self.batch_size * (width + 8 * self.loss.n_logits)
        cells = CHUNK_CELLS if device.type == "cpu" else 64 * CHUNK_CELLS
        self.chunk_steps = max(1, cells // step_cells)
        self.fixed: list[Chunk] | None = None
        self.sources = [(split.targets, rows) for split in splits for rows in split.rows]
        self.divisors = [
            (len(rows) if targets.weights is None else targets.weights[rows].sum()) / len(rows) * n
            for (targets, rows), n in zip(self.sources, self.batch_rows)
        ]

    def in_order(self) -> Iterator[Chunk] | list[Chunk]:
        chunks = self._chunks([rows for _, rows in self.sources])
        if self.n_steps > 1 and any(features.resident is None for features in self.features):
            return chunks
        self.fixed = self.fixed or list(chunks)
        return self.fixed

    def shuffled(self, seed: int, epoch: int) -> Iterator[Chunk] | list[Chunk]:
        if self.n_steps == 1:
            return self.in_order()
        orders = []
        for split in self.splits:
            rng = np.random.default_rng([seed, 0, epoch])
            orders += [rng.permutation(rows) for rows in split.rows]
        return self._chunks(orders)

    def _chunks(self, orders: list[np.ndarray]) -> Iterator[Chunk]:
        n_rows = self.chunk_steps * self.batch_size
        for start in range(0, self.n_steps * self.batch_size, n_rows):
            size = min(n_rows, self.n_steps * self.batch_size - start)
            rows, labels = np.zeros((len(orders), size), np.int64), []
            weights = np.zeros(rows.shape, np.float32)
            for source, (order, (targets, _)) in enumerate(zip(orders, self.sources)):
                part = order[start : start + size]
                rows[source, : len(part)], rows[source, len(part) :] = part, order[0]
                labels.append(targets.labels[rows[source]])
                raw = 1.0 if targets.weights is None else targets.weights[part]
                weights[source, : len(part)] = raw / self.divisors[source]
            arrays = (rows, np.stack(labels).reshape(*rows.shape, -1), weights)
            yield self._gather(*(self._by_step(array) for array in arrays))

    def _by_step(self, array: np.ndarray) -> np.ndarray:
        """(S, T * rows, ...) as (T, S, ..., rows)."""
        steps = array.reshape(len(array), -1, self.batch_size, *array.shape[2:])
        return np.ascontiguousarray(steps.swapaxes(0, 1).swapaxes(2, -1))

    def _gather(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Chunk:
        index, label, weight = (to_tensor(array, self.device) for array in (rows, labels, weights))
        target, weight = self.loss.indicators(label[:, :, None]), weight[:, :, None, None]
        n_members = rows.shape[1] // len(self.splits)
        spans = [slice(start, start + n_members) for start in range(0, rows.shape[1], n_members)]
        parts = [fold.take(rows[:, s], index[:, s]) for fold, s in zip(self.features, spans)]
        features: Any
        if self.features[0].sparse:
            features = [
                SparseBatch.of([b for fold in step for b in fold], weight) for step in zip(*parts)
            ]
        else:
            features = (torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]).mT.unbind()
        return Chunk(features, target, weight, rows)
