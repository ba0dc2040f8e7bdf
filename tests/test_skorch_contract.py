"""What a skorch user expects of checkpoints, stopping callbacks and nested parameters."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import log_loss
from skorch.callbacks import Checkpoint, EarlyStopping, LoadInitState, LRScheduler

from sktorch_tab import BatchedGridSearchCV

from .helpers import linear_data, make, trained_models


def waves(rng, shift, levels):
    X = pd.DataFrame(rng.normal(size=(1200, 3)) + shift, columns=list("abc"))
    signal = np.sin(3 * X["a"])
    if levels:
        codes = rng.permutation(len(X)) % 100
        X["shop"], signal = [f"shop {code}" for code in codes], signal + (codes + shift) % 2 - 0.5
    return X, signal + 0.1 * rng.normal(size=len(X)) > 0


@pytest.mark.parametrize(
    ("kind", "levels"), [("gradient", False), ("mlp", False), ("mlp", True), ("module", True)]
)
def test_a_checkpoint_trained_on_new_rows_is_as_good_as_its_history(kind, levels, rng, tmp_path):
    saved, (X_val, y_val) = Checkpoint(dirname=tmp_path), waves(rng, 1, levels)
    options = {"max_iter": 4, "lr_schedule": "constant"}
    options |= {"n_estimators": 1} if kind == "mlp" else {}
    make(kind, callbacks=[saved], **options).fit(*waves(rng, 0, levels))
    model = make(kind, callbacks=[LoadInitState(saved)], **options)
    model.fit(*(data := waves(rng, 1, levels)), X_val=X_val, y_val=y_val)
    if kind == "mlp":
        afresh = make(kind, **options).fit(*data)
        assert torch.equal(model.module_.scaler.rates, afresh.module_.scaler.rates)
    losses = [row["valid_loss"] for row in model.history_[-4:]]
    expected = losses[-1] if kind == "gradient" else min(losses)
    assert log_loss(y_val, model.predict_proba(X_val)) == pytest.approx(expected, abs=1e-5)


@trained_models
def test_training_goes_on_from_a_checkpoint(kind, tmp_path):
    X, y = linear_data(600)
    saved, valid = Checkpoint(dirname=tmp_path), {"X_val": X[300:], "y_val": y[300:]}
    first = make(kind, callbacks=[saved]).fit(X[:300], y[:300], **valid)
    resumed = make(kind, callbacks=[LoadInitState(saved)], lr=1e-9, max_iter=1, random_state=1)
    # The checkpoint of a user's module has no scaler, so it needs rows on the same scale.
    resumed.fit(X[:300] if kind == "module" else 2 * X[:300] + 1, y[:300], **valid)
    best = min(row["valid_loss"] for row in first.history_)
    assert resumed.history_[-1]["valid_loss"] == pytest.approx(best, abs=1e-5)


@trained_models
def test_checkpoints_load_weights_only(kind, tmp_path, monkeypatch):
    seen, load = [], torch.load
    monkeypatch.setattr(torch, "load", lambda *a, **k: seen.append(k) or load(*a, **k))
    make(kind, callbacks=[Checkpoint(dirname=tmp_path, load_best=True)]).fit(*linear_data())
    assert [options["weights_only"] for options in seen] == [True] * 3


@trained_models
def test_a_stopping_callback_replaces_the_built_in_stop(kind, rng):
    X, y = rng.normal(size=(300, 5)), rng.integers(0, 2, 300)
    model = make(kind, max_iter=60, **{"tol": 0.1} if kind == "gradient" else {})
    assert len(model.fit(X, y).history_) < 60
    assert len(model.set_params(callbacks=[EarlyStopping(patience=99)]).fit(X, y).history_) == 60


@trained_models
def test_callbacks_have_nested_parameters(kind):
    schedulers = [LRScheduler("StepLR", step_size=size) for size in (1, 2)]
    model = make(kind, callbacks=[("stop", EarlyStopping), *schedulers])
    model.set_params(callbacks__stop__patience=3, callbacks__LRScheduler_2__step_size=7)
    params = clone(model).get_params()
    assert params["callbacks__stop__patience"] == 3
    assert [params[f"callbacks__LRScheduler_{n}__step_size"] for n in (1, 2)] == [1, 7]
    assert len(model.set_params(callbacks__stop=None).callbacks) == 2
    with pytest.raises(ValueError, match="No callback is named 'stop'"):
        model.set_params(callbacks__stop__patience=1)
    with pytest.raises(ValueError, match="Invalid parameter 'size'"):
        model.set_params(callbacks__LRScheduler_1__size=1)


def test_a_search_over_a_callbacks_parameter():
    stop = EarlyStopping(threshold=0.9)
    search = BatchedGridSearchCV(
        make("mlp", callbacks=[stop]),
        {"callbacks__EarlyStopping__patience": [1, 4]},
        scoring=lambda model, X, y: model.n_iter_,
        cv=2,
    )
    assert search.fit(*linear_data()).cv_results_["mean_test_score"].tolist() == [2, 5]
    assert stop.patience == 5
