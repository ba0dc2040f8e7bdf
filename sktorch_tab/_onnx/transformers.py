"""scikit-learn's numeric transformers as ONNX operators."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from .graph import Graph


def add_transformer(graph: Graph, x: str, name: str, step: Any) -> str:
    kind = type(step)
    if kind is StandardScaler:
        centred = graph("Sub", x, step.mean_) if step.with_mean else x
        return graph("Div", centred, step.scale_) if step.with_std else centred
    if kind is RobustScaler:
        centred = graph("Sub", x, step.center_) if step.with_centering else x
        return graph("Div", centred, step.scale_) if step.with_scaling else centred
    if kind is MinMaxScaler and not step.clip:
        return graph("Add", graph("Mul", x, step.scale_), step.min_)
    if kind is MaxAbsScaler and not step.clip:
        return graph("Div", x, step.scale_)
    if kind is SimpleImputer and pd.isna(step.missing_values) and not step.add_indicator:
        fill = step.statistics_.astype(np.float64)
        return graph.columns(
            graph("Where", graph("IsNaN", x), fill, x), np.flatnonzero(fill == fill)
        )
    raise ValueError(
        f"The step {name!r} ({kind.__name__}) cannot be exported to ONNX. Supported steps are "
        "StandardScaler, RobustScaler, MinMaxScaler and MaxAbsScaler without clip, and "
        "SimpleImputer of NaN without add_indicator. Export the last step alone, and apply this "
        "one before the graph."
    )
