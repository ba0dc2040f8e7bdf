"""The protocol by which a search fits many candidates as one job."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

T = TypeVar("T")


class FitInput(NamedTuple):
    """The arguments of `fit`."""

    X: Any
    y: Any
    sample_weight: Any = None
    X_val: Any = None
    y_val: Any = None


class Sharing(NamedTuple):
    """Candidates can be fitted together if their Sharing is equal, and so is all it leaves out."""

    parameters: frozenset[str]  # those that may differ within one job
    spans_folds: bool  # whether one job also gains from taking several data sets


class Fit(NamedTuple):
    """One candidate on one data set, by their positions."""

    candidate: int
    data: int
    model: Any  # the exception, if the fit failed
    seconds: float


@runtime_checkable
class Batchable(Protocol):
    def _sharing(self) -> Sharing | None:
        """None if this candidate must be fitted alone. Invalid parameters raise ValueError."""

    def _fit_many(
        self, candidates: Sequence[Self], data: Sequence[FitInput], explain: bool
    ) -> Iterator[Fit]:
        """Fit a copy of each candidate on each data set. Only `explain` asks for importances."""


def attempt(function: Callable[..., T], *args: Any, **kwargs: Any) -> T | Exception:
    """Return the function's result or its exception, so that one failed fit does not end a job."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error
