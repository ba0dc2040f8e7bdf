"""Tables in a graph: from a column (rows, 1) to a code (rows,)."""

from typing import Any

import numpy as np

from .graph import Graph
from .inputs import Cell, Inputs


def last_at_most(graph: Graph, ascending: np.ndarray, values: str) -> str:
    """Binary search: the position of the last entry that is at most each value, or 0."""
    n_steps = len(ascending).bit_length()
    padding = (0, 2**n_steps - len(ascending))
    table = graph.constant(np.pad(ascending.astype(float), padding, constant_values=np.nan))
    found = graph.constant(0)
    for step in 2 ** np.arange(n_steps)[::-1]:
        further = graph("Add", found, step)
        is_reached = graph("LessOrEqual", graph("Gather", table, further), values)
        found = graph("Where", is_reached, further, found)
    return found


def one_hot(graph: Graph, positions: str, width: int) -> str:
    """(rows, width), from float64 positions (rows, 1)."""
    return graph.cast(graph("Equal", positions, np.arange(float(width))), np.float64)


def text_codes(graph: Graph, text: str, codes: dict[str, int]) -> str:
    """Text that is not among the `codes` gets 0."""
    table: dict[str, Any] = {
        "keys_strings": list(codes) or [""],
        "values_int64s": list(codes.values()) or [0],
    }
    found = graph("LabelEncoder", text, domain="ai.onnx.ml", default_int64=0, **table)
    return graph("Reshape", found, [-1])


def number_codes(inputs: Inputs, cell: Cell, numbers: np.ndarray, ranges: np.ndarray) -> str:
    """The code i + 1 for a value in the range of level i, and otherwise 0.

    `ranges` is (2, levels): the least and greatest values that match each of the `numbers`.
    A level for missing values is NaN in both.
    """
    graph, (low, high) = inputs.graph, ranges
    if inputs.dtype == np.float32:
        rounded = numbers.astype(np.float32)
        skips_integers = (np.abs(numbers) >= 2**24).any()
        if skips_integers or len(np.unique(rounded)) < len(np.unique(numbers)):
            inputs.refuse(cell, "float32 cannot tell its categories apart. Use dtype=float64.")
        low, high = np.minimum(low, rounded), np.maximum(high, rounded)
    # NaN cannot be sorted or compared, so minus infinity stands in for it.
    low, high = np.where(np.isnan(low), -np.inf, [low, high])
    order = np.argsort(low)
    values = graph("Reshape", inputs.numbers([cell]), [-1])
    values = graph("Where", graph("IsNaN", values), -np.inf, values)
    found = last_at_most(graph, low[order], values)
    is_known = graph(
        "And",
        graph("GreaterOrEqual", values, low.min()),
        graph("LessOrEqual", values, graph("Gather", high[order], found)),
    )
    return graph("Where", is_known, graph("Gather", order + 1, found), 0)
