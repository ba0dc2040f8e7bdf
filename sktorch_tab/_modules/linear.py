"""Logistic regression as a network to train, whose saved state is in the user's units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data.device import to_tensor
from .network import Network
from .scaler import Scaler


class LinearModule(torch.nn.Linear):
    """A `torch.nn.Linear` that takes input of any float type, and answers in it."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.to(self.weight.dtype)).to(input.dtype)


class LinearNetwork(Network):
    """Its `state_dict` is that of a `torch.nn.Linear` on the unscaled input."""

    def __init__(self, center: np.ndarray, scale: np.ndarray, n_logits: int) -> None:
        scaler = Scaler(False, numeric=np.arange(len(center)), center=center, scale=scale)
        super().__init__(scaler, 1, [n_logits])

    def to_user(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients and intercepts from flat weights (P,)."""
        n_logits = self.widths[0]
        coef = flat[:-n_logits].reshape(n_logits, -1) / self.scaler.scale.cpu().numpy()
        return coef, flat[-n_logits:] - (coef * self.scaler.center.cpu().numpy()).sum(1)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        coef, intercept = self.to_user(self.flat_weights()[0].cpu().numpy())
        return {"weight": torch.from_numpy(coef), "bias": torch.from_numpy(intercept)}

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        layer, scaler = self.linears[0], self.scaler
        coef: Tensor = to_tensor(state_dict["weight"], scaler.scale.device).double()
        intercept = to_tensor(state_dict["bias"], coef.device) + coef @ scaler.center
        layer.weight.data.copy_(coef * scaler.scale)
        layer.bias.data.copy_(intercept[:, None])
