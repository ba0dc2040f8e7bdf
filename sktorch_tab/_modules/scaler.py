"""The fixed first stage of a network: scaling, missing-value flags and one-hot codes."""

import copy
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from .._data.device import to_tensor
from .._data.matrix import Matrix, shift_sparse

SOFT_CLIP = 3.0
# Keeps a wild value from overflowing float32 further on.
HARD_CLIP = 1e12
# Above this many columns, batches of sparse input stay sparse and no column is embedded.
WIDE = 1024


def stays_sparse(X: Matrix) -> bool:
    return sp.issparse(X) and X.shape[1] > WIDE


def cells_left_out(X: Matrix) -> int:
    """The zeros in an average row that are never stored, because its batch stays sparse."""
    return X.shape[1] - X.nnz // X.shape[0] if stays_sparse(X) else 0


class Scaler(nn.Module):
    """Map numeric input (rows, columns) to features (rows, width).

    The features are the `numeric` columns, centred and scaled; a flag for each `flagged` column,
    1 where it is NaN; and `n_slots` one-hot values for each `coded` column.
    """

    numeric: Tensor
    center: Tensor
    scale: Tensor
    flagged: Tensor
    coded: Tensor
    n_slots: Tensor

    def __init__(self, soft_clip: bool, **arrays: np.ndarray) -> None:
        super().__init__()
        self.soft_clip = soft_clip
        for name in ("numeric", "center", "scale", "flagged", "coded", "n_slots"):
            dtype = np.float64 if name in ("center", "scale") else np.int64
            self.register_buffer(name, torch.from_numpy(np.array(arrays.get(name, []), dtype)))
        # Whether the numeric columns are all the columns, in their order.
        self.plain = not len(self.coded) and bool((np.diff(arrays["numeric"]) == 1).all())
        self.width = len(self.numeric) + len(self.flagged) + int(self.n_slots.sum())

    def forward(self, x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        # Centring comes before any cast, in float64: a timestamp has no digits to spare.
        numbers = x if self.plain else x.gather(1, self.numeric.expand(len(x), -1))
        parts = [self._squash((numbers.double() - self.center).div_(self.scale)).to(dtype)]
        if len(self.flagged):
            parts.append(x[:, self.flagged].isnan().to(dtype))
        if len(self.coded):
            slots = x[:, self.coded].long() + (self.n_slots.cumsum(0) - self.n_slots)
            one_hot = parts[0].new_zeros(len(x), self.width - len(self.numeric) - len(self.flagged))
            parts.append(one_hot.scatter_(1, slots, 1.0))
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]

    def _squash(self, scaled: Tensor) -> Tensor:
        scaled = scaled.nan_to_num_(0.0).clamp_(-HARD_CLIP, HARD_CLIP)
        return scaled * (1 + (scaled / SOFT_CLIP).square()).rsqrt() if self.soft_clip else scaled

    def features(self, X: Matrix, dtype: torch.dtype) -> Any:
        """`forward` for rows in any container. If they are sparse and wide, so is the result."""
        if stays_sparse(X):
            return self._forward_sparse(X)
        dense = X.toarray() if sp.issparse(X) else X
        return self.forward(to_tensor(dense, self.center.device), dtype)

    def beside(self, device: torch.device) -> Self:
        """This scaler, or a copy of it on another device."""
        return self if device == self.center.device else copy.deepcopy(self).to(device)

    def _forward_sparse(self, X: sp.csr_array) -> sp.csr_array:
        """`forward` for a sparse matrix without coded columns, whose columns keep their order."""
        features = shift_sparse(X, self.center.cpu().numpy())
        scaled = features.data / self.scale.cpu().numpy()[features.indices]
        features.data = self._squash(torch.from_numpy(scaled)).numpy()
        if not len(self.flagged):
            return features
        flags = X[:, self.flagged.cpu().numpy()]
        flags.data = np.isnan(flags.data).astype(np.float64)
        return sp.hstack([features, flags], format="csr")

    def feature_columns(self) -> np.ndarray:
        """The input column behind each feature."""
        slots = self.coded.repeat_interleave(self.n_slots)
        return torch.cat([self.numeric, self.flagged, slots]).cpu().numpy()
