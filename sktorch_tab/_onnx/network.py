"""The MLP as ONNX operators."""

from typing import Any

import numpy as np
import pandas as pd

from .._modules.scaler import HARD_CLIP, SOFT_CLIP
from .graph import Graph


def add_network(graph: Graph, x: str, model: Any, names: list[str]) -> str:
    """Each member's logits, (members, rows, logits)."""
    network = model.module_
    x = _features(graph, x, network.scaler, model._encoding_, names)
    inputs = [x]
    if embedding := network.embedding:
        values = graph("Transpose", graph.columns(x, np.arange(embedding.n_columns)))
        scaled = graph("Mul", graph("Unsqueeze", values, [1]), embedding.slope)
        ramps = graph("Clip", graph("Add", scaled, embedding.offset), -1.0, 1.0)
        shape = [network.n_members, embedding.width, -1]
        functions = graph("Reshape", graph("MatMul", embedding.weight, ramps), shape)
        inputs.insert(0, graph("Transpose", functions, perm=[0, 2, 1]))
    for depth, layer in enumerate(network.linears):
        widths = (
            [embedding.width, network.scaler.width] if len(inputs) > 1 else layer.weight.shape[2]
        )
        x = graph("Identity", layer.bias.mT)
        for part, weight in zip(inputs, layer.matrix().split(widths, dim=2)):
            x = graph("Add", x, graph("MatMul", part, weight.mT))
        if depth < len(network.linears) - 1:
            inputs = [_activate(graph, x, network.activation)]
    return x


def _features(graph: Graph, x: str, scaler: Any, encoding: Any, names: list[str]) -> str:
    encoding = encoding or [{"source": index, "kind": "number"} for index in range(len(names))]
    x = graph.columns(x, [entry["source"] for entry in encoding])
    levels = {index: _numeric_levels(entry, names) for index, entry in enumerate(encoding)}
    parts = []
    if len(scaler.numeric):
        scaled = graph(
            "Div", graph("Sub", graph.columns(x, scaler.numeric), scaler.center), scaler.scale
        )
        scaled = graph(
            "Clip", graph("Where", graph("IsNaN", scaled), 0.0, scaled), -HARD_CLIP, HARD_CLIP
        )
        if scaler.soft_clip:
            squares = graph("Div", graph("Mul", scaled, scaled), SOFT_CLIP**2)
            scaled = graph("Div", scaled, graph("Sqrt", graph("Add", squares, 1.0)))
        parts.append(scaled)
    if len(scaler.flagged):
        parts.append(graph.cast(graph("IsNaN", graph.columns(x, scaler.flagged)), np.float64))
    for index in scaler.coded.tolist():
        column, known = graph.columns(x, [index]), levels[index]
        if not len(known):
            parts.append(graph("Where", graph("IsNaN", column), 1.0, 1.0))
            continue
        blank = graph("And", graph("IsNaN", column), np.isnan(known))
        matches = graph.cast(graph("Or", graph("Equal", column, known), blank), np.float64)
        parts += [graph("Sub", 1.0, graph("ReduceSum", matches, [1])), matches]
    return graph("Concat", *parts, axis=1)


def _numeric_levels(entry: dict[str, Any], names: list[str]) -> np.ndarray:
    """A coded column's levels as numbers. Any other text, and dates, are refused."""
    levels = pd.Series(entry.get("levels", []), dtype=object)
    numbers = pd.to_numeric(levels, errors="coerce").to_numpy(np.float64)
    ambiguous = (np.isnan(numbers) & (levels != "")).any() or pd.Index(numbers).has_duplicates
    if entry["kind"] == "date" or ambiguous:
        raise ValueError(
            f"Column {names[entry['source']]!r} holds {'text' if ambiguous else 'dates'}, which "
            "the ONNX graph's numeric input cannot take. Fit on numbers, with integer codes named "
            "in categorical_features."
        )
    return numbers


def _activate(graph: Graph, x: str, activation: str) -> str:
    if activation == "silu":
        return graph("Mul", x, graph("Sigmoid", x))
    if activation == "gelu":
        # Runtimes have Erf only in float32.
        erf = graph.cast(graph("Erf", graph.cast(graph("Div", x, 2**0.5), np.float32)), np.float64)
        return graph("Mul", graph("Div", x, 2.0), graph("Add", erf, 1.0))
    operators = {"identity": "Identity", "relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid"}
    return graph(operators[activation], x)
