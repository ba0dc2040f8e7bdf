"""Every estimator on a stand-in device. `test_devices.py` runs this in a process of its own."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import BatchScoring, Checkpoint, EpochScoring
from torch import nn

from sktorch_tab import BatchedGridSearchCV, LogisticRegression, LogisticRegressionCV
from sktorch_tab._data import rows
from sktorch_tab._training import feed
from sktorch_tab.inspection import coefficient_table

from .helpers import every_model, linear_data, make, networks, objective, trained_models
from .modules import Residual, Tied
from .standin import DEVICE, Standin

X, y = linear_data(200, n_classes=3)
X = X.astype(np.float32)
counts = Standin.counts


@pytest.fixture(autouse=True, params=["float64", "no float64"])
def has_float64(request):
    Standin.has_float64 = request.param == "float64"
    counts.clear()
    return Standin.has_float64


def there(*arrays):
    return [torch.tensor(array).to(DEVICE) for array in arrays]


def short(kind, **parameters):
    return make(kind, **({} if kind == "exact" else {"max_iter": 2, "batch_size": 64}) | parameters)


@every_model
@pytest.mark.parametrize("given", ["arrays", "tensors"])
def test_fit_and_prediction_agree_with_the_cpu(kind, given, rng):
    data = X, y, rng.uniform(1, 2, len(y)).astype(np.float32)
    expected = short(kind, class_weight={0: 2}).fit(*data).predict_proba(X)
    model = short(kind, class_weight={0: 2}, device=DEVICE if given == "arrays" else "auto")
    model.fit(*(data if given == "arrays" else there(*data)))
    assert model.device_ == str(DEVICE)
    assert counts["mm"] + counts["bmm"] > 5
    assert all(parameter.is_cpu for parameter in model.module_.parameters())
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), expected, atol=1e-3)
    counts.clear()
    assert_allclose(model.predict_proba(*there(X)), model.predict_proba(X), atol=1e-5)
    assert counts["mm"] + counts["addmm"] + counts["baddbmm"]
    assert model.score(*there(*data)) == model.score(*data)
    assert model.partial_fit(*there(X, y)).score(X, y) > 0.5


@every_model
def test_a_timestamp_keeps_its_digits(kind, rng):
    seconds = 1.7e9 + rng.uniform(-100, 100, (400, 1))
    late = seconds[:, 0] > 1.7e9
    assert short(kind, device=DEVICE, max_iter=12).fit(seconds, late).score(seconds, late) > 0.9


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, lambda X: there(X)[0]])
@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (4, 0), (2, 1)])
def test_the_exact_solver_reaches_the_optimum_in_blocks(
    container, n_classes, l1_ratio, monkeypatch
):
    monkeypatch.setattr(rows, "BLOCK_CELLS", 2**14)
    X, y = linear_data(20_000, 30, n_classes)
    X = X.astype(np.float32)
    values = [
        objective(LogisticRegression(l1_ratio=l1_ratio, device=d).fit(x, y), X, y, 1, l1_ratio)
        for d, x in (("cpu", X), (DEVICE, container(X)))
    ]
    assert values[1] == pytest.approx(values[0], rel=1e-6)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_no_row_of_a_device_tensor_reaches_the_host(class_weight, rng):
    X, y = linear_data(200_000, 40)
    data = X.astype(np.float32), 5 + 2 * y, rng.uniform(1, 2, len(y)).astype(np.float32)
    tensors = there(*data)
    counts.clear()
    model = LogisticRegression(class_weight=class_weight).fit(*tensors)
    assert counts["fetched"] + counts["sent"] < len(y) / 10
    assert counts["waits"] < 40
    assert model.classes_.tolist() == [5, 7]
    expected = LogisticRegression(class_weight=class_weight).fit(*data)
    assert_allclose(model.coef_, expected.coef_, atol=2e-3)


def test_bad_or_zero_weights_and_labels_on_the_device():
    weights = (np.arange(len(y)) % 4).astype(np.float32)
    expected = LogisticRegression().fit(X, y, weights).coef_
    assert_allclose(LogisticRegression().fit(*there(X, y, weights)).coef_, expected, atol=2e-3)
    for data, message in [
        ((y, weights - 1), "Negative values"),
        ((0 * y,), "only one class"),
        ((X[:, 0],), "continuous"),
        ((np.where(y, y, np.nan).astype(np.float32),), "y contains NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            LogisticRegression().fit(*there(X, *data))


@trained_models
def test_an_epoch_waits_once_and_sends_no_rows(kind):
    data, traffic = linear_data(6000), []
    for n_epochs in (1, 3):
        counts.clear()
        make(kind, device=DEVICE, max_iter=n_epochs, batch_size=2000).fit(*data)
        traffic.append(counts.copy())
    extra = traffic[1] - traffic[0]
    assert extra["waits"] == 2
    assert extra["fetched"] + extra["sent"] < 300


@trained_models
def test_many_rows_are_shuffled_as_on_the_cpu_streamed_or_not(kind, monkeypatch):
    X, y = linear_data(3000)
    expected = short(kind, batch_size=512).fit(X, y).predict_proba(X)
    model = short(kind, batch_size=512, device=DEVICE)
    assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-4)
    monkeypatch.setattr(feed, "usable_memory", lambda device: 0)
    assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-4)


@trained_models
def test_callbacks_on_a_short_tensor(kind, tmp_path):
    callbacks = [EpochScoring("f1_macro"), BatchScoring("accuracy")]
    callbacks.append(Checkpoint(dirname=tmp_path, f_optimizer=None, f_params=None))
    cpu, device = (short(kind, callbacks=callbacks).fit(x, y).history_[-1] for x in (X, *there(X)))
    assert device["f1_macro"] == pytest.approx(cpu["f1_macro"])


@networks
def test_raw_frames_and_wide_sparse_rows(kind, rng):
    frame = pd.DataFrame({"x": X[:, 0], "shop": rng.integers(0, 70, len(y)).astype(str)})
    frame["day"] = pd.date_range("2024-01-01", periods=len(y))
    for data in (frame, sp.random_array((len(y), 1100), density=0.02, format="csr", rng=rng)):
        cpu, device = (short(kind, device=d).fit(data, y) for d in ("cpu", DEVICE))
        assert_allclose(device.predict_proba(data), cpu.predict_proba(data), atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        short("exact"),
        short("gradient"),
        short("mlp"),
        short("module", module=Residual),
        short("module", module=Tied),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_search(model):
    grid = {"weight_decay": [0.01, 0.3]}
    cpu, device = (
        BatchedGridSearchCV(
            model.set_params(device=d), grid, scoring="neg_log_loss", cv=2, error_score="raise"
        )
        .fit(*data)
        .cv_results_["mean_test_score"]
        for d, data in (("cpu", (X, y)), (DEVICE, there(X, y)))
    )
    assert_allclose(device, cpu, atol=1e-3)


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
def test_cross_validation(scoring):
    model = LogisticRegressionCV(Cs=3, cv=2, scoring=scoring, use_legacy_attributes=False)
    expected = model.fit(X, y).scores_
    assert_allclose(model.fit(*there(X, y)).scores_, expected, atol=2e-3)


def test_a_module_with_a_criterion_and_an_optimizer():
    options = {
        "criterion": nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3])),
        "optimizer": torch.optim.SGD,
    }
    cpu, device = (short("module", device=d, **options).fit(X, y) for d in ("cpu", DEVICE))
    assert_allclose(device.predict_proba(X), cpu.predict_proba(X), atol=1e-5)


def test_coefficient_table():
    model = LogisticRegression(penalty=None).fit(X, y)
    assert_allclose(
        coefficient_table(model, *there(X, y)), coefficient_table(model, X, y), rtol=1e-4
    )


def test_auto_never_moves_an_array_there():
    assert_array_equal([make(kind).fit(X, y).device_ for kind in ("exact", "gradient")], "cpu")
