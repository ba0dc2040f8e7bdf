"""Steps that skl2onnx computes only in float32, or gets wrong at a tie or at zero."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import preprocessing

from .graph import Graph
from .lookup import last_at_most, one_hot


def _keeping_nan(graph: Graph, x: str, result: str) -> str:
    return graph("Where", graph("IsNaN", x), np.nan, result)


def _binarizer(graph: Graph, x: str, step: Any) -> str:
    return _keeping_nan(
        graph, x, graph.cast(graph("Greater", x, float(step.threshold)), np.float64)
    )


def _normalizer(graph: Graph, x: str, step: Any) -> str:
    reduction = {"l1": "ReduceL1", "l2": "ReduceL2", "max": "ReduceMax"}[step.norm]
    norm = graph(reduction, graph("Abs", x), [1])
    return graph("Div", x, graph("Where", graph("Equal", norm, 0.0), 1.0, norm))


def _polynomial(graph: Graph, x: str, step: Any) -> str:
    """Each product picks its factors in turn, and ones when it has no more."""
    n_columns, degree = step.n_features_in_, step.powers_.sum(1).max()
    padded = graph("Pad", x, [0, 0, 0, 1], 1.0)
    counts = np.c_[step.powers_, degree - step.powers_.sum(1)]
    factors = np.array([np.repeat(np.arange(n_columns + 1), each) for each in counts])
    return graph("ReduceProd", graph.columns(padded, factors), [2], keepdims=0)


def _power(graph: Graph, x: str, step: Any) -> str:
    """Yeo-Johnson is Box-Cox of 1 + |x|, with the mirrored power below zero."""
    power: Any = step.lambdas_
    base, sign = x, graph.constant(1.0)
    if step.method == "yeo-johnson":
        is_negative = graph("Less", x, 0.0)
        base, power = (
            graph("Add", graph("Abs", x), 1.0),
            graph("Where", is_negative, 2 - power, power),
        )
        sign = graph("Where", is_negative, -1.0, 1.0)
    raised = graph("Div", graph("Sub", graph("Pow", base, power), 1.0), power)
    result = graph("Where", graph("Equal", power, 0.0), graph("Log", base), raised)
    result = graph("Mul", result, sign)
    if not step.standardize:
        return result
    # The step's own scaler is private, but two values of each column show it.
    plain = copy.deepcopy(step).set_output(transform="default")
    vars(plain).pop("feature_names_in_", None)
    values = plain.inverse_transform(np.outer([0, 1e-2], np.ones(step.n_features_in_)))
    center, near = plain.set_params(standardize=False).transform(values)
    return graph("Div", graph("Sub", result, center), (near - center) / 1e-2)


def _bins(graph: Graph, x: str, step: Any) -> str:
    parts = []
    for column, edges in enumerate(step.bin_edges_):
        values = graph.columns(x, [column])
        found = graph.cast(last_at_most(graph, np.append(-np.inf, edges[1:-1]), values), np.float64)
        found = found if step.encode == "ordinal" else one_hot(graph, found, len(edges) - 1)
        parts.append(_keeping_nan(graph, values, found))
    return graph.beside(parts)


FORMULAS: dict[type, Callable[[Graph, str, Any], str]] = {
    preprocessing.Binarizer: _binarizer,
    preprocessing.KBinsDiscretizer: _bins,
    preprocessing.Normalizer: _normalizer,
    preprocessing.PolynomialFeatures: _polynomial,
    preprocessing.PowerTransformer: _power,
}
