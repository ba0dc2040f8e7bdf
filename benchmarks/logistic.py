"""The exact solver against each peer at the loosest tolerance that reaches the same gap."""

from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import logsumexp
from sklearn import linear_model

from sktorch_tab import LogisticRegression, LogisticRegressionCV
from sktorch_tab._data.rows import LocalRows

from . import datasets
from .harness import Table, best_time

GAP = 1e-6
TOLERANCES = [10 ** (-half / 2) for half in range(3, 19)]
LARGE = [
    "adult", "bank_marketing", "california_housing", "covertype_15k", "credit_default",
    "eeg_eye_state", "electricity", "hotel_bookings", "htru2", "letter", "online_shoppers",
    "optdigits", "phoneme", "spambase", "telco_churn", "wine_quality", "shuttle",
    "skin_segmentation", "a9a", "100000x300", "500000x20", "5000x2000", "20000x100x10",
]  # fmt: skip
SMALL = ["200x10", "1000x24", "500x5000", "hypothyroid", "segment", "hiva"]
L1_SETS = ["adult", "credit_default", "online_shoppers", "spambase", "20000x200", "wine_quality"]


@dataclass
class Problem:
    X: object
    y: np.ndarray
    l1_ratio: float = 0.0

    def objective(self, model):
        coef = np.atleast_2d(model.coef_).astype(float)
        X = self.X if sp.issparse(self.X) else np.asarray(self.X, float)
        logits = X @ coef.T + model.intercept_
        logits = np.c_[np.zeros(len(logits)), logits] if len(coef) == 1 else logits
        loss = (logsumexp(logits, axis=1) - logits[np.arange(len(logits)), self.y]).sum()
        return loss + self.l1_ratio * np.abs(coef).sum() + (1 - self.l1_ratio) / 2 * (coef**2).sum()


def _scikit_learn(solver, max_iter=5000):
    def make(problem, tol):
        # A large scaling all but lifts liblinear's penalty on the intercept.
        return linear_model.LogisticRegression(
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            l1_ratio=problem.l1_ratio,
            intercept_scaling=100,
        )

    return make


def _intelex(solver):
    def make(problem, tol):
        from sklearnex.linear_model import LogisticRegression

        return LogisticRegression(solver=solver, tol=tol, max_iter=5000)

    return make


def _glum(problem, tol):
    from glum import GeneralizedLinearRegressor

    alpha, ratio = 1 / len(problem.y), problem.l1_ratio
    return GeneralizedLinearRegressor(
        family="binomial", alpha=alpha, l1_ratio=ratio, gradient_tol=tol
    )


def _skglm(problem, tol):
    from skglm import SparseLogisticRegression

    return SparseLogisticRegression(
        1 / len(problem.y), l1_ratio=problem.l1_ratio, tol=tol, max_iter=100
    )


def peers_for(problem):
    """The peers that can fit a problem, likely winners first."""
    n_classes, ratio = len(np.unique(problem.y)), problem.l1_ratio
    binary, narrow = n_classes == 2, problem.X.shape[1] * n_classes <= 4200
    if ratio:
        peers = {"glum": _glum, "skglm": _skglm} if binary else {}
        peers |= {"liblinear": _scikit_learn("liblinear", 100)} if binary and ratio == 1 else {}
        return peers | {"saga": _scikit_learn("saga", 3000)}
    solvers = ["newton-cholesky"] * narrow + ["newton-cg", "lbfgs"]
    peers = {solver: _scikit_learn(solver) for solver in solvers}
    if sp.issparse(problem.X):
        return peers | {"liblinear": _scikit_learn("liblinear")}
    peers |= {f"intelex {solver}": _intelex(solver) for solver in ("lbfgs", "newton-cg")}
    return peers | ({"glum": _glum} if binary and narrow else {})


def fastest_peer(problem, optimum):
    """Tighten each peer until it reaches the gap, or is already slower than another that does."""
    best = (np.inf, "none reaches the gap")
    for name, make in peers_for(problem).items():
        for tol in TOLERANCES:
            fit = partial(make(problem, tol).fit, problem.X, problem.y)
            seconds, model = best_time(fit, budget=0, settle=tol == TOLERANCES[0])
            if problem.objective(model) <= optimum * (1 + GAP):
                if seconds < 2 * best[0]:
                    best = min(best, (best_time(fit, budget=0.3)[0], name))
                break
            # A quick first call may be slow only from importing, and skglm's from compiling.
            warm = tol < TOLERANCES[0] or (seconds > 1 and name != "skglm")
            if seconds > 1.2 * best[0] and warm:
                break
    return best


def count_passes(fit):
    """Sweeps over X for a gradient, a product or the moments; and Hessians, often of a sample."""
    with patch.object(LocalRows, "sum", autospec=True, side_effect=LocalRows.sum) as calls:
        fit()
    n_hessians = sum(call.args[1].__name__ == "_hessian_terms" for call in calls.call_args_list)
    return f"{calls.call_count - n_hessians} + {n_hessians}"


def compare(title, problems):
    columns = [
        "Data",
        "Shape",
        "Passes",
        "Proven gap",
        "Ours, ms",
        "Fastest peer",
        "Peer, ms",
        "Ratio",
    ]
    table = Table(title, *columns)
    for name, problem in problems:
        tight = LogisticRegression(l1_ratio=problem.l1_ratio, tol=1e-7, max_iter=1000)
        optimum = problem.objective(tight.fit(problem.X.astype(float), problem.y))
        fit = partial(LogisticRegression(l1_ratio=problem.l1_ratio).fit, problem.X, problem.y)
        seconds, model = best_time(fit)
        gap = 1 - optimum / problem.objective(model)
        assert gap <= model.dual_gap_ <= GAP, f"{name}: the gap is {gap}"
        peer_seconds, peer = fastest_peer(problem, optimum)
        shape = "{:,} x {:,}, {} classes".format(*problem.X.shape, len(model.classes_))
        timing = (1e3 * seconds, peer, 1e3 * peer_seconds, peer_seconds / seconds)
        table.add(name, shape, count_passes(fit), f"{model.dual_gap_:.0e}", *timing)
    table.summarize("Ratio")


def _dense(names, convert=np.asarray, l1_ratio=0.0):
    for name in names:
        X, y = datasets.dense(name)
        yield name, Problem(convert(X), y, l1_ratio)


def l2(names=LARGE):
    compare("Dense L2, float64 arrays", _dense(names))


def l2_float32(names=LARGE[::2]):
    compare("Dense L2, float32 frames", _dense(names, partial(pd.DataFrame, dtype=np.float32)))


def small(names=SMALL):
    compare("Dense L2, under 4,000 rows", _dense(names))


def l1(names=L1_SETS):
    compare("Dense L1", _dense(names, l1_ratio=1.0))
    compare("Dense elastic net, l1_ratio=0.5", _dense(names, l1_ratio=0.5))


def sparse(names=("sms_spam", "reuters_grain", "a9a")):
    compare("Sparse L2", ((name, Problem(*datasets.sparse(name))) for name in names))


def trained(names=None):
    """Gradient training at its defaults, and at the same rate given by name, which stays plain."""
    solvers = {"adam": 0.03, "sgd": 0.05}
    table = Table("Gradient training above the optimum", "Solver", "Sets", "Over 1%", "Worst, %")
    names = names or [
        path.stem
        for f in ("accuracy", "small")
        for path in sorted(datasets.folder().glob(f"{f}/*.parquet"))
    ]
    problems = [problem for _, problem in _dense(names)]
    optima = [p.objective(LogisticRegression().fit(p.X, p.y)) for p in problems]
    for solver, rate in solvers.items():
        for lr in (None, rate):
            model = LogisticRegression(solver=solver, lr=lr, random_state=0)
            excess = [
                100 * (p.objective(model.fit(p.X, p.y)) / o - 1) for p, o in zip(problems, optima)
            ]
            table.add(
                f"{solver}, lr={lr}", len(excess), sum(e > 1 for e in excess), float(max(excess))
            )


def cv(names=("adult", "credit_default", "spambase", "wine_quality", "1000x24")):
    """The peer gets its fastest solver and n_jobs, at its default tolerance, which is looser."""
    table = Table("LogisticRegressionCV", "Data", "Passes", "Ours, ms", "Peer", "Peer, ms", "Ratio")
    for name in names:
        X, y = datasets.dense(name)
        fit = partial(LogisticRegressionCV().fit, X, y)
        seconds = best_time(fit)[0]
        peer_seconds, peer = min(
            (best_time(partial(model.fit, X, y))[0], f"{solver}, n_jobs={n_jobs}")
            for solver in ("lbfgs", "newton-cholesky")
            for n_jobs in (1, 2)
            for model in [linear_model.LogisticRegressionCV(solver=solver, n_jobs=n_jobs)]
        )
        table.add(
            name, count_passes(fit), 1e3 * seconds, peer, 1e3 * peer_seconds, peer_seconds / seconds
        )
    table.summarize("Ratio")
