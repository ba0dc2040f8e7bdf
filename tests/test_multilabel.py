import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.datasets import make_multilabel_classification
from sklearn.metrics import hamming_loss, log_loss
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import BatchScoring, EpochScoring

from sktorch_tab import BatchedGridSearchCV, LogisticRegression, MLPClassifier
from sktorch_tab._problem.loss import log_loss as our_loss
from sktorch_tab.export import to_onnx
from sktorch_tab.inspection import importance_table
from sktorch_tab.plotting import plot_report

from .helpers import make, networks

X = np.random.default_rng(0).normal(size=(400, 4))
Y = 1 * (X[:, :3] * [1, -1, 1] > [0, 0, 1])


def test_the_loss_and_its_gradient_are_torchs(rng):
    logits = torch.tensor(rng.normal(size=(3, 50)) * 9, requires_grad=True)
    loss, labels = our_loss(3, True), torch.tensor(Y[:50].T).double()
    expected = torch.nn.BCEWithLogitsLoss(reduction="none")(logits, labels).sum(0)
    assert_allclose(loss.score(logits.detach(), labels)[0][0], expected.detach(), atol=1e-8)
    [gradient] = torch.autograd.grad(expected.sum(), logits)
    assert_allclose(loss.mean(logits.detach()) - labels, gradient, atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_at_least_as_accurate_as_scikit_learn():
    X, Y = make_multilabel_classification(1600, n_classes=6, random_state=0)
    ours, theirs = (
        kind(random_state=0).fit(X[:800], Y[:800]).predict_proba(X[800:]).ravel()
        for kind in (MLPClassifier, neural_network.MLPClassifier)
    )
    truth = Y[800:].ravel()
    assert log_loss(truth, ours) < log_loss(truth, theirs)
    assert hamming_loss(truth, ours > 0.5) < hamming_loss(truth, theirs > 0.5)


@networks
@pytest.mark.parametrize("n_labels", [2, 3])
def test_outputs_history_and_directions(kind, n_labels):
    y = Y[:, :n_labels]
    scorers = [EpochScoring("accuracy", name="whole"), BatchScoring("accuracy", name="batch")]
    options = {"n_estimators": 1} if kind == "mlp" else {}
    model = make(kind, early_stopping=False, callbacks=scorers, **options)
    model = pickle.loads(pickle.dumps(model.fit(X, y, X_val=X, y_val=y)))
    proba, last = model.predict_proba(X), model.history_[-1]
    assert model.classes_.tolist() == list(range(n_labels))
    assert_array_equal(model.predict(X), proba > 0.5)
    assert_allclose(np.exp(model.predict_log_proba(X)), proba, atol=1e-6)
    assert model.score(X, y) > 0.9
    assert_allclose([last["valid_acc"], last["whole"], last["batch"]], model.score(X, y), atol=1e-6)
    expected = n_labels * log_loss(y.ravel(), proba.ravel())
    assert last["valid_loss"] == pytest.approx(expected, abs=1e-5)
    assert_allclose(np.diag(model.feature_directions_)[:2], [1, -1], atol=0.35)
    assert importance_table(model)["importance"]["x3"] < 0.02
    assert len(plot_report(model, X, y).axes[1].get_legend().texts) == n_labels


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        sp.csr_array,
        torch.tensor,
        np.ndarray.tolist,
        lambda y: y > 0,
        lambda y: 2.0 * y - 1,
    ],
)
def test_any_form_of_the_matrix(form):
    expected = make("mlp", max_iter=2).fit(X, Y)
    model = make("mlp", max_iter=2).fit(X, form(Y))
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert model.score(X, form(Y)) == expected.score(X, Y)


def test_labels_that_are_never_or_always_there_and_weights():
    y, kept = np.c_[Y, np.zeros(400), np.ones(400)], np.arange(400) >= 100
    proba = make("mlp").fit(X, y, kept).predict_proba(X)
    assert_allclose(proba.mean(0), y.mean(0), atol=0.05)
    assert_allclose(proba, make("mlp").fit(X[kept], y[kept]).predict_proba(X), atol=1e-6)


def test_a_category_of_many_levels(rng):
    shops = rng.integers(0, 300, 6000)
    frame, y = pd.DataFrame({"shop": shops}).astype("category"), np.c_[shops % 2, shops % 3 == 0]
    model = make("mlp", max_iter=5, batch_size=128).fit(frame[:5000], y[:5000])
    assert model.score(frame[5000:], y[5000:]) > 0.95


@networks
def test_partial_fit(kind):
    model = make(kind)
    for _ in range(15):
        model.partial_fit(X, Y, classes=range(3))
    assert model.score(X, Y) > 0.85
    with pytest.raises(ValueError, match="a column for each label"):
        model.partial_fit(X, Y[:, 0])
    with pytest.raises(ValueError, match="multilabel with 2 columns"):
        model.partial_fit(X, Y[:, :2])
    assert model.fit(X, Y[:, 0]).predict(X).shape == (400,)


@networks
def test_a_batched_search(kind):
    ours, theirs = (
        search(make(kind, max_iter=3), {"lr": [0.003, 0.03]}, scoring="average_precision", cv=2)
        .fit(X, Y)
        .cv_results_["mean_test_score"]
        for search in (BatchedGridSearchCV, GridSearchCV)
    )
    assert_allclose(ours, theirs, atol=1e-4)


def test_onnx(tmp_path):
    model = make("mlp").fit(X, Y)
    to_onnx(model, tmp_path / "model.onnx")
    labels, proba = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X})
    assert_allclose(proba, model.predict_proba(X), atol=1e-5)
    assert_array_equal(labels, model.predict(X))


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (make("mlp"), Y * [1, 2, 1], "matrix of 0 and 1, but it holds 2"),
        (make("mlp"), np.where(Y, "a", "b"), "it holds 'a'"),
        (make("mlp"), np.where(Y, 1, np.nan), "y contains NaN"),
        (make("mlp"), Y[1:], "inconsistent numbers of samples"),
        (make("mlp", class_weight="balanced"), Y, "class_weight.*multilabel"),
        (LogisticRegression(), Y, "1d array"),
    ],
)
def test_refusals(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
