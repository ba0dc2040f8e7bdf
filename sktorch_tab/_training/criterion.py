"""A user's loss function, under our row weights."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._modules.module_network import EPSILON, ModuleNetwork, first_of

# torch's losses whose input is known get it in that form, whatever the module ends in.
_LOG_PROBA = (nn.NLLLoss, nn.CrossEntropyLoss, functional.nll_loss, functional.cross_entropy)
_LOGITS = (nn.BCEWithLogitsLoss, functional.binary_cross_entropy_with_logits)
_PROBA = (nn.BCELoss, functional.binary_cross_entropy)


class Criterion:
    def __init__(
        self, given: Any, network: ModuleNetwork, is_weighted: bool, device: torch.device
    ) -> None:
        self.function = given = given() if isinstance(given, type) else given
        self.kind = getattr(given, "func", given)
        if isinstance(given, nn.Module):
            self.function, self.kind = copy.deepcopy(given).float().to(device), type(given)
            if any(parameter.requires_grad for parameter in given.parameters()):
                raise ValueError(
                    "The criterion has parameters, which would not be trained. Move them into the "
                    "module, and have it return them after its output."
                )
        self.is_from_torch = str(getattr(self.kind, "__module__", "")).startswith("torch.")
        self.loss, self.is_probability = network.loss, network.output.is_probability
        self.unreduced = _unreduced(self.function) if is_weighted else None
        self.is_weighted, self.is_splittable = is_weighted, self.unreduced is not None

    def __call__(self, returned: Any, logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """A batch's weighted sum. `logits` and the indicators `target` are (rows, logits)."""
        arguments = self._arguments(returned, logits, target)
        value = self.function(*arguments)
        if value.ndim:
            return _row_means(value) @ weight
        if not self.is_weighted:
            return value * weight.sum()
        if not self.is_splittable:
            self._require_row_losses(value, *arguments)
        losses = self._by_row(*arguments)
        # The criterion's own reduction sets the scale, so that weights of one change nothing.
        scale = (value / losses.mean()).detach().nan_to_num(1.0)
        return scale * (losses @ weight)

    def _arguments(self, returned: Any, logits: Tensor, target: Tensor) -> tuple[Any, Tensor]:
        output = first_of(returned)
        if self.kind in _PROBA:
            return output.view_as(target) if self.is_probability else logits.sigmoid(), target
        if self.kind in _LOGITS:
            return output.view_as(target).logit(EPSILON) if self.is_probability else logits, target
        if self.kind in _LOG_PROBA and not self.loss.is_multilabel:
            output = self.loss.log_proba(logits.T).T
        if self.loss.is_multilabel or output.ndim == 1 or output.shape[1] == 1:
            target = target.reshape(output.shape)
        else:
            target = target.argmax(1) if target.shape[1] > 1 else target[:, 0].long()
        return output if self.is_from_torch else returned, target

    def _by_row(self, output: Any, target: Tensor) -> Tensor:
        if self.unreduced:
            return _row_means(self.unreduced(output, target))
        # Call the criterion on each row as a batch of its own.
        is_tuple = isinstance(output, tuple)
        rows = tuple(each[:, None] for each in output) if is_tuple else output[:, None]
        return torch.func.vmap(self.function)(rows, target[:, None])

    def _require_row_losses(self, value: Tensor, *arguments: Tensor) -> None:
        """Weights need a loss that is a mean or a sum over the rows. Check that on this batch."""
        refusal = ValueError(
            "sample_weight and class_weight need each row's loss, but the criterion gives one "
            "number that cannot be split by row. Have it return a tensor of shape (rows,)."
        )
        try:
            losses = self._by_row(*arguments)
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            raise refusal from error
        if not any(value.isclose(total, rtol=1e-4) for total in (losses.mean(), losses.sum())):
            raise refusal
        self.is_splittable = len(losses) > 1  # a batch of one row proves nothing


def _unreduced(function: Any) -> Callable[[Tensor, Tensor], Tensor] | None:
    if hasattr(function, "reduction"):
        function = copy.copy(function)
        function.reduction = "none"
        return function
    takes_reduction = "reduction" in inspect.signature(function).parameters
    return partial(function, reduction="none") if takes_reduction else None


def _row_means(losses: Tensor) -> Tensor:
    return losses.reshape(len(losses), -1).mean(1)
