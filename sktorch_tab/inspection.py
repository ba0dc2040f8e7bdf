"""Tables that explain a fitted classifier, bare or inside a Pipeline or a search."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from ._data.matrix import to_numpy
from ._data.modes import own_torch_modes
from ._estimators.batch import FitInput
from ._estimators.exact import read_rows
from ._estimators.linear import LinearClassifier, LinearState
from ._estimators.per_column import read_column_terms
from ._estimators.wrapped import unwrap
from ._solvers.covariance import maximum_likelihood

__all__ = ["coefficient_table", "importance_table"]

# From here up, C is a common way to ask for no penalty.
_UNPENALISED_C = 1e8


def importance_table(model: Any) -> pd.DataFrame:
    """Rank the features of a fitted model.

    Parameters
    ----------
    model : estimator
        A fitted classifier of this package, or a Pipeline or search that ends in one.

    Returns
    -------
    DataFrame
        Indexed by feature, most important first. With two classes the columns are ``importance``
        and ``direction``, which is positive where larger values favour ``classes_[1]``. With more
        there is a ``direction_<class>`` for each.

        For a linear model, direction is the change in the logit per standard deviation of the
        column, so units do not matter, and importance is its size (root mean square over the
        classes). For the MLP they are ``feature_directions_`` and ``feature_importances_``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import LogisticRegression
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> importance_table(LogisticRegression().fit(X, y)).index[0]
    'petal length (cm)'
    """
    parts = unwrap(model)
    classifier = parts.classifier
    if isinstance(classifier, LinearClassifier):
        directions = to_numpy(classifier.coef_) * classifier.feature_std_
        if len(directions) > 1:
            directions -= directions.mean(0)  # a shift of every logit changes nothing
        importance = np.sqrt((directions**2).mean(0))
    else:
        directions, importance = classifier.feature_directions_, classifier.feature_importances_
    headers = [f"direction_{label}" for label in classifier.classes_]
    table = pd.DataFrame(
        np.column_stack([importance, directions.T]),
        index=pd.Index(parts.feature_names(), name="feature"),
        columns=["importance", *(headers if len(directions) > 1 else ["direction"])],
    )
    return table.sort_values("importance", ascending=False, kind="stable")


def coefficient_table(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, confidence: float = 0.95
) -> pd.DataFrame:
    """Compute Wald statistics for an unpenalised logistic regression.

    Parameters
    ----------
    model : estimator
        A fitted ``LogisticRegression(penalty=None)``, or a Pipeline or search that ends in one.
    X, y : array-like
        The data that `model` was fitted on.
    sample_weight : array-like of shape (n_samples,), default=None
        The weights of that fit, as counts of rows.
    confidence : float, default=0.95
        The coverage of the intervals.

    Returns
    -------
    DataFrame
        Indexed by feature, ``intercept`` first, with ``coef``, ``std_error``, ``z``, ``p_value``,
        ``ci_lower``, ``ci_upper``, ``odds_ratio``, ``odds_ratio_lower`` and ``odds_ratio_upper``.
        With more than two classes the index is (class, feature), and each class is compared with
        ``classes_[0]``. A coefficient that `coef_bounds` fixes is an offset: its row has only
        ``coef`` and ``odds_ratio``.

    Raises
    ------
    ValueError
        Where the statistics would not be valid: a penalised, class-weighted or unconverged fit,
        separation, collinear columns, or a coefficient at a bound. The message says what to do.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import LogisticRegression
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> X, y = X[["sepal length (cm)"]], y == 2
    >>> table = coefficient_table(LogisticRegression(penalty=None).fit(X, y), X, y)
    >>> table["z"].round(2).to_dict()
    {'intercept': -6.14, 'sepal length (cm)': 6.01}
    """
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, got {confidence!r}.")
    parts = unwrap(model)
    fitted, names = parts.classifier, parts.feature_names()
    _require_maximum_likelihood(fitted)
    state = LinearState.of(fitted)
    terms = read_column_terms(fitted, state)
    reader, data = (
        fitted._with(state).set_params(device="auto"),
        FitInput(parts.transform(X), y, sample_weight),
    )
    with own_torch_modes():
        rows = read_rows(reader, state, data)[1]
        values, errors = maximum_likelihood(
            rows, names, fitted.fit_intercept, terms, (to_numpy(state.coef_), state.intercept_)
        )

    order = [-1] * fitted.fit_intercept + list(range(len(names)))
    coef, error = values[:, order].ravel(), errors[:, order].ravel()
    index = pd.Index(["intercept"] * fitted.fit_intercept + names, name="feature")
    if len(values) > 1:
        index = pd.MultiIndex.from_product([fitted.classes_[1:], index], names=["class", "feature"])
    error = np.where(error > 0, error, np.nan)
    margin = ndtri((1 + confidence) / 2) * error
    with np.errstate(over="ignore"):
        columns = {
            "coef": coef,
            "std_error": error,
            "z": coef / error,
            "p_value": 2 * ndtr(-np.abs(coef / error)),
            "ci_lower": coef - margin,
            "ci_upper": coef + margin,
            "odds_ratio": np.exp(coef),
            "odds_ratio_lower": np.exp(coef - margin),
            "odds_ratio_upper": np.exp(coef + margin),
        }
    return pd.DataFrame(columns, index=index)


def _require_maximum_likelihood(classifier: Any) -> None:
    if not isinstance(classifier, LinearClassifier):
        raise TypeError(f"{type(classifier).__name__} has no coefficients; use importance_table.")
    factor = read_column_terms(classifier, LinearState.of(classifier)).factor
    penalises_intercept = classifier.solver == "liblinear" and classifier.fit_intercept
    largest = max(np.max(factor), penalises_intercept)
    if classifier._effective_penalty()[0] < _UNPENALISED_C * float(largest):
        raise ValueError(
            "The model is penalised, which shrinks its coefficients, so standard errors and "
            "p-values do not apply. Fit LogisticRegression(penalty=None), or use importance_table."
        )
    if classifier.class_weight is not None:
        raise ValueError(
            "class_weight counts rows that were never observed, so standard errors and p-values "
            "do not apply. Fit with class_weight=None."
        )
