"""Plots of a fitted classifier, bare or inside a Pipeline or a search. They need the plot extra."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator
from sklearn.calibration import CalibrationDisplay
from sklearn.metrics import ConfusionMatrixDisplay, RocCurveDisplay

from ._data.label_sets import read_label_sets
from ._data.targets import encode_labels
from ._estimators.linear import LinearClassifier
from ._estimators.wrapped import unwrap
from .inspection import importance_table

__all__ = ["plot_history", "plot_importances", "plot_report", "plot_search"]

_RAISES, _LOWERS, _NEITHER = "tab:blue", "tab:orange", "tab:gray"
# A network's direction is a correlation, and a weak one means an effect that goes both ways.
_MIN_CLEAR_CORRELATION = 0.3
# Of more ROC curves than this, only the worst few are coloured and named.
_MAX_NAMED_CURVES, _N_WORST_CURVES = 10, 5
# With more cells to a side, a grid has no room for a number in each.
_MAX_ANNOTATED_CELLS = 12
_MAX_CALIBRATION_BINS = 20


def plot_importances(model: Any, *, top: int | None = 20, ax: Axes | None = None) -> Axes:
    """Draw the largest values of ``importance_table`` as bars.

    Parameters
    ----------
    model : estimator
        A fitted classifier of this package, or a Pipeline or search that ends in one.
    top : int or None, default=20
        How many features to show; None for all.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import LogisticRegression
    >>> len(plot_importances(LogisticRegression().fit(*load_iris(return_X_y=True))).patches)
    4
    """
    table, classifier = importance_table(model), unwrap(model).classifier
    shown, linear = table.iloc[:top], isinstance(classifier, LinearClassifier)
    ax = ax or _new_axes((7, 1.6 + 0.22 * len(shown)))
    colors = np.full(len(shown), _RAISES, object)
    if "direction" in shown:
        direction, clear = shown["direction"].to_numpy(), 0 if linear else _MIN_CLEAR_CORRELATION
        colors = np.select([direction > clear, direction < -clear], [_RAISES, _LOWERS], _NEITHER)
        positive = _shorten(classifier.classes_[1], 16)
        meanings = {_RAISES: f"raises P({positive})", _LOWERS: f"lowers P({positive})"}
        meanings[_NEITHER] = "no one direction"
        used = [color for color in meanings if color in colors]
        _legend(ax, [Patch(color=c) for c in used], [meanings[c] for c in used], "lower right")
    ax.barh(range(len(shown)), shown["importance"], color=colors)
    _label_ticks(ax.yaxis, shown.index, 40)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_xlabel("Change in logit per standard deviation" if linear else "Share of importance")
    ax.set_title(
        f"Top {len(shown)} of {len(table)} features" if len(shown) < len(table) else "Features"
    )
    return ax


def plot_history(model: Any, *, metric: str = "loss", ax: Axes | None = None) -> Axes:
    """Draw a metric of ``history_`` per epoch, for training and validation.

    Parameters
    ----------
    model : estimator
        A gradient-trained classifier of this package, or a Pipeline or search that ends in one.
    metric : str, default='loss'
        'loss', 'acc', or any other key of ``history_``.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import MLPClassifier
    >>> len(plot_history(MLPClassifier().fit(*load_iris(return_X_y=True))).lines)
    2
    """
    history = pd.DataFrame(getattr(unwrap(model).classifier, "history_", []))
    if history.empty:
        raise ValueError("The exact solver has no history. Set lr for gradient training.")
    curves = {f"train_{metric}": "training", f"valid_{metric}": "validation", metric: metric}
    if not (curves := {key: label for key, label in curves.items() if key in history}):
        raise ValueError(f"metric={metric!r} is not in the history, which has {list(history)}.")
    ax = ax or _new_axes((6, 4))
    marker = "o" if len(history) < 20 else ""
    lines = [ax.plot(history["epoch"], history[key], marker=marker)[0] for key in curves]
    _legend(ax, lines, list(curves.values()), "best")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("Epoch")
    ax.set_ylabel({"loss": "Loss", "acc": "Accuracy"}.get(metric, metric), parse_math=False)
    return ax


def plot_search(
    search: Any,
    *,
    x: str = "lr",
    y: str = "weight_decay",
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a search's mean test scores as a heat map, with the best cell marked.

    Parameters
    ----------
    search : estimator
        A fitted search, such as ``BatchedGridSearchCV`` or ``GridSearchCV``.
    x, y : str, default='lr' and 'weight_decay'
        The parameters on the axes, with or without a step's prefix. One that was not searched is
        left out, and a search over one or two others shows those. Each cell shows the best score
        over any other parameters.
    metric : str, default=None
        One of several metrics; by default the one that the search refits on, or its first.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import BatchedGridSearchCV, LogisticRegression
    >>> grid = {"lr": [0.01, 0.1], "weight_decay": [0, 0.1]}
    >>> search = BatchedGridSearchCV(LogisticRegression(), grid).fit(*load_iris(return_X_y=True))
    >>> plot_search(search).get_xlabel()
    'lr'
    """
    if not hasattr(search, "cv_results_"):
        raise TypeError(f"plot_search needs a fitted search, but got {type(search).__name__}.")
    results, candidates = search.cv_results_, search.cv_results_["params"]
    metrics = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    chosen = search.refit if search.refit in metrics else metrics[0]
    if (metric := metric or chosen) not in metrics:
        raise ValueError(f"metric={metric!r} is not one of {metrics}.")
    searched = list(dict.fromkeys(name for candidate in candidates for name in candidate))
    keys = [next((k for k in searched if f"__{k}".endswith(f"__{name}")), None) for name in (x, y)]
    if not any(keys) and (x, y) == ("lr", "weight_decay") and len(searched) <= 2:
        keys = [*searched, None][:2]
        x, y = ((key or "").rpartition("__")[2] for key in keys)
    if not any(keys):
        raise ValueError(f"The search varies {searched}; name one or two of them as x and y.")
    (columns, x_labels), (rows, y_labels) = (_positions(candidates, key) for key in keys)
    scores, grid = results[f"mean_test_{metric}"], np.full((len(y_labels), len(x_labels)), np.nan)
    np.fmax.at(grid, (rows, columns), scores)

    ax = ax or _new_axes((min(3 + 0.8 * len(x_labels), 14), min(2 + 0.5 * len(y_labels), 10)))
    image = ax.imshow(grid, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax).set_label(f"Mean test {metric}", parse_math=False)
    if max(grid.shape) <= _MAX_ANNOTATED_CELLS:
        for (row, column), score in np.ndenumerate(grid):
            color = "white" if np.asarray(image.norm(score)) < 0.6 else "black"
            text = "\N{EN DASH}" if np.isnan(score) else f"{score:.3f}"
            ax.text(column, row, text, ha="center", va="center", color=color)
    best = getattr(search, "best_index_", None) if metric == chosen else None
    best = np.nanargmax(scores) if best is None else best
    corner = (columns[best] - 0.5, rows[best] - 0.5)
    ax.add_patch(
        Rectangle(corner, 1, 1, fill=False, color="red", linewidth=2.5, clip_on=False, zorder=3)
    )
    for axis, labels, key, name in (
        (ax.xaxis, x_labels, keys[0], x),
        (ax.yaxis, y_labels, keys[1], y),
    ):
        _label_ticks(axis, labels, 20)
        axis.set_label_text(name if key else "")
    ax.tick_params("x", rotation=90 * (len(x_labels) > _MAX_ANNOTATED_CELLS))
    return ax


def plot_report(model: Any, X: Any, y: Any, *, ax: Any = None) -> Figure:
    """Draw the confusion matrix, ROC curves, calibration and importances on one page.

    With more than two classes, each ROC curve is one class against the rest, and calibration is
    that of the predicted class's probability. Of a multilabel model, each ROC curve is one label,
    and the confusion matrix and the calibration pool all labels.

    Parameters
    ----------
    model : estimator
        A fitted classifier of this package, or a Pipeline or search that ends in one.
    X, y : array-like
        Held-out rows, as the model's ``predict`` takes them, and their labels.
    ax : four matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import LogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> len(plot_report(LogisticRegression().fit(X, y), X, y).axes)
    4
    """
    classifier, proba = unwrap(model).classifier, np.asarray(model.predict_proba(X))
    classes = outcomes = np.asarray(classifier.classes_)
    if classifier._is_multilabel_:
        truth = read_label_sets(y, len(proba), None, None, classes).labels
        codes, outcomes = truth.ravel() * 1, np.array(["no label", "a label"])
        of_outcomes = np.c_[1 - proba.ravel(), proba.ravel()]
        predicted = of_outcomes.argmax(1)
    else:
        codes, of_outcomes = encode_labels(y, classes)[1], proba
        # A wrapper may have a threshold of its own.
        predicted = encode_labels(model.predict(X), classes)[1]
        truth = codes[:, None] == np.arange(len(classes))
    if ax is None:
        ax = plt.subplots(2, 2, figsize=(13, 10), layout="compressed")[1]
    if np.size(ax) != 4:
        raise ValueError(f"ax must be four Axes, but has {np.size(ax)}.")
    confusion, roc, calibration, importances = np.ravel(ax)
    importances.set_box_aspect(1)
    _draw_confusion(confusion, codes, predicted, outcomes)
    is_binary = len(classes) == 2 and not classifier._is_multilabel_
    _draw_roc(roc, truth, proba, classes, [1] if is_binary else list(range(len(classes))))
    _draw_calibration(calibration, codes, of_outcomes, outcomes)
    if isinstance(classifier, LinearClassifier) and not hasattr(classifier, "feature_std_"):
        importances.text(0.5, 0.5, "Coefficients set by hand have no importances.", ha="center")
        importances.set_axis_off()
    else:
        plot_importances(model, top=15, ax=importances)
    return confusion.figure


def _draw_confusion(ax: Axes, codes: np.ndarray, predicted: np.ndarray, classes: Any) -> None:
    few = len(classes) <= _MAX_ANNOTATED_CELLS
    ConfusionMatrixDisplay.from_predictions(
        codes, predicted, labels=np.arange(len(classes)), include_values=few, colorbar=not few,
        values_format="d", cmap="Blues", ax=ax,
    )  # fmt: skip
    for axis in (ax.xaxis, ax.yaxis):
        _label_ticks(axis, classes, 20)
    crowded = len(classes) * max(len(_shorten(label, 20)) for label in classes) > 52
    ax.tick_params("x", rotation=90 * crowded)
    ax.tick_params(labelsize=10 if few else max(3, min(9, 220 / len(classes))))
    ax.set_title(f"Accuracy {np.mean(codes == predicted):.3f}")


def _draw_roc(
    ax: Axes, truth: np.ndarray, proba: np.ndarray, classes: Any, scored: list[int]
) -> None:
    scored = [code for code in scored if 0 < truth[:, code].mean() < 1]
    curves = [RocCurveDisplay.from_predictions(truth[:, c], proba[:, c], ax=ax) for c in scored]
    ax.plot([0, 1], [0, 1], "k:", linewidth=1)
    title = "ROC" if curves else "ROC needs two classes in y"
    if len(curves) > _MAX_NAMED_CURVES:
        title = f"ROC, mean AUC {np.mean([curve.roc_auc for curve in curves]):.3f}"
        worst = np.argsort([curve.roc_auc for curve in curves])[:_N_WORST_CURVES]
        for curve in curves:
            curve.line_.set(color="lightgray")
        scored, curves = [scored[at] for at in worst], [curves[at] for at in worst]
        for rank, curve in enumerate(curves):
            curve.line_.set(color=f"C{rank}", zorder=3)
    labels = [f"{_shorten(classes[c], 24)} (AUC {k.roc_auc:.3f})" for c, k in zip(scored, curves)]
    _legend(ax, [curve.line_ for curve in curves], labels, "lower right")
    ax.set(title=title, xlabel="False positive rate", ylabel="True positive rate")


def _draw_calibration(ax: Axes, codes: np.ndarray, proba: np.ndarray, classes: Any) -> None:
    binary = len(classes) == 2
    outcome, claimed = (
        (codes == 1, proba[:, 1]) if binary else (codes == proba.argmax(1), proba.max(1))
    )
    # Bins of equal width would leave a good model's middle ones with a row or two.
    n_bins = int(np.clip(np.sqrt(len(codes) / 8), 2, _MAX_CALIBRATION_BINS))
    CalibrationDisplay.from_predictions(
        outcome.astype(int), claimed, n_bins=n_bins, strategy="quantile", name="Model", ax=ax
    )
    subject = _shorten(classes[1], 24) if binary else "the predicted class"
    ax.set_xlabel(f"Predicted probability of {subject}", parse_math=False)
    ax.set(title="Calibration", ylabel="Observed frequency", aspect="equal")


def _new_axes(size: tuple[float, float]) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1]


def _shorten(value: Any, limit: int) -> str:
    """Cut the middle of a long text: generated names often differ only at their end."""
    text = str(value)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def _label_ticks(axis: Any, labels: Any, limit: int) -> None:
    axis.set_ticks(range(len(labels)), [_shorten(text, limit) for text in labels], parse_math=False)


def _legend(ax: Axes, handles: list[Any], labels: list[str], location: Any) -> None:
    # Set afterwards, since a legend would read $ as mathematics and hide a leading underscore.
    legend = ax.legend(handles, ["."] * len(handles), loc=location, fontsize="small")
    for text, label in zip(legend.get_texts(), labels):
        text.set(text=label, parse_math=False)


def _positions(candidates: list[dict[str, Any]], key: str | None) -> tuple[np.ndarray, list[str]]:
    """Each candidate's place along one axis, and the axis's labels, with numbers in order."""
    values = [candidate.get(key, "default") if key else "" for candidate in candidates]
    entries = [_tick(value) for value in values]
    distinct = sorted(set(entries))
    return np.array([distinct.index(each) for each in entries]), [label for *_, label in distinct]


def _tick(value: Any) -> tuple[bool, float, str]:
    """A setting's label, behind keys that sort numbers first."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        return True, 0, str(value)
    return False, float(value), f"{value:g}"
