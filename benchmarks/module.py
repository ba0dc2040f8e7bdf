"""A user's module in ModuleClassifier, against the same module in skorch."""

from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from torch import nn

from sktorch_tab import BatchedGridSearchCV, ModuleClassifier

from . import datasets
from .harness import Table, on_one_thread, race
from .plain_skorch import Network, skorch_net
from .search import search_time


class Dense(Network):
    def __init__(self, n_features, n_classes, hidden):
        super().__init__((n_features, *hidden, n_classes))


class Residual(nn.Module):
    """Batch norm, dropout and a skip."""

    def __init__(self, n_features, n_classes, hidden):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.Linear(*sizes), nn.BatchNorm1d(sizes[1]), nn.ReLU(), nn.Dropout(0.1))
            for sizes in ((n_features, hidden[0]), hidden)
        )
        self.last = nn.Linear(hidden[1], n_classes)

    def forward(self, x):
        x = self.first(x)
        return self.last(x + self.second(x))


# Rows x columns x classes, the module, its hidden layers, batch size, epochs.
CASES = [
    ("1000x20x2", Dense, (), 64, 30),
    ("2000x20x2", Dense, (32, 32), 64, 20),
    ("5000x20x2", Dense, (64, 64, 32, 32), 64, 8),
    ("5000x30x3", Residual, (64, 64), 64, 8),
    ("20000x30x10", Dense, (128, 128), 128, 3),
    ("20000x100x2", Residual, (256, 256), 256, 2),
]


def contenders(module, hidden, n_features, n_classes, batch_size, n_epochs, device="cpu"):
    ours = ModuleClassifier(
        module, module_params={"hidden": hidden}, solver="adam", lr=0.001, weight_decay=0,
        batch_size=batch_size, max_iter=n_epochs, early_stopping=False,
        lr_schedule="constant", device=device, random_state=0,
    )  # fmt: skip
    sizes = {"n_features": n_features, "n_classes": n_classes, "hidden": hidden}
    return ours, skorch_net(module, batch_size, n_epochs, device, **sizes)


def _cases(device):
    for name, module, hidden, batch_size, n_epochs in CASES:
        X, y = datasets.dense(name)
        sizes = X.shape[1], y.max() + 1, batch_size, n_epochs
        ours, skorch = contenders(module, hidden, *sizes, device)
        label = f"{module.__name__} {'-'.join(map(str, hidden))}" if hidden else "Linear"
        yield (name, label), ours, skorch, X.astype(np.float32), y


def fits(device="cpu"):
    """skorch gets its better thread count. Ours runs at its defaults."""
    ratios = "Ratio", "Over skorch with unfused Adam"
    table = Table(f"One module on {device}", "Data", "Module", "Ours, s", "skorch, s", *ratios)
    for labels, ours, skorch, X, y in _cases(device):
        unfused = clone(skorch).set_params(optimizer__fused=None)
        ours, *peers = (partial(model.fit, X, y) for model in (ours, skorch, unfused))
        seconds, *others = race(ours, *peers, *(partial(on_one_thread, p) for p in peers), budget=0)
        best = np.minimum(others[:2], others[2:])
        table.add(*labels, seconds, best[0], *best / seconds)
    table.summarize(*ratios)


def grids(device="cpu"):
    """Each search gets its better n_jobs."""
    title = f"3 x 3 values of lr and weight_decay on five folds, on {device}"
    table = Table(title, "Data", "Module", "Ours, s", "skorch, s", "Ratio")
    rates, decays = [0.001, 0.003, 0.01], [1e-5, 1e-4, 1e-3]
    for labels, ours, skorch, X, y in _cases(device):
        seconds = search_time(
            BatchedGridSearchCV, ours, {"lr": rates, "weight_decay": decays}, X, y
        )
        grid = {"lr": rates, "optimizer__weight_decay": decays}
        peer = search_time(GridSearchCV, skorch, grid, X, y, n_jobs=(2,))
        table.add(*labels, seconds, peer, peer / seconds)
    table.summarize("Ratio")
