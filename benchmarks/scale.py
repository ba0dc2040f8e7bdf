"""Time and memory as data grows: in memory, from a file, and on a cluster. Needs Linux."""

import multiprocessing
import re
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from sktorch_tab import LogisticRegression, MLPClassifier

from .harness import Table, best_time
from .peers import Problem


def make_rows(n_rows, n_columns, seed=0, dtype=np.float64):
    """Correlated columns, made without a second copy."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns), dtype)
    X += rng.standard_normal((n_rows, 1), dtype)
    coef = np.random.default_rng(0).standard_normal(n_columns, dtype) * 2 / n_columns**0.5
    return X, (X @ coef + rng.logistic(size=n_rows) > 0).astype(np.int64)


def _private_bytes():
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _watch(call):
    """Seconds, and private bytes before and at their peak."""
    samples, done = [_private_bytes()], threading.Event()

    def sample():
        while not done.wait(0.002):
            samples.append(_private_bytes())

    threading.Thread(target=sample).start()
    seconds = best_time(call, budget=0)[0]
    done.set()
    return seconds, samples[0], max(samples)


def _in_a_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def growth():
    table = Table("Default fits of 30 columns", "Rows", "Logistic, s", "MLP, s", "MLP, µs per row")
    for n_rows in (10_000, 100_000, 1_000_000):
        X, y = make_rows(n_rows, 30)
        logistic, mlp = (
            best_time(partial(m.fit, X, y))[0] for m in (LogisticRegression(), MLPClassifier())
        )
        table.add(f"{n_rows:,}", logistic, mlp, 1e6 * mlp / n_rows)


def _fit_memory(dtype, parameters):
    X, y = make_rows(1_000_000, 100, dtype=dtype)
    LogisticRegression(**parameters).fit(X[:5000], y[:5000])
    seconds, before, peak = _watch(partial(LogisticRegression(**parameters).fit, X, y))
    return seconds, (peak - before) / X.nbytes


def memory():
    table = Table(
        "Extra peak memory of a fit on 1M x 100", "Data", "Penalty", "Fit, s", "Share of X"
    )
    for dtype in (np.float64, np.float32):
        for penalty, parameters in (("L2", {}), ("L1", {"l1_ratio": 1})):
            table.add(dtype.__name__, penalty, *_in_a_new_process(_fit_memory, dtype, parameters))


def _fit_file(model, folder, n_rows):
    X, y = (np.load(Path(folder) / name, mmap_mode="r")[:n_rows] for name in ("X.npy", "y.npy"))
    fit, predict = _watch(partial(model.fit, X, y)), _watch(partial(model.predict_proba, X))
    return X.nbytes / 1e9, fit[0], predict[0], max(fit[2], predict[2]) / 1e9


def memmap(n_rows=5_000_000, part=100_000):
    table = Table(
        "A memory map of 100 columns",
        "Model",
        "File, GB",
        "Fit, s",
        "Predict, s",
        "Peak private, GB",
    )
    models = {
        "Logistic": LogisticRegression(),
        "MLP, 64 units, 1 epoch": MLPClassifier(64, max_iter=1, embedding=None),
    }
    with tempfile.TemporaryDirectory() as folder:
        X = np.lib.format.open_memmap(f"{folder}/X.npy", "w+", np.float64, (n_rows, 100))
        y = np.lib.format.open_memmap(f"{folder}/y.npy", "w+", np.int64, (n_rows,))
        for start in range(0, n_rows, part):
            X[start : start + part], y[start : start + part] = make_rows(part, 100, seed=start)
        X.flush()
        for name, model in models.items():
            for rows in (n_rows // 10, n_rows):
                table.add(name, *_in_a_new_process(_fit_file, model, folder, rows))


def cluster(n_rows=2_000_000):
    import dask.array as da
    from dask_ml.linear_model import LogisticRegression as DaskML
    from distributed import Client, LocalCluster, wait

    problem = Problem(*make_rows(n_rows, 50))
    local, model = best_time(partial(LogisticRegression().fit, problem.X, problem.y))
    optimum = problem.objective(LogisticRegression(tol=1e-7).fit(problem.X, problem.y))
    table = Table("2M x 50 on two worker processes", "Fit", "Seconds", "Gap", "Over in-memory")

    def report(name, seconds, fitted):
        table.add(
            name, seconds, f"{max(problem.objective(fitted) / optimum - 1, 0):.0e}", seconds / local
        )

    report("Ours, in memory", local, model)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as workers, Client(workers) as client:
        X, y = (
            da.concatenate([
                da.from_delayed(future, part.shape, part.dtype)
                for part in np.split(array, 8)
                for future in [client.scatter(part)]
            ]).persist()
            for array in (problem.X, problem.y)
        )  # fmt: skip
        wait([X, y])
        report(
            "Ours, on Dask", *best_time(partial(LogisticRegression().fit, X, y), budget=8, most=4)
        )
        for solver in ("lbfgs", "newton"):
            try:
                report(
                    f"dask-ml, {solver}",
                    *best_time(partial(DaskML(solver=solver).fit, X, y), budget=0),
                )
            except Exception as error:
                table.add(f"dask-ml, {solver}", f"fails: {error!r:.80}", "", "")
