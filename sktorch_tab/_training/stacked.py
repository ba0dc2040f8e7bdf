"""Many copies of a user's module as one, through `torch.func.vmap`."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._data.device import to_tensor
from .._modules.blueprint import data_hash, plain_data
from .autograd import AutogradMembers, OneModule
from .optimizer import MemberOptimizer, views_like
from .plan import Fold, Plan


class StackedModules(AutogradMembers):
    """Every member has its own trained parameters and buffers. One module lends them its code."""

    def __init__(self, folds: list[Fold], plan: Plan) -> None:
        super().__init__(folds, plan)
        n_members, own = len(self.weights), self.network.parameters()
        stacked = [each.expand(n_members, *each.shape) for each in own]
        self.parameters = views_like(self.weights, stacked)
        self.optimizer = MemberOptimizer(
            self.parameters, self.weights, plan.solver, self.settings, self.averages
        )
        self.buffers = [torch.stack([each] * n_members) for each in self.module.buffers()]
        self.kept_buffers = [each.clone() for each in self.buffers]
        # A tensor that several layers share has several names.
        positions = {id(each): index for index, each in enumerate([*own, *self.module.buffers()])}
        self.positions = {
            name: positions[id(tensor)]
            for path, part in self.module.named_modules()
            for named in (part.named_parameters, part.named_buffers)
            for name, tensor in named(path, recurse=False, remove_duplicate=False)
            if id(tensor) in positions
        }
        if self.criterion:
            self.criterion.is_splittable = True  # `can_stack` has tried it outside vmap
        # All members get the dropout masks that each would get alone, from the one seed.
        self.mapped = torch.func.vmap(self._one_member, randomness="same")
        self.spans: dict[tuple[int, int], list[Tensor]] = {}

    def _tensors(self, span: slice) -> list[Tensor]:
        if (key := (span.start, span.stop)) not in self.spans:
            leaves = [each[span].detach().requires_grad_() for each in self.parameters]
            self.spans[key] = leaves + [each[span] for each in self.buffers]
        return self.spans[key]

    def _one_member(self, tensors: list[Tensor], x: Tensor, *labels: Tensor) -> tuple[Tensor, ...]:
        named = {name: tensors[position] for name, position in self.positions.items()}
        returned = torch.func.functional_call(self.module, named, (x,), tie_weights=False)
        return self._evaluate(returned, len(x), *labels)

    def _forward(self, span: slice, x: Tensor, *labels: Tensor) -> tuple[Tensor, ...]:
        # Each member gets a copy of its source's rows, since a module may work in place.
        batch = (torch.stack([each] * self.shape[2], 1).flatten(0, 1) for each in (x.mT, *labels))
        return self.mapped(self._tensors(span), *batch)

    def _backward(self, span: slice, output: Tensor, gradient: Tensor) -> None:
        leaves = self._tensors(span)[: len(self.parameters)]
        gradients = torch.autograd.grad(output, leaves, gradient, materialize_grads=True)
        for view, values in zip(self.optimizer.gradients, gradients):
            (view if span == self.everyone else view[span]).copy_(values)

    def keep(self, members: np.ndarray) -> None:
        super().keep(members)
        chosen = to_tensor(np.flatnonzero(members), self.weights.device)
        for kept, buffer in zip(self.kept_buffers, self.buffers):
            kept[chosen] = buffer[chosen]

    def trained(self, fold: int, setting: int, weights: np.ndarray) -> nn.Module:
        module, member = self.user.make(), fold * self.shape[2] + setting
        parameters = replace(self.network, module=module).parameters()
        for parameter, values in zip(parameters, views_like(torch.from_numpy(weights), parameters)):
            parameter.copy_(values)
        for buffer, kept in zip(module.buffers(), self.kept_buffers):
            buffer.copy_(kept[member])
        return module.eval()


def can_stack(fold: Fold, plan: Plan) -> bool:
    """Whether a trial step gives the same logits, gradients and state under vmap as alone."""
    try:
        alone = _trial(OneModule([replace(fold, settings=fold.settings[:1])], plan))
        stacked = _trial(StackedModules([replace(fold, settings=fold.settings[:1] * 2)], plan))
        return all(
            torch.linalg.norm(a - b) <= 1e-4 * torch.linalg.norm(a) + 1e-7
            for a, b in zip(alone, stacked, strict=True)
        )
    # vmap refuses in many ways: branches on values, item(), and operators that it has no rule for.
    except Exception:
        return False


def _trial(members: Any) -> list[Tensor]:
    """The last member's logits, gradient and buffers after one batch of example rows."""
    x = members.user.example.to(members.plan.device).T[None]
    loss, n_rows = members.loss, x.shape[2]
    height = loss.n_logits if loss.is_multilabel else 1
    target = loss.indicators(torch.arange(n_rows, device=x.device).expand(1, 1, height, -1) % 2)
    batch = (x, target, x.new_full((1, 1, 1, n_rows), 1 / n_rows), [n_rows], 0)
    known = {key: value for key, value in plain_data(members.module).items() if value is not None}
    before = data_hash(list(known.values()))
    results = [members.backpropagate(*batch)[-1], members.optimizer.grad[-1]]
    results.append(members.predict(*batch)[-1])
    if isinstance(members, StackedModules):
        return results + [each[-1].float().flatten() for each in members.buffers]
    after = plain_data(members.module)
    if data_hash([after.get(key) for key in known]) != before:
        raise RuntimeError("The members would share state that the module keeps in attributes.")
    return results + [each.float().flatten() for each in members.module.buffers()]
