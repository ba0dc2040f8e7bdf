"""Metadata that `fit` passes on."""

from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing

from .parameters import IS_SCIKIT_LEARN_1_9


def refuse_metadata(method: str, params: dict[str, Any]) -> None:
    if params:
        raise ValueError(
            f"Passing {sorted(params)} to {method} is only supported if "
            "enable_metadata_routing=True, which sklearn.set_config turns on."
        )


def route_to_callbacks(model: Any, sample_weight: Any, params: dict[str, Any]) -> tuple[Any, Any]:
    """The metadata for scikit-learn's callbacks, at the beginning and at the end of a task."""
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    if not get_config()["enable_metadata_routing"]:
        refuse_metadata("fit", params)
        return weights, weights
    if not IS_SCIKIT_LEARN_1_9:
        routed = process_routing(model, "fit", **weights, **params).callback
        return routed.on_fit_task_begin, routed.on_fit_task_end
    if params:
        raise TypeError(
            f"fit got {sorted(params)}, but scikit-learn 1.9 routes nothing to callbacks."
        )
    return {}, {}
