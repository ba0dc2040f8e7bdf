"""What the MLP and a user's module share: raw input, and gradient training."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from sklearn.utils import Tags

from .._columns.encoding import Encoding, restore_reader, store_reader
from . import raw_input
from .base import Classifier
from .batch import Fit, FitInput
from .gradient import Trainable, train_many, train_on_chunk, train_one
from .nested import CallbackParametersMixin
from .parameters import (
    AUTO,
    BOOLEAN,
    NONE,
    POSITIVE,
    SHARED_RULES,
    instance,
    integer,
    list_of,
    number,
    one_of,
)

COLUMNS = list_of(instance(str | Integral | np.bool_, "a name, position or flag")) | NONE
NETWORK_RULES = SHARED_RULES | {
    "solver": one_of("auto", "adamw", "adam", "sgd"),
    "lr": POSITIVE,
    "max_iter": integer(1) | AUTO,
    "early_stopping": BOOLEAN | AUTO,
    "validation_fraction": number(0, 1, "()") | AUTO,
    "n_iter_no_change": integer(1),
    "categorical_features": COLUMNS,
}


class NetworkClassifier(CallbackParametersMixin, Classifier):
    """Subclasses are `Trainable`."""

    early_stopping: bool | str
    warm_start: bool
    device_: str
    _encoding_: Encoding = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X : frame, array-like, sparse matrix or tensor of shape (n_samples, n_features)
            Numbers at any scale, text, categories, booleans and dates, with missing values. A
            list of dicts is read as a frame.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Class labels, or a multilabel matrix of 0 and 1.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k counts as k copies of the row.
        X_val, y_val : default=None
            Validation data, in the form of `X` and `y`. With it, no training row is held out.

        Returns
        -------
        self
        """
        model, data = cast(Trainable, self), FitInput(X, y, sample_weight, X_val, y_val)
        return self._fit_state(lambda: train_one(model, self._start(self.warm_start), data))

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on a chunk of rows, at a constant learning rate.

        A column takes its scale from the first chunk in which it varies. The MLP takes new levels,
        missing values and the contents of an empty column from any chunk. After a `fit` under
        ``solver='auto'``, the rate follows the share that the chunks have of all rows seen, unless
        the MLP has ``embedding=None`` or the module has an `optimizer`.

        Parameters
        ----------
        X : frame, array-like, sparse matrix or tensor of shape (n_samples, n_features)
            The chunk's rows.
        y : array-like of shape (n_samples,)
            The chunk's labels.
        classes : array-like, default=None
            Every label of the whole data. Required on the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows, in the same unit in every chunk.

        Returns
        -------
        self
        """
        if self.early_stopping is True:
            raise ValueError("partial_fit does not support early_stopping=True.")
        model, data = cast(Trainable, self), FitInput(X, y, sample_weight)
        return self._fit_state(lambda: train_on_chunk(model, data, classes))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.classifier_tags.multi_label = True
        return tags

    def _read(self, X: Any) -> Any:
        self._require_fitted()
        return raw_input.read(self, X)

    def _fit_many(
        self, candidates: Sequence[Any], data: Sequence[FitInput], explain: bool
    ) -> Iterator[Fit]:
        return train_many(candidates, data, explain)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self._encoding_:
            state["_encoding_"] = [store_reader(reader) for reader in self._encoding_]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("_encoding_"):
            self._encoding_ = [restore_reader(stored) for stored in state["_encoding_"]]
