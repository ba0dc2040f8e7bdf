import pickle
import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import accuracy_score, get_scorer, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    ParameterSampler,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from skorch.callbacks import EarlyStopping

from sktorch_tab import BatchedGridSearchCV, LogisticRegression
from sktorch_tab._data.rows import LocalRows
from sktorch_tab._solvers.solve import Solver
from sktorch_tab._training import groups
from sktorch_tab._training.job import Job

from .helpers import TEXTBOOK, linear_data, make

X, y = linear_data(301, 6, 3)
GRID = {"lr": [0.003, 0.03], "weight_decay": [0, 0.1]}


def agree(estimator, grid, data=(X, y), params=None, atol=2e-5, **options):
    """Run both searches, compare all that they report, and return ours."""
    options = {"cv": 3, "scoring": "neg_log_loss"} | options
    ours = BatchedGridSearchCV(estimator, grid, **options).fit(*data, **params or {})
    theirs = GridSearchCV(estimator, grid, **options).fit(*data, **params or {})
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        actual = ours.cv_results_[key]
        if key.startswith("param_"):
            assert actual.tolist() == expected.tolist()
        elif key != "params" and not key.endswith("_time") and not key.startswith("rank"):
            assert_allclose(actual, expected, atol=atol, err_msg=key)
    public = [{k for k in vars(search) if not k.startswith("_")} for search in (ours, theirs)]
    assert public[0] == public[1]
    if hasattr(theirs, "best_estimator_"):
        assert ours.best_params_ == theirs.best_params_
        assert ours.score(*data) == pytest.approx(theirs.score(*data))
    return ours


@pytest.fixture
def jobs(monkeypatch):
    """The (folds, ensemble members, settings) of each training job."""
    shapes, outcomes = [], Job.outcomes
    monkeypatch.setattr(Job, "outcomes", lambda job: shapes.append(job.shape) or outcomes(job))
    return shapes


@pytest.fixture
def paths(monkeypatch):
    """The number of penalties that each exact solver was given."""
    lengths, solve = [], Solver.solve
    monkeypatch.setattr(
        Solver, "solve", lambda s, *a: lengths.append(len(s.penalties)) or solve(s, *a)
    )
    return lengths


def in_pipeline(model, first=None):
    return Pipeline([("first", first or StandardScaler()), ("model", model)])


def prefixed(grid):
    return {f"model__{name}": values for name, values in grid.items()}


@pytest.mark.parametrize(
    ("model", "more"),
    [
        (make("gradient", tol=0.02, max_iter=40), {"momentum": [0.5, 0.9]}),
        (make("gradient", solver="sgd", batch_size=-1), {"l1_ratio": [0, 0.5]}),
        (make("mlp", **TEXTBOOK, solver="sgd"), {"momentum": [0, 0.9]}),
        (make("mlp", n_iter_no_change=2, max_iter=25), {"dropout": [0, 0.3]}),
        (make("mlp", batch_size=-1, solver="adam"), {"dropout": [0.1, 0.5]}),
    ],
)
def test_a_grid_trains_as_one_job_with_the_same_scores(model, more, jobs):
    agree(in_pipeline(model), prefixed(GRID | more), return_train_score=True)
    assert jobs[0] == (3, getattr(model, "n_estimators", 1), 8)


def test_small_groups_give_the_same_scores(monkeypatch, jobs):
    monkeypatch.setattr(groups, "CPU_GROUP_BYTES", 1_000_000)
    agree(make("mlp"), GRID)
    assert 1 < jobs[0][0] * jobs[0][2] < 12


@pytest.mark.parametrize(
    ("grid", "lengths"),
    [
        ({"C": [10, 0.01, 1]}, [3] * 3),
        ({"alpha": [10, 0.01]}, [2] * 3),
        # Without a penalty there may be no optimum, so those candidates are fitted alone.
        ({"weight_decay": [0, 0.1], "l1_ratio": [0, 0.5, 1]}, [1] * 9 + [3] * 3),
    ],
)
def test_exact_fits_share_a_path(grid, lengths, paths):
    with warnings.catch_warnings(action="error"):
        agree(LogisticRegression(), grid, refit=False)
    assert paths[: len(lengths)] == lengths


def test_a_path_takes_fewer_passes_than_its_fits_alone():
    grid, counts = {"C": np.logspace(-2, 2, 9)}, []
    for search in (BatchedGridSearchCV, GridSearchCV):
        with patch.object(LocalRows, "sum", autospec=True, side_effect=LocalRows.sum) as passes:
            search(LogisticRegression(), grid, refit=False).fit(X, y)
        counts.append(passes.call_count)
    assert counts[0] < 0.6 * counts[1]


@pytest.mark.parametrize(
    "error",
    [MemoryError, torch.OutOfMemoryError, RuntimeError("DefaultCPUAllocator: not enough memory")],
)
def test_only_a_lack_of_memory_splits_a_job(error, monkeypatch, jobs):
    train, failure = groups.train, [error]

    def fail_together(folds, plan):
        if len(folds) > 1:
            raise failure[0]
        return train(folds, plan)

    monkeypatch.setattr(groups, "train", fail_together)
    agree(make("gradient"), GRID, refit=False)
    assert jobs[:12] == 12 * [(1, 1, 1)]
    failure[0] = ZeroDivisionError
    with pytest.raises(ValueError, match=r"(?s)All the 12 fits failed.*ZeroDivisionError"):
        BatchedGridSearchCV(make("gradient"), GRID, cv=3).fit(X, y)


def test_one_failing_penalty_harms_no_other():
    grid = [{"C": [1, 2]}, {"C": [1e-320]}, {"penalty": ["l2"], "l1_ratio": [0.5]}]
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", "Inconsistent values")
        search = BatchedGridSearchCV(LogisticRegression(), grid).fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, False, True, True]


def test_a_subclass_shares_unless_it_has_its_own_fit(paths):
    class Renamed(LogisticRegression):
        pass

    class Doubling(LogisticRegression):
        def fit(self, X, y):
            return super().fit(2 * X, y)

    agree(Renamed(), {"C": [0.1, 1]}, refit=False)
    assert paths[:3] == [2, 2, 2]
    paths.clear()
    agree(Doubling(), {"C": [0.1, 1]}, refit=False)
    assert set(paths) == {1}


def test_other_parameters_split_the_grid(jobs):
    grid = prefixed(GRID | {"hidden_layer_sizes": [(4,), (8, 4)]}) | {"first__n_components": [2, 5]}
    agree(in_pipeline(make("mlp", max_iter=3), PCA()), grid)
    assert jobs[:4] == 4 * [(3, 2, 4)]


def test_lists_of_grids_may_mix_what_batches_and_what_does_not(jobs, paths):
    sampled = ParameterSampler({"lr": np.logspace(-3, -1), "max_iter": [5]}, 3, random_state=0)
    grids = [prefixed({name: [value] for name, value in each.items()}) for each in sampled]
    grids += [
        {
            "model__lr": [None],
            "model__max_iter": [100],
            "model__C": [0.1, 1],
            "first": ["passthrough"],
        },
        {"model__callbacks": [[EarlyStopping()]]},
        {"model": [DecisionTreeClassifier(random_state=0)], "model__max_depth": [1, 2]},
    ]
    agree(in_pipeline(make("gradient")), grids)
    assert (jobs[0], paths[:3]) == ((3, 1, 3), [2, 2, 2])


def test_another_estimator_gets_the_ordinary_search():
    agree(DecisionTreeClassifier(random_state=0), {"max_depth": [1, 2]})


def test_folds_of_different_sizes_and_widths(jobs):
    frame = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(kind=np.arange(len(y)) // 40 % 9)
        .astype({"kind": "category"})
    )
    search = agree(make("mlp", max_iter=4), GRID, (frame, pd.Series(y)), cv=TimeSeriesSplit(3))
    assert jobs[:3] == 3 * [(1, 2, 4)]
    assert search.feature_names_in_.tolist() == list(frame)


@pytest.mark.parametrize("n_columns", [20, 1200])
def test_sparse_input(n_columns, rng, jobs):
    features = sp.random_array((len(y), n_columns), density=0.05, format="csr", rng=rng)
    agree(make("gradient", max_iter=3, solver="sgd"), GRID, (features, y))
    assert jobs[0] == (3, 1, 4)


class CountingScaler(StandardScaler):
    seen = None

    def fit(self, X, y=None, sample_weight=None):
        CountingScaler.seen.append(len(X))
        return super().fit(X, y, sample_weight)


def test_preprocessing_is_fitted_once_per_fold_and_setting_on_its_training_rows(monkeypatch):
    monkeypatch.setattr(CountingScaler, "seen", [])
    grid = prefixed(GRID | {"max_iter": [1, 2]}) | {"first__with_mean": [True, False]}
    BatchedGridSearchCV(in_pipeline(make("gradient"), CountingScaler()), grid, cv=3).fit(X, y)
    assert CountingScaler.seen == 2 * [200, 201, 201] + [301]


@pytest.mark.parametrize("kind", ["gradient", "mlp"])
def test_a_diverging_candidate_harms_no_other(kind):
    model, grid = make(kind, solver="sgd"), {"lr": [0.01, 1e30, 0.1, -1]}
    with pytest.warns(FitFailedWarning, match="diverged"):
        search = agree(model, grid, error_score=-9)
    assert search.cv_results_["mean_test_score"][[1, 3]].tolist() == [-9, -9]
    assert search.cv_results_["rank_test_score"][[1, 3]].tolist() == [3, 3]
    with pytest.raises(ValueError, match="diverged"):
        BatchedGridSearchCV(model, grid, error_score="raise").fit(X, y)
    with pytest.raises(ValueError, match="All the 10 fits failed"):
        BatchedGridSearchCV(model, {"lr": [1e30, 1e31]}).fit(X, y)


def _reads_the_pipeline(pipeline, X, y):
    return {
        "spread": pipeline["first"].scale_.sum() + X.sum(),
        "top": pipeline[-1].feature_importances_[0],
    }


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": None},
        {"scoring": ["accuracy", "neg_log_loss"], "refit": "neg_log_loss"},
        {"scoring": {"a": make_scorer(accuracy_score), "b": "roc_auc_ovr"}, "refit": False},
        {"scoring": _reads_the_pipeline, "refit": "top"},
        {"refit": lambda results: int(np.argmin(results["mean_test_score"]))},
        {"n_jobs": 2},
    ],
)
def test_scoring_and_refit_options(options, jobs):
    agree(in_pipeline(make("mlp", max_iter=3)), prefixed({"lr": [0.001, 0.03]}), **options)
    assert "n_jobs" in options or jobs[0] == (3, 2, 2)  # other processes are out of sight


def test_several_metrics_need_a_refit_key():
    with pytest.raises(ValueError, match="refit must be set"):
        BatchedGridSearchCV(make("gradient"), GRID, scoring=["accuracy", "f1_macro"]).fit(X, y)


@pytest.mark.parametrize("kind", ["exact", "gradient"])
@pytest.mark.parametrize("scoring", [None, "neg_log_loss", ["accuracy"]])
def test_weights_and_groups(kind, scoring, rng, jobs, paths):
    params = {"sample_weight": rng.integers(0, 4, len(y)), "groups": np.arange(len(y)) % 7}
    grid = {"weight_decay": [0.001, 1]}
    agree(make(kind), grid, params=params, cv=GroupKFold(3), scoring=scoring, refit=False)
    assert paths[:3] == [2, 2, 2] if kind == "exact" else jobs[0][2] == 2
    if scoring == "neg_log_loss":
        agree(
            in_pipeline(make(kind)),
            prefixed(grid),
            params={"model__sample_weight": params["sample_weight"]},
        )


@pytest.mark.parametrize("others", [{}, {"accuracy": "accuracy"}])
def test_a_metric_that_ignores_the_weights_is_named(others, rng):
    scoring = {"plain": make_scorer(lambda y, predicted: np.mean(y == predicted))} | others
    params = {"sample_weight": rng.uniform(0, 3, len(y))}
    search = BatchedGridSearchCV(make("exact"), {"C": [0.1, 1]}, scoring=scoring, refit=False)
    with pytest.warns(UserWarning, match="lambda.*does not support sample_weight"):
        search.fit(X, y, **params)
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        agree(make("exact"), search.param_grid, params=params, scoring=scoring, refit=False)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_routed_metadata(scoring, rng, jobs):
    params = {"sample_weight": rng.uniform(0, 3, len(y)), "groups": np.arange(len(y)) % 7}
    with config_context(enable_metadata_routing=True):
        model = (
            make("gradient")
            .set_fit_request(sample_weight=True)
            .set_score_request(sample_weight=True)
        )
        pipeline = in_pipeline(model, StandardScaler().set_fit_request(sample_weight=True))
        scorer = scoring and get_scorer(scoring).set_score_request(sample_weight=True)
        agree(
            pipeline, prefixed(GRID), params=params, cv=GroupKFold(3), scoring=scorer, refit=False
        )
    assert jobs[0][2] == 4


def test_nesting_pickling_and_the_progress_bar(capsys):
    search = BatchedGridSearchCV(make("gradient"), GRID, cv=2, scoring="neg_log_loss")
    ordinary = GridSearchCV(**search.get_params(deep=False))
    assert_allclose(cross_val_score(search, X, y, cv=2), cross_val_score(ordinary, X, y, cv=2))
    fitted = clone(search).set_params(verbose=1).fit(X, y)
    assert "8/8" in capsys.readouterr().err
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X))


def test_ctrl_c_reaches_the_caller_and_keeps_the_last_search(monkeypatch):
    search = BatchedGridSearchCV(make("gradient"), GRID, cv=2).fit(X, y)
    before = dict(vars(search))

    def interrupt(job):
        raise KeyboardInterrupt

    monkeypatch.setattr(Job, "end_epoch", interrupt)
    with pytest.raises(KeyboardInterrupt):
        search.fit(X[:100], y[:100])
    assert all(vars(search)[name] is value for name, value in before.items())
