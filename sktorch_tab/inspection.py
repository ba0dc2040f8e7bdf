"""Tables that explain a fitted classifier, bare or inside a Pipeline or a search."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import TargetEncoder

from ._data.matrix import to_numpy
from ._data.modes import own_torch_modes
from ._data.rows import LocalRows, Rows
from ._estimators.batch import FitInput
from ._estimators.exact import read_rows
from ._estimators.linear import LinearClassifier, LinearState
from ._estimators.per_column import read_column_terms
from ._estimators.wrapped import Unwrapped, unwrap, with_nested
from ._explain.contributions import contributions
from ._solvers.covariance import Sandwich, maximum_likelihood

__all__ = ["coefficient_table", "contribution_table", "importance_table"]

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
        classes). For a network they are ``feature_directions_`` and ``feature_importances_``.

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
        if not hasattr(classifier, "feature_std_"):
            raise ValueError(
                "Coefficients set by hand have no scale to rank by. Use contribution_table."
            )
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


def contribution_table(
    model: Any, X: Any, background: Any = None, *, target: Any = None
) -> pd.DataFrame:
    """Split each row's logit among the columns of X.

    The parts are Shapley values against the background. For a linear model they are exact. For a
    network they come from permutation sampling, which is exact where effects are additive.

    Parameters
    ----------
    model : estimator
        A fitted classifier of this package, or a Pipeline, search or other wrapper of one.
    X : array-like or frame of shape (n_samples, n_features)
        The rows to explain, as the model's ``predict`` takes them.
    background : array-like or frame, default=None
        The rows to compare with, such as the training rows. None is X itself, so pass one to
        explain a few rows.
    target : label, default=None
        The class whose logit is explained. None is ``classes_[1]`` of two, and otherwise each
        row's predicted class. A multilabel model needs one.

    Returns
    -------
    DataFrame
        A row for each row of X, which adds up to its ``decision_function``. ``baseline`` is the
        background's mean of that, and the other columns are those of X.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import LogisticRegression
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> table = contribution_table(LogisticRegression().fit(X, y == 2), X[-1:], background=X)
    >>> table.drop(columns="baseline").idxmax(axis=1).item()
    'petal length (cm)'
    """
    return contributions(unwrap(model), X, background, target)


def coefficient_table(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    confidence: float = 0.95,
    robust: bool = False,
    groups: Any = None,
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
    robust : bool, default=False
        Use sandwich errors, as with statsmodels' ``cov_type="HC0"``.
    groups : array-like of shape (n_samples,), default=None
        Each row's cluster, for errors that allow for dependence within one, as with statsmodels'
        ``cov_type="cluster"``.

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
    _require_plain_steps(parts)
    state = LinearState.of(fitted)
    terms = read_column_terms(fitted, state)
    # A copy, since the device of the fit may not be on this machine.
    reader = fitted._with(state).set_params(device="auto")
    data = FitInput(parts.transform(X), y, sample_weight)
    with own_torch_modes():
        rows = read_rows(reader, state, data)[1]
        sandwich = Sandwich(_clusters(groups, rows)) if robust or groups is not None else None
        start = to_numpy(state.coef_), state.intercept_
        values, errors = maximum_likelihood(
            rows, names, fitted.fit_intercept, terms, start, sandwich
        )
    # Weights in another unit have the same optimum, but other errors.
    if state._total_weight_ and not np.isclose(rows.totals.sum() / state._total_weight_, 1):
        raise ValueError(
            f"The model was fitted on rows that weigh {state._total_weight_:g} in all, but these "
            f"weigh {rows.totals.sum():g}. Pass the X, y and sample_weight that it was fitted on."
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


def _clusters(groups: Any, rows: Rows) -> np.ndarray | None:
    if groups is None:
        return None
    if not isinstance(rows, LocalRows):
        raise TypeError("groups needs local rows. Call compute() on X and y.")
    labels = np.asarray(groups, object) if isinstance(groups, list) else to_numpy(groups)
    if labels.shape not in [(rows.X.shape[0],), (rows.X.shape[0], 1)]:
        raise ValueError(f"groups has shape {labels.shape}, but X has {rows.X.shape[0]} rows.")
    if (clusters := pd.factorize(labels.ravel())[0]).min() < 0:
        raise ValueError("groups contains NaN. Give those rows a group, or drop them.")
    return clusters


def _require_plain_steps(parts: Unwrapped) -> None:
    if parts.samplers:
        raise ValueError(
            f"The step {parts.samplers[0]!r} resamples the rows, so standard errors and p-values "
            "do not apply. Fit without it."
        )
    for name, step in parts.steps:
        nested = with_nested(step)
        frozen = [each.estimator for each in nested if isinstance(each, FrozenEstimator)]
        if any(isinstance(each, TargetEncoder) and each not in frozen for each in nested):
            raise ValueError(
                f"The step {name!r} has a TargetEncoder, whose columns in training were "
                "cross-fitted from y, so standard errors and p-values do not apply. One-hot encode "
                "those columns, or fit the encoder on other rows and wrap it in FrozenEstimator."
            )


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
