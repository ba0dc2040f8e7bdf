"""Exported classifiers and their reading of columns, against `predict_proba`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from torch import nn

from sktorch_tab import LogisticRegression, LogisticRegressionCV
from sktorch_tab._estimators.wrapped import unwrap
from sktorch_tab._onnx.model import _read
from sktorch_tab.export import to_onnx

from .helpers import TEXTBOOK, linear_data, make
from .modules import Branches, Residual
from .onnx_helpers import applicants, check_onnx, check_reading

pytestmark = pytest.mark.filterwarnings("ignore:Column .* is ignored", "ignore:Most cells")


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (make("mlp", hidden_layer_sizes=(8, 5)), 3),
        (make("mlp", activation="silu", **TEXTBOOK), 2),
        (make("module", module=Residual), 2),
    ],
    ids=["mlp", "textbook", "module"],
)
def test_a_network_on_a_raw_frame(model, n_classes, tmp_path):
    X, y = applicants()
    model = clone(model).set_params(categorical_features=["rate"], max_iter=5)
    runtime = check_onnx(model.fit(X, y.clip(0, n_classes - 1)), applicants(seed=1)[0], tmp_path)
    assert [each.name for each in runtime.get_inputs()] == list(X.drop(columns="id"))
    assert "joined: a date, as seconds since 1970" in runtime.get_modelmeta().description


@pytest.mark.parametrize("activation", ["relu", "logistic"])
def test_numeric_input_in_float32_with_missing_values_and_codes(activation, tmp_path, rng):
    X, y = linear_data(n_classes=3)
    X = np.c_[rng.choice([0.1, 0.2, 7], len(y)), X, np.arange(len(y))]
    X[rng.random(X.shape) < 0.1] = np.nan
    model = make("mlp", activation=activation, categorical_features=[0, 6], max_iter=3).fit(X, y)
    X[::9, 0] = 77
    runtime = check_onnx(model, X, tmp_path, np.float32)
    assert [each.name for each in runtime.get_inputs()] == ["X"]
    X[0, 1] = np.inf
    proba = runtime.run(["probabilities"], {"X": X[:2].astype(np.float32)})[0]
    assert np.isnan(proba).all(1).tolist() == [True, False]


def test_a_module_that_gives_probabilities_keeps_a_timestamps_digits(tmp_path):
    X, y = linear_data()
    X = X * [1e3, 1e-6, 1e9, 1, 1] + [1.7e9, 0, 0, 0, 0]
    module = nn.Sequential(nn.Linear(5, 1), nn.GELU(), nn.Sigmoid(), nn.Flatten(0))
    check_onnx(make("module", module=module, output="probabilities").fit(X, y), X, tmp_path)


class CountsRows(Branches):
    def forward(self, x):
        return nn.Linear.forward(self, x.view(len(x), -1))


@pytest.mark.parametrize("module", [Branches, CountsRows])
def test_a_module_that_the_exporter_cannot_follow(module, tmp_path):
    with pytest.raises(ValueError, match="exporter cannot follow the module"):
        to_onnx(make("module", module=module, max_iter=1).fit(*linear_data()), tmp_path / "m.onnx")


def read_by_mlp(X, **parameters):
    return make("mlp", max_iter=1, **parameters).fit(X, np.arange(len(X)) % 2)


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Australia/Lord_Howe"])
def test_dates_of_two_centuries(zone, rng):
    seconds = np.r_[rng.integers(-2e9, 4e9, 3000), 1_699_164_000 + np.arange(-2, 3), 951_782_400]
    dates = pd.Series(pd.to_datetime(seconds, unit="s", utc=True)).dt.tz_convert(zone)
    X = pd.DataFrame({"when": dates.where(np.arange(len(dates)) != 3)})
    check_reading(read_by_mlp(X[:50]), X, np.float32)


@pytest.mark.parametrize("n_levels", [1, 2, 255, 256])
def test_any_number_of_numeric_levels(n_levels):
    X = pd.DataFrame({"code": 0.3 * (np.arange(1500) % n_levels) - 99})
    model = read_by_mlp(X, categorical_features=[0])
    X.loc[:3, "code"] = -1000, -98.01, 1e6, np.nan
    check_reading(model, X)
    check_reading(model, X, np.float32)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_numeric_levels_match_through_rounding_errors(dtype):
    levels = np.array([0, 0.1, 0.3, -0.7, 3, 1e-5, 2.0000001, 2.0000002, 12345678], dtype)
    model = read_by_mlp(pd.DataFrame({"code": levels.repeat(5)}), categorical_features=[0])
    near = np.outer([0.1, 0.3, -0.7, 3, 1e-5, 2, 12345678], 1 + np.arange(-30, 30) * 1.1e-8)
    check_reading(model, pd.DataFrame({"code": np.r_[levels, near.ravel(), 0.1 + 0.2]}))


@pytest.mark.parametrize(
    ("levels", "dtype"), [([0.3, 0.1 + 0.2], np.float64), (9e6 + np.arange(4), np.float32)]
)
def test_neighbouring_levels_stay_apart(levels, dtype):
    X = pd.DataFrame({"code": np.repeat(levels, 5)})
    check_reading(read_by_mlp(X, categorical_features=[0]), X, dtype)


def test_text_matches_in_any_case_unless_case_tells_levels_apart():
    model = read_by_mlp(pd.DataFrame({"name": ["iphone", "New York", "Zürich", "ab", "AB"] * 8}))
    names = ["iPhone", " New york", "zÜRICH", "züRich", "ab", "AB", "Ab", None]
    check_reading(model, pd.DataFrame({"name": names}))


def test_columns_as_users_really_have_them():
    X = pd.DataFrame(
        {
            "padded": [" Private", "State ", " ?", "two  words\t"] * 10,
            "unicode": ["m²", "ﬁne", "Zu\u0308rich", None] * 10,
            "flag": pd.Categorical([True, False, None, True] * 10),
            "long": pd.Categorical([str(2**60 + n % 4) for n in range(40)]),
            "wait": pd.to_timedelta(np.arange(40), "min"),
            "empty": np.nan,
        }
    )
    model, other = read_by_mlp(X), X.assign(padded=["PRIVATE", "state", "  ", "new"] * 10)
    for rows in (X, other, other[2:3]):
        description = check_reading(model, rows)
    assert "wait: a duration in seconds" in description
    text = pd.DataFrame({"share": [f"{n}%" for n in range(40)]})
    inputs = _read(unwrap(read_by_mlp(text)), np.dtype(float), per_column=False)[0]
    assert "share: a fraction, such as 0.05 for 5%" in inputs.declared()[1]


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("odd", pd.Categorical([2**24, 2**24 + 1] * 20), "float32 cannot tell"),
        ("odd", ["2024-01-01T10:00+02:00", "2024-01-02T10:00+01:00"] * 20, "UTC offsets"),
        ("odd", ["007", "7"] * 20, "differ as text"),
        ("label", ["a", "b"] * 20, "Rename"),
    ],
)
def test_what_the_graph_cannot_read_is_refused_by_name(name, values, message, tmp_path):
    with pytest.raises(ValueError, match=f"Column '{name}' cannot be exported.*{message}"):
        to_onnx(read_by_mlp(pd.DataFrame({name: values})), tmp_path / "m.onnx", dtype=np.float32)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegressionCV(Cs=2)])
@pytest.mark.parametrize(
    ("labels", "no_label"),
    [
        (["no", "$yes"], ""),
        ([5, 7, 9], -1),
        ([-1, 1], -(2**63)),
        ([False, True], False),
        ([1.0, 2.0], np.nan),
    ],
)
def test_a_logistic_graph_and_its_nan(model, labels, no_label, tmp_path):
    X, y = linear_data(n_classes=len(labels))
    X = X * [1e3, 1e-6, 1e9, 1, 1] + [1.7e9, 0, 0, 0, 0]
    runtime = check_onnx(clone(model).fit(X, np.array(labels)[y]), X, tmp_path)
    X[0, 1], X[1, 2] = np.nan, np.inf
    found, proba = runtime.run(None, {"X": X[:3]})
    assert np.isnan(proba).all(1).tolist() == [True, True, False]
    assert_array_equal(found[:2], [no_label] * 2)
