"""SGD, Adam and AdamW on one (members, parameters) buffer, with settings per member."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data.device import to_tensor
from .._modules.layout import views
from .._problem.penalty import Penalty
from .plan import Setting
from .whitening import Whitening

EPS, BETA2 = 1e-8, 0.999  # the defaults of torch.optim.Adam
AVERAGE_DECAY = 0.98  # per step, of the moving average of the weights
SCHEDULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "constant": np.ones_like,
    "linear": lambda progress: np.minimum(1, 2 * (1 - progress)),
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
}


def spread_moments(
    state: dict[str, Any] | None, spread: Callable[[np.ndarray], np.ndarray]
) -> dict[str, Any] | None:
    """A saved state for a network that has gained parameters. SGD has no squares."""
    if state is None:
        return None
    return state | {name: spread(state[name]) for name in ("mean", "square") if state[name].size}


def views_like(flat: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    return views(flat, (parameter.shape for parameter in parameters))


class MemberOptimizer(torch.optim.Optimizer):
    """The updates of `torch.optim`, with a learning rate, momentum and decay for each member.

    Schedulers see one parameter group. The methods that are overridden with plain versions would
    otherwise import torch's compiler, which takes over a second in every worker process.
    """

    def __init__(
        self,
        parameters: list[Tensor],
        weights: Tensor,
        solver: str,
        settings: list[Setting],
        average: bool,
    ) -> None:
        """`parameters` are views of `weights`, in order."""
        self.solver, self.weights = solver, weights
        self.grad, self.mean = torch.zeros_like(weights), torch.zeros_like(weights)
        self.square = torch.zeros_like(weights[:, : 0 if solver == "sgd" else None])
        self.average = weights.clone() if average else None
        self.n_steps = 0
        self.trainable: Tensor | None = None
        self.lr = np.array([setting.lr for setting in settings], np.float64)
        self.momentum = np.array([setting.momentum for setting in settings], np.float64)
        self.decoupled = np.array([setting.weight_decay for setting in settings])
        fields = zip(*(setting.penalty.fields for setting in settings))
        l2, *kinks = map(self._per_member, fields, Penalty().fields)
        # The kinks are the L1 penalty and the bounds, which need a proximal step.
        self.l2, self.kinks = l2, None
        if any(field is not None for field in kinks):
            neutral = Penalty().fields[1:]
            self.kinks = Penalty(0, *(n if f is None else f for f, n in zip(kinks, neutral)))
        self.rate_factor = self._per_member([setting.rate_factor for setting in settings], 1)
        self.shrinks = bool(self.decoupled.any())
        self.embedding: Any = None  # a view of the embedding's weights
        self.embedding_decay: Tensor | None = None  # (M, 1, 1, ramps), times the weight decay
        self.whitening: Whitening | None = None
        self.gradients = views_like(self.grad, parameters)
        for parameter, grad in zip(parameters, self.gradients):
            parameter.grad = grad
        super().__init__(parameters, {"lr": settings[0].lr, "momentum": settings[0].momentum})

    def _per_member(self, values: Sequence[Any], neutral: float) -> Tensor | None:
        """The values as (M, 1) or (M, P), or None if all are neutral and can be skipped."""
        table = np.array(np.broadcast_arrays(*values), np.float32).reshape(len(values), -1)
        return None if (table == neutral).all() else to_tensor(table, self.weights.device)

    @property
    def learning_rates(self) -> np.ndarray:
        """Each member's rate, after what a scheduler did to the parameter group's."""
        return self.lr * (float(self.param_groups[0]["lr"]) / self.defaults["lr"])

    @property
    def for_callbacks(self) -> torch.optim.Optimizer:
        return self

    def zero_grad(self, set_to_none: bool = False) -> None:
        """The parameters' gradients stay views of the buffer."""
        self.grad.zero_()

    def _collect_gradients(self) -> None:
        """Take back any gradient that a callback has replaced or removed."""
        for parameter, view in zip(self.param_groups[0]["params"], self.gradients):
            if parameter.grad is not view:
                parameter.grad = (
                    view.zero_() if parameter.grad is None else view.copy_(parameter.grad)
                )

    def hold_frozen(self) -> None:
        """Keep parameters that a callback has frozen where they are."""
        self._collect_gradients()
        parameters = self.param_groups[0]["params"]
        flags = [p.new_full((p.numel() // len(self.lr),), p.requires_grad) for p in parameters]
        self.trainable = None if all(p.requires_grad for p in parameters) else torch.cat(flags)

    def coefficients(self, schedule: np.ndarray) -> Tensor:
        """What `update` needs for the next steps, (steps, 5, M, 1), given their lr factors.

        All that changes from step to step is in this tensor, so a CUDA graph can replay `update`.
        """
        group = self.param_groups[0]
        steps = self.n_steps + np.arange(1, len(schedule) + 1)[:, None]
        self.n_steps += len(schedule)
        lr = schedule[:, None] * self.learning_rates
        momentum = self.momentum + (group["momentum"] - self.defaults["momentum"])
        table = np.empty((len(schedule), 5, len(self.lr)), np.float32)
        # The five rows are those that `update` unbinds.
        if self.solver == "sgd":
            table[:, 0], table[:, 1], table[:, 2] = -lr, momentum, 1 - momentum
        else:
            # Adam's bias corrections, folded into the rate, the mean's blend and epsilon.
            correction = np.sqrt(1 - BETA2**steps)
            table[:, 0], table[:, 2] = -lr * correction, EPS * correction
            table[:, 1] = (1 - momentum) / (1 - momentum**steps)
        table[:, 3] = 1 - lr * self.decoupled
        # The average follows the weights closely at first, so that it soon forgets their start.
        table[:, 4] = np.maximum(1 - AVERAGE_DECAY, 4 / (steps + 3))
        return to_tensor(table[..., None], self.weights.device)

    def update(self, coefficients: Tensor) -> None:
        """Move the weights by the gradient in `grad`, which is overwritten."""
        rate, blend, divisor, keep, average_blend = coefficients.unbind()
        weights, grad = self.weights, self.grad
        if self.l2 is not None:
            grad.addcmul_(weights, self.l2)
        if self.trainable is not None:
            rate, keep = rate * self.trainable, keep**self.trainable
        if self.shrinks:
            weights.mul_(keep)
        if self.shrinks and self.embedding_decay is not None:
            self.embedding.mul_(keep[:, :1, None, None].clamp(min=0) ** self.embedding_decay)
        if self.rate_factor is not None:
            rate = rate * self.rate_factor
        if self.solver == "sgd":
            weights.addcmul_(torch.addcmul(grad, self.mean, blend, out=self.mean), rate)
        else:
            self.mean.lerp_(grad, blend)
            self.square.lerp_(grad.mul_(grad), 1 - BETA2)
            divisor = torch.sqrt(self.square, out=grad).add_(divisor)
            # Only a proximal step needs the divisor again.
            direction = torch.div(self.mean, divisor, out=None if self.kinks else grad)
            if self.whitening:
                self.whitening.apply()
            weights.addcmul_(direction, rate)
        if self.kinks:
            # The proximal step, in the same metric as the gradient's.
            weights.copy_(self.kinks.prox(weights, -rate / divisor))
        if self.average is not None:
            self.average.lerp_(weights, average_blend)

    def step(self, coefficients: Tensor) -> None:  # type: ignore[override]
        """`update`, with the hooks that torch and its schedulers put around this method."""
        self._collect_gradients()
        self.update(coefficients)

    def flush_denormals(self) -> None:
        """Zero what has decayed to nothing: denormal floats are slow on some processors."""
        for state, smallest in ((self.weights, 1e-15), (self.mean, 1e-15), (self.square, 1e-30)):
            state.copy_(torch.nn.functional.hardshrink(state, smallest))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group)

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.mean, "square": self.square, "n_steps": self.n_steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.mean.copy_(to_tensor(state_dict["mean"]))
        self.square.copy_(to_tensor(state_dict["square"]))
        self.n_steps = state_dict["n_steps"]

    resume = load_state_dict

    def saver(self) -> Callable[[np.ndarray], dict[str, Any]]:
        """A function from some members' positions to their state as arrays, for `resume`."""
        mean, square = self.mean.cpu().numpy(), self.square.cpu().numpy()
        return lambda own: {"mean": mean[own], "square": square[own], "n_steps": self.n_steps}
