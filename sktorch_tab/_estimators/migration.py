"""The state of an MLP that was saved in format 1, in today's format."""

from typing import Any

import numpy as np

from .._columns.categories import MIN_SLOT_COUNT

_DATE_PARTS = {
    "seconds": "time",
    "dayofyear": "day of the year",
    "day": "day of the month",
    "dayofweek": "day of the week",
    "hour": "hour",
}
# Format 1 dropped these from a number wherever they stood.
_SPACING = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def network_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Each level had the slot of its own code, and dates were read in UTC."""
    network, encoding = state["module_"], state.get("_encoding_")
    scaler = network["scaler"]
    slots = [np.arange(n) for n in scaler["n_slots"]]
    scaler = scaler | {"n_codes": scaler["n_slots"], "slots": np.concatenate([[], *slots])}
    network = network | {"scaler": scaler, "is_gated": network["embedding"] is not None}
    state = state | {"module_": network, "_tallies_": {}, "_unscaled_": np.zeros(0, int)}
    if encoding:
        state["_encoding_"] = [_reader(entry) for entry in encoding]
    return state


def _reader(entry: dict[str, Any]) -> dict[str, Any]:
    if entry["kind"] == "date":
        return entry | {"part": _DATE_PARTS[entry["part"]], "zone": "UTC"}
    if entry["kind"] == "category":
        codes = list(range(1, len(entry["levels"]) + 1))
        return entry | {"counts": np.full(len(codes), float(MIN_SLOT_COUNT)), "slotted": codes}
    if entry["kind"] == "empty":
        # Numbers in such a column were read, and a later chunk may have trained on them.
        return entry | {"kind": "number", "decimal": ".", "max_unread": 1.0}
    return entry | {"ignored": _SPACING} if "decimal" in entry else entry
