"""The order of each source's rows in an epoch. It is the same on every device."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._data.device import take, to_tensor
from .._data.matrix import index_type
from .plan import Split
from .seeds import EPOCH_ORDER_KEY, PERMUTATION_KEY

# Up to so many rows, the host draws a new permutation for each epoch.
FEW_ROWS = 1024


class Shuffle(NamedTuple):
    """Place i of a source of n rows gets entry (stride * i + start) % n of its permutation."""

    permutations: Tensor  # end to end
    stride: Tensor  # (S, 1)
    start: Tensor


class RowOrder:
    """Many rows are permuted once. Each epoch walks through that with a new stride.

    So every epoch's order is uniformly random, and the host does no work per row for it.
    """

    def __init__(self, splits: list[Split], shares: np.ndarray, device: torch.device) -> None:
        """`shares` are each source's weight for a row of average weight."""
        self.splits, self.device = splits, device
        sources = [(split.targets.weights, rows) for split in splits for rows in split.rows]
        lengths = np.array([len(rows) for _, rows in sources])
        self.has_few = lengths.min() <= FEW_ROWS
        extents = np.stack([lengths, lengths.cumsum() - lengths])
        self.lengths, self.offsets = to_tensor(extents[..., None], device)
        self.dtype = index_type(max(split.X.shape[0] for split in splits))
        self.rows = self._table([rows for _, rows in sources], self.dtype)
        self.share = to_tensor(shares[:, None], device, torch.float32)
        self.weights = None
        if any(weights is not None for weights, _ in sources):
            own = [np.ones(len(rows)) if w is None else w[rows] for w, rows in sources]
            self.weights = self._table([each / each.mean() for each in own], np.float32)
        self.permutations: Tensor | None = None

    def _table(self, parts: list[np.ndarray], dtype: type) -> Tensor:
        return to_tensor(np.concatenate(parts, dtype=dtype, casting="same_kind"), self.device)

    def shuffle(self, seed: int, epoch: int) -> Shuffle:
        must_permute = self.permutations is None or self.has_few
        permutations: list[np.ndarray] = []
        walks = []
        for split in self.splits:
            rng = np.random.default_rng([seed, EPOCH_ORDER_KEY, epoch])
            for member, n_rows in enumerate(map(len, split.rows)):
                is_few = n_rows <= FEW_ROWS
                if must_permute:
                    own = rng if is_few else np.random.default_rng([seed, PERMUTATION_KEY, member])
                    permutations.append(own.permutation(n_rows).astype(self.dtype))
                walks.append((1, 0) if is_few else _walk(n_rows, rng))
        if must_permute:
            self.permutations = self._table(permutations, self.dtype)
        assert self.permutations is not None
        return Shuffle(self.permutations, *to_tensor(np.array(walks).T[..., None], self.device))

    def take(self, start: int, stop: int, shuffle: Shuffle | None) -> tuple[Tensor, Tensor]:
        """The rows (S, places) and their weights. Places past a source's end have no weight."""
        places = torch.arange(start, stop, device=self.device)
        steps = torch.addcmul(shuffle.start, shuffle.stride, places) if shuffle else places
        entries = (steps % self.lengths).add_(self.offsets)
        if shuffle:
            entries = take(shuffle.permutations, entries) + self.offsets
        weights = (places < self.lengths) * self.share
        if self.weights is not None:
            weights *= take(self.weights, entries)
        return take(self.rows, entries).long(), weights


def _walk(n_rows: int, rng: np.random.Generator) -> tuple[int, int]:
    """A stride that reaches every row, and a start."""
    while True:
        stride, start = rng.integers(n_rows, size=2).tolist()
        if math.gcd(stride, n_rows) == 1:
            return stride, start
