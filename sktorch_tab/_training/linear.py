"""The settings under which gradient training minimises logistic regression's objective."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._modules.linear import LinearNetwork
from .._problem.penalty import Penalty
from .plan import Fold, Plan, Setting, batches

# Penalties are kept below this, where float32 can still multiply them.
MAX_STRENGTH = 1e24
# After this many steps, Adam's bias corrections have faded.
SETTLED_STEPS = 10**5


def batch_size(n_rows: int) -> int:
    """The power of two nearest to a sixteenth of the rows, from 16 to 1,024."""
    return 2 ** int(np.clip(np.round(np.log2(n_rows / 16)), 4, 10))


def linear_setting(
    network: LinearNetwork,
    penalty: Penalty,
    solver: str,
    lr: float,
    momentum: float,
    fit_intercept: bool,
    share: float,
) -> Setting:
    """`penalty` is in the user's units. Steps are scaled by `share`."""
    scale = network.scaler.scale.numpy()
    with np.errstate(over="ignore"):
        scaled = penalty.in_units(scale)
    l2, l1, low, high = map(network.per_parameter, scaled.fields, Penalty().fields)
    penalty = Penalty(np.minimum(l2, MAX_STRENGTH), np.minimum(l1, MAX_STRENGTH), low, high)
    # Where the penalty is far stiffer than the loss, shorter steps keep the same optimum.
    stiffness = np.maximum(penalty.l2, 1) ** (1 if solver == "sgd" else 0.5)
    rate_factor = share * network.per_parameter(1.0, fit_intercept) / stiffness
    return Setting(lr, momentum, penalty=penalty, rate_factor=rate_factor)


def settled(fold: Fold, plan: Plan) -> Fold:
    """The fold with Adam's state at an optimum, where a batch's gradient is only noise.

    From an empty state, Adam would move every weight by the whole rate, however small its gradient.
    """
    shape = (1, fold.network.n_parameters)
    # In standard units, a row's gradient has a variance of at most 1/4.
    variance = 0.25 / batches(plan.batch_size, len(fold.train.rows[0]))[0]
    state: dict[str, Any] = {
        "mean": np.zeros(shape, np.float32),
        "square": np.full(shape, variance, np.float32),
        "n_steps": SETTLED_STEPS,
    }
    return fold if plan.solver == "sgd" else replace(fold, optimizer_state=state)
