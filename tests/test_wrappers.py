"""Tables, plots and exports see through what users wrap a model in."""

import pickle

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as sampling_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktorch_tab import LogisticRegression
from sktorch_tab.export import to_onnx, to_sklearn
from sktorch_tab.inspection import coefficient_table, contribution_table, importance_table
from sktorch_tab.plotting import plot_report

from .test_onnx import check_onnx

_rng = np.random.default_rng(0)
X = pd.DataFrame(_rng.normal(size=(400, 3)) + 2, columns=list("abc"))
y = np.where(2 * X["b"] + _rng.logistic(size=400) > 6, "rare", "usual")


def scaled():
    return make_pipeline(StandardScaler(), LogisticRegression())


WRAPPED = {
    "sampler": lambda: sampling_pipeline(
        StandardScaler(), SMOTE(random_state=0), LogisticRegression()
    ),
    "nested": lambda: make_pipeline(StandardScaler(), scaled()),
    "frozen": lambda: FrozenEstimator(scaled().fit(X, y)),
    "frozen step": lambda: make_pipeline(
        FrozenEstimator(scaled()[:1].fit(X)), LogisticRegression()
    ),
    "fixed": lambda: FixedThresholdClassifier(scaled(), threshold=0.8),
    "fixed logit": lambda: FixedThresholdClassifier(
        scaled(), threshold=-1, pos_label="rare", response_method="decision_function"
    ),
    "fixed last step": lambda: make_pipeline(
        StandardScaler(), FixedThresholdClassifier(LogisticRegression(), threshold=0.8)
    ),
    "tuned": lambda: TunedThresholdClassifierCV(scaled(), cv=2),
    "tuned for the first class": lambda: TunedThresholdClassifierCV(
        GridSearchCV(scaled(), {"logisticregression__C": [1]}, cv=2),
        scoring=make_scorer(f1_score, pos_label="rare"),
        cv=2,
    ),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_a_wrapper_keeps_its_predictions(name, tmp_path):
    model = WRAPPED[name]().fit(X, y)
    saved = pickle.dumps(to_sklearn(model))
    assert b"torch" not in saved and b"imblearn" not in saved
    assert_array_equal(pickle.loads(saved).predict(X), model.predict(X))
    assert_allclose(pickle.loads(saved).predict_proba(X), model.predict_proba(X))
    check_onnx(model, X, tmp_path)
    pickle.loads(saved).fit(X, y)
    assert importance_table(model).index[0] == "b"
    proba = model.predict_proba(X)
    assert_allclose(contribution_table(model, X).sum(axis=1), np.log(proba[:, 1] / proba[:, 0]))
    if name.startswith(("fixed", "tuned")):
        assert (model.predict(X) != model.classes_[proba.argmax(1)]).any()


def test_a_report_has_the_thresholds_accuracy():
    model = WRAPPED["fixed"]().fit(X, y)
    assert plot_report(model, X, y).axes[0].get_title() == f"Accuracy {model.score(X, y):.3f}"


def test_what_would_mislead_is_refused(tmp_path):
    calibrated = CalibratedClassifierCV(LogisticRegression(), cv=2).fit(X, y)
    for call in (importance_table, to_sklearn, lambda model: to_onnx(model, tmp_path / "m.onnx")):
        with pytest.raises(TypeError, match="CalibratedClassifierCV changes the probabilities"):
            call(calibrated)
    resampled = sampling_pipeline(SMOTE(), LogisticRegression(penalty=None)).fit(X, y)
    with pytest.raises(ValueError, match="'smote' resamples the rows"):
        coefficient_table(resampled, X, y)


@pytest.mark.parametrize("container", [np.array, list])
def test_coefficients_set_by_hand(container, tmp_path):
    model, rows = LogisticRegression(), X.to_numpy()
    model.coef_, model.intercept_ = container([[1, -2, 0]]), container([2])
    model.classes_ = container(["no", "yes"])
    assert_allclose(to_sklearn(model).decision_function(rows), rows @ [1, -2, 0] + 2)
    assert_array_equal(to_sklearn(model).predict(rows), model.predict(rows))
    check_onnx(model, rows, tmp_path)
    assert_allclose(contribution_table(model, rows)["x1"], -2 * (rows[:, 1] - rows[:, 1].mean()))
