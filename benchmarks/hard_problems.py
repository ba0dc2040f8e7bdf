"""Seeded logistic regression problems, each with a few of the traits that break solvers."""

from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

WIDE_EVERY = 100  # one problem in so many has over 4,096 coefficients


@dataclass
class Problem:
    X: object
    y: np.ndarray
    weights: np.ndarray | None = None
    parameters: dict = field(default_factory=dict)
    warm_parameters: dict | None = None  # of an earlier fit to start from
    traits: list = field(default_factory=list)


def _some_columns(rng, X, most=3):
    return rng.permutation(X.shape[1])[: rng.integers(1, most + 1)]


def sentinels(rng, X):
    rows = rng.permutation(len(X))[: rng.choice([1, 2, max(len(X) // 20, 3)])]
    X[np.ix_(rows, _some_columns(rng, X))] = rng.choice([-999, 99_999, 999_999_999, -1e10])
    return X


def timestamps(rng, X):
    """A time that carries signal, or a start and an end whose difference does."""
    column = rng.integers(X.shape[1])
    if rng.random() < 0.4:
        X[:, column] = 1.7e9 + 10 ** rng.uniform(2, 7) * X[:, column]
        return X
    start = 1.7e9 + rng.uniform(0, 10 ** rng.uniform(5, 8), len(X))
    X[:, column] = start + 3600 + 600 * X[:, column]
    return np.c_[X, start]


def heavy_tails(rng, X):
    columns = _some_columns(rng, X, 6)
    if rng.random() < 0.5:
        X[:, columns] = np.exp(rng.uniform(1, 4) * X[:, columns].clip(-5, 5))
    else:
        X[:, columns] /= np.abs(rng.normal(size=(len(X), len(columns))))
    return X


def polynomials(rng, X):
    """Powers of a raw age, year or income."""
    mean, spread = [(45, 12), (2005, 8), (50_000, 15_000)][rng.integers(3)]
    column = rng.integers(X.shape[1])
    X[:, column] = raw = np.round(mean + spread * X[:, column].clip(-4, 4))
    return np.c_[X, raw[:, None] ** np.arange(2, rng.integers(3, 5))]


def collinear(rng, X):
    """A copy or a sum of other columns, exact or nearly so, and a constant."""
    combined = X[:, _some_columns(rng, X)].sum(1)
    noise = rng.choice([0, 0, 1e-6, 1e-3]) * combined.std() * rng.normal(size=len(X))
    return np.c_[X, combined + noise, np.full(len(X), rng.choice([0, 1, 0.1]))]


def rare_levels(rng, X):
    n_levels = rng.integers(3, 25)
    return np.c_[X, np.eye(n_levels)[np.minimum(rng.geometric(0.45, len(X)), n_levels) - 1]]


def scales(rng, X):
    return X * 10 ** rng.uniform(-5, 5, X.shape[1])


# In this order, so that sentinels and rare levels keep their values.
COLUMN_TRAITS = [scales, heavy_tails, polynomials, timestamps, collinear, rare_levels, sentinels]


def _labels(rng, logits):
    return (logits + rng.gumbel(size=logits.shape)).argmax(1)


def _wide_columns(rng):
    """Ordinary columns, sparse ones beside them or None, and the logits."""
    if rng.random() < 0.4:
        X = rng.normal(size=(1500, 105))
        return X, None, X @ (rng.normal(size=(105, 40)) * (rng.random((105, 40)) < 0.06))
    n_rows, n_columns = rng.choice([1000, 20_000]), rng.integers(4200, 4600)
    if rng.random() < 0.6:
        levels = np.append(rng.permutation(n_columns), rng.integers(0, n_columns, n_rows))[:n_rows]
        many = sp.csr_array((np.ones(n_rows), (np.arange(n_rows), levels)), (n_rows, n_columns))
    else:
        many = sp.random_array((n_rows, n_columns), density=0.002, format="csr", rng=rng)
    X = rng.normal(size=(n_rows, 4))
    return X, many, X @ rng.normal(size=(4, 2)) + many @ rng.normal(size=(n_columns, 2))


def _narrow_columns(rng):
    n_rows = rng.choice([30, 200, 1000, 5000, 20_000], p=[0.15, 0.35, 0.3, 0.15, 0.05])
    X = rng.normal(size=(n_rows, rng.choice([1, 4, 12, 40], p=[0.1, 0.4, 0.4, 0.1])))
    effects = rng.normal(size=(X.shape[1], rng.choice([2, 2, 2, 3, 5])))
    return X, None, X @ effects * rng.choice([0.3, 1.5, 1.5, 8]) / X.shape[1] ** 0.5


def _penalty(rng):
    C = np.inf if rng.random() < 0.15 else 1.0 if rng.random() < 0.3 else 10 ** rng.uniform(-6, 8)
    return {"C": C, "l1_ratio": rng.choice([0, 0, 0.5, 1]) * (np.inf > C)}


def _factors(rng, n_columns):
    """A few exempt columns, and a thousandfold range among the others."""
    factors = 10 ** rng.uniform(-1.5, 1.5, n_columns)
    factors[rng.integers(min(n_columns, 20), size=rng.integers(3))] = 0
    return factors


def _bounds(rng, X):
    """Signs, boxes with and without zero in them, and offsets, each on its column's scale."""
    kinds = [(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (-0.3, 0.2), (0.1, np.inf), (0.5, 0.5)]
    chances = [0.4, 0.2, 0.2, 0.1, 0.05, 0.05] if X.shape[1] < 100 else [0.5, 0.2, 0.2, 0.1, 0, 0]
    squares = X.astype(float).power(2) if sp.issparse(X) else X.astype(float) ** 2
    scale = np.sqrt(squares.mean(0))
    return rng.choice(kinds, X.shape[1], p=chances) / np.where(scale > 0, scale, 1)[:, None]


def draw(seed):
    rng = np.random.default_rng(seed)
    traits = ["wide"] if seed % WIDE_EVERY == WIDE_EVERY - 1 else []

    def has(trait, chance):
        traits.extend([trait] * (rng.random() < chance))
        return trait in traits

    X, many, logits = (_wide_columns if traits else _narrow_columns)(rng)
    y = _labels(rng, logits)
    y[:2] = 0, 1
    if has("rare class", 0.12) and many is None:
        y[rng.integers(2, len(y), 2)] = y.max() + 1
    y = np.unique(y, return_inverse=True)[1]
    for trait in COLUMN_TRAITS:
        X = trait(rng, X) if has(trait.__name__.replace("_", " "), 0.22) else X
    if many is not None:
        X = sp.hstack([X, many], format="csr")
    elif has("sparse", 0.15):
        X = sp.csr_array(X)
    if has("sorted", 0.2):
        order = np.argsort(y, kind="stable")
        X, y = X[order], y[order]
    problem = Problem(X.astype(np.float32) if has("float32", 0.15) else X, y, traits=traits)
    if has("weights", 0.25):
        problem.weights = 10 ** rng.uniform(*rng.choice([1, 3, 6]) * np.array([-1, 1]), len(y))
    problem.parameters = _penalty(rng) | {"fit_intercept": not has("no intercept", 0.15)}
    if has("warm start", 0.15):
        problem.warm_parameters = _penalty(rng)
    if has("penalty factors", 0.15):
        problem.parameters["penalty_factor"] = _factors(rng, X.shape[1])
    if y.max() == 1 and has("bounds", 0.3):
        problem.parameters["coef_bounds"] = _bounds(rng, X)
    return problem
