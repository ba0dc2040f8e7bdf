"""What can be known of accelerators without one."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sktorch_tab import LogisticRegression
from sktorch_tab._data.targets import read_targets
from sktorch_tab._training import graph
from sktorch_tab._training.order import RowOrder
from sktorch_tab._training.plan import Split

from .helpers import linear_data, objective


def test_every_estimator_on_a_stand_in_device():
    """In its own process, since torch takes a registered device for the machine's accelerator."""
    cases = Path(__file__).with_name("standin_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", cases]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert result.returncode == 0, result.stdout[-5000:]


def test_graphs_pass_their_memory_pool_on_but_never_share_it(monkeypatch):
    pools = []

    class FakeGraph:
        def capture_begin(self, pool, capture_error_mode):
            pools.append(pool or object())
            self.pool = lambda own=pools[-1]: own

        capture_end = replay = Mock()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeGraph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(graph, "_capture_stream", Mock())

    def recorded():
        step = graph.GraphedStep(torch.device("cuda:63"))
        for _ in range(graph.WARM_UP_STEPS + 1):
            step.run(torch.neg, torch.ones(1))
        return step

    for _ in range(5):
        recorded().close()
    assert len(set(pools)) == 1
    side_by_side = recorded(), recorded()
    assert len(set(pools)) == len(side_by_side)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_callers_lower_precision_does_not_reach_the_exact_solver(dtype, monkeypatch):
    X, y = linear_data(20_000, 40, 3)
    X, types, multiply = (X + 3).astype(dtype), set(), torch.bmm
    expected = LogisticRegression().fit(X, y)
    monkeypatch.setattr(torch, "bmm", lambda a, b: types.add(a.dtype) or multiply(a, b))
    torch.set_float32_matmul_precision("medium")
    try:
        model = LogisticRegression().fit(X, y)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert types == {torch.float64}
    assert model.n_iter_ <= expected.n_iter_ + 1
    assert objective(model, X, y) == pytest.approx(objective(expected, X, y), rel=1e-6)
    assert model.coef_.dtype == dtype


@pytest.mark.parametrize("n_rows", [7, 1024, 1025, 2310])
def test_an_epoch_has_each_row_once_in_a_new_order(n_rows, rng):
    weights = rng.uniform(1, 2, n_rows + 9)
    targets = read_targets(np.arange(n_rows + 9) % 2, n_rows + 9, weights, None)
    rows = [np.arange(n_rows), np.arange(9, n_rows + 8)]
    order = RowOrder(
        [Split(np.empty((n_rows + 9, 1)), targets, rows)], np.ones(2), torch.device("cpu")
    )
    epochs = [order.take(0, n_rows + 3, order.shuffle(0, epoch)) for epoch in range(3)]
    for taken, shares in epochs:
        for own, got, share in zip(rows, taken.numpy(), shares.numpy()):
            assert sorted(got[: len(own)]) == own.tolist()
            assert_allclose(share[: len(own)], weights[got[: len(own)]] / weights[own].mean(), 1e-6)
            assert not share[len(own) :].any()
    if n_rows > 1000:
        first, second = (taken[0, :n_rows].numpy() for taken, _ in epochs[:2])
        assert abs(np.corrcoef(first, np.arange(n_rows))[0, 1]) < 0.1
        assert len(np.intersect1d(first[:100], second[:100])) < 25
