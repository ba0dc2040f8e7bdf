"""Forks, joblib's backends, read-only memory and memory limits."""

import subprocess
import sys
import tracemalloc

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose

from sktorch_tab import LogisticRegression
from sktorch_tab._data import memory

from .helpers import every_model, linear_data, make

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, or reads /proc")


@on_linux
def test_forked_workers_and_an_address_space_limit():
    script = """
import multiprocessing, pickle, resource, joblib, pytest
from tests.helpers import *
from sktorch_tab import BatchedGridSearchCV
from sktorch_tab._columns import hashing

torch.set_num_threads(2)
X, y = linear_data(9000, 40)
short = {"max_iter": 2, "batch_size": 999}
models = [make(kind, **{} if kind == "exact" else short) for kind in MODELS]
expected = [model.fit(X, y).predict_proba(X) for model in models]

def serve():
    for model, proba in zip(models, expected):
        np.testing.assert_allclose(model.predict_proba(X), proba, atol=1e-5)
        np.testing.assert_allclose(clone(model).fit(X, y).predict_proba(X), proba, atol=1e-3)
        pickle.dumps(model)
        model.predict(torch.tensor(X).bfloat16())

# MKL's batched LU failed on a layer of this width, once the threads had been set.
MLPClassifier(max_iter=1).fit(*linear_data(3000, 60))

worker = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
worker.start()
worker.join(60)
assert worker.exitcode == 0

def private_bytes():
    [line] = [line for line in open("/proc/self/status") if line.startswith("RssAnon")]
    return 1000 * int(line.split()[1])

# Hashing must not fragment the heap.
many = np.broadcast_to(X[0], (2_000_000, 40))
before = private_bytes()
hashes = hashing.hash_rows(many)
assert private_bytes() - before < many.nbytes / 8

with joblib.parallel_config("multiprocessing"):
    search = BatchedGridSearchCV(models[2], {"lr": [0.01, 0.1]}, n_jobs=2, cv=2)
    assert search.fit(X, y).best_score_ > 0.7

mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 10**9, resource.RLIM_INFINITY))
with pytest.raises(MemoryError, match="needs about [2-9].. GB .* which has (1.0|0.9) GB"):
    MLPClassifier((3000, 3000)).fit(X[:100], y[:100])
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=150)


@on_linux
@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/pod/app", {"pod/app/memory.max": "max", "pod/memory.max": "5000"}),
        ("0::/", {"memory.max": "5000"}),
        ("4:memory:/seen/from/outside", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_a_containers_limit_counts(line, files, tmp_path, monkeypatch):
    for name, text in {"cgroup": f"2:cpu:/other\n{line}", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "PROC", tmp_path)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_container_limit", memory._container_limit.__wrapped__)
    assert memory.usable_memory(torch.device("cpu")) == 5000


@every_model
def test_the_module_of_a_memory_mapped_model_can_be_changed(kind, tmp_path):
    X, y = linear_data()
    joblib.dump(make(kind, max_iter=9).fit(X, y), tmp_path / "model")
    model = joblib.load(tmp_path / "model", mmap_mode="r")
    for parameter in model.module_.parameters():
        parameter.detach().zero_()
    assert_allclose(model.predict_proba(X), 0.5)
    assert joblib.load(tmp_path / "model").score(X, y) > 0.7


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_a_large_sparse_matrix_is_read_in_place(index_type, rng):
    n_rows, n_stored = 50_000, 160
    columns = 40 * np.arange(n_stored) + rng.integers(0, 40, (n_rows, n_stored))
    X = sp.csr_matrix((rng.random(columns.size), columns.ravel(), np.arange(n_rows + 1) * n_stored))
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    y = X @ rng.normal(size=X.shape[1]) > 0
    tracemalloc.start()
    model = LogisticRegression(C=0.01).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * (X.data.nbytes + X.indices.nbytes)
    assert model.score(X, y) > 0.8


def test_sparse_indices_that_are_a_strided_view(rng):
    X = sp.random_array((8000, 1100), density=0.02, format="csr", rng=rng)
    y = X @ rng.normal(size=1100) > 0
    strided = sp.csr_array((X.data, np.c_[X.indices, X.indices][:, 0], X.indptr), X.shape)
    assert_allclose(*(LogisticRegression(max_iter=30).fit(x, y).coef_ for x in (strided, X)))
