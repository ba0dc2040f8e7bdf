"""Gradient training against autograd, torch.optim and the exact solver."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from skorch.callbacks import Callback
from torch import nn

from sktorch_tab import LogisticRegression, MLPClassifier
from sktorch_tab._data.targets import read_targets
from sktorch_tab._modules.layers import ACTIVATIONS, SparseBatch
from sktorch_tab._modules.layout import Layout
from sktorch_tab._modules.network import Network
from sktorch_tab._modules.scaler import Scaler
from sktorch_tab._training import feed, job, whitening
from sktorch_tab._training.dropout import DropoutMasks
from sktorch_tab._training.graph import GraphedStep
from sktorch_tab._training.holdout import hold_out
from sktorch_tab._training.optimizer import BETA2

from .helpers import TEXTBOOK, linear_data, make, objective, trained_models


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("n_sources", [4, 2])
@pytest.mark.parametrize("first_layer", ["dense", "embedded", "sparse", "embedded sparse"])
def test_written_out_gradients_match_autograd(activation, n_sources, first_layer, rng):
    scaler = Scaler(False, numeric=np.arange(5), center=np.zeros(5), scale=np.ones(5))
    is_embedded = "embedded" in first_layer
    embedding = [2, 4, 3] if is_embedded else None
    network = Network.of_zeros(
        scaler, Layout([7, 6, 3], activation, embedding, is_embedded), n_sources
    )
    if network.embedding:
        network.embedding.place_ramps(np.sort(rng.normal(size=(n_sources, 2, 4, 2))))
    network = network.with_weights(torch.from_numpy(rng.normal(size=(4, network.n_parameters))))
    values = rng.normal(size=(n_sources, 9, 5)) * (rng.random((n_sources, 9, 5)) < 0.6)
    dense = torch.from_numpy(values).mT
    masks = [torch.from_numpy(2.0 * (rng.random((1, width, 9)) < 0.5)) for width in (7, 6)]
    grad = torch.from_numpy(rng.normal(size=(4, 3, 9)))

    expected = torch.autograd.grad(network.trace(dense, masks)[0], list(network.parameters()), grad)
    x = SparseBatch.of([*map(sp.csr_array, values)], dense) if "sparse" in first_layer else dense
    with torch.no_grad():
        actual = network.trace(x, masks)[1](grad)
    for ours, autograd in zip(actual, expected, strict=True):
        assert_allclose(ours.reshape(autograd.shape), autograd, atol=1e-10)


def test_whitening_solves_with_the_weighted_moments_of_the_input(rng):
    scaler = Scaler(False, numeric=np.arange(5), center=np.zeros(5), scale=np.ones(5))
    network = Network.of_zeros(scaler, Layout([3, 1], is_gated=True), 1)
    momentum = torch.from_numpy(rng.normal(size=(1, network.n_parameters)))
    direction, x, weights = momentum.clone(), rng.normal(size=(5, 40)) + 2, rng.random(40)
    step = whitening.Whitening(network.double(), momentum, direction)
    with torch.no_grad():
        step.refresh(torch.from_numpy(x)[None], torch.from_numpy(weights)[None, None, None])
    step.apply()
    moments = x * weights @ x.T
    moments += whitening.DAMPING * np.trace(moments) / 5 * np.eye(5)
    expected = np.linalg.solve(moments, momentum[0, :15].numpy().reshape(3, 5).T).T.ravel()
    assert_allclose(direction[0, :15], whitening.STEP_SIZE * expected / np.mean(expected**2) ** 0.5)
    assert_array_equal(direction[0, 15:], momentum[0, 15:])


@pytest.mark.parametrize(
    ("solver", "size"), [("auto", whitening.STEP_SIZE * (1 - BETA2) ** 0.5), ("adamw", 1)]
)
def test_only_the_default_solver_whitens_the_hidden_layers(solver, size):
    options = {"max_iter": 1, "batch_size": -1, "early_stopping": False, "weight_decay": 0}
    start, end = (
        make("mlp", hidden_layer_sizes=(8, 8), solver=solver, lr=lr, **options)
        .fit(*linear_data())
        .module_.layers
        for lr in (1e-12, 0.01)
    )
    steps = [(b.weight - a.weight).square().mean().sqrt().item() for a, b in zip(start, end)]
    assert_allclose(steps[1:], [0.01 * size, 0.01], rtol=0.01)


class RecordsStart(Callback):
    def on_train_begin(self, net, **kwargs):
        self.layers_ = copy.deepcopy(net.module_.layers)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("solver", ["sgd", "adam", "adamw"])
def test_the_textbook_network_follows_pytorch(solver, n_classes):
    X, y = linear_data(n_classes=n_classes)
    X, start = scale(X), RecordsStart()
    ours = MLPClassifier(
        (8, 6), "tanh", solver=solver, lr=0.02, weight_decay=0.03, momentum=0.8, batch_size=-1,
        max_iter=40, callbacks=[start], random_state=0, **TEXTBOOK,
    ).fit(X, y)  # fmt: skip

    linears = [nn.Linear(*layer.weight.shape[:0:-1]) for layer in start.layers_]
    for linear, layer in zip(linears, start.layers_):
        linear.load_state_dict({"weight": layer.weight[0], "bias": layer.bias[0, :, 0]})
    theirs = nn.Sequential(linears[0], nn.Tanh(), linears[1], nn.Tanh(), linears[2])
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[solver]
    momentum = {"momentum": 0.8} if solver == "sgd" else {"betas": (0.8, 0.999)}
    optimizer, losses = kind(theirs.parameters(), lr=0.02, weight_decay=0.03, **momentum), []
    features = torch.tensor(X, dtype=torch.float32)
    for _ in range(40):
        optimizer.zero_grad()
        logits = theirs(features)
        logits = torch.cat([0 * logits, logits], 1) if n_classes == 2 else logits
        losses.append(nn.functional.cross_entropy(logits, torch.tensor(y)))
        losses[-1].backward()
        optimizer.step()
    assert_allclose(ours.module_(features).detach(), theirs(features).detach(), atol=1e-4)
    assert_allclose(
        [row["train_loss"] for row in ours.history_], [v.item() for v in losses], atol=1e-5
    )


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "parameters", [{}, {"l1_ratio": 1}, {"l1_ratio": 0.5}, {"fit_intercept": False}]
)
def test_exact_and_gradient_training_minimise_one_function(solver, n_classes, parameters):
    X, y = linear_data(n_classes=n_classes)
    X = X * [1, 1e4, 1e-4, 0.1, 1] + [0, 0, 0, 0, 1]
    exact = LogisticRegression(C=0.1, tol=1e-8, **parameters).fit(X, y)
    options = {"solver": solver, "lr": 0.1, "batch_size": -1, "max_iter": 600, "tol": 0}
    trained = LogisticRegression(C=0.1, **options, **parameters).fit(X, y)
    assert_allclose(trained.predict_proba(X), exact.predict_proba(X), atol=1e-3)
    # The penalty is all but absent in the column of 1e4, so it decides no zeros there.
    assert_array_equal(np.delete(trained.coef_, 1, 1) == 0, np.delete(exact.coef_, 1, 1) == 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("load", [load_breast_cancer, load_digits, load_wine])
def test_default_training_ends_within_a_hundredth_of_the_optimum(solver, l1_ratio, load):
    X, y = load(return_X_y=True)
    exact = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    trained = LogisticRegression(solver=solver, l1_ratio=l1_ratio, random_state=0).fit(X, y)
    assert objective(trained, X, y, 1, l1_ratio) < 1.0101 * objective(exact, X, y, 1, l1_ratio)
    assert trained.n_iter_[0] == len(trained.history_) > 1


def test_a_chosen_rate_gives_plain_training_and_no_gap():
    X, y = load_breast_cancer(return_X_y=True)
    model = LogisticRegression().fit(X, y).set_params(lr=1e-4, random_state=0)
    assert objective(model.fit(X, y), X, y) > 2 * 53.8
    assert not hasattr(model, "dual_gap_")


@pytest.mark.parametrize("n_rows", [1, 20, 100])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("data", ["raw", "classes", "sparse", "timestamp"])
def test_a_small_partial_fit_keeps_an_exact_fit(n_rows, l1_ratio, data, rng):
    X, y = (load_digits if data == "classes" else load_breast_cancer)(return_X_y=True)
    if data == "sparse":
        X = 5 * sp.random_array((3000, 2000), density=0.004, format="csr", rng=rng)
        y = (X @ rng.normal(size=2000) + rng.logistic(size=3000) > 0) * 1
    if data == "timestamp":
        X = np.c_[1.7e9 + np.round(128 * X[:, 0]) * 128, X[:, 1]].astype(np.float32)
    model = LogisticRegression(l1_ratio=l1_ratio, random_state=0).fit(X, y)
    before = objective(model, X, y, 1, l1_ratio)
    model.partial_fit(X[-n_rows:], y[-n_rows:])
    assert objective(model, X, y, 1, l1_ratio) < 1.02 * before
    assert not hasattr(model, "dual_gap_")


@pytest.mark.parametrize("solver", ["auto", "sgd"])
@pytest.mark.parametrize("case", ["sentinels", "start and end", "a wrong label"])
def test_partial_fit_takes_over_any_exact_fit(solver, case, rng):
    X, y = linear_data(2000, 3, signal=4)
    sign, labels = np.corrcoef(X[:, 0], y)[0, 1] > 0, y[:20]
    if case == "sentinels":
        X[np.flatnonzero(y == sign)[-200:], 0] = 999_999_999
    elif case == "start and end":
        start = 1.7e12 + rng.uniform(0, 3e10, len(y))
        X = np.c_[start, start + 1000 * X[:, 0], X[:, 1:]]
    else:
        X[0], labels = 10 * X[0], 1 - y[:1]
    model = LogisticRegression(random_state=0).fit(X, y)
    before = objective(model, X, y)
    model.set_params(solver=solver).partial_fit(X[: len(labels)], labels)
    assert objective(model, X, y) < 1.02 * before


def test_a_long_stream_after_a_fit_still_moves_the_model():
    X, y = linear_data(2000)
    model = LogisticRegression(random_state=0).fit(X[:200], 1 - y[:200])
    for _ in range(20):
        model.partial_fit(X, y)
    assert model.score(X, y) > LogisticRegression().fit(X, y).score(X, y) - 0.02


def test_tol_stops_on_a_plateau_and_zero_runs_every_epoch():
    X, y = linear_data()
    shared = {"lr": 0.1, "batch_size": -1, "max_iter": 400}
    assert LogisticRegression(**shared).fit(X, y).n_iter_[0] < 400
    assert len(LogisticRegression(tol=0, **shared).fit(X, y).history_) == 400


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 1, 1, 0.5]), ("cosine", [1, 0.8536, 0.5, 0.1464])],
)
def test_schedules(schedule, factors):
    model = make("gradient", lr=0.1, max_iter=4, lr_schedule=schedule).fit(*linear_data())
    assert_allclose([row["lr"] for row in model.history_], 0.1 * np.array(factors), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_early_stopping_restores_the_best_epoch(n_classes):
    X, y = linear_data(400, 20, n_classes, signal=0.5)
    model = MLPClassifier(n_estimators=1, n_iter_no_change=5, random_state=0)
    model.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    history = pd.DataFrame(model.history_)
    assert list(history) == [
        "epoch",
        "lr",
        "train_loss",
        "train_acc",
        "valid_loss",
        "valid_acc",
        "dur",
    ]
    best = history.loc[history["valid_loss"].idxmin()]
    assert model.n_iter_ == len(history) == best["epoch"] + 5
    assert log_loss(y[200:], model.predict_proba(X[200:])) == pytest.approx(
        best["valid_loss"], abs=1e-5
    )
    assert model.score(X[200:], y[200:]) == pytest.approx(best["valid_acc"], abs=1e-5)


def test_members_hold_out_different_stratified_rows():
    y = np.repeat([0, 1], [800, 200])
    train, valid = hold_out(
        None, read_targets(y, 1000, None, None), np.arange(1000), 4, 0.1, seed=0
    )
    assert len(np.unique(np.concatenate(valid.rows))) == 400
    for trained, held in zip(train.rows, valid.rows):
        assert np.bincount(y[held]).tolist() == [80, 20]
        assert sorted([*trained, *held]) == list(range(1000))


def test_dropout_masks_have_each_members_rate_and_keep_the_mean():
    masks = DropoutMasks(np.array([0, 0.1, 0.5]), 64, 32, 0, torch.device("cpu"))
    steps = torch.stack(masks.of_epoch(0, 100))
    assert_allclose((steps == 0).float().mean((0, 2, 3)), [0, 0.1, 0.5], atol=0.01)
    assert_allclose(steps.mean((0, 2, 3)), 1, atol=0.02)
    assert (steps[0, 2] != steps[1, 2]).float().mean() == pytest.approx(0.5, abs=0.05)


@trained_models
def test_class_weight_is_a_factor_on_sample_weight(kind):
    X, y = linear_data()
    by_class = make(kind, class_weight={0: 1, 1: 4}).fit(X, y).predict_proba(X)
    assert_allclose(by_class, make(kind).fit(X, y, 1 + 3 * y).predict_proba(X), atol=1e-6)
    assert by_class[:, 1].mean() > make(kind).fit(X, y).predict_proba(X)[:, 1].mean() + 0.05


@trained_models
def test_partial_fit_is_one_epoch_and_survives_a_reload(kind):
    X, y = linear_data(n_classes=3)
    options = {"lr_schedule": "constant", "weight_decay": 0.01, "max_iter": 6}
    options |= {"early_stopping": False, "solver": "adamw"} if kind != "gradient" else {}
    steady, reloaded = make(kind, **options), make(kind, **options)
    for _ in range(6):
        steady.partial_fit(X, y, classes=[0, 1, 2])
        reloaded = pickle.loads(pickle.dumps(reloaded.partial_fit(X, y, classes=[0, 1, 2])))
    assert_array_equal(reloaded.predict_proba(X), steady.predict_proba(X))
    assert_allclose(
        steady.predict_proba(X), make(kind, **options).fit(X, y).predict_proba(X), atol=1e-4
    )
    assert [row["epoch"] for row in reloaded.history_] == [1, 2, 3, 4, 5, 6]


def test_a_stream_that_starts_with_one_row_learns_the_scale():
    X, y = linear_data(6000)
    X = X * [1e4, 1, 1e-2, 1, 1] + 1e3
    model = LogisticRegression(random_state=0).partial_fit(X[:1], y[:1], classes=[0, 1])
    for start in range(1, 6000, 200):
        model.partial_fit(X[start : start + 200], y[start : start + 200])
    assert model.score(X, y) > LogisticRegression().fit(X, y).score(X, y) - 0.02
    assert_allclose(model.feature_std_, X.std(0), rtol=1e-6)


@trained_models
def test_partial_fit_refusals(kind):
    X, y = linear_data()
    with pytest.raises(ValueError, match="classes must be passed"):
        make(kind).partial_fit(X, y)
    with pytest.raises(ValueError, match="not in classes"):
        make(kind).partial_fit(X, y + 1, classes=[0, 1])
    with pytest.raises(ValueError, match="needs to know when training ends"):
        make(kind, lr_schedule="cosine").partial_fit(X, y, classes=[0, 1])


@trained_models
def test_warm_start_goes_on(kind):
    X, y = linear_data()
    model = make(kind, max_iter=3, warm_start=True).fit(X, y).fit(X, y)
    assert [row["epoch"] for row in model.history_] == [1, 2, 3, 4, 5, 6]
    assert model.history_[3]["train_loss"] < 0.9 * model.history_[0]["train_loss"]
    with pytest.raises(ValueError, match="classes"):
        model.fit(X, y + 1)


def test_warm_start_refuses_another_architecture():
    model = make("mlp", warm_start=True).fit(*linear_data())
    with pytest.raises(ValueError, match="cannot change"):
        model.set_params(hidden_layer_sizes=(4,)).fit(*linear_data())


@trained_models
def test_wide_sparse_input_trains_like_its_dense_copy(kind, rng):
    X = sp.random_array((150, 1500), density=0.01, rng=rng).toarray()
    X[:, 0], y = 100 + rng.normal(size=150), rng.integers(0, 3, 150)
    if kind == "mlp":
        X[::7, 0] = np.nan
    expected = make(kind, max_iter=3).fit(X, y).predict_proba(X)
    X = sp.csr_array(X)
    assert_allclose(make(kind, max_iter=3).fit(X, y).predict_proba(X), expected, atol=1e-3)


@trained_models
def test_streamed_features_train_the_same_model(kind, monkeypatch):
    X, y = linear_data()
    expected = make(kind).fit(X, y).predict_proba(X)
    monkeypatch.setattr(feed, "HOST_RESIDENT_BYTES", 0)
    monkeypatch.setattr(feed, "CHUNK_CELLS", 1000)
    assert_allclose(make(kind).fit(X, y).predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["exact", "gradient", "mlp"])
def test_verbose_shows_a_bar_and_silence_is_silent(kind, capsys):
    make(kind).fit(*linear_data())
    assert capsys.readouterr() == ("", "")
    make(kind, verbose=1).fit(*linear_data())
    assert ("iteration" if kind == "exact" else "epoch") in capsys.readouterr().err


class RecordedOperations(GraphedStep):
    """Replays recorded tensor operations and no Python, as a CUDA graph does."""

    def __init__(self, job):
        super().__init__(job.plan.device)
        optimizer = job.optimizer
        self.state = [job.weights, optimizer.mean, optimizer.square, optimizer.average]

    def record(self, step):
        before = [tensor.clone() for tensor in self.state if tensor is not None]
        traced = torch.fx.experimental.proxy_tensor.make_fx(lambda *x: step(*x))(*self.inputs)
        output = traced(*self.inputs).clone()
        for tensor, saved in zip(self.state, before):
            tensor.copy_(saved)
        return lambda: output.copy_(traced(*self.inputs)), output


@pytest.mark.parametrize("kind", ["gradient", "mlp"])
def test_replayed_steps_keep_dropout_schedules_weights_and_stopping(kind, monkeypatch, rng):
    X, y = linear_data(n_classes=3)
    weights = rng.uniform(0, 3, len(y))
    expected, start, graphs = make(kind).fit(X, y, weights), job.Job.start, []

    def with_replay(self):
        start(self)
        self.graph = RecordedOperations(self)
        graphs.append(self.graph)

    monkeypatch.setattr(job.Job, "start", with_replay)
    replayed = make(kind, callbacks=[Callback()]).fit(X, y, weights)
    assert graphs[0].n_calls > 50
    assert_allclose(replayed.predict_proba(X), expected.predict_proba(X), atol=1e-6)


def test_the_unit_of_rare_sparse_columns_does_not_matter(rng):
    X = sp.random_array((9000, 3000), density=4e-4, format="csr", rng=rng)
    y = X @ rng.normal(size=3000) > 0
    plain, small = (
        make("mlp", max_iter=1, batch_size=512).fit(unit * X, y).predict_proba(unit * X)
        for unit in (1, 1e-6)
    )
    assert_allclose(small, plain, atol=1e-4)
