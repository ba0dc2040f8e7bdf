"""Take a fitted classifier to where torch is not installed."""

import copy
import os
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.pipeline import Pipeline

from ._estimators.linear import LinearClassifier
from ._estimators.wrapped import unwrap

__all__ = ["to_onnx", "to_sklearn"]


def to_sklearn(model: Any) -> Any:
    """Convert a fitted logistic regression to scikit-learn's own class.

    Parameters
    ----------
    model : estimator
        A fitted ``LogisticRegression`` or ``LogisticRegressionCV``, or a Pipeline or search that
        ends in one.

    Returns
    -------
    sklearn.linear_model.LogisticRegression or Pipeline
        Fitted, with the same predictions. A copy of any transformers stays in front of it.
        scikit-learn has no `coef_bounds` or `penalty_factor`, so a new fit of it would lack them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import LogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> to_sklearn(LogisticRegression().fit(X, y)).predict(X[:2]).tolist()
    [0, 0]
    """
    transformers, ours = unwrap(model)
    if not isinstance(ours, LinearClassifier):
        raise TypeError(f"{type(ours).__name__} has no scikit-learn equivalent; use to_onnx.")
    C, l1_ratio = ours._effective_penalty()
    theirs = linear_model.LogisticRegression(
        C=C,
        l1_ratio=l1_ratio,
        fit_intercept=ours.fit_intercept,
        intercept_scaling=ours.intercept_scaling,
        class_weight=ours.class_weight,
        solver="liblinear" if ours.solver == "liblinear" else "saga" if l1_ratio else "lbfgs",
    )
    for name in ("classes_", "coef_", "intercept_", "n_features_in_", "feature_names_in_"):
        if hasattr(ours, name):
            setattr(theirs, name, copy.deepcopy(getattr(ours, name)))
    theirs.n_iter_ = np.array([ours.n_iter_.max()], np.int32)
    if not transformers:
        return theirs
    for name, step in transformers:
        nested = [step, *(step.get_params().values() if hasattr(step, "get_params") else ())]
        if any(type(part).__module__ == "sktorch_tab" for part in nested):
            raise ValueError(f"The step {name!r} holds a sktorch_tab model, which needs torch.")
    last = getattr(model, "best_estimator_", model).steps[-1][0]
    return Pipeline([*copy.deepcopy(transformers), (last, theirs)])


def to_onnx(model: Any, path: str | os.PathLike[str], *, dtype: Any = np.float64) -> None:
    """Write a fitted classifier as an ONNX graph. It needs the ``onnx`` extra.

    The graph has one input ``X`` of shape (any, n_features), and the outputs ``label`` and
    ``probabilities``. The model's own scaling is inside it.

    Parameters
    ----------
    model : estimator
        A fitted classifier of this package, or a Pipeline or search that ends in one. The steps
        before it may be StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler or SimpleImputer.
    path : str or path-like
        The file to write.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of ``X`` and ``probabilities``. float32 cannot hold such values as timestamps.

    Raises
    ------
    ValueError
        Naming any other step, or any column of text or dates.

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
