import os
import signal
import time
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from sktorch_tab import BatchedGridSearchCV, LogisticRegression
from sktorch_tab._data.dask_rows import DaskRows

from .helpers import every_model, linear_data, make, objective

pytestmark = pytest.mark.xdist_group("cluster")
# Empty, uneven, and (with sorted labels) of one class.
CHUNKS = (0, 50, 2000, 0, 1, 3949)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


def sorted_data(n_classes=2):
    X, y = linear_data(sum(CHUNKS), 8, n_classes)
    order = np.argsort(y, kind="stable")
    return X[order] * 10.0 ** np.arange(-3, 5), y[order]


def partitioned(*arrays):
    return [da.from_array(array, (CHUNKS, *array.shape[1:])) for array in arrays]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_result_is_that_of_the_in_memory_fit(client, n_classes, l1_ratio, rng):
    X, y = sorted_data(n_classes)
    weights = rng.uniform(0, 2, len(y)) * (np.arange(len(y)) >= 50)
    local = LogisticRegression(l1_ratio=l1_ratio, tol=1e-8).fit(X, y, weights)
    remote = LogisticRegression(l1_ratio=l1_ratio).fit(*partitioned(X, y, weights))
    values = [objective(model, X, y, 1, l1_ratio, weights) for model in (remote, local)]
    assert values[0] == pytest.approx(values[1], rel=1e-6)
    assert values[0] / values[1] - 1 <= remote.dual_gap_ <= 1e-7
    assert_array_equal(remote.coef_[:, 0] == 0, local.coef_[:, 0] == 0)


def test_a_frame_from_parquet_with_a_timestamp_and_class_weights(client, tmp_path):
    X, y = sorted_data()
    frame = (
        pd.DataFrame(X).add_prefix("c").assign(c5=X[:, 5] + 1.7e9, label=np.array(["n", "y"])[y])
    )
    dd.from_pandas(frame, npartitions=5).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    model = LogisticRegression(class_weight="balanced", tol=1e-8)
    features, labels = frame.drop(columns="label"), frame["label"]
    expected = model.fit(features, labels).predict_proba(features)
    model.fit(lazy.drop(columns="label"), lazy["label"])
    assert_allclose(
        clone(model).fit(lazy[list(features)], labels.to_numpy(), 1.0).coef_, model.coef_
    )
    assert model.feature_names_in_.tolist() == list(features)
    assert_allclose(model.predict_proba(lazy.drop(columns="label")).compute(), expected, atol=1e-6)
    assert model.score(lazy.drop(columns="label"), lazy["label"]) == model.score(features, labels)
    with pytest.raises(ValueError, match="same order"):
        model.predict(lazy[list(features)[::-1]])


@pytest.mark.parametrize("form", ["column chunks", "local labels", "sparse", "many"])
def test_other_layouts(client, form):
    X, y = linear_data(1000)
    lazy = {
        "column chunks": (da.from_array(X, (300, 2)), da.from_array(y, 450)),
        "local labels": (da.from_array(X, (300, 5)), y),
        "sparse": (da.from_array(X, (300, 5)).map_blocks(sp.csr_matrix), y),
        "many": (da.from_array(X, (25, 5)), y),
    }[form]
    assert_allclose(
        LogisticRegression().fit(*lazy).coef_, LogisticRegression().fit(X, y).coef_, atol=1e-8
    )


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_bad_partitions_are_named(client):
    X, y = sorted_data()
    with pytest.raises(ValueError, match="only one class"):
        LogisticRegression().fit(*partitioned(X, 0 * y))
    X[4000, 3] = np.nan
    with pytest.raises(ValueError, match="NaN, in column 3"):
        LogisticRegression().fit(*partitioned(X, y))


def table_of(n_rows=2000):
    X, y = linear_data(n_rows, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    return frame.assign(y=y, w=1 + y + X[:, 0] ** 2, key=np.arange(n_rows) % 97)


SHUFFLES = {
    "set_index": lambda table: table.set_index("key"),
    "shuffle": lambda table: table.shuffle("key", ignore_index=True),
    "merge": lambda table: table.merge(table[["a"]], on="a"),
}


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_after_a_shuffle_rows_match_or_are_refused(client, shuffle, method):
    table, features = table_of(), list("abc")
    expected = LogisticRegression().fit(table[features], table["y"], table["w"])
    scheduler = client if method == "p2p" else "threads"
    with dask.config.set({"dataframe.shuffle.method": method, "scheduler": scheduler}):
        plain = dd.from_pandas(table, npartitions=4)
        lazy = SHUFFLES[shuffle](plain)
        data = lazy[features], lazy["y"], lazy["w"]
        score = expected.score(table[features], table["y"], table["w"])
        assert expected.score(*data) == pytest.approx(score)
        if shuffle == "set_index":
            assert_allclose(LogisticRegression().fit(*data).coef_, expected.coef_, atol=1e-3)
        for y in (table["y"], table["y"].to_numpy(), plain["y"]):
            for call in (LogisticRegression().fit, expected.score):
                with pytest.raises(ValueError, match=r"same shuffle.*persist"):
                    call(lazy[features], y)


@pytest.mark.parametrize("method", ["disk", "p2p"])
@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_lazy_predictions_need_rows_in_a_repeatable_order(client, method):
    table, features = table_of(), list("abc")
    model = LogisticRegression().fit(table[features], table["y"])
    scheduler = client if method == "p2p" else "threads"
    with dask.config.set({"dataframe.shuffle.method": method, "scheduler": scheduler}):
        X = dd.from_pandas(table, npartitions=4).shuffle("key")[features]
        with pytest.raises(ValueError, match=r"shuffle.*persist"):
            model.predict(X)
        scored = X.map_partitions(lambda rows: rows.assign(p=model.predict(rows))).compute()
        assert_array_equal(scored["p"], model.predict(scored[features]))
        X = X.persist()
        assert_array_equal(model.predict(X).compute(), model.predict(X.compute()))


def test_other_operations_that_move_rows(client):
    table, model = table_of(), LogisticRegression()
    lookup = dd.from_pandas(pd.DataFrame({"key": range(97)}), npartitions=2)
    whole, parts = (dd.from_pandas(table, npartitions=n) for n in (1, 4))
    for lazy in (
        whole.sort_values("key"),
        whole.set_index("key"),
        parts.merge(lookup, broadcast=True),
        lookup.repartition(npartitions=1).merge(parts),
        whole.shuffle("key", npartitions=3),
    ):
        assert model.fit(lazy[list("abc")], lazy["y"]).score(table[list("abc")], table["y"]) > 0.7
        with pytest.raises(ValueError, match="same shuffle"):
            model.fit(lazy[list("abc")], table["y"].to_numpy())


def assert_rows_match(X, y, table):
    """`score` pairs rows as `fit` does, in one pass."""
    local = table[list("abc")].to_numpy() if isinstance(X, da.Array) else table[list("abc")]
    model = LogisticRegression().fit(local, table["y"])
    assert model.score(X, y) == pytest.approx(model.score(local, table["y"]))


def arrays_of(frame):
    return [frame[columns].to_dask_array(lengths=True) for columns in (list("abc"), "y")]


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("method", ["disk", "p2p"])
@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_persisting_does_not_hide_a_shuffle(client, shuffle, method):
    table, features = table_of(), list("abc")
    scheduler = client if method == "p2p" else "threads"
    with dask.config.set({"dataframe.shuffle.method": method, "scheduler": scheduler}):
        lazy = SHUFFLES[shuffle](dd.from_pandas(table, npartitions=4))
        X, y = arrays_of(lazy)
        pieces = lazy[features].to_delayed()
        blocks = [da.from_delayed(piece.values, (np.nan, 3), float) for piece in pieces]
        with pytest.raises(ValueError, match=r"same shuffle.*one Dask DataFrame"):
            LogisticRegression().fit(da.concatenate(blocks), table["y"].to_numpy())
        for pair in [
            (X.persist(), y.persist()),
            ((1 * X).rechunk(500).persist(), (1 * y).rechunk(500).persist()),
            (X.persist(), table["y"].to_numpy()),
            (lazy[features].persist(), lazy["y"].persist()),
            (lazy.persist()[features], table["y"].to_numpy()),
        ]:
            # A warning that is an error stops the fit, as an index that shows the fault does.
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*hides its order")
                with pytest.raises(
                    (UserWarning, ValueError), match=r"persisted.*one Dask DataFrame"
                ):
                    LogisticRegression().fit(*pair)
        frame, array = lazy.persist(), lazy[[*features, "y"]].to_dask_array(lengths=True).persist()
        assert_rows_match(frame[features], frame["y"], table)
        assert_rows_match(*arrays_of(frame), table)
        assert_rows_match(array[:, :-1], array[:, -1], table)


@pytest.mark.parametrize(
    "rows", [np.random.default_rng(0).permutation(2000), slice(None, None, -1)]
)
def test_local_values_beside_a_frame_that_dask_has_sorted(client, rows):
    table = table_of().iloc[rows]
    X, y, model = table[list("abc")], table["y"], LogisticRegression()
    lazy_X, lazy_y = (dd.from_pandas(each, npartitions=3) for each in (X, y))
    unsorted = dd.from_pandas(X, npartitions=3, sort=False)
    for values in (y, y.to_numpy(), y.reset_index(drop=True), da.from_array(y.to_numpy(), 667)):
        for data in [(lazy_X, values), (lazy_X.reset_index(drop=True), values)]:
            with pytest.raises(ValueError, match="sort=False"):
                model.fit(*data)
    with pytest.raises(ValueError, match=r"X and sample_weight.*sort=False"):
        model.fit(lazy_X, lazy_y, table["w"].to_numpy())
    for hidden in (lazy_X.persist(), lazy_X.to_dask_array(lengths=True)):
        with pytest.warns(UserWarning, match="hides its order"):
            model.fit(hidden, y.to_numpy())
    with pytest.raises(ValueError, match="same index in another order"):
        model.fit(unsorted, y.sort_index())
    for data in [(unsorted, y), (unsorted, y.to_numpy()), (lazy_X, lazy_y)]:
        assert_rows_match(*data, table)


@pytest.mark.parametrize("source", ["pandas", "csv", "parquet", "delayed"])
def test_rows_that_have_not_moved_are_paired_by_position(client, source, tmp_path):
    table, features = table_of().set_axis(pd.date_range("2020", periods=2000)), list("abc")
    lazy, y = dd.from_pandas(table, npartitions=10), table["y"].to_numpy()
    if source == "csv":
        lazy = dd.read_csv(lazy.to_csv(tmp_path / "*.csv", index=False))
    elif source == "parquet":
        lazy.to_parquet(tmp_path)
        lazy = dd.read_parquet(tmp_path)
    elif source == "delayed":
        load = dask.delayed(lambda start: table[start : start + 200])
        lazy = dd.from_delayed([load(start) for start in range(0, len(table), 200)])
    X = lazy[features]
    for data in [
        (X, y),
        (X + 0 * X.mean(), y),
        (X.dropna().repartition(npartitions=3), y),
        (dd.concat([X.partitions[:4], X.partitions[4:]]), y),
    ]:
        assert_rows_match(*data, table)
    if source != "parquet":  # whose partitions Dask merges when it makes an array
        assert_rows_match(X.values, lazy["y"], table)
        assert_rows_match(*arrays_of(lazy), table)


def test_arrays_that_were_persisted_together_still_fit(client):
    table = table_of()
    X, y = dask.persist(*(1 * da.from_array(table[c].to_numpy(), 500) for c in (list("abc"), "y")))
    with pytest.warns(UserWarning, match="paired by position"):
        assert_rows_match(X, y, table)


def test_frames_that_were_persisted_apart_are_paired_by_a_unique_index(client):
    table = table_of()
    lazy = dd.from_pandas(table, npartitions=4) * 1
    X, y = lazy[list("abc")].persist(), lazy["y"].persist()
    assert_rows_match(X, y, table)
    assert_rows_match(X, table["y"], table)


@pytest.mark.parametrize(
    "step",
    [
        lambda frame: frame,
        lambda frame: frame.persist(),
        lambda frame: frame.shuffle("key", shuffle_method="tasks"),
    ],
)
def test_blocks_that_read_csv_has_mislabelled(client, tmp_path, step):
    table, features = table_of()[[*"abcy", "key"]], list("abc")
    files = [tmp_path / "0.csv", tmp_path / "1.csv"]
    table[:1000].to_csv(files[0], index=False)
    table[1000:][[*"bacy", "key"]].to_csv(files[1], index=False)
    lazy = step(dd.read_csv(files, blocksize=20_000))
    model = LogisticRegression().fit(table[features], table["y"])
    for call in (clone(model).fit, model.score, lambda X, y: model.predict(X).compute()):
        with pytest.raises(ValueError, match=r"read_csv.*dd\.concat"):
            call(lazy[features], lazy["y"])
    lazy = step(dd.concat([dd.read_csv(file, blocksize=20_000) for file in files]))
    assert_rows_match(lazy[features], lazy["y"], table)


def test_files_whose_columns_differ_in_order(client, tmp_path):
    table = table_of()[list("abcy")]
    table[:1000].to_csv(tmp_path / "0.csv", index=False)
    table[1000:][list("ybac")].to_csv(tmp_path / "1.csv", index=False)
    lazy, y = dd.read_csv(tmp_path / "*.csv"), table.pop("y")
    model = LogisticRegression().fit(lazy.drop(columns="y"), lazy["y"])
    assert_allclose(model.coef_, LogisticRegression().fit(table, y).coef_, atol=1e-3)
    assert_array_equal(model.predict(lazy.drop(columns="y")).compute(), model.predict(table))


def _never(block):
    raise AssertionError("The data was computed.")


@every_model
def test_predictions_are_lazy(client, kind):
    X, y = sorted_data(3)
    model, [lazy] = make(kind, max_iter=9).fit(X[::10], y[::10].astype(str)), partitioned(X)
    assert model.predict(lazy.map_blocks(_never, meta=X[:0])).shape == (len(y),)
    assert_array_equal(model.predict(lazy).compute(), model.predict(X))
    for method in (model.predict_proba, model.predict_log_proba, model.decision_function):
        # A user's module runs in float32.
        assert_allclose(method(lazy).compute(), method(X), atol=1e-5 if kind == "module" else 1e-9)


@pytest.mark.parametrize(("kind", "remedy"), [("mlp", "partial_fit"), ("gradient", "exact solver")])
def test_gradient_training_never_gathers(kind, remedy):
    X, y = partitioned(*sorted_data())
    with pytest.raises(TypeError, match=remedy):
        make(kind).fit(X.map_blocks(_never, meta=np.empty((0, 0))), y)


@pytest.mark.parametrize("search", [GridSearchCV, BatchedGridSearchCV])
def test_searches_spread_over_the_cluster(client, search):
    X, y = linear_data()
    grid = {"lr": [0.003, 0.03], "weight_decay": [0, 0.1]}
    arguments = {
        "estimator": make("mlp", max_iter=3),
        "param_grid": grid,
        "scoring": "neg_log_loss",
        "cv": 2,
    }
    expected = GridSearchCV(**arguments).fit(X, y).cv_results_["mean_test_score"]
    before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    with joblib.parallel_config("dask"):
        scores = search(**arguments, n_jobs=-1).fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(scores, expected, atol=1e-5)
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > before


def test_a_killed_worker_changes_nothing(client, monkeypatch):
    lazy, passes, add_up = partitioned(*sorted_data(3)), [], DaskRows.sum
    expected = LogisticRegression().fit(*lazy).coef_

    def kill_a_worker_at_the_third_pass(rows, *args):
        passes.append(None)
        if len(passes) == 3:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
            time.sleep(0.1)
        return add_up(rows, *args)

    monkeypatch.setattr(DaskRows, "sum", kill_a_worker_at_the_third_pass)
    assert_array_equal(LogisticRegression().fit(*lazy).coef_, expected)
    assert len(passes) > 3
    client.wait_for_workers(2)
