"""The exact solver's proofs against an independent solver, on seeded hard problems."""

import signal
import warnings
from typing import NamedTuple

from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

from sktorch_tab import LogisticRegression

from .hard_problems import draw
from .harness import Table
from .reference import MAX_SVD_COEFFICIENTS, Reference

GAP = 1e-6
# Below this mean loss the classes are separated, and there is no optimum to miss.
SEPARATED_LOSS = 1e-10
MAX_SECONDS = 120


class Verdict(NamedTuple):
    traits: list
    true_gap: float  # at least
    dual_gap: float
    separated: bool
    warned: bool
    n_iter: int
    unfinished: bool = False

    @property
    def missed_silently(self):
        return self.true_gap > GAP and not (self.warned or self.separated)

    @property
    def understated(self):
        return self.true_gap > self.dual_gap


def fit(problem):
    """Our model, and whether its fit warned. Any other warning is an error."""
    model = LogisticRegression(warm_start=True, **problem.parameters)
    data = problem.X, problem.y, problem.weights
    with warnings.catch_warnings(action="error", record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        if problem.warm_parameters:
            model.set_params(**problem.warm_parameters).fit(*data).set_params(**problem.parameters)
            caught.clear()
        return model.fit(*data), bool(caught)


def judge(seed):
    problem = draw(seed)
    model, warned = fit(problem)
    reference = Reference(problem.X, problem.y, problem.weights, **problem.parameters)
    theta = reference.parameters_of(model)
    value, lowest = reference.value(theta, rounded_up=False), reference.lowest_value(theta)
    if theta.size <= MAX_SVD_COEFFICIENTS:
        lowest = min(lowest, reference.lowest_value())
    separated = value < SEPARATED_LOSS * reference.weights.sum()
    true_gap = max(float(1 - lowest / value), 0.0) if value else 0.0
    return Verdict(problem.traits, true_gap, model.dual_gap_, separated, warned, model.n_iter_[0])


def judge_in_time(seed):
    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(MAX_SECONDS)
    try:
        return judge(seed)
    except TimeoutError:
        return Verdict(draw(seed).traits, 0.0, 1.0, False, False, 0, unfinished=True)
    finally:
        signal.alarm(0)


def proofs(counts=("3000",)):
    """A crash ends the run."""
    verdicts = Parallel(n_jobs=-1)(map(delayed(judge_in_time), range(int(counts[0]))))
    headers = ["Problems", "Silent misses", "dual_gap_ too low", "Warnings", "Separated"]
    table = Table("Hard problems", "Trait", *headers, "Unfinished", "Largest silent gap")
    for trait in [*sorted({trait for each in verdicts for trait in each.traits}), "**All**"]:
        some = [each for each in verdicts if trait in (*each.traits, "**All**")]
        names = ["missed_silently", "understated", "warned", "separated", "unfinished"]
        counted = [sum(bool(getattr(each, name)) for each in some) for name in names]
        largest = max(each.true_gap for each in some if not (each.warned or each.separated))
        table.add(trait, len(some), *counted, f"{largest:.0e}")
    for name in ("missed_silently", "understated", "warned", "unfinished"):
        print(
            f"Seeds {name}:", *(seed for seed, each in enumerate(verdicts) if getattr(each, name))
        )
