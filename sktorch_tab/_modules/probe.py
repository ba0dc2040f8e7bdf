"""Try a user's module on a few rows, so that a mistake is named before any training."""

from math import inf
from typing import Any

import torch
from torch import Tensor, nn

from .._problem.loss import Loss
from .module_network import Output, first_of
from .seeding import seeded_libraries

# A prime that is no likely number of classes, so that a transposed output shows.
N_ROWS = 61
N_WEIGHT_DRAWS = 12  # of large random weights, under which logits would leave any bounds


def initialize_lazy_layers(module: nn.Module, rows: Tensor, seed: int) -> nn.Module:
    if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        with seeded_libraries(seed):
            _call(module.eval(), rows)
    return module


def probe(module: nn.Module, rows: Tensor, loss: Loss, is_probability: bool) -> Output:
    """Check what the module gives. It must be a spare one, since this may change its state."""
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
        if not output.isfinite().all():
            raise ValueError(
                "The module gives NaN or infinity before any training. Its input is standardised, "
                "so it has negative values; name columns in passthrough_features to keep them."
            )
        _require_own_parameters(module, output)
        if is_probability:
            _require_probabilities(output, _call(module.train(), rows))
        elif _is_always_within(module, rows, output, 0, 1):
            raise ValueError(
                "The module's output is always between 0 and 1, so it ends in a sigmoid or "
                "softmax, and a second one would train badly. Remove it, or pass "
                "output='probabilities'."
            )
        elif _are_log_odds(output, loss) and _is_always_within(module, rows, output, -inf, 0):
            raise ValueError(
                "The module's output is never positive, so it ends in a log sigmoid, and no "
                "probability could pass a half. Remove that, and return logits."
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
        if _exceeds(output, 0, 1):
            raise ValueError(
                f"output='probabilities', but the module gives values from {output.min():.3g} to "
                f"{output.max():.3g}. Use output='logits', which also suits a final log_softmax."
            )


def _are_log_odds(output: Tensor, loss: Loss) -> bool:
    """Whether each output goes through a sigmoid. A softmax is not harmed by a log_softmax."""
    return loss.is_multilabel or output[0].numel() == 1


def _exceeds(values: Tensor, low: float, high: float) -> bool:
    return bool(((values < low) | (values > high + 1e-5)).any())


def _is_always_within(module: nn.Module, rows: Tensor, output: Tensor, *bounds: float) -> bool:
    """New logits may all be within bounds by chance, but not under large weights of any sign."""
    if _exceeds(output, *bounds):
        return False
    was_nonzero = False
    for _ in range(N_WEIGHT_DRAWS):
        for parameter in module.parameters():
            parameter.copy_(3 * torch.randn(parameter.shape))
        if _exceeds(output := first_of(module(rows.clone())), *bounds):
            return False
        was_nonzero |= bool((output.abs() > 0).any())
    return was_nonzero
