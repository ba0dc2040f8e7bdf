"""The MLP on raw frames."""

import datetime
import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from sktorch_tab import LogisticRegression, MLPClassifier

from .helpers import linear_data, make


@pytest.fixture(scope="module")
def customers():
    rng, n = np.random.default_rng(0), 1500
    X = pd.DataFrame(
        {
            "income": np.round(rng.lognormal(8, 1, n), 2),
            "visits": np.where(rng.random(n) < 0.2, np.nan, rng.integers(0, 300, n)),
            "plan": rng.choice(["basic", "plus", "$pro"], n),
            "active": rng.random(n) < 0.5,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
        }
    )
    logit = (
        np.log(X["income"]) - 9.5 + 2 * X["visits"].isna() + 2 * (X["plan"] == "plus") - X["active"]
    )
    return X, np.asarray(logit + 3 * (X["joined"].dt.dayofweek >= 5) + rng.logistic(size=n) / 3 > 0)


def fitted_proba(X, y, **parameters):
    return make("mlp", max_iter=3, **parameters).fit(X, y).predict_proba(X)


def test_every_kind_of_column_is_learned(customers):
    X, y = customers
    model = MLPClassifier(random_state=0).fit(X[:1100], y[:1100])
    assert model.score(X[1100:], y[1100:]) > 0.88
    assert model.feature_importances_.shape == (5,)
    assert model.feature_importances_.min() > 0.02


def _through_csv(X, **options):
    return pd.read_csv(io.StringIO(X.to_csv(index=False, **options)), sep=options.get("sep", ","))


SPELLINGS = {
    "polars": pl.from_pandas,
    "polars categorical": lambda X: pl.from_pandas(X).cast(
        {"plan": pl.Categorical, "joined": pl.Date}
    ),
    "arrow table": pa.Table.from_pandas,
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object),
    "object array": lambda X: X.to_numpy(object),
    "reordered categories": lambda X: X.astype(
        {"plan": pd.CategoricalDtype(["plus", "x", "$pro", "basic"])}
    ),
    "padded": lambda X: X.assign(plan=X["plan"] + " "),
    "python dates": lambda X: X.assign(joined=X["joined"].dt.date),
    "time zone": lambda X: X.assign(joined=X["joined"].dt.tz_localize("UTC")),
    "csv": _through_csv,
    "question marks": lambda X: _through_csv(X, na_rep="?"),
    "blanks": lambda X: _through_csv(X, na_rep=" "),
    "decimal comma": lambda X: _through_csv(X, sep=";", decimal=","),
    "currency": lambda X: X.assign(income=X["income"].map("${:,.2f}".format)),
    "european": lambda X: X.assign(
        income=X["income"].map(lambda v: f"{v:_.2f} €".replace(".", ",").replace("_", "."))
    ),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_same_model(spelling, customers):
    X, y = customers
    other, clean = SPELLINGS[spelling](X), make("mlp", max_iter=3).fit(X, y)
    assert_allclose(fitted_proba(other, y), clean.predict_proba(X), atol=1e-6)
    assert_allclose(clean.predict_proba(other), clean.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*map(str, range(99)), "twelve"], "'twelve' cannot be read.*replace them with None"),
        ([f"{v},{v:03}" for v in range(1, 101)], "'1,001' could mark thousands or decimals"),
        (["876 €", "1.133 €"] * 50, "'1.133 €' could mark thousands or decimals"),
        ([*map(str, range(70)), *["<0.1"] * 30], "'<0.1' cannot be read"),
        ([f"USD {v}.50" for v in range(100)], "'USD 0.50' cannot be read"),
        ([f"{v}.5 m2" for v in range(100)], "'0.5 m2' cannot be read"),
        ([f"Feb {1 + v % 28}, 2022" for v in range(100)], "'Feb 1, 2022'.*to_datetime"),
        ([f"{v} kg" for v in range(100)], "'0 kg' cannot be read"),
        ([f"{1 + v % 28}/{1 + v % 12}/2020" for v in range(100)], "'1/1/2020'.*to_datetime"),
        (["2020-01-01", "2020-13-45"] * 50, "'2020-13-45'.*to_datetime"),
    ],
)
def test_unreadable_text_names_the_column_a_cell_and_the_remedy(cells, message):
    X, y = pd.DataFrame({"odd": cells}), np.arange(100) % 2
    with pytest.raises(ValueError, match=f"Column 'odd'.*{message}"):
        make("mlp").fit(X, y)
    assert make("mlp", categorical_features=["odd"]).fit(X, y).predict(X).shape == (100,)


def test_text_in_a_numeric_column_at_predict_is_named(customers):
    X, y = customers
    with pytest.raises(ValueError, match=r"Column 'income'.*'lots'"):
        make("mlp", max_iter=1).fit(X, y).predict(X.assign(income="lots"))


@pytest.mark.parametrize("first", [1000, 10_000])
def test_postcodes_stay_categories(first, rng):
    codes = first + rng.integers(0, 60, 2000)
    X, y = pd.DataFrame({"postcode": [f"{code:05}" for code in codes]}), codes % 2
    X.loc[:3, "postcode"] = " "
    model = make("mlp").fit(X, y)
    assert model.score(X, y) > 0.99
    assert np.isnan(model.feature_directions_).all()
    assert model.score(pd.DataFrame({"postcode": codes}), y) == 1  # as read_csv gives them


@pytest.mark.parametrize("marked", [["code"], [1], [False, True], np.array([1])])
def test_categorical_features_match_by_value(marked, rng):
    X = pd.DataFrame({"noise": rng.normal(size=900), "code": rng.integers(0, 40, 900)})
    model = make("mlp", categorical_features=marked).fit(X, X["code"] % 2)
    assert model.score(X, X["code"] % 2) == 1
    for dtype in (float, str, "category", "Int8"):
        assert_array_equal(model.predict_proba(X.astype({"code": dtype})), model.predict_proba(X))


def test_categorical_features_must_exist(customers):
    with pytest.raises(ValueError, match=r"names \['typo', 9\]"):
        make("mlp", categorical_features=["plan", "typo", 9]).fit(*customers)


def test_unseen_and_rare_categories_share_a_slot():
    X = pd.DataFrame({"color": ["red", "blue"] * 200 + ["rare", "scarce"]})
    model = make("mlp").fit(X, np.arange(402) % 2)
    proba = model.predict_proba(pd.DataFrame({"color": ["rare", "scarce", "new", None, "red"]}))[
        :, 1
    ]
    assert_allclose(proba[:4], proba[0])
    assert abs(proba[4] - proba[0]) > 0.01


@pytest.mark.filterwarnings("ignore:Column .id. is ignored")
def test_many_levels_cost_bounded_memory(rng):
    n = 200_000
    X = pd.DataFrame({"id": [f"u{i}" for i in range(n)], "shop": rng.zipf(1.1, n) % 100_000})
    model = make("mlp", max_iter=1, batch_size=2048, categorical_features=["shop"])
    model.fit(X, rng.integers(0, 2, n))
    assert sum(p.numel() for p in model.module_.parameters()) < 10_000


def test_missing_everywhere_or_only_at_predict(customers):
    X, y = customers
    X = X.assign(empty=np.nan, blank=None, span=pd.to_timedelta(X["visits"], "h"))
    model = make("mlp").fit(X, y)
    assert_allclose(model.feature_importances_[[5, 6]], 0, atol=1e-9)
    filled = X.assign(empty="text", blank=123.0)
    assert_allclose(model.predict_proba(filled), model.predict_proba(X), atol=1e-9)
    nothing = pd.DataFrame({name: [None] for name in X})
    assert np.isfinite(model.predict_proba(nothing)).all()
    assert np.isfinite(model.predict_proba(X.assign(joined=datetime.date(1700, 1, 1)))).all()


def test_validation_rows_give_no_statistics(customers):
    X, y = customers
    wild = X.assign(income=1e12, plan="other")
    options = {"early_stopping": False, "max_iter": 3}
    watched = make("mlp", **options).fit(X, y, X_val=wild, y_val=y)
    assert_array_equal(watched.predict_proba(X), make("mlp", **options).fit(X, y).predict_proba(X))


def test_the_scale_of_a_column_does_not_matter():
    X, y = linear_data()
    assert_allclose(
        fitted_proba(X * [1e-9, 1e9, 1, 1, 1] + [0, 0, 1e6, 0, 0], y), fitted_proba(X, y), atol=1e-4
    )


@pytest.mark.parametrize("n_rows", [60, 200])
def test_small_linear_data_is_close_to_logistic_regression(n_rows):
    ratios = []
    for seed in range(6):
        X, y = linear_data(n_rows + 2000, 8, seed=seed, signal=0.8)
        mlp, linear = (
            log_loss(y[n_rows:], model.fit(X[:n_rows], y[:n_rows]).predict_proba(X[n_rows:]))
            for model in (MLPClassifier(random_state=0), LogisticRegression())
        )
        ratios.append(mlp / linear)
    assert np.mean(ratios) < 1.12


@pytest.mark.parametrize(
    ("at_fit", "at_predict"),
    [
        (["true", "false", "unknown"], [True, False]),
        (["1.50", "2.50", "other"], [1.5, 2.5]),
        (["Male", "Female"], ["male", "FEMALE"]),
        ([True, False], [1, 0]),
        (np.float32([0.1, 0.2]), [0.1, 0.2]),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), ["2020-01-01", "2021-01-01"]),
    ],
)
def test_categories_match_when_a_reader_guesses_another_type(at_fit, at_predict):
    codes = np.arange(300) % len(at_fit)
    X = pd.DataFrame({"a": pd.Series(at_fit).to_numpy()[codes]})
    model = make("mlp", categorical_features=["a"]).fit(X, codes == 0)
    assert_array_equal(
        model.predict_proba(pd.DataFrame({"a": at_predict})), model.predict_proba(X[:2])
    )


@pytest.mark.parametrize(
    "spell",
    [
        lambda v: v.map("₹{:.2f}".format),
        lambda v: v.map("${:,}".format),
        lambda v: v.map(lambda n: f"{100 * n}%"),
        lambda v: pd.to_timedelta(v, "s").astype("duration[ns][pyarrow]"),
        lambda v: pd.to_datetime(v, unit="s").dt.time,
    ],
)
def test_more_spellings_of_numbers(spell, rng):
    values = pd.Series(rng.integers(0, 80_000, 300))
    model = make("mlp").fit(values.to_frame("a"), values > 40_000)
    assert_allclose(
        fitted_proba(spell(values).to_frame("a"), values > 40_000),
        fitted_proba(values.to_frame("a"), values > 40_000),
    )
    assert model.score(spell(values).to_frame("a"), values > 40_000) > 0.95


def test_arrow_nanosecond_timestamps(customers):
    X, y = customers
    assert_allclose(
        fitted_proba(X.astype({"joined": "timestamp[ns][pyarrow]"}), y), fitted_proba(X, y)
    )


def test_an_ignored_column_is_named():
    with pytest.warns(UserWarning, match="Column 'note' is ignored"):
        make("mlp").fit(
            pd.DataFrame({"note": [f"call back {n}" for n in range(100)]}), np.arange(100) % 2
        )


@pytest.mark.parametrize("spell", ["{:06}".format, "{}".format, "19{:04}".format])
@pytest.mark.parametrize("n_values", [300, 9000])
def test_digits_as_text_keep_their_order(spell, n_values, rng):
    values = rng.integers(0, n_values, 1500)
    X, y = pd.DataFrame({"a": [spell(value) for value in values]}), values > n_values / 3
    with warnings.catch_warnings(action="error"):
        model = make("mlp").fit(X[:1000], y[:1000])
        assert model.score(X[1000:], y[1000:]) > 0.97


@pytest.mark.parametrize("kind", ["exact", "mlp"])
def test_dicts_are_matched_by_name(kind, customers):
    X, y = customers
    X = X if kind == "mlp" else X[["income", "active"]]
    rows = [{k: v for k, v in reversed(row.items()) if pd.notna(v)} for row in X.to_dict("records")]
    model = make(kind, max_iter=30).fit(X, y)
    assert_allclose(model.predict_proba(rows), model.predict_proba(X), atol=1e-9)
    refitted = make(kind, max_iter=30).fit(X.to_dict("records"), y)
    assert_allclose(refitted.predict_proba(X), model.predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match="incme"):
        model.predict([{"incme": 1.0, "active": True}])


@pytest.mark.parametrize("kind", ["exact", "mlp"])
def test_a_partly_sparse_frame_stays_sparse(kind, rng):
    raw = pd.DataFrame({"k": rng.integers(0, 2000, 1500).astype(str), "x": rng.normal(size=1500)})
    X, y = pd.get_dummies(raw, sparse=True), raw["x"] > 0
    X = X.assign(shop=rng.integers(0, 200, 1500)).astype(
        {"shop": "category" if kind == "mlp" else int}
    )
    dense = pd.DataFrame(X.iloc[:, :-1].to_numpy(float), columns=X.columns[:-1]).join(X["shop"])
    model = make(kind, **({"max_iter": 1} if kind == "mlp" else {}))
    expected = model.fit(dense, y).predict_proba(dense)
    assert not sp.issparse(model._read(dense))
    assert sp.issparse(model.fit(X, y)._read(X))
    assert_allclose(model.predict_proba(X), expected, atol=1e-3)


def test_mostly_unknown_cells_are_named_at_predict(customers):
    X, y = customers
    model = make("mlp", max_iter=1).fit(X.assign(late=None), y)
    with warnings.catch_warnings(action="error"):
        model.predict(X.assign(late=None, plan=X["plan"].where(X.index % 3 > 0, "new")))
        model.predict(X.assign(late=None, plan=None))
    for name, other in [("plan", {"plan": "plan: " + X["plan"]}), ("late", {"late": "text"})]:
        with pytest.warns(UserWarning, match=f"Most cells of column '{name}'"):
            model.predict(X.assign(**{"late": None} | other))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_row_of_zeros_has_no_date():
    """MAPIE tells that a model is fitted by predicting one."""
    X = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=60), "x": np.arange(60) % 7})
    model = make("mlp", max_iter=2).fit(X, X["x"] > 3)
    expected = model.predict_proba(pd.DataFrame({"when": [pd.NaT], "x": [0]}))
    assert_allclose(model.predict_proba(np.zeros((1, 2))), expected)
