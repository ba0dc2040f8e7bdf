import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sktorch_tab import BatchedGridSearchCV
from sktorch_tab.inspection import importance_table
from sktorch_tab.plotting import plot_history, plot_importances, plot_report, plot_search

from .helpers import every_model, linear_data, make


@pytest.fixture(autouse=True)
def never_shown(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("show was called"))
    yield
    plt.close("all")


@every_model
def test_bars_are_the_top_of_the_table(kind):
    model, (_, given) = make(kind).fit(*linear_data(n_columns=300)), plt.subplots()
    ax, table = plot_importances(model, top=7, ax=given), importance_table(model)[:7]
    assert ax is given
    assert_allclose([bar.get_width() for bar in ax.patches], table["importance"])
    assert [label.get_text() for label in ax.get_yticklabels()] == table.index.tolist()


@pytest.mark.parametrize("n_classes", [2, 3, 26])
def test_a_report_keeps_dollars_and_underscores_as_text(n_classes):
    X, y = linear_data(1500, 4, n_classes)
    X = pd.DataFrame(X, columns=["$a^$", "from $5 to $9", "_hidden", "long " * 40 + "end"])
    labels = np.array([f"_${code}_^$" for code in range(n_classes)])[y]
    figure = plot_report(make("exact").fit(X, labels), X, labels)
    figure.canvas.draw()  # invalid mathematics would raise here
    texts = [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert not any(text.get_parse_math() for text in texts)
    assert "from $5 to $9" in [text.get_text() for text in texts]
    assert figure.axes[1].get_legend().get_texts()[0].get_text().startswith("_$")
    assert max(len(text.get_text()) for text in figure.findobj(Text)) < 50


def test_a_report_on_rows_that_lack_a_class():
    X, y = linear_data(n_classes=3)
    axes = plt.subplots(1, 4)[1]
    plot_report(make("exact").fit(X, y), X[y > 0], y[y > 0], ax=axes)
    assert axes[0].images[0].get_array().sum(1).tolist() == [0, *np.bincount(y)[1:]]
    assert len(axes[1].get_legend().get_texts()) == 2


def test_a_report_on_coefficients_set_by_hand():
    X, y = linear_data(n_columns=2)
    model = make("exact")
    model.coef_, model.intercept_, model.classes_ = [[1, -2]], [0], [0, 1]
    confusion, *_, importances = plot_report(model, X, y).axes
    assert confusion.get_title() == f"Accuracy {model.score(X, y):.3f}"
    assert "set by hand" in importances.texts[0].get_text()


def test_history():
    model = make("mlp").fit(*linear_data())
    lines = plot_history(make_pipeline(model), metric="acc").lines
    assert_allclose(lines[1].get_ydata(), [row["valid_acc"] for row in model.history_])
    with pytest.raises(ValueError, match="no history"):
        plot_history(make("exact").fit(*linear_data()))


@pytest.mark.parametrize("search", [GridSearchCV, BatchedGridSearchCV])
def test_the_heat_map_marks_the_best_cell(search):
    grid = {"lr": [0.1, 1e-5, 1e-4], "weight_decay": [10, 0], "momentum": [0, 0.9]}
    grid = {f"logisticregression__{name}": values for name, values in grid.items()}
    fitted = search(make_pipeline(make("gradient")), grid, cv=2).fit(*linear_data())
    ax = plot_search(fitted)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1e-05", "0.0001", "0.1"]
    assert ax.patches[0].get_xy() == (1.5, -0.5)
    assert ax.images[0].get_array()[0, 2] == fitted.best_score_
    with pytest.raises(ValueError, match="name one or two"):
        plot_search(fitted, x="C", y="tol")


def test_the_heat_map_shows_settings_as_they_were_given():
    grid = {"C": [0.9995, 0.9999, 1024], "fit_intercept": [True, False]}
    ax = plot_search(GridSearchCV(make("exact"), grid, cv=2).fit(*linear_data()))
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0.9995", "0.9999", "1024"]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["False", "True"]


@pytest.mark.parametrize("n_rows", [150, 5000])
def test_a_calibrated_model_looks_calibrated(n_rows):
    X, y = linear_data(n_rows, signal=5)
    [curve] = [
        line.get_xydata()
        for line in plot_report(make("exact").fit(X, y), X, y).axes[2].lines
        if line.get_label() == "Model"
    ]
    # Within two standard errors of a bin with its equal share of the rows.
    assert np.abs(np.diff(curve)).max() < (len(curve) / n_rows) ** 0.5
    assert 3 < len(curve) < n_rows / 30
