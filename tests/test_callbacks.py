import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.callback import FitCallback
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from skorch import callbacks as skorch

from sktorch_tab import LogisticRegression, MLPClassifier
from sktorch_tab._estimators.parameters import IS_SCIKIT_LEARN_1_9

from .helpers import PLAIN, linear_data, make, trained_models

X, y = linear_data(400, 30, signal=0.5)
TRAIN, VALID = (X[:100], y[:100]), {"X_val": X[100:], "y_val": y[100:]}


def plain(kind, *callbacks, **parameters):
    options = PLAIN[kind] | {"lr": 0.02}
    return make(kind, callbacks=list(callbacks), **options | {"batch_size": 32} | parameters)


def column(model, key):
    return [row[key] for row in model.history_]


@trained_models
def test_early_stopping_stops_and_loads_the_best(kind):
    model = plain(kind, skorch.EarlyStopping(patience=3, load_best=True, threshold=0), max_iter=200)
    losses = column(model.fit(*TRAIN, **VALID), "valid_loss")
    assert len(losses) == np.argmin(losses) + 4 < 200
    assert log_loss(y[100:], model.predict_proba(X[100:])) == pytest.approx(min(losses), abs=1e-5)


@trained_models
def test_a_callback_that_needs_validation_gets_a_holdout(kind):
    model = plain(kind, skorch.EarlyStopping(), max_iter=200).fit(X, y)
    assert 5 < len(column(model, "valid_loss")) < 200


@trained_models
def test_checkpoint(kind, tmp_path):
    checkpoint = skorch.Checkpoint(dirname=str(tmp_path), load_best=True, f_pickle="net.pkl")
    model = plain(kind, checkpoint, max_iter=25).fit(*TRAIN, **VALID)
    best = model.predict_proba(X)
    assert log_loss(y[100:], best[100:]) == pytest.approx(
        min(column(model, "valid_loss")), abs=1e-5
    )
    assert {path.name for path in tmp_path.iterdir()} == {
        "params.pt", "optimizer.pt", "criterion.pt", "history.json", "net.pkl",
    }  # fmt: skip
    assert_allclose(
        pickle.loads((tmp_path / "net.pkl").read_bytes()).predict_proba(X), best, atol=1e-5
    )

    other = plain(kind, max_iter=1).fit(*TRAIN)
    other.module_.load_state_dict(torch.load(tmp_path / "params.pt", weights_only=True))
    assert_allclose(other.predict_proba(X), best, atol=1e-5)


@trained_models
def test_lr_scheduler_per_epoch(kind):
    scheduler = skorch.LRScheduler("StepLR", step_size=2, gamma=0.5)
    model = plain(kind, scheduler, lr=0.08, max_iter=5, lr_schedule="auto").fit(*TRAIN)
    assert_allclose(column(model, "lr"), [0.08, 0.08, 0.04, 0.04, 0.02])
    streamed = plain(kind, scheduler, lr=0.08, lr_schedule="auto")
    for _ in range(5):
        streamed.partial_fit(*TRAIN, classes=[0, 1])
    assert_allclose(column(streamed, "lr"), column(model, "lr"))


@trained_models
@pytest.mark.filterwarnings("error")
def test_lr_scheduler_per_batch_changes_every_step(kind):
    cosine = skorch.LRScheduler("CosineAnnealingLR", T_max=5 * 4, step_every="batch")
    scheduled = plain(kind, cosine, max_iter=5, lr_schedule="auto").fit(*TRAIN)
    built_in = plain(kind, max_iter=5, lr_schedule="cosine").fit(*TRAIN)
    assert_allclose(scheduled.predict_proba(X), built_in.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        (
            torch.optim.lr_scheduler.OneCycleLR,
            {"max_lr": 0.05, "total_steps": 41, "step_every": "batch"},
        ),
        ("ReduceLROnPlateau", {"monitor": "valid_loss", "patience": 0, "threshold": 0.2}),
        ("WarmRestartLR", {}),
    ],
)
def test_other_schedulers(policy, options):
    model = plain("mlp", skorch.LRScheduler(policy, **options), max_iter=10).fit(*TRAIN)
    assert len(set(column(model, "lr"))) > 1


@trained_models
@pytest.mark.parametrize("use_caching", [True, False])
def test_epoch_scoring(kind, use_caching):
    scorers = [
        skorch.EpochScoring("roc_auc", name="auc", lower_is_better=False, use_caching=use_caching),
        skorch.EpochScoring("accuracy", name="seen", on_train=True, use_caching=use_caching),
        skorch.BatchScoring("accuracy", name="by_batch"),
    ]
    model = plain(kind, *scorers, max_iter=3).fit(*TRAIN, **VALID)
    last = model.history_[-1]
    assert last["auc"] == pytest.approx(roc_auc_score(y[100:], model.decision_function(X[100:])))
    assert last["seen"] == pytest.approx(last["train_acc"] if use_caching else model.score(*TRAIN))
    assert last["by_batch"] == pytest.approx(last["valid_acc"])


@pytest.mark.parametrize("use_caching", [True, False])
def test_an_ensemble_is_scored_only_on_held_out_predictions(use_caching, rng):
    scoring = skorch.EpochScoring("accuracy", name="accuracy", use_caching=use_caching)
    model = MLPClassifier(callbacks=[scoring], n_iter_no_change=30, max_iter=30, random_state=0)
    model.set_params(validation_fraction=0.1)  # so that no two members hold out the same row
    last = model.fit(X, rng.permutation(y)).history_[-1]
    assert last["train_acc"] > 0.9
    assert last["accuracy"] == pytest.approx(last["valid_acc"], abs=1e-5)


class Spy(skorch.Callback):
    def initialize(self):
        self.batches_, self.gradients_ = [], []
        return self

    def on_batch_end(self, net, batch, training, **kwargs):
        self.batches_.append((training, len(batch[0]), len(kwargs["y_pred"])))

    def on_grad_computed(self, net, named_parameters, **kwargs):
        self.gradients_.append(sum(p.grad.square().sum() for _, p in named_parameters).sqrt())


@trained_models
def test_watching_callbacks_see_every_batch_and_change_nothing(kind, capsys):
    spy = Spy()
    callbacks = [("spy", spy), skorch.ProgressBar(), skorch.PrintLog]
    watched = make(kind, batch_size=32, max_iter=2, callbacks=callbacks).fit(*TRAIN, **VALID)
    assert spy.batches_ == 2 * [*3 * [(True, 32, 32)], (True, 4, 4), (False, 300, 300)]
    assert "/5 " in capsys.readouterr().err
    unwatched = make(kind, batch_size=32, max_iter=2).fit(*TRAIN, **VALID)
    assert_allclose(watched.predict_proba(X), unwatched.predict_proba(X), atol=1e-6)


def test_gradient_clipping_and_freezing():
    spy = Spy()
    plain("mlp", skorch.GradientNormClipping(0.01), spy, max_iter=1).fit(*TRAIN)
    assert_allclose(spy.gradients_, 0.01, rtol=1e-3)
    short, long = (
        plain("mlp", skorch.Freezer("layers.0.*"), max_iter=n).fit(*TRAIN) for n in (1, 3)
    )
    assert torch.equal(short.module_.layers[0].weight, long.module_.layers[0].weight)
    assert not torch.equal(short.module_.layers[1].weight, long.module_.layers[1].weight)


class StopsAtThree(skorch.Callback):
    def on_epoch_end(self, net, **kwargs):
        net.history.record("mine", len(net.history) ** 2)
        if len(net.history) == 3:
            raise KeyboardInterrupt


class StopsFromAHelper(skorch.Callback):
    def on_epoch_end(self, net, **kwargs):
        StopsAtThree.on_epoch_end(None, net)


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_any_code_of_a_callback_can_stop_training(in_a_thread):
    model, handler = plain("gradient", StopsFromAHelper()), signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.fit, *TRAIN).result() if in_a_thread else model.fit(*TRAIN)
    assert len(model.history_) == 3
    assert signal.getsignal(signal.SIGINT) is handler


@trained_models
def test_a_callback_can_record_and_stop(kind):
    assert column(plain(kind, StopsAtThree()).fit(*TRAIN), "mine") == [1, 4, 9]


def test_callbacks_work_in_a_search_and_leave_no_tensor_in_a_pickle():
    callbacks = [skorch.LRScheduler("StepLR", step_size=2), skorch.EarlyStopping(load_best=True)]
    model = GridSearchCV(plain("gradient", *callbacks), {"lr": [0.01, 0.1]}, cv=2).fit(X, y)
    saved = pickle.dumps(model.best_estimator_)
    assert b"torch." not in saved
    assert pickle.loads(saved).partial_fit(X, y).score(X, y) > 0.6


def test_a_named_exact_solver_refuses_callbacks():
    with pytest.raises(ValueError, match="would ignore lr and callbacks"):
        LogisticRegression(solver="lbfgs", callbacks=[Spy()]).fit(X, y)


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        ("ExponentialLR", {"gamma": 0.5}),
        ("CosineAnnealingLR", {"T_max": 6}),
        ("StepLR", {"step_size": 3, "step_every": "batch"}),
        ("ReduceLROnPlateau", {"patience": 1, "threshold": 0.5}),
        (
            torch.optim.lr_scheduler.OneCycleLR,
            {"max_lr": 0.05, "total_steps": 30, "step_every": "batch"},
        ),
    ],
)
def test_schedulers_and_freezing_go_on_across_partial_fit_and_reloads(policy, options):
    def new():
        return plain(
            "mlp", skorch.LRScheduler(policy, **options), skorch.Freezer("layers.0*"), max_iter=6
        )

    streamed, whole = new(), new().fit(*TRAIN)
    for _ in range(6):
        streamed = pickle.loads(pickle.dumps(streamed.partial_fit(*TRAIN, classes=[0, 1])))
    assert_allclose(column(streamed, "lr"), column(whole, "lr"))
    assert_allclose(streamed.predict_proba(X), whole.predict_proba(X), atol=1e-6)


class Predicts(skorch.Callback):
    monitor = "valid_loss"

    def on_train_end(self, net, X, **kwargs):
        self.proba_ = net.predict_proba(X)

    on_train_begin = on_train_end


def test_a_callback_predicts_with_the_whole_ensemble():
    callback = Predicts()
    model = MLPClassifier(8, max_iter=3, callbacks=[callback], random_state=0).fit(X, y)
    assert_allclose(callback.proba_, model.predict_proba(X), atol=1e-5)


@pytest.mark.skipif(IS_SCIKIT_LEARN_1_9, reason="routing to callbacks came with 1.10")
def test_metadata_reaches_scikit_learns_callbacks():
    notes = []

    class Listener(FitCallback):
        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...
        def on_fit_task_end(self, estimator, context, *, note=None):
            notes.append(note)

    with config_context(enable_metadata_routing=True):
        make("exact").set_callbacks(Listener().set_on_fit_task_end_request(note=True)).fit(
            X, y, note=7
        )
    assert len(notes) > 2
    assert set(notes) == {7}
