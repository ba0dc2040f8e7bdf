"""The graph's inputs. Each column takes its type from the first step that reads it."""

from itertools import groupby
from typing import Any, NamedTuple, NoReturn

import numpy as np
from sklearn.utils import get_tags

from .graph import Graph, describe

OUTPUTS = ("label", "probabilities")
NUMBER = "a number, or NaN if missing"
TEXT = "text, or the empty string if missing"


class Cell(NamedTuple):
    """A column between two steps: of `tensor`, or of the user's table if that is None."""

    position: int
    tensor: str | None = None
    is_text: bool = False
    origin: int | None = None  # the input that an imputer made it from

    @property
    def source(self) -> int | None:
        """The user's column whose values these are, or None if a step has computed them."""
        return self.position if self.tensor is None else self.origin


class NeedsInputPerColumn(Exception):
    """One matrix of numbers cannot hold the input, so the export starts again."""


def cells_of(tensor: str, width: int) -> list[Cell]:
    return [Cell(position, tensor) for position in range(width)]


class Inputs:
    def __init__(self, graph: Graph, names: list[str], dtype: np.dtype, per_column: bool) -> None:
        self.graph, self.names, self.dtype, self.per_column = graph, names, dtype, per_column
        self.cells = [Cell(position) for position in range(len(names))]
        self.types: dict[int, np.dtype] = {}
        self.filled: set[str | None] = set()  # tensors of text whose blanks are imputed
        self.remarks: list[str] = []
        self.notes: dict[int, str] = {}  # on the form of a column, where that is not plain

    def require_per_column(self) -> None:
        if not self.per_column:
            raise NeedsInputPerColumn

    def refuse(self, cell: Cell, reason: str) -> NoReturn:
        name = cell.position if cell.source is None else self.names[cell.source]
        raise ValueError(f"Column {name!r} cannot be exported to ONNX: {reason}")

    def require_unfilled(self, cell: Cell) -> None:
        """Refuse a level for blanks behind an imputer, which in the graph fills every blank."""
        if cell.tensor in self.filled:
            self.refuse(
                cell,
                "the imputer leaves its None or '' cells as they are, and the graph cannot tell "
                "those from NaN. Make them NaN, or pass missing_values=pandas.NA.",
            )

    def note(self, cell: Cell, text: str) -> None:
        if cell.tensor is None:
            self.notes[cell.position] = text

    def _own_input(self, cell: Cell, dtype: Any) -> str:
        self.require_per_column()
        name = self.names[cell.position]
        if self.types.setdefault(cell.position, np.dtype(dtype)) != dtype:
            self.refuse(cell, "the model reads it in two ways, such as numbers and text.")
        if name in OUTPUTS or not name:
            self.refuse(cell, "an input cannot have that name. Rename the column.")
        return name

    def numbers(self, cells: list[Cell]) -> str:
        """float64 (rows, cells)."""
        graph, parts = self.graph, []
        for (tensor, is_text), group in groupby(cells, lambda cell: (cell.tensor, cell.is_text)):
            run = list(group)
            if is_text:
                self.refuse(run[0], "it is text that a step reads as numbers. Convert it first.")
            if tensor is None and self.per_column:
                parts += [graph.cast(self._own_input(c, self.dtype), np.float64) for c in run]
            else:
                picked = graph.columns(tensor or "X", [cell.position for cell in run])
                parts.append(graph.cast(picked, np.float64))
        return graph.beside(parts)

    def numbers_for(self, step: Any, cells: list[Cell]) -> str:
        """`numbers`, rejecting rows with missing values if the step does."""
        x = self.numbers(cells)
        if not get_tags(step).input_tags.allow_nan:
            self.graph.reject_unless_finite(x)
        return x

    def text(self, cell: Cell) -> str:
        """Strings (rows, 1)."""
        self.require_per_column()
        if cell.tensor is not None and not cell.is_text:
            self.refuse(cell, "it is numbers that a step reads as text.")
        self.note(cell, TEXT)
        return cell.tensor or self._own_input(cell, object)

    def seconds(self, cell: Cell, form: str) -> str:
        """A date (rows, 1). float32 would round it to minutes."""
        if cell.tensor is not None:
            self.refuse(cell, "it holds dates that an earlier step has changed.")
        self.note(cell, form)
        return self._own_input(cell, np.float64)

    def declared(self) -> tuple[list[Any], str]:
        """The inputs, and the graph's description."""
        lines = [f"{self.names[at]}: {note}." for at, note in sorted(self.notes.items())]
        lines.append(f"Any other column is {NUMBER}. True is 1 and False is 0.")
        lines += self.remarks
        if not self.per_column:
            return [describe("X", self.dtype, len(self.names))], "\n".join(lines)
        inputs = [
            describe(self.names[at], dtype, 1, text=self.notes.get(at, NUMBER))
            for at, dtype in sorted(self.types.items())
        ]
        return inputs, "\n".join(lines)
