"""The loss and the penalty against autograd and brute force."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import rel_entr

from sktorch_tab._problem.loss import log_loss
from sktorch_tab._problem.penalty import Penalty

GRID = np.linspace(-30, 30, 600_001)[:, None]
PENALTIES = [
    Penalty(*(np.full(1, float(value)) for value in fields))
    for fields in [
        (0.5, 0, -np.inf, np.inf),
        (0, 2, -np.inf, np.inf),
        (0.5, 1, -np.inf, np.inf),
        (0.5, 1, 0, 1.5),
        (0, 0, -1, 2),
    ]
]


def torch_loss(logits, codes):
    logits = torch.cat([0 * logits, logits]) if len(logits) == 1 else logits
    return torch.nn.functional.cross_entropy(logits.T, codes[0], reduction="none")


@pytest.fixture(params=[2, 5])
def rows(request, rng):
    loss = log_loss(request.param)
    logits = torch.from_numpy(3 * rng.normal(size=(loss.n_logits, 40)))
    return loss, logits, torch.from_numpy(rng.integers(request.param, size=(1, 40)))


def test_value_gradient_and_curvature_match_autograd(rows, rng):
    loss, logits, codes = rows
    change, target = (
        torch.from_numpy(rng.normal(size=logits.shape)),
        loss.target(codes, logits.dtype),
    )
    gradient, product = torch.autograd.functional.jvp(
        torch.func.grad(lambda z: torch_loss(z, codes).sum()), logits, change
    )
    values, residuals = loss.evaluate(logits.clone(), target, 1e-80)
    for actual in (values, loss.score(logits, loss.indicators(codes))[0]):
        assert_allclose(actual[0], torch_loss(logits, codes), atol=1e-12)
    for actual in (residuals, loss.mean(logits) - loss.indicators(codes)):
        assert_allclose(actual, gradient, atol=1e-12)
    assert_allclose(
        loss.curvature(loss.proba(residuals, target), target, change), product, atol=1e-12
    )
    assert_allclose(
        loss.variance(residuals), loss.mean(logits) * (1 - loss.mean(logits)), atol=1e-12
    )


def test_prediction_has_the_same_link(rows):
    loss, logits, _ = rows
    log_proba = loss.log_proba(logits)
    assert_allclose(loss.predict_log_proba(logits.T.numpy().copy()), log_proba.T, atol=1e-12)
    assert_allclose(loss.predict_proba(logits.T.numpy().copy()), log_proba.T.exp(), atol=1e-12)
    assert_allclose(loss.log_proba(loss.link(log_proba)), log_proba, atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_tiny_loss_keeps_its_digits(n_classes):
    loss, codes = log_loss(n_classes), torch.tensor([[n_classes - 1]])
    logits = torch.tensor([[0.0], [0.0], [100.0]], dtype=torch.float64)[-loss.n_logits :]
    values, residuals = loss.evaluate(logits, loss.target(codes, logits.dtype), 1e-80)
    assert_allclose(
        [values.item(), -residuals[-1].item()], (n_classes - 1) * np.exp(-100), rtol=1e-12
    )


@pytest.mark.parametrize("size", [0.01, 1, 100])
def test_a_dual_step_gives_a_distribution_and_bounds_its_divergence(rows, size, rng):
    loss, logits, codes = rows
    proba, move = loss.mean(logits), torch.from_numpy(size * rng.normal(size=logits.shape))
    change, bound = loss.dual_step(
        proba, loss.curvature(proba, loss.target(codes, proba.dtype), move)
    )
    p, q = (torch.cat([1 - v, v]) if len(v) == 1 else v for v in (proba, proba + change))
    assert (q >= 0).all()
    assert_allclose(q.sum(0), 1)
    assert (rel_entr(q, p).sum(0) <= bound[0] + 1e-15).all()


def on_the_grid(penalty):
    inside = (penalty.low <= GRID + 1e-9) & (penalty.high >= GRID - 1e-9)
    return np.where(inside, penalty.l2 / 2 * GRID**2 + penalty.l1 * np.abs(GRID), np.inf)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_the_prox_and_the_conjugate_match_brute_force(penalty, rng):
    values = on_the_grid(penalty)
    for point, pull in 2 * rng.normal(size=(8, 2, 1, 1)):
        without_l2 = values - penalty.l2 / 2 * GRID**2
        nearest = GRID[np.argmin(0.3 * without_l2 + (GRID - point) ** 2 / 2)]
        assert_allclose(penalty.prox(point, 0.3)[0], nearest, atol=1e-4)
        coef, dual = penalty.project(point), pull * penalty.feasible_share(pull)
        expected = penalty.value(coef) + (dual * GRID - values).max() - coef * dual
        assert_allclose(penalty.fenchel_gap(coef, dual), expected, atol=1e-6)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_the_slope_is_zero_only_at_the_optimum(penalty, rng):
    for pull in 1.9 * rng.uniform(-1, 1, size=(8, 1, 1)):
        best = GRID[np.argmin(on_the_grid(penalty) - pull * GRID)][None].round(4)
        assert abs(penalty.slope(best, -pull).item()) < 1e-4
        assert abs(penalty.slope(best + (0.5 if best < 1 else -0.5), -pull).item()) > 1e-4


@pytest.mark.parametrize("penalty", PENALTIES[:3])
@pytest.mark.parametrize("n_classes", [3, 4])
def test_no_shift_costs_less_than_the_best(penalty, n_classes, rng):
    for coef in rng.normal(2, 3, size=(10, n_classes, 1)):
        shifted = coef.T - GRID[::100]
        lowest = (penalty.l2 / 2 * shifted**2 + penalty.l1 * np.abs(shifted)).sum(1).min()
        assert np.ptp(coef - penalty.best_shift(coef)) < 1e-12
        assert penalty.value(penalty.best_shift(coef)) <= lowest + 1e-12
