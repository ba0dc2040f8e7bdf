"""What each constructor parameter may be."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import sklearn

from .._training.callbacks import are_callbacks
from .._training.optimizer import SCHEDULES

# Where scikit-learn's versions differ, we follow the installed one, so a script keeps its meaning.
IS_SCIKIT_LEARN_1_9 = sklearn.__version__.startswith("1.9.")


class Rule(NamedTuple):
    accepts: Callable[[Any], Any]
    description: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.description}, or {other.description}",
        )


def one_of(*options: str | None) -> Rule:
    description = " or ".join(map(repr, options))
    return Rule(lambda v: (v is None or isinstance(v, str)) and v in options, description)


def number(low: float, high: float = math.inf, ends: str = "[)") -> Rule:
    def accepts(value: Any) -> bool:
        closed = [bound for bound, end in zip((low, high), ends) if end in "[]"]
        return isinstance(value, Real) and (low < float(value) < high or value in closed)

    return Rule(accepts, f"a float in the range {ends[0]}{low}, {high}{ends[1]}")


def integer(low: int) -> Rule:
    return Rule(lambda v: isinstance(v, Integral) and int(v) >= low, f"an int of at least {low}")


def instance(kind: Any, description: str) -> Rule:
    return Rule(lambda value: isinstance(value, kind), description)


def list_of(rule: Rule) -> Rule:
    return Rule(
        lambda v: np.ndim(v) == 1 and all(map(rule.accepts, v)),
        f"a list where each is {rule.description}",
    )


NONE = one_of(None)
AUTO = one_of("auto")
BOOLEAN = instance(bool | np.bool_, "a boolean")
POSITIVE = number(0, ends="()")
# scikit-learn's own default for a parameter that it is changing or removing.
PLACEHOLDER = one_of("deprecated", "warn")
SHARED_RULES = {
    "batch_size": integer(1) | Rule(lambda v: isinstance(v, Integral) and v == -1, "-1") | AUTO,
    "callbacks": Rule(are_callbacks, "a list of skorch callbacks") | NONE,
    "class_weight": instance(dict, "a dict") | one_of("balanced", None),
    "lr_schedule": one_of("auto", *SCHEDULES),
    "momentum": number(0, 1),
    "random_state": integer(0) | instance(np.random.RandomState, "a RandomState") | NONE,
    "verbose": integer(0) | BOOLEAN,
    "warm_start": BOOLEAN,
    "weight_decay": number(0) | NONE,
}


def given(value: Any, default: Any) -> Any:
    """A parameter's value, or `default` if it holds one of scikit-learn's placeholders."""
    return default if PLACEHOLDER.accepts(value) else value


def check_parameters(estimator: Any, rules: Mapping[str, Rule]) -> None:
    for name, value in vars(estimator).items():
        if name in rules and not rules[name].accepts(value):
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} must be "
                f"{rules[name].description}. Got {value!r} instead."
            )
