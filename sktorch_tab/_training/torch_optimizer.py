"""A user's `torch.optim` optimizer, behind the methods that a job calls."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._modules.arrays import as_arrays, as_tensors


def optimizer_arguments(
    kind: Any, lr: float, weight_decay: float | None, momentum: float | None
) -> dict[str, Any]:
    """None leaves the optimizer its own default."""
    parameters = inspect.signature(kind).parameters
    given: dict[str, Any] = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum}
    if momentum is not None and "betas" in parameters:
        given |= {"momentum": None, "betas": (momentum, *parameters["betas"].default[1:])}
    arguments = {name: value for name, value in given.items() if value is not None}
    if both := [name for name in arguments if name in getattr(kind, "keywords", ())]:
        raise ValueError(f"Give {both[0]} to ModuleClassifier, and not to the optimizer's partial.")
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not takes_any and (unknown := [name for name in arguments if name not in parameters]):
        raise ValueError(f"optimizer={kind!r} has no {unknown[0]}, so it would ignore yours.")
    return arguments


class TorchOptimizer:
    """It trains one member, whose weights are not averaged."""

    average = whitening = trainable = None

    def __init__(self, optimizer: torch.optim.Optimizer, closure: Callable[[], Tensor]) -> None:
        """`closure` computes the last batch's gradient again, and returns its loss."""
        self.for_callbacks = optimizer
        # L-BFGS tries several points in one step.
        parameter = inspect.signature(optimizer.step).parameters.get("closure")
        needs_closure = parameter is not None and parameter.default is parameter.empty
        self.step_arguments: list[Any] = [closure] if needs_closure else []

    @property
    def learning_rates(self) -> np.ndarray:
        return np.array([float(self.for_callbacks.param_groups[0]["lr"])])

    def coefficients(self, schedule: np.ndarray) -> np.ndarray:
        return schedule

    def update(self, lr_factor: float) -> None:
        groups = self.for_callbacks.param_groups
        rates = [group["lr"] for group in groups]
        for group in groups:
            group["lr"] = group["lr"] * float(lr_factor)
        self.for_callbacks.step(*self.step_arguments)
        for group, rate in zip(groups, rates):
            group["lr"] = rate

    step = update

    def zero_grad(self) -> None:
        self.for_callbacks.zero_grad()

    def hold_frozen(self) -> None:
        """torch skips a parameter that has no gradient."""

    def flush_denormals(self) -> None:
        """The state is the optimizer's own."""

    def resume(self, saved: dict[str, Any]) -> None:
        """The settings stay as they are now, since the user may have changed them."""
        state = {"state": as_tensors(saved["state"])}
        self.for_callbacks.load_state_dict(self.for_callbacks.state_dict() | state)

    def saver(self) -> Callable[[np.ndarray], dict[str, Any]]:
        return lambda own: {"state": as_arrays(self.for_callbacks.state_dict()["state"])}
