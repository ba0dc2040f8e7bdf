"""The fixed first stage of a network: scaling, missing-value flags, one-hot slots and rates."""

import copy
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from .._data.device import float64_device, to_tensor
from .._data.matrix import Matrix, shift_sparse, to_numpy

SOFT_CLIP = 3.0  # the bound that softly clipped features approach, in scaled units
# Keeps a wild value from overflowing float32 further on.
HARD_CLIP = 1e12
# Above this many columns, batches of sparse input stay sparse.
WIDE = 1024
# Within a column's keys, 0 is its number and 1 its flag; slots start at 2, and rates halfway.
_KEYS_PER_COLUMN = 2**20
_INDICES = ("numeric", "flagged", "coded", "n_codes", "slots", "n_slots", "rated")


def stays_sparse(X: Matrix) -> bool:
    return sp.issparse(X) and X.shape[1] > WIDE


def cells_left_out(X: Matrix) -> int:
    """The zeros in an average row that are never stored, because its batch stays sparse."""
    return X.shape[1] - X.nnz // X.shape[0] if stays_sparse(X) else 0


def squash(scaled: Tensor, soft_clip: bool) -> Tensor:
    scaled = scaled.nan_to_num_(0.0, HARD_CLIP, -HARD_CLIP).clamp_(-HARD_CLIP, HARD_CLIP)
    if not soft_clip:
        return scaled
    return scaled * scaled.square().div_(SOFT_CLIP**2).add_(1).rsqrt_()


class Scaler(nn.Module):
    """Map numeric input (rows, columns) to features (rows, width), which come in this order."""

    numeric: Tensor  # columns that are centred and scaled
    center: Tensor
    scale: Tensor
    origin: Tensor  # taken off afterwards, so that a mostly-zero column keeps its zeros
    flagged: Tensor  # columns with a flag that is 1 where they are NaN
    coded: Tensor  # columns of category codes, with `n_slots` one-hot values each
    n_slots: Tensor
    n_codes: Tensor
    slots: Tensor  # each code's slot within its column, for all those columns end to end
    rated: Tensor  # positions in `coded` of the columns that also have target rates
    rates: Tensor  # (all codes, features)
    first_code: Tensor
    first_slot: Tensor

    def __init__(self, soft_clip: bool, **arrays: np.ndarray) -> None:
        super().__init__()
        self.soft_clip = soft_clip
        arrays = {"origin": np.zeros(len(arrays["numeric"])), "rates": np.zeros((0, 0))} | arrays
        for name in (*_INDICES, "center", "scale", "origin", "rates"):
            values = np.array(arrays.get(name, []), np.int64 if name in _INDICES else np.float64)
            self.register_buffer(name, torch.from_numpy(values))
        self._derive()

    def _derive(self) -> None:
        for name, sizes in (("first_code", self.n_codes), ("first_slot", self.n_slots)):
            self.register_buffer(name, sizes.cumsum(0) - sizes, persistent=False)
        numeric, n_coded = self.numeric.cpu().numpy(), self.coded.shape[0]
        # Whether the numeric columns are all the columns, in their order.
        self.plain = not n_coded and bool((numeric[1:] == numeric[:-1] + 1).all())
        self.n_one_hot = sum(self.n_slots.tolist())
        self.n_rates = self.rated.shape[0] * self.rates.shape[1]
        self.width = len(numeric) + self.flagged.shape[0] + self.n_one_hot + self.n_rates

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """torch's documented place for a module's own work after loading."""
        super()._load_from_state_dict(*args, **kwargs)
        self._derive()

    def category_tables(self) -> dict[str, Tensor]:
        """A copy of the part of the state that depends on which level has which code."""
        names = ("coded", "n_codes", "slots", "n_slots", "rated", "rates")
        return {name: getattr(self, name).clone() for name in names if len(self.coded)}

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays from which the constructor builds this scaler again."""
        return {name: to_numpy(values) for name, values in self.state_dict().items()}

    def forward(self, x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        # Centring comes before any cast, in float64: a timestamp has no digits to spare.
        x = to_tensor(x, self.center.device, torch.float64)
        numbers = x if self.plain else x.gather(1, self.numeric.expand(x.shape[0], -1))
        scaled = squash((numbers - self.center).div_(self.scale), self.soft_clip)
        parts = [scaled.sub_(self.origin).to(dtype)]
        if len(self.flagged):
            parts.append(x.index_select(1, self.flagged).isnan().to(dtype))
        if len(self.coded):
            parts += self._categories(x.index_select(1, self.coded), dtype)
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]

    def _categories(self, codes: Tensor, dtype: torch.dtype) -> list[Tensor]:
        codes = codes.long() + self.first_code
        one_hot = codes.new_zeros(codes.shape[0], self.n_one_hot, dtype=dtype)
        parts = [one_hot.scatter_(1, self.slots.take(codes) + self.first_slot, 1.0)]
        if self.n_rates:
            parts.append(self.rates[codes.index_select(1, self.rated)].flatten(1).to(dtype))
        return parts

    def features(self, X: Matrix, dtype: torch.dtype) -> Any:
        """`forward` for rows in any container. If they are sparse and wide, so is the result."""
        if stays_sparse(X):
            return self._forward_sparse(X)
        return self.forward(self.dense(X), dtype)

    def dense_features(self, X: Matrix) -> Tensor:
        """`features` as a contiguous float32 tensor, whatever X is."""
        features = self.features(X, torch.float32)
        if sp.issparse(features):
            features = to_tensor(features.astype(np.float32).toarray())
        return features.contiguous()

    def dense(self, X: Matrix) -> Tensor:
        """Rows in any container as an input of `forward`."""
        return to_tensor(X.toarray() if sp.issparse(X) else X, self.center.device, torch.float64)

    def beside(self, device: torch.device) -> Self:
        """This scaler, or a copy of it, for a job on a device. It needs float64."""
        device = float64_device(device)
        return self if device == self.center.device else copy.deepcopy(self).to(device)

    def _forward_sparse(self, X: sp.csr_array) -> sp.csr_array:
        center, scale, origin = map(to_numpy, (self.center, self.scale, self.origin))
        # A column with an origin maps zero to zero, so only its stored values are centred.
        numbers = X if self.plain else X[:, to_numpy(self.numeric)]
        features = shift_sparse(numbers, center * (origin == 0))
        columns = features.indices
        scaled = (features.data - center[columns] * (origin[columns] != 0)) / scale[columns]
        features.data = squash(torch.from_numpy(scaled), self.soft_clip).numpy() - origin[columns]
        parts = [features]
        if len(self.flagged):
            parts.append(flags := X[:, to_numpy(self.flagged)])
            flags.data = np.isnan(flags.data).astype(np.float64)
        if len(self.coded):
            codes = to_tensor(X[:, to_numpy(self.coded)].toarray(), self.center.device)
            parts += [sp.csr_array(to_numpy(p)) for p in self._categories(codes, torch.float64)]
        return sp.hstack(parts, format="csr") if len(parts) > 1 else features

    def feature_keys(self) -> np.ndarray:
        """A number for each feature, which it keeps in a scaler that has gained others."""
        numeric, flagged, coded = (
            to_numpy(columns) * _KEYS_PER_COLUMN
            for columns in (self.numeric, self.flagged, self.coded)
        )
        slots = [key + 2 + np.arange(n) for key, n in zip(coded, self.n_slots.tolist())]
        rates = coded[to_numpy(self.rated), None] + _KEYS_PER_COLUMN // 2
        rates = rates + np.arange(self.rates.shape[1])
        return np.concatenate([numeric, flagged + 1, *slots, rates.ravel()])

    def feature_columns(self) -> np.ndarray:
        """The input column behind each feature."""
        return self.feature_keys() // _KEYS_PER_COLUMN
