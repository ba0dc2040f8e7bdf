"""A grid over a user's module gives GridSearchCV's scores, under vmap or one by one."""

import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

from sktorch_tab import BatchedGridSearchCV
from sktorch_tab._training import groups

from .helpers import TwoLayers, linear_data, make
from .modules import NOT_STACKABLE, STACKABLE, Attention, Residual, Sums, mean_focal, start

# The folds train on 128 and 129 rows, so that some end on a batch of one.
X, y = linear_data(193, n_classes=3)
GRID = [{"lr": [0.003, 0.03], "weight_decay": [0.3]}, {"momentum": [0.5]}]


@pytest.fixture
def job_sizes(monkeypatch):
    sizes, train = [], groups.train

    def counted(folds, plan):
        sizes.append(sum(len(fold.settings) for fold in folds))
        return train(folds, plan)

    monkeypatch.setattr(groups, "train", counted)
    return sizes


def assert_same_scores(model, grid=GRID, **metadata):
    ours, theirs = (
        search(model, grid, scoring="neg_log_loss", cv=3, refit=False, error_score="raise")
        .fit(X, y, **metadata)
        .cv_results_
        for search in (BatchedGridSearchCV, GridSearchCV)
    )
    for split in range(3):
        key = f"split{split}_test_score"
        assert_allclose(ours[key], theirs[key], atol=1e-5)


@pytest.mark.parametrize("module", [TwoLayers, start(), *STACKABLE])
def test_candidates_train_together(module, job_sizes):
    assert_same_scores(make("module", module=module, max_iter=5, n_iter_no_change=1))
    assert job_sizes == [9]


@pytest.mark.parametrize("module", NOT_STACKABLE)
def test_what_vmap_cannot_run_is_fitted_one_by_one(module, job_sizes):
    assert_same_scores(make("module", module=module, max_iter=3))
    assert job_sizes == [1] * 9


@pytest.mark.filterwarnings("error")
def test_attention():
    assert_same_scores(make("module", module=Attention, max_iter=2))


def test_a_criterion_with_weights_trains_together(job_sizes, rng):
    model = make("module", criterion=mean_focal, max_iter=4)
    assert_same_scores(model, sample_weight=rng.uniform(1, 3, len(y)))
    assert job_sizes == [9]


def test_a_users_optimizer_and_the_modules_own_parameters(job_sizes):
    assert_same_scores(make("module", optimizer=torch.optim.RMSprop, max_iter=2))
    assert not job_sizes
    assert_same_scores(make("module", max_iter=2), {"module__width": [4, 8], "lr": [0.01, 0.1]})
    assert job_sizes == [6, 6]
    assert_same_scores(make("module", max_iter=2), {"module": [TwoLayers(5, 3), Residual]})


@pytest.mark.parametrize("batch_size", [43, 64])
def test_no_member_sees_padding(batch_size):
    model = make("module", module=Sums, max_iter=1, early_stopping=False, batch_size=batch_size)
    search = BatchedGridSearchCV(
        model, GRID, scoring=lambda m, X, y: m.module_.seen[1].item(), cv=3
    )
    results = search.fit(X, y).cv_results_
    seen = [results[f"split{split}_test_score"] for split in range(3)]
    assert_allclose(seen, [[128] * 3, [129] * 3, [129] * 3], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_a_candidate_that_diverges_harms_no_other():
    model = make("module", module=Residual, solver="sgd", max_iter=3)
    both, alone = (
        BatchedGridSearchCV(model, {"lr": rates}, cv=2).fit(X, y).cv_results_["mean_test_score"]
        for rates in ([1e30, 0.05], [0.05])
    )
    assert_allclose(both, [float("nan"), alone[0]])
