"""The CUDA benchmarks. `gpu.everything` runs the CUDA tests and then all of these."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import torch
from sklearn import config_context, linear_model

from sktorch_tab import LogisticRegression, MLPClassifier

from . import datasets, module, search
from .harness import Table, best_time
from .mlp import NETWORKS, textbook
from .peers import GAP, TOLERANCES, Problem, fastest_peer
from .plain_skorch import plain_skorch
from .scale import make_rows

DEVICE = "cuda"
# Rows, columns, classes, and the correlation of neighbouring columns.
EXACT_CASES = [
    (100_000, 100, 2, 0.9),
    (1_000_000, 100, 2, 0.9),
    (10_000_000, 100, 2, 0.9),
    (1_000_000, 100, 2, 0),
    (10_000_000, 100, 2, 0),
    (1_000_000, 54, 7, 0),
    (200_000, 768, 100, 0),
    (200_000, 256, 1000, 0.9),
]
NUMPY_ROWS, MLP_ROWS = 1_000_000, (1000, 10_000, 100_000, 1_000_000)


def everything():
    """Each part has a process of its own, so that one failure does not lose the other tables."""
    if not torch.cuda.is_available():
        sys.exit("These benchmarks need CUDA.")
    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, torch {torch.__version__}")
    names = ["exact", "from_numpy", "training", "default_mlp", "grids", "threshold"]
    commands = [
        ["pytest", "-q", "tests/test_cuda.py"],
        *(["benchmarks", f"gpu.{n}"] for n in names),
    ]
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    codes = [subprocess.call([sys.executable, "-m", *each], env=environment) for each in commands]
    sys.exit(any(codes))


def _tensors(n_rows, n_columns, n_classes, correlation):
    generator = torch.Generator(DEVICE).manual_seed(0)
    normal = partial(torch.randn, generator=generator, device=DEVICE)
    positions = torch.arange(n_columns, device=DEVICE, dtype=torch.float32)
    mixing = torch.linalg.cholesky(correlation ** (positions - positions[:, None]).abs())
    X = normal(n_rows, n_columns) @ mixing.T
    logits = X @ normal(n_columns, n_classes) * 2 / n_columns**0.5
    return X, (logits + normal(n_rows, n_classes)).argmax(1)


def _objective(model, X, y):
    coef, intercept = (
        torch.as_tensor(a).to(DEVICE).double() for a in (model.coef_, model.intercept_)
    )
    total = coef.square().sum() / 2
    for rows, labels in zip(X.split(100_000), y.split(100_000)):
        logits = rows.double() @ coef.T + intercept
        logits = torch.cat([0 * logits, logits], dim=1) if len(coef) == 1 else logits
        total += torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    return total.item()


def exact():
    """The peer gets the loosest tolerance that comes as close as ours, or else its tightest."""
    columns = "Data", "Correlation", "Ours, ms", "Array-API lbfgs, ms", "Its gap", "Ratio"
    table = Table("Exact fit of a float32 device tensor", *columns)
    for *shape, correlation in EXACT_CASES:
        X, y = _tensors(*shape, correlation)
        seconds, ours = best_time(partial(LogisticRegression().fit, X, y))
        for tol in TOLERANCES[::2]:
            with config_context(array_api_dispatch=True):
                peer = linear_model.LogisticRegression(tol=tol, max_iter=3000)
                peer_seconds = best_time(partial(peer.fit, X, y))[0]
            if (gap := _objective(peer, X, y) / _objective(ours, X, y) - 1) <= GAP:
                break
        name = "x".join(map(str, shape))
        table.add(name, correlation, 1e3 * seconds, 1e3 * peer_seconds, gap, peer_seconds / seconds)
    table.summarize("Ratio")


def from_numpy():
    problem = Problem(*make_rows(NUMPY_ROWS, 100, dtype=np.float32))
    seconds = best_time(problem.fit_by(LogisticRegression(device=DEVICE)))[0]
    peer_seconds, peer = fastest_peer(problem, our_seconds=10)
    table = Table("1M x 100 from NumPy", "Ours, ms", "Fastest on the host", "Peer, ms", "Ratio")
    table.add(1e3 * seconds, peer, 1e3 * peer_seconds, peer_seconds / seconds)


def training():
    table = Table("The textbook network on CUDA", "Data", "Layers", "Ours, s", "skorch, s", "Ratio")
    for name, hidden, batch_size, n_epochs in NETWORKS:
        X, y = datasets.dense(name)
        models = (
            textbook(hidden, batch_size, n_epochs, device=DEVICE),
            plain_skorch(X.shape[1], hidden, y.max() + 1, batch_size, n_epochs, DEVICE),
        )
        ours, peer = (best_time(partial(m.fit, X.astype(np.float32), y))[0] for m in models)
        table.add(name, "-".join(map(str, hidden)), ours, peer, peer / ours)
    table.summarize("Ratio")
    module.fits(DEVICE)


def default_mlp():
    table = Table("The default MLP on 30 columns", "Rows", "Seconds")
    for n_rows in MLP_ROWS:
        fit = partial(MLPClassifier(device=DEVICE, random_state=0).fit, *make_rows(n_rows, 30))
        table.add(f"{n_rows:,}", best_time(fit)[0])


def grids():
    search.grids([case for case in search.GRIDS if case[1]], DEVICE, peer_jobs=(4,))
    module.grids(DEVICE)


def threshold():
    """Where CUDA starts to gain, for setting CUDA_MIN_FLOPS."""
    table = Table("Default fits by device", "Model", "Rows", "CPU, s", "CUDA, s", "'auto' takes")
    for kind in (LogisticRegression, MLPClassifier):
        for n_rows in MLP_ROWS:
            X, y = make_rows(n_rows, 50)
            times = [best_time(partial(kind(device=d).fit, X, y))[0] for d in ("cpu", DEVICE)]
            table.add(kind.__name__, f"{n_rows:,}", *times, kind().fit(X, y).device_)
