"""Data, models and references that many tests share."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.base import clone
from torch import nn

from sktorch_tab import LogisticRegression, MLPClassifier, ModuleClassifier


class TwoLayers(nn.Sequential):
    def __init__(self, n_features, n_classes, width=16, dropout=0.1):
        first, last = nn.Linear(n_features, width), nn.Linear(width, n_classes)
        super().__init__(first, nn.ReLU(), nn.Dropout(dropout), last)


TEXTBOOK = {
    "n_estimators": 1,
    "embedding": None,
    "dropout": 0,
    "early_stopping": False,
    "lr_schedule": "constant",
}
# What makes each kind run all its epochs, with no dropout and no averaging.
PLAIN = {
    "gradient": {"tol": 0, "C": 100},
    "mlp": TEXTBOOK,
    "module": {"module__dropout": 0, "early_stopping": False, "lr_schedule": "constant"},
}
MODELS = {
    "exact": LogisticRegression(),
    "gradient": LogisticRegression(lr=0.05, max_iter=20, random_state=0),
    "mlp": MLPClassifier((16,), max_iter=15, batch_size=32, n_estimators=2, random_state=0),
    "module": ModuleClassifier(TwoLayers, max_iter=15, batch_size=32, lr=0.02, random_state=0),
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
every_model = pytest.mark.parametrize("kind", MODELS)
trained_models = pytest.mark.parametrize("kind", ["gradient", "mlp", "module"])
networks = pytest.mark.parametrize("kind", ["mlp", "module"])


def make(kind, **parameters):
    return clone(MODELS[kind]).set_params(**parameters)


def linear_data(n_rows=300, n_columns=5, n_classes=2, seed=0, signal=1.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    logits = X @ rng.normal(size=(n_columns, n_classes)) * signal * 2 / n_columns**0.5
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def objective(model, X, y, C=1.0, l1_ratio=0.0, weights=None):
    """scikit-learn's objective, written out."""
    coef = model.coef_.astype(float)
    logits = X @ coef.T + model.intercept_
    logits = np.c_[np.zeros(len(y)), logits] if len(coef) == 1 else logits
    losses = logsumexp(logits, axis=1) - logits[np.arange(len(y)), y]
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) / 2 * (coef**2).sum()
    return (losses.sum() if weights is None else losses @ weights) + penalty / C
