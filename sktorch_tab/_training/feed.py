"""Batches for every member, gathered many steps at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._data.device import CPU, at_once, to_tensor
from .._data.matrix import row_slices, to_numpy
from .._data.memory import usable_memory
from .._modules.layers import SparseBatch
from .._modules.scaler import Scaler, stays_sparse
from .._problem.loss import Loss
from .order import RowOrder, Shuffle
from .plan import Split, batches

CHUNK_CELLS = 2**19  # gathered at once on the CPU
# Larger features are made from the input batch by batch, so a memory map is never copied whole.
HOST_RESIDENT_BYTES = 2**29


class Chunk(NamedTuple):
    """The batches of T steps for S sources; a source is one member's rows of one fold."""

    features: Any  # T tensors (S, width, rows), or SparseBatches
    target: Tensor  # (T, S, 1, logits, rows), one-hot
    weight: Tensor  # (T, S, 1, 1, rows), zero on padding
    rows: Tensor  # (T, S, rows)


class Features:
    """A data set's scaled features, kept on the device when they fit there."""

    def __init__(self, scaler: Scaler, split: Split, device: torch.device, share: float) -> None:
        """The features may take `share` of the memory that is set aside for all folds' features."""
        X = split.X
        self.scaler, self.X = scaler, X
        self.sparse = stays_sparse(X)
        self.resident: Any = None  # the features of all rows, if they are kept
        room = HOST_RESIDENT_BYTES if device == CPU else usable_memory(device) / 4
        self.home = CPU  # the device on which batches are gathered
        if self.sparse:
            self.resident = scaler.features(X, torch.float32)
            if split.rates is not None:
                self.resident = self.resident[:, : -scaler.n_rates]
        elif not sp.issparse(X) and 4 * X.shape[0] * scaler.width <= room * share:
            shape, self.home = (X.shape[0], scaler.width), device
            self.resident = torch.empty(shape, dtype=torch.float32, device=device)
            for rows in row_slices(X, scaler.width, at_once(CHUNK_CELLS, scaler.center.device)):
                self.resident[rows] = scaler.features(X[rows], torch.float32)
        self.rates = None if split.rates is None else to_tensor(split.rates, self.home)

    def take(self, index: Tensor) -> Any:
        """Features of rows (T, members, B)."""
        index = to_tensor(index, self.home)
        rates = self._rates(index)
        if self.sparse and rates is None:
            return [[self.resident[batch] for batch in step] for step in index.numpy()]
        if self.sparse:
            return [
                [sp.hstack([self.resident[b], r], format="csr") for b, r in zip(*step)]
                for step in zip(index.numpy(), to_numpy(rates))
            ]
        if self.resident is None:
            features = self.scaler.features(self.X[index.numpy().ravel()], torch.float32)
        else:
            features = self.resident.index_select(0, index.reshape(-1))
        features = features.view(*index.shape, -1)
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
        relative_weights = np.array([split.relative_weight for split in splits for _ in split.rows])
        shares = relative_weights / np.minimum(self.lengths, self.batch_size)
        self.total_weights = shares * self.lengths  # of each source, in an epoch
        width = 1 if features[0].sparse else features[0].scaler.width
        step_cells = len(self.lengths) * self.batch_size * (width + 8 * self.loss.n_logits)
        self.chunk_steps = max(1, at_once(CHUNK_CELLS, device) // step_cells)
        self.cached: list[Chunk] | None = None  # the result of `in_order`
        # Epochs are shuffled and packed on the device if all the features are there.
        home = device if all(each.home == device for each in features) else CPU
        self.order = RowOrder(splits, shares, home)
        self.labels = [
            to_tensor(split.targets.labels.reshape(split.X.shape[0], -1), home) for split in splits
        ]

    def in_order(self) -> Iterator[Chunk] | list[Chunk]:
        chunks = self._chunks(None)
        if self.n_steps > 1 and any(features.resident is None for features in self.features):
            return chunks
        self.cached = self.cached or list(chunks)
        return self.cached

    def shuffled(self, seed: int, epoch: int) -> Iterator[Chunk] | list[Chunk]:
        if self.n_steps == 1:
            return self.in_order()
        return self._chunks(self.order.shuffle(seed, epoch))

    def _chunks(self, shuffle: Shuffle | None) -> Iterator[Chunk]:
        n_rows, n_places = self.chunk_steps * self.batch_size, self.n_steps * self.batch_size
        for start in range(0, n_places, n_rows):
            by_source = self.order.take(start, min(start + n_rows, n_places), shuffle)
            yield self._gather(*map(self._by_step, by_source))

    def _by_step(self, values: Tensor) -> Tensor:
        """From (S, places) to (T, S, rows)."""
        return values.view(len(values), -1, self.batch_size).transpose(0, 1).contiguous()

    def _gather(self, rows: Tensor, weights: Tensor) -> Chunk:
        """The chunk for row positions and weights of shape (T, S, rows)."""
        by_fold = rows.chunk(len(self.splits), dim=1)
        labels = _joined(
            [
                table.index_select(0, index.flatten()).view(*index.shape, -1)
                for table, index in zip(self.labels, by_fold)
            ]
        )
        target = self.loss.indicators(to_tensor(labels, self.device).mT[:, :, None].contiguous())
        weight = to_tensor(weights, self.device)[:, :, None, None]
        parts = [fold.take(index) for fold, index in zip(self.features, by_fold)]
        features: Any
        if self.features[0].sparse:
            features = [
                SparseBatch.of([b for fold in step for b in fold], weight) for step in zip(*parts)
            ]
        else:
            features = _joined([to_tensor(part, self.device) for part in parts]).mT.unbind()
        return Chunk(features, target, weight, rows)


def _joined(of_folds: list[Tensor]) -> Tensor:
    return torch.cat(of_folds, dim=1) if len(of_folds) > 1 else of_folds[0]
