"""The steps before the classifier. Those that only route or fill in columns are followed here."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing  # public and documented, despite its name

from .._estimators.wrapped import flatten
from .converted import add_converted
from .encoders import ENCODERS, add_encoder
from .formulas import FORMULAS
from .inputs import Cell, Inputs, cells_of


def add_steps(inputs: Inputs, cells: list[Cell], steps: list[tuple[str, Any]]) -> list[Cell]:
    for name, step in flatten(steps):
        kind = type(step)
        if kind is ColumnTransformer:
            picked = [(n, s, _pick(inputs, cells, step, c)) for n, s, c in step.transformers_]
            cells = _add_branches(inputs, name, picked, step.transformer_weights)
        elif kind is FeatureUnion:
            branches = [(*each, cells) for each in step.transformer_list]
            cells = _add_branches(inputs, name, branches, step.transformer_weights)
        elif kind is SimpleImputer:
            cells = _add_imputer(inputs, cells, step)
        elif kind in FORMULAS:
            result = FORMULAS[kind](inputs.graph, inputs.numbers_for(step, cells), step)
            cells = cells_of(result, len(step.get_feature_names_out()))
        elif kind in ENCODERS:
            cells = add_encoder(inputs, cells, step)
        elif not (kind is FunctionTransformer and step.func is None):
            cells = add_converted(inputs, cells, name, step)
    return cells


def _pick(inputs: Inputs, cells: list[Cell], step: Any, columns: Any) -> list[Cell]:
    keys = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
    if any(isinstance(key, str) for key in keys):
        inputs.require_per_column()
    positions = pd.DataFrame([range(len(cells))], columns=getattr(step, "feature_names_in_", None))
    return [cells[each] for each in np.ravel(_safe_indexing(positions, columns, axis=1))]


def _add_branches(inputs: Inputs, name: str, branches: list[Any], weights: Any) -> list[Cell]:
    joined = []
    for branch, step, cells in branches:
        if not cells or step == "drop":
            continue
        cells = add_steps(inputs, cells, [(f"{name}.{branch}", step)])
        if branch in (weights or {}):
            scaled = inputs.graph("Mul", inputs.numbers(cells), float(weights[branch]))
            cells = cells_of(scaled, len(cells))
        joined += cells
    return joined


def _add_imputer(inputs: Inputs, cells: list[Cell], step: Any) -> list[Cell]:
    """skl2onnx's imputer takes only float32, and lacks the indicator and missing text."""
    graph, marker, filled, flags = inputs.graph, step.missing_values, [], []
    for cell, value in zip(cells, step.statistics_):
        # Digits that were saved as text stay part of a numeric input, unless a step needs the text.
        is_text = isinstance(value, str) and (
            inputs.per_column or pd.isna(pd.to_numeric(value, "coerce"))
        )
        if is_text:
            x = inputs.text(cell)
            is_missing = graph("Equal", x, [marker if isinstance(marker, str) else ""])
        else:
            x = inputs.numbers([cell])
            is_missing = graph("IsNaN", x) if pd.isna(marker) else graph("Equal", x, float(marker))
        flags.append(is_missing)
        # A column that was empty in training is dropped.
        if not pd.isna(value):
            fill = [value if is_text else float(value)]
            filled.append(Cell(0, graph("Where", is_missing, fill, x), is_text, cell.source))
            if is_text and pd.isna(marker):
                inputs.filled.add(filled[-1].tensor)
    flagged = step.indicator_.features_ if step.add_indicator else ()
    return filled + [Cell(0, graph.cast(flags[each], np.float64)) for each in flagged]
