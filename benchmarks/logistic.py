"""The exact solver against the fastest peer, on each kind of problem."""

from functools import partial
from itertools import chain, product
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn import linear_model

from sktorch_tab import LogisticRegression, LogisticRegressionCV
from sktorch_tab._data.rows import LocalRows

from . import datasets, wide_data
from .harness import Table, best_time
from .peers import GAP, Problem, fastest_peer
from .sources import UNSEEN

LARGE = [
    "adult", "bank_marketing", "california_housing", "covertype_15k", "credit_default",
    "eeg_eye_state", "electricity", "hotel_bookings", "htru2", "letter", "online_shoppers",
    "optdigits", "phoneme", "spambase", "telco_churn", "wine_quality", "shuttle",
    "skin_segmentation", "a9a", "100000x300", "500000x20", "5000x2000", "20000x100x10",
]  # fmt: skip
SMALL = ["200x10", "200x40x26", "1000x24", "500x5000", "hypothyroid", "segment", "hiva"]
L1_SETS = ["adult", "credit_default", "online_shoppers", "spambase", "20000x200", "wine_quality"]
CV_SETS = ["adult", "credit_default", "spambase", "wine_quality", "1000x24", "300000x24"]
CV_L1_SETS = ["credit_default", "online_shoppers", "spambase", "phoneme", "1000x24", "54000x6"]
BOUNDED_SETS = ["australian", "telco_churn", "credit_default", "adult", "300000x50"]
# Each with a value of C that suits it.
SPARSE_L1_SETS = {
    "sms_spam bigrams": 10, "reuters_grain bigrams": 10, "text 50000x400000": 5,
    "lecture_ratings IDs": 1, "IDs 730000x41000": 0.3, "hiva": 0.3, "fingerprints 38000x1600": 0.1,
}  # fmt: skip
WIDE_L1_SETS = {"reuters_grain 500 rows": 30, "genes 400x20000": 0.1, "genes 1200x70000": 0.03}
MULTICLASS_SETS = [
    "flights by carrier",
    "flights by dest",
    "text 20000x100000x20",
    "IDs 330000x20000x16",
]
EMBEDDING_SETS = ["letter features", "embeddings 10000x1024x100", "embeddings 10000x384x1000"]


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
        fit = problem.fit_by(problem.ours())
        seconds, model = best_time(fit)
        peer_seconds, peer = fastest_peer(problem, seconds)
        gap = 1 - problem.optimum / problem.objective(model)
        assert gap <= model.dual_gap_ <= GAP, f"{name}: the gap is {gap}"
        shape = "{:,} x {:,}, {} classes".format(*problem.X.shape, len(model.classes_))
        timing = (1e3 * seconds, peer, 1e3 * peer_seconds, peer_seconds / seconds)
        table.add(name, shape, count_passes(fit), f"{model.dual_gap_:.0e}", *timing)
    table.summarize("Ratio")


def _dense(names, convert=np.asarray, l1_ratio=0.0):
    for name in datasets.available(names):
        X, y = datasets.dense(name)
        yield name, Problem(convert(X), y, l1_ratio)


def unseen(names=UNSEEN):
    compare("Dense L2, unseen data", _dense(names))


def l2(names=LARGE):
    compare("Dense L2, float64 arrays", _dense(names))


def l2_float32(names=LARGE[::2]):
    compare("Dense L2, float32 frames", _dense(names, partial(pd.DataFrame, dtype=np.float32)))


def small(names=SMALL):
    compare("Dense L2, under 4,000 rows", _dense(names))


def l1(names=L1_SETS):
    compare("Dense L1", _dense(names, l1_ratio=1.0))
    compare("Dense elastic net, l1_ratio=0.5", _dense(names, l1_ratio=0.5))


def _sparse(names, l1_ratio=0.0):
    for name in datasets.available(names):
        yield name, Problem(*datasets.sparse(name), l1_ratio)


def sparse(names=("sms_spam", "reuters_grain", "a9a")):
    compare("Sparse L2", _sparse(names))


def _wide(names, l1_ratio=0.0):
    for name in datasets.available(names):
        C = (SPARSE_L1_SETS | WIDE_L1_SETS).get(name, 1) if l1_ratio else 1
        yield f"{name}, C={C}" if l1_ratio else name, Problem(*wide_data.load(name), l1_ratio, C)


def sparse_l1(names=SPARSE_L1_SETS):
    compare("Sparse L1", _wide(names, 1.0))
    compare("Sparse elastic net, l1_ratio=0.5", _wide(names, 0.5))


def wide_l1(names=WIDE_L1_SETS):
    compare("Dense L1, far more columns than rows", _wide(names, 1.0))


def multiclass(names=MULTICLASS_SETS):
    compare("Sparse L2, many classes", _wide(names))


def embeddings(names=EMBEDDING_SETS):
    compare("Embeddings", _wide(names))


def _bounded(names, l1_ratio):
    """A quarter of the coefficients have a sign, a tenth a box. One is fixed, and two exempt."""
    for name in datasets.available(names):
        X, y = datasets.dense(name)
        rng, n_columns = np.random.default_rng(0), X.shape[1]
        kinds = [(-np.inf, np.inf), (0, np.inf), (-0.1, 0.1)]
        limits, factor = (
            rng.choice(kinds, n_columns, p=[0.65, 0.25, 0.1]),
            rng.uniform(0.5, 2, n_columns),
        )
        limits[0], factor[1:3] = 0.2, 0
        yield (
            name,
            Problem(X, y, l1_ratio, by_column={"coef_bounds": limits, "penalty_factor": factor}),
        )


def bounds(names=BOUNDED_SETS):
    compare("Bounds and penalty factors, L2", _bounded(names, 0.0))
    compare("Bounds and penalty factors, l1_ratio=0.5", _bounded(names, 0.5))


def trained(names=(*datasets.MIDDLE, *datasets.SMALL)):
    """Gradient training at its defaults, and at the same rate given by name, which stays plain."""
    solvers = {"adam": 0.03, "sgd": 0.05}
    table = Table("Gradient training above the optimum", "Solver", "Sets", "Over 1%", "Worst, %")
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


def _fastest_cv(X, y, l1_ratio):
    """scikit-learn's best solver and n_jobs, at its default tolerance, which is the looser."""
    solvers = ["liblinear"] if l1_ratio else ["newton-cholesky", "lbfgs"]
    times = {}
    for solver, n_jobs in product(solvers, (2, 1)):
        model = linear_model.LogisticRegressionCV(
            l1_ratios=[l1_ratio], solver=solver, n_jobs=n_jobs
        )
        # One job is the quicker only where starting the second takes much of the time.
        if n_jobs == 2 or not l1_ratio or min(times.values()) < 1:
            times[f"{solver}, n_jobs={n_jobs}"] = best_time(partial(model.fit, X, y))[0]
    return min(times.items(), key=lambda item: item[1])


def _compare_cv(title, problems):
    table = Table(title, "Data", "Passes", "Ours, ms", "Peer", "Peer, ms", "Ratio")
    for name, problem in problems:
        fit = problem.fit_by(LogisticRegressionCV(l1_ratios=[problem.l1_ratio]))
        seconds = best_time(fit)[0]
        peer, peer_seconds = _fastest_cv(problem.X, problem.y, problem.l1_ratio)
        timing = (1e3 * seconds, peer, 1e3 * peer_seconds, peer_seconds / seconds)
        table.add(name, count_passes(fit), *timing)
    table.summarize("Ratio")


def cv(names=CV_SETS):
    _compare_cv("LogisticRegressionCV, L2", _dense(names))


def cv_l1(names=CV_L1_SETS):
    text = _sparse(["sms_spam"] if names == CV_L1_SETS else [], l1_ratio=1.0)
    _compare_cv("LogisticRegressionCV, L1", chain(_dense(names, l1_ratio=1.0), text))
