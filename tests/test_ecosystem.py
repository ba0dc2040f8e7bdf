"""Our classifiers inside scikit-learn's meta-estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktorch_tab import LogisticRegression

from .helpers import every_model, linear_data, make

_rng = np.random.default_rng(0)
X = _rng.normal(size=(1200, 6))
LOGIT = 3 * X[:, 1] - 2 * X[:, 4]
y = np.where(LOGIT + _rng.logistic(size=1200) > 0, "yes", "no")

WRAPPERS = {
    "calibrated": lambda model: CalibratedClassifierCV(model, cv=2),
    "threshold": lambda model: TunedThresholdClassifierCV(model, cv=2),
    "stacking": lambda model: ensemble.StackingClassifier(
        [("a", model)], LogisticRegression(), cv=2
    ),
    "voting": lambda model: ensemble.VotingClassifier(
        [("a", model), ("b", make("exact"))], voting="soft"
    ),
    "bagging": lambda model: ensemble.BaggingClassifier(model, 3, random_state=0),
    "boosting": lambda model: ensemble.AdaBoostClassifier(model, n_estimators=3, random_state=0),
    "one against the rest": OneVsRestClassifier,
}


@every_model
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_meta_estimators(kind, wrapper):
    # AdaBoost's weights sum to 1, under which C=1 is a very strong penalty.
    model = WRAPPERS[wrapper](make(kind, weight_decay=0.001))
    assert model.fit(X[:900], y[:900]).score(X[900:], np.where(LOGIT[900:] > 0, "yes", "no")) > 0.88


@every_model
def test_one_against_the_rest_with_three_classes(kind):
    features, labels = linear_data(n_classes=3)
    assert OneVsRestClassifier(make(kind)).fit(features, labels).score(features, labels) > 0.7


@every_model
def test_grid_search_in_two_processes(kind):
    name = type(make(kind)).__name__.lower()
    grid = {f"{name}__lr": [1e-6, 0.03], f"{name}__weight_decay": [0.001, 0.01]}
    pipeline = make_pipeline(StandardScaler(), make(kind, random_state=0))
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, scoring="neg_log_loss").fit(X, y)
    assert search.best_params_[f"{name}__lr"] == 0.03
    assert len(set(search.cv_results_["mean_test_score"])) > 2


@every_model
def test_feature_selection_and_inspection_find_the_signal(kind):
    assert RFE(make(kind), n_features_to_select=2).fit(X, y).get_support(True).tolist() == [1, 4]
    assert SelectFromModel(make(kind)).fit(X, y).get_support(True).tolist() == [1, 4]
    model = make(kind).fit(X, y)
    drops = permutation_importance(model, X, y, random_state=0).importances_mean
    assert np.argsort(-drops)[:2].tolist() == [1, 4]
    curve = partial_dependence(model, X, [4], grid_resolution=5)["average"][0]
    assert (np.diff(curve) < 0).all()


def test_select_from_model_keeps_every_nonzero_l1_coefficient():
    selector = SelectFromModel(LogisticRegression(l1_ratio=1, C=0.3)).fit(X, y)
    assert selector.threshold_ == 1e-5
    assert (selector.get_support() == (selector.estimator_.coef_[0] != 0)).all()


@every_model
def test_routed_sample_weight(kind):
    weights, rows = np.where(y == "yes", 5.0, 1.0), np.arange(len(y))
    with config_context(enable_metadata_routing=True):
        model = (
            make(kind).set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        )
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        results = cross_validate(
            pipeline,
            X,
            y,
            cv=[(rows, rows)],
            params={"sample_weight": weights},
            return_estimator=True,
        )
    scaled = StandardScaler().fit_transform(X)
    expected = make(kind).fit(scaled, y, weights).predict_proba(scaled)
    assert_allclose(results["estimator"][0].predict_proba(X), expected, atol=1e-6)
