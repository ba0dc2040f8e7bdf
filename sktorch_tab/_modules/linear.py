"""The linear model: its logits, and the network that gradient training fits in its place."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._data.device import float64_device, to_tensor, widest_float
from .._data.matrix import Matrix, require_finite, row_slices, to_numpy
from .layout import Layout
from .network import Network
from .scaler import Scaler

TENSOR_BLOCK_CELLS = 2**25  # bounds the copy that a change of type or device makes


def linear_logits(X: Matrix, coef: Any, intercept: Any, names: list[str] | None) -> np.ndarray:
    """X @ coef.T + intercept, with no whole copy of X, and an error unless all is finite."""
    if not isinstance(coef, np.ndarray) or coef.dtype.kind != "f":
        coef = to_numpy(coef) * 1.0
    if isinstance(X, Tensor):
        # Coefficients are float32 only where that is precise enough.
        dtype = widest_float(X.device) if coef.dtype == np.float32 else torch.float64
        device = X.device if dtype == torch.float32 else float64_device(X.device)
        weight = to_tensor(coef, device, dtype).T
        blocks = row_slices(X, len(coef), TENSOR_BLOCK_CELLS)
        parts = (to_tensor(X[rows], device, dtype) @ weight for rows in blocks)
        logits = np.concatenate([to_numpy(part) for part in parts], dtype=np.float64)
    elif X.dtype == coef.dtype and (sp.issparse(X) or X.flags.forc):
        with np.errstate(all="ignore"):
            logits = X @ coef.T
    else:
        logits = np.empty((X.shape[0], len(coef)), np.result_type(X.dtype, coef.dtype))
        with np.errstate(all="ignore"):
            for rows in row_slices(X, len(coef)):
                logits[rows] = X[rows].astype(logits.dtype, copy=False) @ coef.T
    logits += intercept
    # A NaN or infinity in X reaches the logits, which are far fewer to check.
    if not np.isfinite(logits).all():
        require_finite(X, names)
        raise ValueError("Input X has values so large that the logits overflow.")
    return logits


class LinearModule(torch.nn.Linear):
    """A `torch.nn.Linear` that takes input of any float type, and answers in it."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.to(self.weight.dtype)).to(input.dtype)


class LinearNetwork(Network):
    """Its `state_dict` is that of a `torch.nn.Linear` on the unscaled input."""

    # The error of rounding the loaded weights to float32. `to_user` adds it back, since the
    # coefficients of nearly collinear columns need those digits.
    remainder: Any = 0.0

    @classmethod
    def on_scaled_columns(
        cls, center: np.ndarray, scale: np.ndarray, coef: np.ndarray, intercept: np.ndarray
    ) -> Self:
        """The model whose `coef` and `intercept` are for the unscaled columns."""
        scaler = Scaler(False, numeric=np.arange(len(center)), center=center, scale=scale)
        exact = _scaled_weights(scaler, coef, intercept)
        rounded = exact.astype(np.float32)
        network = cls(scaler, Layout([len(coef)]), torch.from_numpy(rounded[None]))
        network.remainder = exact - rounded
        return network

    def per_parameter(self, of_columns: Any, of_intercept: Any) -> np.ndarray:
        """A value for each flat weight, from values for the columns and for the intercept."""
        values = np.empty(self.n_parameters)
        n_logits = self.widths[0]
        values[:-n_logits].reshape(n_logits, -1)[:] = of_columns
        values[-n_logits:] = of_intercept
        return values

    def to_user(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients and intercepts from flat weights (P,)."""
        n_logits, flat = self.widths[0], flat + self.remainder * (flat != 0)
        coef = flat[:-n_logits].reshape(n_logits, -1) / self.scaler.scale.cpu().numpy()
        return coef, flat[-n_logits:] - (coef * self.scaler.center.cpu().numpy()).sum(1)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        coef, intercept = self.to_user(self.flat_weights()[0].cpu().numpy())
        return {"weight": torch.from_numpy(coef), "bias": torch.from_numpy(intercept)}

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        exact = _scaled_weights(self.scaler, *(to_numpy(state_dict[k]) for k in ("weight", "bias")))
        rounded = exact.astype(np.float32)
        loaded = self.unflatten(torch.from_numpy(rounded[None]))
        for name, parameter in self.named_parameters():
            parameter.data.copy_(loaded[name])
        self.remainder = exact - rounded


def _scaled_weights(scaler: Scaler, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """The inverse of `LinearNetwork.to_user`, in float64."""
    center, scale = to_numpy(scaler.center), to_numpy(scaler.scale)
    return np.append(coef * scale, intercept + (coef * center).sum(1))
