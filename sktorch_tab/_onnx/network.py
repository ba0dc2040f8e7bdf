"""The MLP as ONNX operators."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd

from .._columns.categories import Category
from .._columns.encoding import all_readers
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
    readers = all_readers(encoding, len(names))
    if dates := [names[reader.source] for reader in readers if reader.kind == "date"]:
        _refuse(dates[0], "dates")
    x = graph.columns(x, [reader.source for reader in readers])
    parts = []
    if len(scaler.numeric):
        scaled = graph(
            "Div", graph("Sub", graph.columns(x, scaler.numeric), scaler.center), scaler.scale
        )
        scaled = graph("Clip", _fill(graph, scaled, 0.0), -HARD_CLIP, HARD_CLIP)
        if scaler.soft_clip:
            squares = graph("Div", graph("Mul", scaled, scaled), SOFT_CLIP**2)
            scaled = graph("Div", scaled, graph("Sqrt", graph("Add", squares, 1.0)))
        parts.append(graph("Sub", scaled, scaler.origin))
    if len(scaler.flagged):
        parts.append(graph.cast(graph("IsNaN", graph.columns(x, scaler.flagged)), np.float64))
    rates = []
    for position, index in enumerate(scaler.coded.tolist()):
        category: Any = readers[index]
        codes = _codes(graph, graph("Gather", x, index, axis=1), category, names[category.source])
        span = slice(first := int(scaler.first_code[position]), first + len(category.levels) + 1)
        slots = graph("Gather", scaler.slots[span], codes)
        parts.append(graph("Gather", np.eye(int(scaler.n_slots[position])), slots))
        rates.append((scaler.rates[span], codes))
    parts += [graph("Gather", *rates[position]) for position in scaler.rated.tolist()]
    return graph("Concat", *parts, axis=1)


def _codes(graph: Graph, values: str, category: Category, name: str) -> str:
    """The codes of a column whose levels are numbers, by binary search."""
    levels = pd.Series(category.levels, dtype=object)
    numbers = pd.to_numeric(levels, errors="coerce").to_numpy(np.float64)
    if (np.isnan(numbers) & (levels != "")).any() or pd.Index(numbers).has_duplicates:
        _refuse(name, "text")
    # No input is infinite, so the ends of the table can stand for missing and for unknown values.
    numbers, values = np.nan_to_num(numbers, nan=-np.inf), _fill(graph, values, -np.inf)
    order, n_steps = np.argsort(numbers), len(numbers).bit_length()
    padding = (0, 2**n_steps - len(order))
    table = graph("Identity", np.pad(numbers[order], padding, constant_values=np.inf))
    found: Any = 0
    for step in 2 ** np.arange(n_steps)[::-1]:
        further = graph("Add", found, step)
        is_reached = graph("LessOrEqual", graph("Gather", table, further), values)
        found = graph("Where", is_reached, further, found)
    is_known = graph("Equal", graph("Gather", table, found), values)
    return graph("Where", is_known, graph("Gather", np.pad(order + 1, padding), found), 0)


def _fill(graph: Graph, values: str, missing: float) -> str:
    return graph("Where", graph("IsNaN", values), missing, values)


def _refuse(name: str, contents: str) -> NoReturn:
    raise ValueError(
        f"Column {name!r} holds {contents}, which the ONNX graph's numeric input cannot take. "
        "Fit on numbers, with integer codes named in categorical_features."
    )


def _activate(graph: Graph, x: str, activation: str) -> str:
    if activation == "silu":
        return graph("Mul", x, graph("Sigmoid", x))
    if activation == "gelu":
        # Runtimes have Erf only in float32.
        erf = graph.cast(graph("Erf", graph.cast(graph("Div", x, 2**0.5), np.float32)), np.float64)
        return graph("Mul", graph("Div", x, 2.0), graph("Add", erf, 1.0))
    operators = {"identity": "Identity", "relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid"}
    return graph(operators[activation], x)
