"""Both devices agree. Everything here is skipped without CUDA."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import EpochScoring, LRScheduler

from sktorch_tab import BatchedGridSearchCV, LogisticRegression
from sktorch_tab._data import device, rows
from sktorch_tab._training import feed

from .helpers import every_model, linear_data, make, needs_cuda, objective, trained_models

pytestmark = needs_cuda


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, lambda X: torch.tensor(X).cuda()])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_exact_solver(container, n_classes, l1_ratio):
    X, y = linear_data(50_000, 60, n_classes)
    on_cpu = LogisticRegression(l1_ratio=l1_ratio, device="cpu").fit(X, y)
    on_gpu = LogisticRegression(l1_ratio=l1_ratio, device="cuda").fit(container(X), y)
    assert on_gpu.device_.startswith("cuda")
    assert objective(on_gpu, X, y, 1, l1_ratio) == pytest.approx(
        objective(on_cpu, X, y, 1, l1_ratio), rel=1e-6
    )


@trained_models
@pytest.mark.parametrize(
    "callbacks", [None, [LRScheduler("StepLR", step_size=2), EpochScoring("f1_macro")]]
)
def test_training_with_dropout_schedules_weights_and_stopping(kind, callbacks, rng):
    X, y = linear_data(1000, n_classes=3)
    weights = rng.uniform(0, 2, len(y))
    # A user's module draws its dropout from the device's own generator.
    options = {"module__dropout": 0} if kind == "module" else {}
    cpu, gpu = (
        make(kind, device=d, callbacks=callbacks, **options).fit(X, y, weights)
        for d in ("cpu", "cuda")
    )
    assert len(gpu.history_) == len(cpu.history_)
    assert_allclose(gpu.predict_proba(X), cpu.predict_proba(X), atol=2e-3)


@every_model
def test_auto_leaves_small_jobs_on_the_cpu_and_tensors_where_they_are(kind):
    X, y = linear_data()
    assert make(kind).fit(X, y).device_ == "cpu"
    tensor = torch.tensor(X).cuda()
    model = make(kind).fit(tensor, torch.tensor(y).cuda())
    assert model.device_.startswith("cuda")
    assert_allclose(
        model.predict_proba(tensor), model.predict_proba(X), atol=1e-5 if kind == "module" else 1e-9
    )


@every_model
def test_data_larger_than_the_device_streams(kind, monkeypatch):
    X, y = linear_data(20_000, 30)
    expected = make(kind, device="cuda", max_iter=9).fit(X, y).predict_proba(X)
    for module in (rows, feed):
        monkeypatch.setattr(module, "usable_memory", lambda device: 1e5)
    assert_allclose(
        make(kind, device="cuda", max_iter=9).fit(X, y).predict_proba(X), expected, atol=2e-3
    )


def test_auto_falls_back_when_the_model_does_not_fit(monkeypatch):
    monkeypatch.setattr(device, "usable_memory", lambda device: 1e6)
    assert device.choose_device("auto", None, 1e15, 1e9).type == "cpu"


@trained_models
def test_repeated_training_reserves_no_more_memory(kind):
    X, y = linear_data(2000)
    model, reserved = make(kind, device="cuda", batch_size=32, max_iter=1), []
    for _ in range(30):
        model.fit(X, y).partial_fit(X, y)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] - reserved[4] <= 2**22


def test_the_callers_tf32_does_not_reach_the_exact_solver(monkeypatch):
    X, y = (torch.tensor(each).cuda() for each in linear_data(100_000, 64, 4))
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    model = LogisticRegression().fit(X.float(), y)
    assert model.dual_gap_ < 1e-6
    assert model.n_iter_[0] < 20


@every_model
@pytest.mark.filterwarnings("error")
def test_sparse_input_gives_no_warning_and_training_repeats_exactly(kind, rng):
    X = sp.random_array((2000, 1500), density=0.02, format="csr", rng=rng)
    y = X @ rng.normal(size=1500) > 0
    first, second = (make(kind, device="cuda").fit(X, y).predict_proba(X) for _ in range(2))
    assert_allclose(first, second, rtol=0, atol=1e-6 * (kind == "exact"))


@trained_models
def test_callbacks_on_a_short_tensor(kind):
    X, y = linear_data(100)
    model = make(kind, callbacks=[EpochScoring("f1")]).fit(torch.tensor(X).cuda(), y)
    assert model.history_[-1]["f1"] > 0.5


def test_a_batched_search():
    arguments = make("mlp", device="cuda"), {"lr": [0.003, 0.03], "dropout": [0, 0.2]}
    ours, theirs = (
        search(*arguments, scoring="neg_log_loss")
        .fit(*linear_data())
        .cv_results_["mean_test_score"]
        for search in (BatchedGridSearchCV, GridSearchCV)
    )
    assert_allclose(ours, theirs, atol=1e-3)


@every_model
def test_a_model_loads_where_there_is_no_cuda(kind):
    X, y = linear_data()
    model = make(kind, device="cuda").fit(X, y)
    script = (
        "import pickle, sys; m, X = pickle.load(sys.stdin.buffer); print(m.predict_proba(X)[0, 1])"
    )
    result = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps((model, X)),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        check=True,
    )
    assert float(result.stdout) == pytest.approx(model.predict_proba(X)[0, 1])
