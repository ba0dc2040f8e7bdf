"""Search both classifiers over lr and weight_decay on scikit-learn's breast-cancer data."""

import argparse
from pathlib import Path
from typing import Any

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from . import LogisticRegression, MLPClassifier
from ._data.device import choose_device
from .inspection import importance_table

GRID = {"model__lr": [0.003, 0.01, 0.03], "model__weight_decay": [0.001, 0.03, 1.0]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sktorch_tab", description=__doc__)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or any torch device")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="save plots in this folder")
    arguments = parser.parse_args()
    try:
        choose_device(arguments.device, None, 0, 0)
        if arguments.plots:
            import matplotlib  # noqa: F401
    except ValueError as error:
        parser.error(str(error))
    except ImportError:
        parser.error("--plots needs matplotlib, which the plot extra installs.")

    data = load_breast_cancer(as_frame=True)
    labels = data.target_names[data.target]
    X, X_test, y, y_test = train_test_split(data.data, labels, stratify=labels, random_state=0)
    shared = {"device": arguments.device, "random_state": 0, "max_iter": 30}
    for model in (LogisticRegression(batch_size=64, **shared), MLPClassifier((32, 32), **shared)):
        pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
        search = GridSearchCV(pipeline, GRID, scoring="neg_log_loss", cv=3).fit(X, y)
        print_results(search, X_test, y_test)
        if arguments.plots:
            save_plots(search, X_test, y_test, arguments.plots)


def print_results(search: GridSearchCV, X: Any, y: Any) -> None:
    model, proba = search.best_estimator_[-1], search.predict_proba(X)
    print(f"{type(model).__name__} on {model.device_}")
    print(f"  best settings: lr={model.lr}, weight_decay={model.weight_decay}")
    print(
        f"  held out: accuracy {accuracy_score(y, search.predict(X)):.3f}, "
        f"ROC AUC {roc_auc_score(y, proba[:, 1]):.3f}, log loss {log_loss(y, proba):.3f}"
    )
    print("  top features:")
    for name, importance in importance_table(search)["importance"].head(5).items():
        print(f"    {name:<26}{importance:.3f}")


def save_plots(search: GridSearchCV, X: Any, y: Any, folder: Path) -> None:
    from .plotting import plot_history, plot_report, plot_search

    folder.mkdir(parents=True, exist_ok=True)
    figures: dict[str, Any] = {
        "report": plot_report(search, X, y),
        "search": plot_search(search).figure,
        "history": plot_history(search).figure,
    }
    for name, figure in figures.items():
        path = folder / f"{type(search.best_estimator_[-1]).__name__}_{name}.png"
        figure.savefig(path)
        print(f"  saved {path}")


if __name__ == "__main__":
    main()
