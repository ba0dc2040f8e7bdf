"""GridSearchCV's interface over candidates that train together."""

import inspect
import time
import warnings
from numbers import Integral, Real
from typing import Any, Self

from sklearn import get_config
from sklearn.base import clone
from sklearn.callback import with_callbacks
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing
from torch import Tensor
from tqdm.auto import tqdm

from .._data.matrix import to_numpy
from .._estimators.parameters import BOOLEAN, Rule, check_parameters, instance, one_of
from .folds import SearchData
from .results import metric_names, report_failures, tabulate
from .schedule import Preprocessing, evaluate, group_candidates

_RULES = {
    "refit": BOOLEAN | instance(str, "a metric's name") | Rule(callable, "a callable"),
    "error_score": instance(Real, "a number") | one_of("raise"),
    "return_train_score": BOOLEAN,
}


class BatchedGridSearchCV(GridSearchCV):
    """A grid search that trains many candidates and folds as one job.

    It has the parameters, attributes and methods of
    :class:`sklearn.model_selection.GridSearchCV`. Candidates that differ only in ``lr``,
    ``weight_decay``, ``momentum`` or ``dropout`` train together, exact logistic fits share a path
    over ``C``, and a pipeline's transformers are fitted once per fold and choice of their
    parameters. With an integer ``random_state`` the scores are those of ``GridSearchCV``, to
    rounding.

    Parameters
    ----------
    estimator : estimator
        A classifier of this package, bare or at the end of a Pipeline. Any other gets the
        ordinary search.
    param_grid : dict or list of dicts
        The values to try, by parameter name.
    scoring, n_jobs, refit, cv, pre_dispatch, error_score, return_train_score
        As in ``GridSearchCV``.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    cv_results_ : dict
        As in ``GridSearchCV``. Models that were fitted together share their time equally.
    best_estimator_, best_score_, best_params_, best_index_, scorer_, n_splits_, refit_time_
        As in ``GridSearchCV``.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sktorch_tab import BatchedGridSearchCV, LogisticRegression
    >>> X, y = load_wine(return_X_y=True)
    >>> grid = {"lr": [1e-5, 0.05], "weight_decay": [0.001, 100]}
    >>> search = BatchedGridSearchCV(LogisticRegression(random_state=0), grid).fit(X, y)
    >>> search.best_params_
    {'lr': 0.05, 'weight_decay': 0.001}
    """

    __module__ = "sktorch_tab"

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold, and refit the best.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Class labels.
        **params : dict
            Metadata for the estimator, the scorer and the splitter, such as ``sample_weight``
            and ``groups``.

        Returns
        -------
        self
        """
        check_parameters(self, _RULES)
        # Splitters and scorers need labels and weights on the host.
        y, *values = (to_numpy(v) if isinstance(v, Tensor) else v for v in (y, *params.values()))
        params = dict(zip(params, values))
        candidates = list(ParameterGrid(self.param_grid))
        preprocessings = group_candidates(self.estimator, candidates)
        can_batch = any(sharing for each in preprocessings for sharing, _ in each.groups)
        if not can_batch or get_tags(self.estimator).input_tags.pairwise:
            return super().fit(X, y, **params)
        fitted = self._search(*indexable(X, y), params, candidates, preprocessings)
        # One assignment, so that an interrupted search leaves the previous results intact.
        self.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")} | fitted
        return self

    @with_callbacks
    def _search(
        self,
        X: Any,
        y: Any,
        params: dict[str, Any],
        candidates: list[dict[str, Any]],
        preprocessings: list[Preprocessing],
    ) -> dict[str, Any]:
        task = self._init_callback_context().call_on_fit_task_begin(estimator=self, X=X, y=y)
        scorers = self._scorers()
        if isinstance(scorers, dict):
            self._check_refit(list(scorers))
        scorer = check_scoring(self.estimator, scorers, raise_exc=self.error_score == "raise")
        to_estimator, to_splitter, to_scorer = self._route(params, scorers)
        splits = list(check_cv(self.cv, y, classifier=True).split(X, y, **to_splitter))
        if not splits:
            raise ValueError("No fits were performed. Was the CV iterator empty?")
        score_whole_pipeline = not self._scores_predictions_only(scorers)
        data = SearchData(
            X, y, to_estimator, to_scorer, self.return_train_score, score_whole_pipeline
        )

        stream = evaluate(self, preprocessings, data, splits, scorer)
        n_fits = len(candidates) * len(splits)
        results = list(tqdm(stream, total=n_fits, unit="fit") if self.verbose else stream)
        report_failures(results, self.error_score)
        subsets = ["test", "train"] if self.return_train_score else ["test"]
        table = tabulate(results, candidates, subsets, self.error_score)
        metrics = metric_names(results)
        fitted = self._select(table, metrics) | {
            "cv_results_": table,
            "multimetric_": metrics is not None,
            "n_splits_": len(splits),
            "scorer_": scorers,
        }
        if self.refit:
            best = clone(self.estimator).set_params(**clone(fitted["best_params_"], safe=False))
            began = time.perf_counter()
            fitted["best_estimator_"] = best.fit(X, y, **to_estimator)
            fitted["refit_time_"] = time.perf_counter() - began
            if hasattr(best, "feature_names_in_"):
                fitted["feature_names_in_"] = best.feature_names_in_
        task.call_on_fit_task_end(estimator=self, X=X, y=y)
        return fitted

    def _scorers(self) -> Any:
        """One scorer, or a dict of them."""
        if isinstance(self.scoring, list | tuple | set):
            return {name: check_scoring(self.estimator, name) for name in self.scoring}
        if isinstance(self.scoring, dict):
            return {name: check_scoring(self.estimator, s) for name, s in self.scoring.items()}
        return check_scoring(self.estimator, self.scoring)

    def _scores_predictions_only(self, scorers: Any) -> bool:
        """Whether the last step can be scored alone, on rows that were transformed once."""
        if self.scoring is None:
            return not get_config()["enable_metadata_routing"]
        return all(type(scorer) is type(get_scorer("accuracy")) for scorer in _each(scorers))

    def _route(self, params: dict[str, Any], scorers: Any) -> tuple[Any, Any, Any]:
        """The keyword arguments of the estimator, the splitter and the scorer."""
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            return routed.estimator.fit, routed.splitter.split, routed.scorer.score
        to_estimator = {name: value for name, value in params.items() if name != "groups"}
        to_scorer = {}
        if params.get("sample_weight") is not None:
            for scorer in _each(scorers):
                if self.scoring is None or _takes_weights(scorer):
                    to_scorer["sample_weight"] = params["sample_weight"]
                else:
                    warnings.warn(
                        f"The scoring {scorer} does not support sample_weight.", stacklevel=4
                    )
        return to_estimator, {"groups": params.get("groups")}, to_scorer

    def _check_refit(self, metrics: list[str]) -> None:
        if self.refit is not False and not callable(self.refit) and self.refit not in metrics:
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to one of "
                f"{metrics}, a callable or False. {self.refit!r} was passed."
            )

    def _select(self, table: dict[str, Any], metrics: list[str] | None) -> dict[str, Any]:
        if metrics:
            self._check_refit(metrics)
            if not self.refit:
                return {}
        if callable(self.refit):
            index = self.refit(table)
            if not isinstance(index, Integral):
                raise TypeError("best_index_ returned is not an integer")
            if not 0 <= int(index) < len(table["params"]):
                raise IndexError("best_index_ index out of range")
            return {"best_index_": index, "best_params_": table["params"][index]}
        metric = self.refit if metrics else "score"
        index = table[f"rank_test_{metric}"].argmin()
        score = table[f"mean_test_{metric}"][index]
        return {"best_index_": index, "best_params_": table["params"][index], "best_score_": score}


def _each(scorers: Any) -> list[Any]:
    return list(scorers.values()) if isinstance(scorers, dict) else [scorers]


def _takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "get_metadata_routing"):
        return "sample_weight" in get_routing_for_object(scorer).score.requests
    return "sample_weight" in inspect.signature(scorer).parameters
