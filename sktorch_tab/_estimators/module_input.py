"""The scaler in front of a user's module, whose width cannot change once it is built."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from .._columns.encoding import categories_of, sources_of
from .._data.matrix import Matrix, to_numpy
from .._modules.scaler import Scaler
from .input_stage import InputStage, first_stage, next_stage
from .raw_input import column_mask
from .samples import Samples


def passthrough_columns(model: Any, state: Any, X: Matrix) -> np.ndarray:
    """Their positions in X. Missing values are refused, since any stand-in might be a real code."""
    sources = sources_of(state._encoding_, state.n_features_in_)
    columns = np.flatnonzero(column_mask(model, "passthrough_features", state)[sources])
    for column in columns.tolist():
        if np.isnan(to_numpy(X[:, [column]])).any():
            raise ValueError(
                f"passthrough_features has column {_name(state, column)}, which has missing "
                "values. Give them a code of their own."
            )
    return columns


def module_stage(model: Any, state: Any, data: Samples, is_stream: bool) -> InputStage:
    raw = passthrough_columns(model, state, data.X)
    if state._scaler_ is not None:
        return _at_the_same_width(state, data, state._scaler_)
    stage = first_stage(state, data, is_robust=False, always_rated=is_stream)
    if not len(raw):
        return stage
    if len(coded := np.intersect1d(raw, data.coded)):
        raise ValueError(
            f"passthrough_features has column {_name(state, coded[0])}, which holds categories. "
            "Give it as integer codes, such as OrdinalEncoder makes."
        )
    arrays = stage.scaler.arrays()
    for name, neutral in {"center": 0, "scale": 1, "origin": 0}.items():
        arrays[name][np.isin(arrays["numeric"], raw)] = neutral
    state = replace(stage.state, _unscaled_=np.setdiff1d(stage.state._unscaled_, raw))
    return stage._replace(state=state, scaler=Scaler(False, **arrays))


def _at_the_same_width(state: Any, data: Samples, scaler: Scaler) -> InputStage:
    """Later rows update scales and rates, but add no missing-value flag and no one-hot slot."""
    stage = next_stage(state, data, scaler, 0)
    old, new = scaler.arrays(), stage.scaler.arrays()
    changed = np.concatenate([np.setxor1d(old[name], new[name]) for name in ("numeric", "coded")])
    if len(changed):
        raise ValueError(
            f"Column {_name(state, changed[0])} was empty when the module was built, and now holds "
            "text or dates, for which the module has no input. Start with rows that have some."
        )
    tallies = {column: stage.state._tallies_[column] for column in state._tallies_}
    for column, n_slots, n_wanted in zip(
        categories_of(state._encoding_), old["n_slots"], new["n_slots"]
    ):
        if n_wanted > n_slots and column not in tallies:
            warnings.warn(
                f"Column {_name(state, column)} has new frequent levels, for which the module has "
                "no input, so they count as unknown. Fit afresh, or stream from the start.",
                stacklevel=2,
            )
    for column in np.setdiff1d(new["flagged"], old["flagged"]):
        warnings.warn(
            f"Column {_name(state, column)} now has missing values, for which the module has no "
            "flag, so they count as the column's mean. Start with rows that have some.",
            stacklevel=2,
        )
    new["slots"][new["slots"] >= np.repeat(old["n_slots"], new["n_codes"])] = 0
    arrays = new | {name: old[name] for name in ("flagged", "n_slots", "rated")}
    earlier = {column: stage.earlier[column] for column in tallies}
    return InputStage(replace(stage.state, _tallies_=tallies), Scaler(False, **arrays), earlier)


def _name(state: Any, column: int) -> str:
    source = int(sources_of(state._encoding_, state.n_features_in_)[column])
    return repr(state.names[source] if state.names else source)
