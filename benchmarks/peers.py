"""Other logistic regressions, each at the loosest tolerance that reaches the same gap."""

import math
import multiprocessing
import sys
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp
from sklearn import linear_model

from sktorch_tab import LogisticRegression

from .harness import best_time

GAP = 1e-6
TOLERANCES = [10 ** (-half / 2) for half in range(3, 19)]
# A constant column this large all but lifts the penalty from an intercept that has one.
INTERCEPT_SCALING = 100
# A peer's fit is ended after so many times ours, but not within so many seconds.
MAX_RATIO, MIN_LIMIT = 10, 5
SLACK = 3  # seconds, for the objective
MAX_FACTORED = 4200  # coefficients, for the peers that form a dense Hessian
PACKAGES = {"intelex": "sklearnex", "glum": "glum", "skglm": "skglm", "celer": "celer"}


@dataclass
class Problem:
    X: object
    y: np.ndarray
    l1_ratio: float = 0.0
    C: float = 1.0
    by_column: dict = field(default_factory=dict)  # coef_bounds and penalty_factor, as arrays

    def ours(self, **parameters):
        return LogisticRegression(C=self.C, l1_ratio=self.l1_ratio, **self.by_column, **parameters)

    def objective(self, model):
        coef = np.atleast_2d(model.coef_).astype(float)
        low, high = np.transpose(self.by_column.get("coef_bounds", (-np.inf, np.inf)))
        coef = coef.clip(low, high)
        X = self.X if sp.issparse(self.X) else np.asarray(self.X, float)
        logits = X @ coef.T + model.intercept_
        logits = np.c_[np.zeros(len(logits)), logits] if len(coef) == 1 else logits
        loss = (logsumexp(logits, axis=1) - logits[np.arange(len(logits)), self.y]).sum()
        penalty = self.l1_ratio * np.abs(coef) + (1 - self.l1_ratio) / 2 * coef**2
        return loss + (penalty * self.by_column.get("penalty_factor", 1)).sum() / self.C

    @cached_property
    def optimum(self):
        """The lowest objective that any solver has reached. A peer that goes lower replaces it."""
        return self.objective(self.ours(tol=1e-6, max_iter=1000).fit(self.X.astype(float), self.y))

    @property
    def alpha(self):
        return 1 / self.C / len(self.y)

    def fit_by(self, model):
        return partial(model.fit, self.X, self.y)


def _scikit_learn(solver, problem, tol):
    settings = {"C": problem.C, "l1_ratio": problem.l1_ratio, "tol": tol, "max_iter": 3000}
    if solver == "liblinear":
        settings |= {"intercept_scaling": INTERCEPT_SCALING, "max_iter": 100, "random_state": 0}
    return problem.fit_by(linear_model.LogisticRegression(solver=solver, **settings))


def _intelex(solver, problem, tol):
    from sklearnex.linear_model import LogisticRegression

    return problem.fit_by(LogisticRegression(C=problem.C, solver=solver, tol=tol, max_iter=5000))


def _glum(problem, tol):
    from glum import GeneralizedLinearRegressor

    settings = {"alpha": problem.alpha, "l1_ratio": problem.l1_ratio, "gradient_tol": tol}
    if problem.by_column:
        factor, (low, high) = (problem.by_column[k].T for k in ("penalty_factor", "coef_bounds"))
        settings |= {"P1": factor, "P2": factor, "lower_bounds": low, "upper_bounds": high}
    return problem.fit_by(GeneralizedLinearRegressor(family="binomial", **settings))


def _skglm(problem, tol):
    from skglm import SparseLogisticRegression

    settings = {"l1_ratio": problem.l1_ratio, "tol": tol, "max_iter": 100}
    return problem.fit_by(SparseLogisticRegression(problem.alpha, **settings))


def _celer(problem, tol):
    """It has no intercept, so it gets a constant column, which is added before the timing."""
    from celer import LogisticRegression

    constant = np.full((len(problem.y), 1), float(INTERCEPT_SCALING))
    X = problem.X
    X = sp.hstack([X, constant], format="csr") if sp.issparse(X) else np.hstack([X, constant])

    def fit():
        [coef] = LogisticRegression(C=problem.C, tol=tol).fit(X, problem.y).coef_
        return SimpleNamespace(coef_=coef[:-1], intercept_=coef[-1] * INTERCEPT_SCALING)

    return fit


@cache
def is_installed(package):
    found = find_spec(package) is not None
    if not found:
        print(f"Skipping {package}, which is not installed.", file=sys.stderr)
    return found


def peers_for(problem):
    peers = _suitable_peers(problem).items()
    return {
        name: make for name, make in peers if is_installed(PACKAGES.get(name.split()[0], "sklearn"))
    }


def _suitable_peers(problem):
    """The peers that can fit a problem, likely winners first."""
    n_classes, ratio = len(np.unique(problem.y)), problem.l1_ratio
    binary, narrow = n_classes == 2, problem.X.shape[1] * n_classes <= MAX_FACTORED
    glum = {"glum": _glum} if binary and narrow else {}

    def scikit_learn(*solvers):
        return {solver: partial(_scikit_learn, solver) for solver in solvers}

    if problem.by_column:
        return {"glum": _glum}
    if ratio and not binary:
        return scikit_learn("saga")
    if ratio:
        for_l1_alone = scikit_learn("liblinear") | {"celer": _celer} if ratio == 1 else {}
        return glum | {"skglm": _skglm} | for_l1_alone
    peers = scikit_learn(*["newton-cholesky"] * narrow, "newton-cg", "lbfgs")
    if sp.issparse(problem.X):
        return peers | scikit_learn(*["liblinear"] * binary)
    return peers | {f"intelex {s}": partial(_intelex, s) for s in ("newton-cg", "lbfgs")} | glum


def _hold(problem):
    Worker.problem = problem


def _warm_up(make):
    """The first call imports, and skglm's compiles."""
    problem = Worker.problem
    few = np.unique(np.append(np.unique(problem.y, return_index=True)[1], np.arange(50)))
    X = problem.X.iloc[few] if hasattr(problem.X, "iloc") else problem.X[few]
    best_time(make(replace(problem, X=X, y=problem.y[few], C=100), 0.1), budget=0)


def _fit(make, tol, budget):
    seconds, model = best_time(make(Worker.problem, tol), budget, settle=budget > 0)
    return seconds, Worker.problem.objective(model)


class Worker:
    """A process for the peers, which is ended if a fit takes too long. Some would take hours."""

    pool = problem = None

    def start(self, problem, make):
        if self.pool is None:
            self.pool, self.problem = multiprocessing.get_context("spawn").Pool(1), None
        if self.problem is not problem:
            self.pool.apply(_hold, [problem])
            self.problem, self.make = problem, None
        if self.make is not make:
            self.pool.apply(_warm_up, [make])
            self.make = make

    def fit(self, problem, make, tol, limit, budget=0):
        """Seconds and the gap. A fit that is cut short counts as endless but converged."""
        self.start(problem, make)
        try:
            seconds, value = self.pool.apply_async(_fit, [make, tol, budget]).get(limit + SLACK)
        except multiprocessing.TimeoutError:
            self.pool.terminate()
            self.pool = None
            return np.inf, 0
        problem.optimum = min(problem.optimum, value)
        return seconds, value / problem.optimum - 1


WORKER = Worker()


def _time_to_gap(make, problem, to_beat):
    """The time at the loosest tolerance that reaches the gap, unless that is clearly too slow."""
    failed, level, reached = -1, 0, None
    while failed < level < len(TOLERANCES):
        seconds, gap = WORKER.fit(problem, make, TOLERANCES[level], 1.2 * to_beat)
        if gap <= GAP:
            reached, level = min(reached or (np.inf, level), (seconds, level)), level - 1
        elif reached or seconds > 1.2 * to_beat:
            break
        else:
            # Tolerances that are skipped here are tried on the way back.
            skip = int(math.log10(min(1, gap) / GAP) / 2)
            failed, level = level, min(level + 1 + skip, max(len(TOLERANCES) - 1, level + 1))
    seconds, level = reached or (np.inf, 0)
    if seconds > min(2 * to_beat, 3):
        return seconds
    return min(seconds, WORKER.fit(problem, make, TOLERANCES[level], 10, budget=0.3)[0])


def fastest_peer(problem, our_seconds):
    best = max(MAX_RATIO * our_seconds, MIN_LIMIT), "none in this time"
    for name, make in peers_for(problem).items():
        best = min(best, (_time_to_gap(make, problem, best[0]), name))
    return best
