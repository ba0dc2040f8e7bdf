"""A fit neither reads nor changes the process's state, and is all or nothing."""

import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_predict
from skorch.callbacks import Callback

from sktorch_tab import MLPClassifier

from .helpers import every_model, linear_data, make, trained_models


def _process_state():
    return (
        torch.get_rng_state().tolist(),
        pickle.dumps(np.random.get_state()),
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.get_float32_matmul_precision(),
        torch.is_grad_enabled(),
        np.geterr(),
        torch.tensor(1e-40).mul(1).item() > 0,
    )


@every_model
def test_global_state_is_left_alone(kind):
    X, y = linear_data()
    before = _process_state()
    model = pickle.loads(pickle.dumps(make(kind, random_state=None).fit(X, y)))
    model.partial_fit(X, y).predict_proba(X)
    model.module_(torch.from_numpy(X).float())
    assert _process_state() == before


@contextmanager
def _default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@every_model
@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: _default_dtype(torch.float64),
        lambda: _default_dtype(torch.bfloat16),
    ],
)
def test_torch_modes_change_nothing(kind, mode):
    X, y = linear_data(5000 if kind == "exact" else 300, n_classes=3)
    expected = make(kind).fit(X, y).predict_proba(X)
    with mode():
        model = make(kind).fit(X, y)
        assert_array_equal(model.predict_proba(X), expected)
    assert_array_equal(model.predict_proba(X), expected)


@every_model
def test_four_threads_fit_the_same_model(kind):
    X, y = linear_data()
    expected = make(kind).fit(X, y).predict_proba(X)
    with ThreadPoolExecutor(4) as pool:
        for proba in pool.map(lambda _: make(kind).fit(X, y).predict_proba(X), range(4)):
            assert_array_equal(proba, expected)


def test_parallel_fits_agree_and_write_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = linear_data(1000)
    model = MLPClassifier(random_state=0, early_stopping=True)
    one, two = (
        cross_val_predict(model, X, y, cv=2, n_jobs=n, method="predict_proba") for n in (1, 2)
    )
    assert_allclose(one, two, atol=1e-5)
    assert not list(tmp_path.iterdir())


@every_model
@pytest.mark.parametrize("refit", ["fit", "warm", "partial_fit"])
def test_an_interrupt_at_any_point_leaves_the_old_model(kind, refit):
    X, y = linear_data(100)
    model = make(kind, warm_start=refit == "warm", max_iter=8).fit(X, y)
    before = pickle.dumps(model)
    call = model.partial_fit if refit == "partial_fit" else model.fit
    n_interrupted, limit = 0, 1
    while True:
        n_calls = iter(range(limit))

        def interrupt(frame, event, argument, n_calls=n_calls):
            ours = "sktorch_tab" in frame.f_code.co_filename and not frame.f_code.co_flags & 0x20
            if ours and next(n_calls, None) is None:
                raise KeyboardInterrupt

        sys.settrace(interrupt)
        try:
            with suppress(KeyboardInterrupt):
                call(2 * X, 1 - y)
                break
        finally:
            sys.settrace(None)
        assert pickle.dumps(model) == before
        n_interrupted, limit = n_interrupted + 1, int(1.3 * limit) + 1
    assert n_interrupted > 10
    assert pickle.dumps(model) != before


class PressesCtrlC(Callback):
    def on_epoch_end(self, net, **kwargs):
        signal.raise_signal(signal.SIGINT)


def test_a_real_ctrl_c_inside_a_callback_reaches_the_caller():
    """In a process of its own, since only a main thread receives signals."""
    script = """
import sys
from tests.test_isolation import *
model = make("mlp", callbacks=[PressesCtrlC()])
try:
    model.fit(*linear_data())
except KeyboardInterrupt:
    print("interrupted", hasattr(model, "classes_"))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert result.stdout == "interrupted False\n"


@trained_models
def test_a_diverging_refit_keeps_the_old_model(kind):
    X, y = linear_data()
    model = make(kind, warm_start=True).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(lr=1e9).fit(X, y)
    assert_array_equal(model.predict_proba(X), before)


def test_fitting_imports_neither_the_compiler_nor_an_extra():
    script = """
import sys, sktorch_tab, sktorch_tab.export, sktorch_tab.inspection
for model in (sktorch_tab.MLPClassifier(), sktorch_tab.LogisticRegression()):
    model.fit([[0], [1]], [0, 1]).predict([[0]])
print([name for name in ("torch._dynamo", "dask", "matplotlib", "onnx") if name in sys.modules])
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert result.stdout == "[]\n"


def _threads_during_a_fit():
    make("mlp", max_iter=1).fit(*linear_data())
    return torch.get_num_threads()


def test_parallel_workers_share_the_cores():
    counts = joblib.Parallel(2)(joblib.delayed(_threads_during_a_fit)() for _ in range(2))
    assert max(counts) <= max(joblib.cpu_count() // 2, 1)
