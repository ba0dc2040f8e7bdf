"""Input in every form that users hold it, and input that must be refused."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import NotFittedError

from sktorch_tab import LogisticRegression, MLPClassifier

from .helpers import PLAIN, TEXTBOOK, every_model, linear_data, make, objective, trained_models


@pytest.fixture(scope="module")
def whole_numbers():
    """Values that every dtype holds exactly, with a column that is mostly zero."""
    X, y = linear_data(120, 4)
    X = np.round(3 * X)
    X[:, 3] *= X[:, 3] > 1
    return X, y


def _memmap(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def _messy_csr(X):
    """Each value in two halves, with the columns of a row in reverse order."""
    n_rows, n_columns = X.shape
    columns = np.tile(np.arange(n_columns)[::-1], 2 * n_rows)
    halves = np.tile(X[:, ::-1] / 2, 2).ravel()
    return sp.csr_matrix((halves, columns, np.arange(n_rows + 1) * 2 * n_columns), X.shape)


FORMS = {
    "float16": lambda X: X.astype(np.float16),
    "longdouble": lambda X: X.astype(np.longdouble),
    "int8": lambda X: X.astype(np.int8),
    "object": lambda X: X.astype(object),
    "list": lambda X: X.tolist(),
    "fortran": np.asfortranarray,
    "negative strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "big-endian": lambda X: X.astype(">f8"),
    "memmap": None,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "arrow": lambda X: pd.DataFrame(X).astype("float64[pyarrow]"),
    "pandas sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "polars": pl.DataFrame,
    "arrow table": lambda X: pl.DataFrame(X).to_arrow(),
    "tensor": lambda X: torch.tensor(X, requires_grad=True),
    "sparse tensor": lambda X: torch.tensor(X).to_sparse(),
    "messy csr": _messy_csr,
    **{name: getattr(sp, f"{name}_array") for name in ("csr", "csc", "coo", "lil", "dok", "bsr")},
}


@every_model
@pytest.mark.parametrize("form", FORMS)
def test_any_container_gives_the_same_model(kind, form, whole_numbers, tmp_path):
    X, y = whole_numbers
    given = _memmap(X, tmp_path) if form == "memmap" else FORMS[form](X)
    expected = make(kind).fit(X, y).predict_proba(X)
    assert_allclose(make(kind).fit(given, y).predict_proba(given), expected, atol=1e-5)


@every_model
def test_bool_and_float32_input(kind, whole_numbers):
    X, y = whole_numbers
    for given in (X > 0, X.astype(np.float32)):
        expected = make(kind).fit(given.astype(float), y).predict_proba(given.astype(float))
        assert_allclose(make(kind).fit(given, y).predict_proba(given), expected, atol=1e-5)


@every_model
def test_input_is_not_modified(kind, whole_numbers):
    X, y = whole_numbers
    given = [X + 100, y.copy(), np.arange(len(y), dtype=float), _messy_csr(X)]
    before = copy.deepcopy(given)
    for features in (given[0], given[3]):
        make(kind, class_weight="balanced").fit(features, given[1], given[2]).predict(features)
    for now, then in zip(
        [*given[:3], given[3].data, given[3].indices],
        [*before[:3], before[3].data, before[3].indices],
    ):
        assert_array_equal(now, then)


LABELS = {
    "strings": lambda y: np.array(["no", "yes"])[y],
    "string series": lambda y: pd.Series(np.array(["no", "yes"])[y]),
    "bools": lambda y: y == 1,
    "nullable bools": lambda y: pd.Series(y == 1, dtype="boolean"),
    "categorical": lambda y: pd.Series(pd.Categorical.from_codes(1 - y, ["b", "a", "unused"])),
    "one and two": lambda y: y + 1,
    "five and seven": lambda y: 5.0 + 2 * y,
    "polars": lambda y: pl.Series(np.array(["no", "yes"])[y]),
    "tensor": torch.tensor,
}


@every_model
@pytest.mark.parametrize("form", LABELS)
def test_any_labels_come_back(kind, form, whole_numbers):
    X, y = whole_numbers
    labels = LABELS[form](y)
    by_code = {code: label for code, label in zip(y, np.asarray(labels).tolist())}
    expected = [by_code[code] for code in make(kind).fit(X, y).predict(X)]
    assert make(kind).fit(X, labels).predict(X).tolist() == expected


@every_model
def test_labels_as_a_column(kind, whole_numbers):
    X, y = whole_numbers
    with pytest.warns(UserWarning, match="column-vector"):
        model = make(kind).fit(X, y[:, None])
    assert_array_equal(model.predict(X), make(kind).fit(X, y).predict(X))


def test_a_class_of_one_row_is_trained_on_under_early_stopping():
    X, y = linear_data()
    X[0], y[0] = 9, 2
    model = MLPClassifier(early_stopping=True, n_iter_no_change=100, random_state=0).fit(X, y)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.predict_proba(X[:1])[0, 2] > 10 * np.median(model.predict_proba(X)[:, 2])


def test_raw_breast_cancer_reaches_the_optimum():
    X, y = load_breast_cancer(return_X_y=True)
    assert objective(LogisticRegression().fit(X, y), X, y) == pytest.approx(53.7946, abs=1e-4)


@every_model
@pytest.mark.parametrize("n_rows", [600, 9000])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_timestamp_carries_the_signal(kind, n_rows, container, rng):
    signal = rng.uniform(-1000, 1000, n_rows)
    X = np.c_[1.7e9 + signal, 1e9 * rng.normal(size=n_rows), 1e-6 * rng.normal(size=n_rows)]
    y = signal + 50 * rng.logistic(size=n_rows) > 0
    model = make(kind).fit(container(X), y)
    assert np.mean(model.predict(container(X)) == (signal > 0)) > 0.95


def test_a_timestamp_in_float32(rng):
    X = (1.7e9 + rng.uniform(-1e4, 1e4, (500, 1))).astype(np.float32)
    y = X[:, 0] - 1.7e9 + 1000 * rng.logistic(size=500) > 0
    expected = (
        LogisticRegression().fit(X - np.float64(1.7e9), y).predict_proba(X - np.float64(1.7e9))
    )
    assert_allclose(LogisticRegression().fit(X, y).predict_proba(X), expected, atol=1e-6)


@every_model
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", ["constant and duplicate", "separable", "wide"])
def test_degenerate_columns(kind, case):
    X, y = linear_data(40, 200) if case == "wide" else linear_data()
    if case == "constant and duplicate":
        X = np.c_[X, X[:, 0], np.full(len(X), 0.1), np.zeros(len(X))]
    if case == "separable":
        y = X[:, 0] > 0
    model = make(kind).fit(X, y)
    assert np.isfinite(model.predict_log_proba(X)).all()
    assert model.score(X, y) > 0.75


@pytest.mark.filterwarnings("error")
def test_separable_classes_without_a_penalty():
    X, _ = linear_data()
    model = LogisticRegression(penalty=None).fit(X, X[:, 0] > 0)
    assert np.isfinite(model.coef_).all()
    assert model.score(X, X[:, 0] > 0) == 1
    assert model.dual_gap_ == 1


@every_model
def test_one_in_a_thousand(kind, rng):
    X = rng.normal(size=(20_000, 4))
    y = np.arange(len(X)) % 1000 == 0
    model = make(kind) if kind == "exact" else make(kind, batch_size="auto", max_iter=10)
    assert model.fit(X, y).predict_proba(X)[:, 1].mean() == pytest.approx(0.001, rel=0.4)


FULL_BATCH = {
    "exact": {},
    "gradient": {"batch_size": -1, "solver": "sgd"},
    "mlp": {"batch_size": -1, "early_stopping": False, "dropout": 0},
    "module": {"batch_size": -1, **PLAIN["module"]},
}


@every_model
def test_weight_k_is_k_copies(kind, rng):
    X, y = linear_data(n_classes=3)
    counts = rng.integers(0, 4, len(y))
    X[counts == 0] = 1e30  # dropped rows must stay out of the scaling too
    copies = make(kind, **FULL_BATCH[kind]).fit(X.repeat(counts, 0), y.repeat(counts))
    weighted = make(kind, **FULL_BATCH[kind]).fit(X, y, counts)
    kept = X[counts > 0]
    assert_allclose(weighted.predict_proba(kept), copies.predict_proba(kept), atol=1e-4)


@trained_models
def test_rows_of_zero_weight_are_dropped_from_the_batches(kind):
    X, y = linear_data()
    kept = np.arange(len(y)) >= 100
    expected = make(kind).fit(X[kept], y[kept]).predict_proba(X)
    assert_allclose(make(kind).fit(X, y, kept).predict_proba(X), expected, atol=1e-6)


@every_model
@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_the_unit_of_the_weights_does_not_matter(kind, unit, rng):
    X, y = linear_data()
    weights = rng.integers(1, 4, len(y)).astype(float)
    expected = make(kind, weight_decay=0.01).fit(X, y, weights).predict_proba(X)
    scaled = make(kind, weight_decay=0.01).fit(X, y, weights * unit)
    assert_allclose(scaled.predict_proba(X), expected, atol=1e-5)


def test_a_light_batch_counts_little():
    X, y, weights = np.zeros((2, 1)), [0, 1], [1, 99]
    model = LogisticRegression(solver="sgd", batch_size=1, momentum=0, max_iter=300, random_state=0)
    assert model.fit(X, y, weights).predict_proba(X)[0, 1] == pytest.approx(0.99, abs=2e-3)


def _with(array, index, value):
    array = array.astype(type(value))
    array[index] = value
    return array


BAD_INPUT = {
    "one class": lambda X, y: (X, 0 * y),
    "0 sample": lambda X, y: (X[:0], y[:0]),
    "infinity, in column 2": lambda X, y: (_with(X, (7, 2), np.inf), y),
    "continuous": lambda X, y: (X, X[:, 0]),
    "row IDs": lambda X, y: (X.repeat(10, 0), np.arange(10 * len(y))),
    "y contains NaN": lambda X, y: (X, _with(y, 3, np.nan)),
    "y contains NaN.": lambda X, y: (X, ["a", np.nan, "b"] * 100),
    "all text or all numbers": lambda X, y: (X, np.array(["a", 1] * 150, object)),
    "all text or all numbers,": lambda X, y: (X, ["1", 1, 2] * 100),
    "Negative values in sample_weight": lambda X, y: (X, y, y - 0.5),
    "sample_weight contains NaN": lambda X, y: (X, y, _with(y, 3, np.nan)),
    "only one class": lambda X, y: (X, y, y),
    "inconsistent numbers of samples": lambda X, y: (X, y[1:]),
}


@every_model
@pytest.mark.parametrize("cause", BAD_INPUT)
def test_bad_input_is_named(kind, cause):
    model = make(kind)
    with pytest.raises(ValueError, match=cause):
        model.fit(*BAD_INPUT[cause](*linear_data()))
    with pytest.raises(NotFittedError):
        model.predict(linear_data()[0])


@pytest.mark.parametrize("kind", ["exact", "gradient"])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.0, None], "NaN, in column 'bad'.*SimpleImputer"),
        (["1", "red"], "text in column 'bad'.*'red'.*OneHotEncoder"),
        (
            pd.to_datetime(["2020-01-01", "2021-01-01"]).to_pydatetime().tolist(),
            "dates in column 'bad'",
        ),
    ],
)
def test_logistic_regression_names_the_column_and_the_remedy(kind, frame, column, message):
    good, bad = (frame({"good": [0.0, 1.0], "bad": values}) for values in ([2.0, 3.0], column))
    with pytest.raises(ValueError, match=message):
        make(kind).fit(bad, [0, 1])
    with pytest.raises(ValueError, match=message):
        make(kind).fit(good, [0, 1]).predict(bad)


def test_nan_is_refused_in_a_column_whose_coefficient_is_zero():
    X, y = linear_data()
    model = LogisticRegression().fit(np.c_[X, 0 * y], y)
    for rows in (1, 300):
        with pytest.raises(ValueError, match="NaN, in column 5"):
            model.predict(np.c_[X, np.full(len(y), np.nan)][:rows])


@every_model
@pytest.mark.parametrize("labels", [list("abcde"), list(range(5))])
def test_reordered_or_missing_columns_are_an_error(kind, labels):
    X, y = linear_data()
    frame = pd.DataFrame(X, columns=labels)
    model = make(kind).fit(frame, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[labels[::-1]])
    with pytest.raises(ValueError, match=r"missing|has 4 features"):
        model.predict(frame[labels[1:]])
    with pytest.raises(ValueError, match=r"missing|same order"):
        model.predict(frame.set_axis([*labels[1:], 2 * labels[-1]], axis=1))


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(solver="sgd", lr=1e4, random_state=0),
        LogisticRegression(solver="sgd", lr=1e30, random_state=0),
        LogisticRegression(lr=1e6, random_state=0),
        MLPClassifier(solver="sgd", lr=100, random_state=0),
        MLPClassifier(lr=1e3, random_state=0),
        MLPClassifier(solver="sgd", lr=1e30, max_iter=1, batch_size=-1, **TEXTBOOK),
    ],
)
def test_divergence_names_lr(model):
    with pytest.raises(ValueError, match=r"diverged.*lr="):
        model.fit(*linear_data())


@every_model
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_extreme_logits(kind, n_classes):
    X, y = linear_data(n_classes=n_classes)
    model = make(kind, embedding=None) if kind == "mlp" else make(kind)
    model.fit(X, y)
    assert np.abs(model.decision_function(1e9 * X)).max() > 1e6
    assert_allclose(model.predict_proba(1e9 * X).sum(1), 1)
    assert np.isfinite(model.predict_log_proba(1e9 * X)).all()


@trained_models
@pytest.mark.parametrize("n_rows", [5, 33])
def test_every_row_is_trained_on_whatever_the_batch_size(kind, n_rows):
    """Each row has a column of its own, so it can be learned only from itself."""
    X, y = np.eye(n_rows), np.arange(n_rows) % 2
    assert make(kind, batch_size=32, max_iter=150, **PLAIN[kind]).fit(X, y).score(X, y) == 1


@trained_models
def test_a_chunk_with_one_class(kind):
    X, y = linear_data(n_classes=3)
    model = make(kind).partial_fit(X[y == 1], y[y == 1], classes=[0, 1, 2])
    assert model.predict_proba(X).shape == (len(X), 3)
    for _ in range(20):
        model.partial_fit(X, y)
    assert model.partial_fit(X[y == 2][:5], [2] * 5).classes_.tolist() == [0, 1, 2]
    assert model.score(X, y) > 0.7


@every_model
def test_a_refit_starts_afresh(kind):
    X, y = linear_data(n_columns=3, n_classes=3, seed=1)
    first, labels = linear_data()
    model = make(kind).fit(pd.DataFrame(first, columns=list("abcde")), labels).fit(X, y + 5)
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(model.predict_proba(X), make(kind).fit(X, y + 5).predict_proba(X))


@every_model
def test_one_row_alone_or_in_a_batch(kind):
    X, y = linear_data(n_classes=3)
    model = make(kind).fit(X, y)
    alone = np.concatenate([model.predict_proba(row[None]) for row in X[:20]])
    # A user's module runs in float32.
    assert_allclose(alone, model.predict_proba(X)[:20], rtol=1e-12, atol=1e-6 * (kind == "module"))


@every_model
def test_a_million_sparse_columns(kind, rng):
    y = np.arange(200) % 2
    columns = np.c_[y, np.sort(rng.integers(2, 10**6, (200, 5)))].ravel()
    X = sp.csr_array((np.ones(columns.size), columns, np.arange(201) * 6), (200, 10**6))
    options = {
        "exact": {},
        "gradient": {"max_iter": 3},
        "mlp": TEXTBOOK | {"hidden_layer_sizes": 4, "max_iter": 5, "lr": 0.1},
        "module": PLAIN["module"] | {"module__width": 4, "max_iter": 1, "lr": 0.1},
    }
    assert make(kind, **options[kind]).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("n_classes", [30, 100, 400])
def test_one_example_of_each_class_is_suspect_but_fits(n_classes, rng):
    X, y = rng.normal(size=(n_classes, 40)), np.arange(n_classes)
    with pytest.warns(UserWarning, match="looks like row IDs"):
        assert LogisticRegression().fit(X, y).score(X, y) == 1


@every_model
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16])
def test_a_column_that_is_always_one(kind, dtype, rng):
    X = np.c_[rng.random((300, 2)) < 0.5, np.ones(300)].astype(dtype)
    assert make(kind).fit(X, X[:, 0]).score(X, X[:, 0]) == 1


@pytest.mark.filterwarnings("error")
def test_thousands_of_classes(rng):
    centers = rng.normal(size=(2000, 12))
    y = np.arange(4000) % 2000
    X = centers[y] + 0.02 * rng.normal(size=(4000, 12))
    assert LogisticRegression(C=0.3).fit(X, y).score(X, y) > 0.9


def test_what_cannot_fit_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB"):
        MLPClassifier((10**6, 10**6)).fit(*linear_data())
    X = sp.eye_array(4000, 10**8, format="csr")
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB"):
        LogisticRegression().fit(X, np.arange(4000) % 2000)
