"""Tables in a graph: from a column (rows, 1) to a code (rows,)."""

from typing import Any

import numpy as np

from .graph import Graph
from .inputs import Cell, Inputs


def last_at_most(graph: Graph, ascending: np.ndarray, values: str) -> str:
    """The position of the last entry that is at most each value, or 0. It is a binary search."""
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
    """From float64 positions (rows, 1)."""
    return graph.cast(graph("Equal", positions, np.arange(float(width))), np.float64)


def text_codes(graph: Graph, text: str, codes: dict[str, int]) -> str:
    """Any other text gets 0."""
    table: dict[str, Any] = {
        "keys_strings": list(codes) or [""],
        "values_int64s": list(codes.values()) or [0],
    }
    found = graph("LabelEncoder", text, domain="ai.onnx.ml", default_int64=0, **table)
    return graph("Reshape", found, [-1])


def number_codes(inputs: Inputs, cell: Cell, numbers: np.ndarray, codes: np.ndarray) -> str:
    """NaN may be among the numbers. Any other number gets 0."""
    graph, rounded = inputs.graph, numbers.astype(np.float32).astype(np.float64)
    if inputs.dtype == np.float32:
        has_gaps = (np.abs(numbers) >= 2**24).any()
        if has_gaps or len(np.unique(rounded)) < len(np.unique(numbers)):
            inputs.refuse(cell, "float32 cannot tell its categories apart. Use dtype=float64.")
        numbers, codes = np.append(numbers, rounded), np.tile(codes, 2)
    # No input is infinite, so that can stand for a missing value.
    keys, first = np.unique(np.nan_to_num(numbers, nan=-np.inf), return_index=True)
    values = graph("Reshape", inputs.numbers([cell]), [-1])
    values = graph("Where", graph("IsNaN", values), -np.inf, values)
    found = last_at_most(graph, keys, values)
    is_known = graph("Equal", graph("Gather", keys, found), values)
    return graph("Where", is_known, graph("Gather", codes[first], found), 0)
