"""Take a fitted classifier to where torch is not installed."""

import copy
import os
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline

from ._estimators.linear import LinearClassifier
from ._estimators.wrapped import unwrap, with_nested

__all__ = ["to_onnx", "to_sklearn"]


def to_sklearn(model: Any) -> Any:
    """Convert a fitted logistic regression to scikit-learn's own class.

    Parameters
    ----------
    model : estimator
        A fitted ``LogisticRegression`` or ``LogisticRegressionCV``, or a Pipeline, search or
        other wrapper that ends in one.

    Returns
    -------
    sklearn.linear_model.LogisticRegression, Pipeline or FixedThresholdClassifier
        Fitted, with the same predictions. A copy of any transformers stays in front of it,
        and a threshold is kept.
        scikit-learn has no `coef_bounds` or `penalty_factor`, so a new fit of it would lack them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import LogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> to_sklearn(LogisticRegression().fit(X, y)).predict(X[:2]).tolist()
    [0, 0]
    """
    parts = unwrap(model)
    ours = parts.classifier
    if not isinstance(ours, LinearClassifier):
        raise TypeError(f"{type(ours).__name__} has no scikit-learn equivalent; use to_onnx.")
    for name, step in parts.transformers:
        if any(type(part).__module__ == "sktorch_tab" for part in with_nested(step)):
            raise ValueError(f"The step {name!r} holds a sktorch_tab model, which needs torch.")
    C, l1_ratio = ours._effective_penalty()
    theirs = linear_model.LogisticRegression(
        C=C,
        l1_ratio=l1_ratio,
        fit_intercept=ours.fit_intercept,
        intercept_scaling=ours.intercept_scaling,
        class_weight=ours.class_weight,
        solver="liblinear" if ours.solver == "liblinear" else "saga" if l1_ratio else "lbfgs",
    )
    theirs.classes_, theirs.intercept_ = np.array(ours.classes_), np.array(ours.intercept_)
    theirs.coef_ = ours.coef_.copy() if sp.issparse(ours.coef_) else np.array(ours.coef_)
    if hasattr(ours, "feature_names_in_"):
        theirs.feature_names_in_ = ours.feature_names_in_.copy()
    theirs.n_features_in_ = ours._n_columns
    theirs.n_iter_ = np.array([np.max(getattr(ours, "n_iter_", 0))], np.int32)
    if parts.transformers:
        theirs = Pipeline([*copy.deepcopy(parts.transformers), (parts.last_name, theirs)])
    if parts.threshold:
        theirs = FixedThresholdClassifier(theirs, **parts.threshold._asdict())
    return theirs


def to_onnx(model: Any, path: str | os.PathLike[str], *, dtype: Any = np.float64) -> None:
    """Write a fitted classifier as an ONNX graph. It needs the ``onnx`` extra.

    Numeric input is one input ``X`` of shape (rows, n_features). With a column of text or dates,
    or a ColumnTransformer that picks by name, each column that the model uses is an input of
    shape (rows, 1) under its own name. Dates are float64 seconds since 1970, and missing text is
    the empty string. The graph's description gives each column's form. The outputs are ``label``
    and ``probabilities``.

    Parameters
    ----------
    model : estimator
        A fitted classifier of this package, or a Pipeline, search or other wrapper that ends in
        one. The steps before it may be any that skl2onnx converts.
    path : str or path-like
        The file to write.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of numbers and ``probabilities``. float32 cannot hold such values as timestamps.

    Raises
    ------
    ValueError
        Naming a step or a column that the graph cannot compute as Python does.

    Examples
    --------
    >>> import tempfile, onnxruntime
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import LogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     to_onnx(LogisticRegression().fit(X, y), f"{folder}/iris.onnx")
    ...     runtime = onnxruntime.InferenceSession(f"{folder}/iris.onnx")
    >>> runtime.run(["label"], {"X": X[:2]})[0].tolist()
    [0, 0]
    """
    from ._onnx.model import write_model

    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, got {dtype!r}.")
    write_model(unwrap(model), os.fspath(path), np.dtype(dtype))
