"""The CUDA benchmarks. scikit-learn's array API needs SCIPY_ARRAY_API=1 in the environment."""

from functools import partial

import numpy as np
import torch
from sklearn import config_context, linear_model

from sktorch_tab import LogisticRegression, MLPClassifier

from . import datasets, search
from .harness import Table, best_time
from .mlp import NETWORKS, textbook
from .peers import GAP, TOLERANCES, Problem, fastest_peer
from .plain_skorch import plain_skorch
from .scale import make_rows


def exact():
    problem = Problem(*make_rows(1_000_000, 100, dtype=np.float32))
    X, y = torch.tensor(problem.X).cuda(), torch.tensor(problem.y).cuda()
    for tol in TOLERANCES:
        with config_context(array_api_dispatch=True):
            array_api, peer = best_time(partial(linear_model.LogisticRegression(tol=tol).fit, X, y))
        peer.coef_, peer.intercept_ = peer.coef_.cpu().numpy(), peer.intercept_.cpu().numpy()
        if problem.objective(peer) <= problem.optimum * (1 + GAP):
            break
    table = Table("1M x 100 float32", "Input", "Ours, ms", "Peer", "Peer, ms", "Ratio")
    cases = {
        "Device tensor": ((X, y), array_api, "array-API lbfgs"),
        "NumPy": ((problem.X, problem.y), *fastest_peer(problem, our_seconds=10)),
    }
    for name, (data, peer_seconds, peer) in cases.items():
        seconds = best_time(partial(LogisticRegression(device="cuda").fit, *data))[0]
        table.add(name, 1e3 * seconds, peer, 1e3 * peer_seconds, peer_seconds / seconds)


def training():
    table = Table("The textbook network on CUDA", "Data", "Layers", "Ours, s", "skorch, s", "Ratio")
    for name, hidden, batch_size, n_epochs in NETWORKS:
        X, y = datasets.dense(name)
        models = (
            textbook(hidden, batch_size, n_epochs, device="cuda"),
            plain_skorch(X.shape[1], hidden, y.max() + 1, batch_size, n_epochs, "cuda"),
        )
        ours, peer = (best_time(partial(m.fit, X.astype(np.float32), y))[0] for m in models)
        table.add(name, "-".join(map(str, hidden)), ours, peer, peer / ours)


def grids():
    search.grids([case for case in search.GRIDS if case[1]], "cuda", peer_jobs=(4,))


def threshold():
    """Where CUDA starts to gain, for setting CUDA_MIN_FLOPS."""
    table = Table("Default fits by device", "Model", "Rows", "CPU, s", "CUDA, s", "'auto' takes")
    for kind in (LogisticRegression, MLPClassifier):
        for n_rows in (1000, 10_000, 100_000, 1_000_000):
            X, y = make_rows(n_rows, 50)
            times = [best_time(partial(kind(device=d).fit, X, y))[0] for d in ("cpu", "cuda")]
            table.add(kind.__name__, f"{n_rows:,}", *times, kind().fit(X, y).device_)
