"""A penalty's strength and L1 share, from C, alpha, weight_decay, penalty and l1_ratio."""

import warnings
from typing import Any

from .parameters import given


def l1_share(penalty: str | None, l1_ratio: float | None) -> float:
    if penalty == "elasticnet" and l1_ratio is None:
        raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
    share = {"l1": 1.0, "l2": 0.0}.get(str(penalty), float(l1_ratio or 0))
    if l1_ratio and l1_ratio != share:
        warnings.warn(
            f"Inconsistent values: penalty={penalty} with l1_ratio={l1_ratio}. The "
            f"l1_ratio parameter is only used when penalty is 'elasticnet'. "
            f"Got (penalty={penalty})",
            stacklevel=2,
        )
    return share


def read_strength(model: Any, total_weight: float) -> tuple[float, float]:
    """A LogisticRegression's strength on the mean loss, and the L1 share of that."""
    C, alpha, decay = given(model.C, 1), model.alpha, model.weight_decay
    used = {"C": C != 1, "alpha": alpha != 1, "weight_decay": decay is not None}
    names = [name for name, is_used in used.items() if is_used]
    if len(names) > 1:
        raise ValueError(
            f"Set {names[0]} or {names[1]}, not both: got "
            f"{' and '.join(f'{name}={getattr(model, name)}' for name in names)}. They are one "
            "penalty: alpha = 1 / C, and weight_decay = alpha / n_samples."
        )
    strength = float(alpha / C / total_weight if decay is None else decay)
    if model.penalty is not None:
        return strength, l1_share(model.penalty, model.l1_ratio)
    if decay:
        raise ValueError("penalty=None would ignore weight_decay. Remove one of them.")
    if names and strength:
        warnings.warn(f"Setting penalty=None will ignore the {names[0]} parameter.", stacklevel=2)
    return 0.0, 0.0
