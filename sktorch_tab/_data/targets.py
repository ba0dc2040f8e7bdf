"""Labels as class codes, and sample and class weights as one weight per row."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length, column_or_1d, compute_class_weight

from .matrix import to_numpy

# With more classes per row than this, y looks like row IDs.
MAX_CLASSES_PER_ROW = 0.9
# Such a y gets a warning from this many rows,
ROWS_TO_SUSPECT_IDS = 21
# and an error from this many, since few data sets have one example each of so many classes.
ROWS_TO_REFUSE_IDS = 1000


class WeightSummary(NamedTuple):
    """A summary of the weights that are above zero."""

    total: float
    n_rows: int
    least: float

    @property
    def mean(self) -> float:
        return self.total / self.n_rows

    @property
    def unit(self) -> float:
        """The weight that counts as one row: the least, but at least a tenth of the mean.

        Without that floor, a few tiny weights would make every other row count as very many.
        """
        return max(self.least, self.mean / 10)

    def merged(self, other: "WeightSummary") -> "WeightSummary":
        least = min(self.least, other.least)
        return WeightSummary(self.total + other.total, self.n_rows + other.n_rows, least)


@dataclass(frozen=True)
class Targets:
    classes: np.ndarray
    codes: np.ndarray  # (n_rows,) positions in `classes`
    weights: np.ndarray | None  # (n_rows,) sample weight times class weight
    # (n_rows, classes) booleans, where a row may have any number of labels.
    label_sets: np.ndarray | None = None
    earlier: tuple[Any, ...] | None = None  # the WeightSummary of rows that a model has trained on

    @property
    def is_multilabel(self) -> bool:
        return self.label_sets is not None

    @property
    def labels(self) -> np.ndarray:
        """What a model learns to predict."""
        return self.codes if self.label_sets is None else self.label_sets

    @property
    def n_codes(self) -> int:
        return len(self.classes) + self.is_multilabel

    def take(self, rows: Any) -> "Targets":
        optional = (self.weights, self.label_sets)
        weights, label_sets = (None if values is None else values[rows] for values in optional)
        return Targets(self.classes, self.codes[rows], weights, label_sets)

    @cached_property
    def has_dropped_rows(self) -> bool:
        return self.weights is not None and not self.weights.all()

    @cached_property
    def totals(self) -> np.ndarray:
        """The weight of each class."""
        return np.bincount(self.codes, self.weights, len(self.classes)).astype(np.float64)

    def totals_of(self, counts: np.ndarray) -> np.ndarray:
        """The weight of each class, if each row is repeated `counts` times."""
        weights = counts if self.weights is None else counts * self.weights
        return np.bincount(self.codes, weights, len(self.classes))

    @cached_property
    def own_weights(self) -> WeightSummary:
        if self.weights is None:
            return WeightSummary(float(len(self.codes)), len(self.codes), 1.0)
        positive = self.weights[self.weights > 0]
        return WeightSummary(float(positive.sum()), len(positive), float(positive.min()))

    @property
    def all_weights(self) -> WeightSummary:
        own = self.own_weights
        return own.merged(WeightSummary(*self.earlier)) if self.earlier else own

    @property
    def relative_weight(self) -> float:
        """The mean weight of these rows, over that of all rows so far."""
        return self.own_weights.mean / self.all_weights.mean

    @property
    def earlier_unit(self) -> float:
        """The factor that converts the earlier rows' `frequencies` to the present unit."""
        return WeightSummary(*self.earlier).unit / self.all_weights.unit if self.earlier else 1.0

    @cached_property
    def frequencies(self) -> np.ndarray:
        """How many rows each one counts as: a weight of k is k rows, whatever the weights' unit."""
        weights = np.ones(len(self.codes)) if self.weights is None else self.weights
        return weights / self.all_weights.unit

    @property
    def weighted_rows(self) -> np.ndarray:
        """Positions of the rows whose weight is above zero."""
        return np.arange(len(self.codes)) if self.weights is None else np.flatnonzero(self.weights)


def read_targets(
    y: Any, n_rows: int, sample_weight: Any, class_weight: Any, classes: np.ndarray | None = None
) -> Targets:
    """Encode y. Without `classes`, find them and require a classification problem."""
    known, codes = encode_labels(y, classes)
    if len(codes) != n_rows:
        check_consistent_length(range(n_rows), codes)
    targets = Targets(known, codes, read_weights(sample_weight, n_rows))
    require_weight(targets.weights)
    if class_weight is not None:
        factors = class_factors(class_weight, known, targets.totals)[codes]
        weights = factors * (1 if targets.weights is None else targets.weights)
        targets = Targets(known, codes, weights)
        if not targets.totals.any():
            raise ValueError("class_weight is zero for every row; at least one must be non-zero.")
    if classes is None:
        require_classes(known, targets.totals, n_rows)
    return targets


def encode_labels(y: Any, classes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes and each row's position in them."""
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None.")
    if np.ndim(labels := to_numpy(y)) != 1:
        labels = column_or_1d(labels, warn=True)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        # NumPy has turned any number or NaN in the list into text, so check the originals.
        encode_labels(np.array(y, object).ravel())
    codes, found = _factorize(labels)
    if len(codes) and codes.min() < 0:
        raise ValueError("Input y contains NaN. Drop the rows that have no label.")
    found = _check_label_values(found)
    if classes is None:
        classes = np.sort(found)
    positions = {label: code for code, label in enumerate(classes.tolist())}
    if unknown := [label for label in found.tolist() if label not in positions]:
        raise ValueError(f"y has labels {unknown[:5]} that are not in classes {classes.tolist()}.")
    order = np.array([positions[label] for label in found.tolist()], np.int64)
    return classes, codes if np.array_equal(order, np.arange(len(order))) else order[codes]


def _factorize(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, and the distinct labels. The common labels 0 and 1 are their own codes."""
    if labels.dtype.kind in "iub" and len(labels) and (labels.min(), labels.max()) == (0, 1):
        return labels.astype(np.int64), np.array([0, 1], labels.dtype.newbyteorder("="))
    return pd.factorize(labels.astype(labels.dtype.newbyteorder("="), copy=False))


def _check_label_values(labels: np.ndarray) -> np.ndarray:
    if labels.dtype == object:
        kind = pd.api.types.infer_dtype(labels)
        if kind in ("integer", "floating", "mixed-integer-float", "boolean"):
            labels = np.array(labels.tolist())
        elif kind not in ("string", "interval", "date", "datetime", "empty"):
            raise ValueError(
                f"Unknown label type: y must be all text or all numbers, got {list(labels[:5])}."
            )
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError("Input y contains infinity.")
    if labels.dtype.kind == "f" and (fractions := labels[labels != np.round(labels)]).size:
        raise ValueError(
            f"Unknown label type: continuous. y has values such as {fractions[0]}, "
            "but a classifier needs discrete classes."
        )
    return labels


def require_classes(classes: np.ndarray, totals: np.ndarray, n_rows: int) -> None:
    """Refuse labels that are not a classification problem."""
    if np.count_nonzero(totals) < 2:
        raise ValueError(
            "A classifier needs samples of at least 2 classes with a weight above zero, but the "
            f"data contains only one class: {classes[totals > 0].tolist()}."
        )
    if n_rows >= ROWS_TO_SUSPECT_IDS and len(classes) > MAX_CLASSES_PER_ROW * n_rows:
        message = (
            f"y has {len(classes):,} unique classes in {n_rows:,} rows, so it looks like row IDs "
            "or a regression target. Check that it is the column of class labels."
        )
        if n_rows >= ROWS_TO_REFUSE_IDS:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = to_numpy(sample_weight).astype(np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}.")
    return _check_weights(weights, "sample_weight")


def require_weight(weights: np.ndarray | None) -> None:
    if weights is not None and not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be non-zero.")


def _check_weights(weights: np.ndarray, name: str) -> np.ndarray:
    if not np.isfinite(weights).all():
        raise ValueError(f"Input {name} contains NaN or infinity.")
    if (weights < 0).any():
        raise ValueError(f"Negative values in {name}: a weight cannot be negative.")
    return weights


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The factor on each class's rows, given the classes' total sample weights."""
    if class_weight == "balanced":
        present = totals > 0
        return present * totals.sum() / (present.sum() * np.where(present, totals, 1))
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    return _check_weights(factors, "class_weight")
