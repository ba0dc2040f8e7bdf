"""Categories as codes, for any number of levels. Code 0 is for levels that training never saw."""

import re
import unicodedata
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .column import BOOLEANS, FEW_CELLS, Column, as_text

# A slot is a level's own one-hot feature. Other levels are known only by their target rates.
MIN_SLOT_COUNT, MAX_SLOTS = 5, 64
SHORT_TABLE_ROWS = 250  # with fewer, the count that a slot needs shrinks in proportion
# If more levels are frequent than there are slots, a slot also needs this share of the rows.
MIN_SLOT_SHARE = 0.004
MIN_ROWS_FOR_RATES = 20
# Up to this many distinct values lose little as categories, whatever they were meant to be.
FEW_LEVELS = 20
# A stream needs many more before it is clear that its values will not come again.
FEW_LEVELS_IN_A_STREAM = 100_000
MIN_SHARE_THAT_REPEATS = 0.05
SIGNIFICANT_DIGITS = 7  # of a fraction that is matched loosely, which is what float32 keeps

_DECIMAL = re.compile(r"[+-]?[0-9]{1,99}(\.[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0?")  # as a float is printed; '250.00' may be another code
_ZERO_FRACTION = re.compile(r"\.0+$")


@dataclass(frozen=True)
class Category:
    """Read a column as codes. Level i has code i + 1."""

    kind: ClassVar[str] = "category"
    source: int
    levels: list[str] = field(default_factory=list)
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of observations
    slotted: list[int] = field(default_factory=list)  # the codes that have a one-hot slot
    is_unique: bool = False  # whether values that did not repeat were left out
    is_also_number: bool = False  # whether the column still counts where a level is unknown
    spellings: list[str] = field(default_factory=list)  # as training had them, if not as levels

    @property
    def needs_rates(self) -> bool:
        """Whether the slots alone would leave some levels that cannot be told apart."""
        without_slot = np.delete(self.counts, np.array(self.slotted, int) - 1)
        return len(without_slot) > 1 and without_slot.sum() >= MIN_ROWS_FOR_RATES

    @cached_property
    def _codes(self) -> dict[str, int]:
        as_stored = {name: code for code, name in enumerate(self.levels, start=1)}
        return {level(name): code for name, code in as_stored.items()} | as_stored

    @cached_property
    def _loose_codes(self) -> dict[str, int]:
        """By loose spelling. Levels that share one are left out, and match only exactly."""
        names = [_loosely(level(name)) for name in self.levels]
        uses = Counter(names)
        return {name: code for code, name in enumerate(names, start=1) if uses[name] == 1}

    def read(self, column: Column) -> np.ndarray:
        positions, cells = column.distinct()
        codes = self.codes_of(cells)
        depends_on_levels = len(self.levels) > 1 and not (self.is_unique or self.is_also_number)
        if depends_on_levels and len(positions) >= FEW_CELLS:
            is_blank = [not code and not level(as_text(c)) for code, c in zip(codes, cells)]
            n_rows = np.bincount(positions, minlength=len(cells)) * ~np.array(is_blank)
            n_unknown = int(n_rows[codes == 0].sum())
            if n_unknown >= FEW_CELLS and 2 * n_unknown > n_rows.sum():
                warn_of_unknown_cells(column.name)
        return codes[positions]

    def codes_of(self, cells: list[Any]) -> np.ndarray:
        return np.array([self._codes.get(cell) or self._match(cell) for cell in cells])

    def _match(self, cell: Any) -> int:
        text = as_text(cell)
        return self._codes.get(text) or self._codes.get(level(text)) or self.loose_code(text)

    def loose_code(self, text: str) -> int:
        """The code of the one level that differs from `text` only in case or format, or 0."""
        return self._loose_codes.get(_loosely(level(text)), 0)

    def with_levels(self, column: Column, is_stream: bool) -> Self:
        """Add the levels of more rows, with counts of zero. Known levels keep their codes."""
        positions, cells = column.distinct()
        n_rows: Counter[str] = Counter()
        for cell, n in zip(cells, np.bincount(positions).tolist()):
            if (name := level(as_text(cell))) not in self._codes:
                n_rows[name] += n
        repeats = np.append(self.counts, list(n_rows.values())) > 1
        few = FEW_LEVELS_IN_A_STREAM if is_stream else FEW_LEVELS
        is_unique = bool(len(repeats) > few and repeats.mean() < MIN_SHARE_THAT_REPEATS)
        names = sorted(name for name, n in n_rows.items() if n > 1 or not is_unique)
        counts = np.append(self.counts, np.zeros(len(names)))
        levels = self.levels + names
        texts = {cell.strip(" ") for cell in cells if isinstance(cell, str)}
        kept = set(levels)
        others = {text for text in texts - kept if level(text.strip()) in kept}
        spellings = sorted(others.union(self.spellings))
        return replace(self, levels=levels, counts=counts, is_unique=is_unique, spellings=spellings)

    def with_counts(self, codes: np.ndarray) -> Self:
        """Count more observations, and give slots to the levels that have become frequent.

        Weights and copies must not count: they often follow the label, which a slot would betray.
        """
        counts = self.counts + np.bincount(codes, minlength=len(self.levels) + 1)[1:]
        return replace(
            self, counts=counts, slotted=self.slotted + self._new_slots(counts, len(codes))
        )

    def _new_slots(self, counts: np.ndarray, n_rows: int) -> list[int]:
        # A column of one value says nothing, so no other value may look different to the network.
        if len(counts) < 2:
            return []
        # In a short table every level is rare, and a few rows are all the evidence there is.
        threshold = (
            MIN_SLOT_COUNT * min(max(counts.sum(), n_rows), SHORT_TABLE_ROWS) / SHORT_TABLE_ROWS
        )
        if np.count_nonzero(counts >= threshold) > MAX_SLOTS:
            threshold = max(threshold, MIN_SLOT_SHARE * counts.sum())
        frequent = np.setdiff1d(np.flatnonzero(counts >= threshold) + 1, self.slotted)
        by_count = frequent[np.argsort(-counts[frequent - 1], kind="stable")]
        return sorted(by_count[: max(MAX_SLOTS - len(self.slotted), 0)].tolist())


def level(text: str) -> str:
    """One spelling for a category, so that '1.0' is '1' and accents have one Unicode form."""
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    whole = "." in text and _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else "" if text == "?" else text


def _loosely(name: str) -> str:
    """A level without what a file parser may change: case, leading zeros, rounding, midnight."""
    name = BOOLEANS.get(name.lower(), name.lower())
    if _DECIMAL.fullmatch(name):
        if (whole := _ZERO_FRACTION.sub("", name)).lstrip("+-").isdigit():
            return str(int(whole))
        return f"{float(name):.{SIGNIFICANT_DIGITS}g}"
    return name.removesuffix(" 00:00:00").removesuffix("t00:00:00")


def warn_of_unknown_cells(name: Any) -> None:
    warnings.warn(
        f"Most cells of column {name!r} have values that training never saw, so the column adds "
        "nothing to their predictions. Check that it is written as it was in training.",
        stacklevel=2,
    )
