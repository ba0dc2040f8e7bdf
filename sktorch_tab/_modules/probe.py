"""Try a user's module on a few rows, so that a mistake is named before any training."""

from typing import Any

import torch
from torch import Tensor, nn

from .._problem.loss import Loss
from .module_network import Output, first_of
from .seeding import seeded_libraries

# A prime that is no likely number of classes, so that a transposed output shows.
N_ROWS = 61
N_WILD_DRAWS = 12


def initialize_lazy_layers(module: nn.Module, rows: Tensor, seed: int) -> nn.Module:
    if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        with seeded_libraries(seed):
            _call(module.eval(), rows)
    return module


def probe(module: nn.Module, rows: Tensor, loss: Loss, is_probability: bool) -> Output:
    """Check what the module gives. It must be a spare one, since this may change its buffers."""
    sizes = [rows.numel()]

    def count(layer: nn.Module, inputs: Any, returned: Any) -> None:
        sizes.append(value.numel() if isinstance(value := first_of(returned), Tensor) else 0)

    layers = [part for part in module.modules() if not list(part.children())]
    hooks = [layer.register_forward_hook(count) for layer in layers]
    with seeded_libraries(0):
        with torch.enable_grad():
            output = _call(module.eval(), rows)
        for hook in hooks:
            hook.remove()
        _require_shape(output, len(rows), loss)
        _require_own_parameters(module, output)
        if is_probability:
            _require_probabilities(output, _call(module.train(), rows))
        elif _is_always_probability(module, rows, output):
            raise ValueError(
                "The module's output is always between 0 and 1, so it ends in a sigmoid or "
                "softmax, and a second one would train badly. Remove it, or pass "
                "output='probabilities'."
            )
    return Output(tuple(output.shape[1:]), is_probability, sum(sizes) // len(rows))


def _call(module: nn.Module, rows: Tensor) -> Any:
    try:
        return first_of(module(rows.clone()))
    except IndexError as error:
        raise ValueError(
            f"The module failed on its input of {rows.shape[1]} features: {error}. Numeric "
            "columns are standardised, so name any codes for an nn.Embedding in "
            "passthrough_features."
        ) from error
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            f"The module failed on its input of {rows.shape[1]} features, a float32 tensor of "
            f"shape {tuple(rows.shape)}: {error}. If its width is fixed, pass a class that takes "
            "n_features, or begin with nn.LazyLinear. Categories, dates and missing values add "
            "features."
        ) from error


def _require_shape(output: Any, n_rows: int, loss: Loss) -> None:
    shapes = [(n_rows, loss.n_classes)] + [(n_rows, 1), (n_rows,)] * (loss.n_logits == 1)
    if not isinstance(output, Tensor) or tuple(output.shape) not in shapes:
        found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output)
        raise ValueError(
            f"For {n_rows} rows and {loss.n_classes} classes the module must return a tensor of "
            f"shape {' or '.join(map(str, shapes))}, but its output has {found}. Give its last "
            "layer n_classes outputs; a class with that parameter is told the number."
        )


def _require_own_parameters(module: nn.Module, output: Tensor) -> None:
    """A layer that the module does not list would never be trained."""
    own = {id(parameter) for parameter in module.parameters()}
    pending: list[Any] = [output.grad_fn]
    seen: set[Any] = {None}
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        pending += [earlier for earlier, _ in node.next_functions]
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, nn.Parameter) and id(leaf) not in own:
            raise ValueError(
                f"The module uses a parameter of shape {tuple(leaf.shape)} that is not among its "
                "parameters(). Keep layers in an nn.ModuleList, not in a list. If a lambda calls "
                "them, pass the module's class, not an instance."
            )


def _require_probabilities(*outputs: Tensor) -> None:
    for output in outputs:
        if _leaves_unit_interval(output):
            raise ValueError(
                f"output='probabilities', but the module gives values from {output.min():.3g} to "
                f"{output.max():.3g}. Use output='logits', which also suits a final log_softmax."
            )


def _leaves_unit_interval(values: Tensor) -> bool:
    return bool(((values < 0) | (values > 1 + 1e-5)).any())


def _is_always_probability(module: nn.Module, rows: Tensor, output: Tensor) -> bool:
    """New logits may all be between 0 and 1 by chance, but not under large weights of any sign."""
    if _leaves_unit_interval(output):
        return False
    has_positive = False
    for _ in range(N_WILD_DRAWS):
        named = module.named_parameters()
        wild = {name: 3 * torch.randn_like(p) for name, p in named if p.is_floating_point()}
        output = first_of(torch.func.functional_call(module, wild, (rows.clone(),)))
        if _leaves_unit_interval(output):
            return False
        has_positive |= bool((output > 0).any())
    return has_positive
