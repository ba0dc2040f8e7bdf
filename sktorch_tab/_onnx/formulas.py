"""Steps that skl2onnx computes only in float32, or gets wrong at a tie or at zero."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import preprocessing

from .graph import Graph
from .lookup import last_at_most, one_hot


def _binarizer(graph: Graph, x: str, step: Any) -> str:
    return graph.cast(graph("Greater", x, float(step.threshold)), np.float64)


def _normalizer(graph: Graph, x: str, step: Any) -> str:
    reduction = {"l1": "ReduceL1", "l2": "ReduceL2", "max": "ReduceMax"}[step.norm]
    norm = graph(reduction, graph("Abs", x), [1])
    return graph("Div", x, graph("Where", graph("Equal", norm, 0.0), 1.0, norm))


def _polynomial(graph: Graph, x: str, step: Any) -> str:
    """Each term is a product of `degree` columns. A column of ones fills out the lower terms."""
    n_columns, degree = step.n_features_in_, step.powers_.sum(1).max()
    padded = graph("Pad", x, [0, 0, 0, 1], 1.0)
    counts = np.c_[step.powers_, degree - step.powers_.sum(1)]
    factors = np.array([np.repeat(np.arange(n_columns + 1), each) for each in counts])
    return graph("ReduceProd", graph.columns(padded, factors), [2], keepdims=0)


def _power(graph: Graph, x: str, step: Any) -> str:
    """Yeo-Johnson is Box-Cox of 1 + |x|, with the mirrored power below zero."""
    if step.method == "box-cox":
        graph.reject_any(graph("LessOrEqual", x, 0.0))
        result = _box_cox(graph, x, step.lambdas_)
    else:
        is_negative = graph("Less", x, 0.0)
        power = graph("Where", is_negative, 2 - step.lambdas_, step.lambdas_)
        size = _box_cox(graph, graph("Add", graph("Abs", x), 1.0), power)
        result = graph("Where", is_negative, graph("Neg", size), size)
    if not step.standardize:
        return result
    # The scaler is private, but where a power flattens a column no public method reveals it.
    return graph("Div", graph("Sub", result, step._scaler.mean_), step._scaler.scale_)


def _box_cox(graph: Graph, x: str, power: Any) -> str:
    raised = graph("Div", graph("Sub", graph("Pow", x, power), 1.0), power)
    return graph("Where", graph("Equal", power, 0.0), graph("Log", x), raised)


def _bins(graph: Graph, x: str, step: Any) -> str:
    parts = []
    for column, edges in enumerate(step.bin_edges_):
        values = graph.columns(x, [column])
        found = graph.cast(last_at_most(graph, np.append(-np.inf, edges[1:-1]), values), np.float64)
        parts.append(found if step.encode == "ordinal" else one_hot(graph, found, len(edges) - 1))
    return graph.beside(parts)


FORMULAS: dict[type, Callable[[Graph, str, Any], str]] = {
    preprocessing.Binarizer: _binarizer,
    preprocessing.KBinsDiscretizer: _bins,
    preprocessing.Normalizer: _normalizer,
    preprocessing.PolynomialFeatures: _polynomial,
    preprocessing.PowerTransformer: _power,
}
