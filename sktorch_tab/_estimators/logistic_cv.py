"""Logistic regression with the penalty chosen by cross-validation."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.parallel import Parallel, delayed

from .._data.matrix import Matrix, comes_from, require_finite, to_numpy
from .._data.targets import Targets, read_weights
from .linear import EXACT_SOLVERS, LINEAR_RULES, LinearClassifier, Penalty, Solution
from .parameters import BOOLEAN, NONE, Rule, integer, list_of, number, one_of
from .scoring import fold_scorer


class LogisticRegressionCV(LinearClassifier):
    """Logistic regression that chooses `C` and `l1_ratio` by cross-validation.

    Each fold follows the path from the strongest penalty to the weakest, and starts each fit from
    the coefficients, gradient and curvature of the one before.

    Parameters
    ----------
    Cs : int or list of float, default=10
        The values of ``C``, or how many to spread on a log scale from 1e-4 to 1e4.
    l1_ratios : list of float, default=None
        The values of ``l1_ratio``. None is L2 alone, or what `penalty` says.
    cv : int, splitter or iterable, default=None
        As in ``cross_val_score``; None is five stratified folds.
    scoring : str or callable, default=None
        The scorer; None is accuracy.
    refit : bool, default=True
        Fit the best setting on all rows. Otherwise average each fold's best coefficients.
    n_jobs : int, default=None
        Folds to fit at once, in threads.
    verbose : int, default=0
        Report the progress of the folds.
    use_legacy_attributes : bool, default=False
        Lay out the attributes below by class, as scikit-learn does by default up to 1.9.
    fit_intercept, dual, penalty, solver, tol, max_iter, class_weight, intercept_scaling, \
random_state, device
        As in :class:`LogisticRegression`. The solver is always the exact one.

    Attributes
    ----------
    C_, l1_ratio_ : float
        The chosen setting.
    Cs_, l1_ratios_ : ndarray
        The settings that were tried.
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, n_logits, n_features + 1)
        The last column is the intercept, if one is fitted.
    classes_, coef_, intercept_, feature_std_, module_, device_, n_features_in_, feature_names_in_
        As in :class:`LogisticRegression`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import LogisticRegressionCV
    >>> X, y = load_iris(return_X_y=True)
    >>> LogisticRegressionCV(Cs=[0.01, 10], scoring="neg_log_loss").fit(X, y).C_
    10.0
    """

    __module__ = "sktorch_tab"
    coefs_paths_: Any
    scores_: Any
    # The scorer, not this class, takes the weights given to `score`.
    __metadata_request__score: ClassVar[dict[str, Any]] = {"sample_weight": UNUSED}
    _rules: ClassVar[dict[str, Rule]] = LINEAR_RULES | {
        "Cs": integer(1) | list_of(number(0, ends="(]")),
        "l1_ratios": list_of(number(0, 1, "[]")) | NONE,
        "penalty": one_of("l1", "l2", "elasticnet", "deprecated"),
        "refit": BOOLEAN,
        "scoring": Rule(
            lambda v: v is None or callable(v) or (isinstance(v, str) and v in get_scorer_names()),
            "a scorer's name, a callable or None",
        ),
        "solver": one_of("auto", *EXACT_SOLVERS),
        "use_legacy_attributes": BOOLEAN,
    }

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: dict[Any, float] | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = False,
        device: Any = "auto",
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Score every setting on every fold, and keep the best.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or tensor of shape (n_samples, n_features)
            Numbers at any scale.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k counts as k copies of the row, in the fits and in the scores.
        **params : dict
            Metadata for the splitter and the scorer, with metadata routing enabled.

        Returns
        -------
        self
        """
        if comes_from(X, "dask"):
            raise TypeError(
                "LogisticRegressionCV does not gather Dask data; use LogisticRegression."
            )
        with self._draft(keep_state=False) as draft:
            draft._search(X, y, sample_weight, params)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """Score the model with `scoring`.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or tensor of shape (n_samples, n_features)
            The rows to classify.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        **params : dict
            Metadata for the scorer, with metadata routing enabled.

        Returns
        -------
        float
        """
        return self._scorer()(self, X, y, **self._route("score", sample_weight, params)[1])

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe how metadata reaches the splitter and the scorer.

        Returns
        -------
        MetadataRouter
        """
        to_scorer = (
            MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        )
        return (
            MetadataRouter(owner=self)
            .add_self_request(self)
            .add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
            .add(scorer=self._scorer(), method_mapping=to_scorer)
        )

    def _effective_penalty(self) -> tuple[float, float]:
        return float(np.max(self.C_)), float(np.max(self.l1_ratio_))

    def _scorer(self) -> Any:
        return get_scorer(self.scoring or "accuracy")

    def _route(self, method: str, sample_weight: Any, params: dict[str, Any]) -> tuple[Any, Any]:
        """The keyword arguments of the splitter and of the scorer."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weights, **params)
            return routed.splitter.split if method == "fit" else {}, routed.scorer.score
        if params:
            raise ValueError(
                f"Passing {sorted(params)} to {method} is only supported if "
                "enable_metadata_routing=True, which sklearn.set_config turns on."
            )
        return {}, weights

    def _search(self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> None:
        matrix, targets = self._read_training(X, y, sample_weight)
        require_finite(matrix, self._names)
        labels = targets.classes[targets.codes]
        to_splitter, to_scorer = self._route(
            "fit", read_weights(sample_weight, len(labels)), params
        )
        folds = check_cv(self.cv, labels, classifier=True).split(matrix, labels, **to_splitter)
        spread = isinstance(self.Cs, Integral)
        self.Cs_ = np.logspace(-4, 4, self.Cs) if spread else np.array(self.Cs, np.float64)
        ratios = [None] if self.l1_ratios is None else self.l1_ratios
        self.l1_ratios_ = np.array([self._l1_share(ratio) for ratio in ratios])
        if not self.Cs_.size or not self.l1_ratios_.size:
            raise ValueError("Cs and l1_ratios must each have at least one value.")

        results = Parallel(n_jobs=self.n_jobs, prefer="threads", verbose=self.verbose)(
            delayed(self._copy(fitted=True)._score_fold)(matrix, targets, train, test, to_scorer)
            for train, test in folds
        )
        shape = (len(results), len(self.l1_ratios_), len(self.Cs_))
        paths, scores, n_iter = (np.array(part) for part in zip(*results))
        paths, scores = paths.reshape(*shape, *paths.shape[2:]), scores.reshape(shape)
        self._choose(matrix, targets, paths, scores)
        self.scores_, self.n_iter_ = scores, n_iter.reshape(shape).astype(np.int32)
        self.coefs_paths_ = paths if self.fit_intercept else paths[..., :-1]
        if self.use_legacy_attributes:
            self._lay_out_by_class()

    def _score_fold(
        self, X: Matrix, targets: Targets, train: Any, test: Any, to_scorer: dict[str, Any]
    ) -> tuple[list[np.ndarray], list[float], list[int]]:
        # Folds share no coefficients: a start from another fold has seen this one's test rows.
        for name in ("feature_names_in_", "_column_labels_"):
            self.__dict__.pop(name, None)
        if targets.weights is not None and not targets.weights[train].any():
            raise ValueError("All training rows of a fold have zero weight. Drop such rows first.")
        rows = self._local_rows(X[train], targets.take(train))
        total = rows.totals.sum()
        penalties = [Penalty.of(1 / C / total, r) for r in self.l1_ratios_ for C in self.Cs_]
        solutions = self._solve_path(self._start_solver(rows, penalties), penalties)

        held_out, labels = X[test], targets.classes[targets.codes[test]]
        metadata = {
            name: to_numpy(v)[test] if np.shape(v)[:1] == targets.codes.shape else v
            for name, v in to_scorer.items()
        }
        if not np.any(metadata.get("sample_weight", 1)):
            raise ValueError("All test rows of a fold have zero weight. Drop such rows first.")
        scorer, scores = fold_scorer(self.scoring, self.classes_), []
        for solution in solutions:
            self._keep(solution)
            scores.append(scorer(self, held_out, labels, **metadata))
        paths = [np.column_stack([s.coef, s.intercept]) for s in solutions]
        return paths, scores, [s.n_iter for s in solutions]

    def _choose(self, X: Matrix, targets: Targets, paths: np.ndarray, scores: np.ndarray) -> None:
        """Keep the best setting. Of equal ones, the first C wins."""
        n_folds, n_ratios, _ = scores.shape
        by_C = scores.transpose(0, 2, 1).reshape(n_folds, -1)
        best = np.full(n_folds, by_C.sum(0).argmax()) if self.refit else by_C.argmax(1)
        C_index, ratio_index = np.divmod(best, n_ratios)
        mean = paths[np.arange(n_folds), ratio_index, C_index].mean(0)
        chosen = slice(1) if self.refit else slice(None)
        self.C_: Any = float(self.Cs_[C_index[chosen]].mean())
        self.l1_ratio_: Any = float(self.l1_ratios_[ratio_index[chosen]].mean())
        rows = self._local_rows(X, targets)
        penalty = Penalty.of(1 / self.C_ / rows.totals.sum(), self.l1_ratio_)
        solver = self._start_solver(rows, [penalty], (mean[:, :-1], mean[:, -1]))
        self._dtype_ = "float64"
        self._keep(
            self._solve(solver, penalty) if self.refit else Solution(mean[:, :-1], mean[:, -1], 0)
        )

    def _lay_out_by_class(self) -> None:
        labels = self.classes_[-len(self.coef_) :]

        def by_C(values: np.ndarray) -> np.ndarray:
            return values[:, 0] if self.l1_ratios is None else values.swapaxes(1, 2)

        paths = np.moveaxis(self.coefs_paths_, 3, 0)
        self.coefs_paths_ = {label: by_C(path) for label, path in zip(labels, paths)}
        self.scores_ = {label: by_C(self.scores_).copy() for label in labels}
        self.n_iter_ = by_C(self.n_iter_)[None]
        self.C_, self.l1_ratio_ = (
            np.full(len(labels), self.C_),
            np.full(len(labels), self.l1_ratio_),
        )
