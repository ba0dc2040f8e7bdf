"""What a fit has learned, as one value."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class State:
    """Each field is an attribute of the fitted estimator, which lacks those that are None.

    A fit makes a new state from the old one, and the estimator takes it over in one assignment.
    That is why a fit that fails or is interrupted leaves the old model whole.
    """

    classes_: Any = None
    _is_multilabel_: bool | None = None
    _label_names_: list[str] | None = None  # the columns of a multilabel frame
    n_features_in_: Any = None
    feature_names_in_: np.ndarray | None = None
    _column_labels_: list[str] | None = None  # of a frame whose columns are numbered
    device_: str | None = None
    n_iter_: Any = None
    history_: list[dict[str, Any]] | None = None
    # Drawn once per model, so that continued training keeps its random numbers and its holdout.
    _seed_: int | None = None
    _optimizer_: dict[str, Any] | None = None  # between calls of partial_fit
    _weights_seen_: tuple[Any, ...] | None = None  # a WeightSummary, to weigh later chunks against

    @classmethod
    def of(cls, estimator: Any) -> Self:
        return cls(*(vars(estimator).get(field.name) for field in fields(cls)))

    @property
    def names(self) -> list[str] | None:
        return None if self.feature_names_in_ is None else self.feature_names_in_.tolist()
