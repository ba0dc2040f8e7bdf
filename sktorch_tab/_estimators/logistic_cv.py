"""Logistic regression with the penalty chosen by cross-validation."""

from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from .._data.matrix import comes_from, require_finite
from .._data.targets import read_weights
from .batch import FitInput
from .cross_validation import PathState, by_class, cross_validate, reciprocal
from .linear import EXACT_SOLVERS, LINEAR_RULES, LinearClassifier
from .parameters import (
    BOOLEAN,
    IS_SCIKIT_LEARN_1_9,
    NONE,
    PLACEHOLDER,
    Rule,
    given,
    integer,
    list_of,
    number,
    one_of,
)
from .penalties import l1_share
from .routing import refuse_metadata

N_STRENGTHS = 10


class LogisticRegressionCV(LinearClassifier):
    """Logistic regression that chooses `C` and `l1_ratio` by cross-validation.

    Each fold follows the path from the strongest penalty to the weakest, and starts each fit from
    the coefficients, gradient and curvature of the one before.

    Parameters
    ----------
    Cs : int or list of float, default=10
        The values of ``C``, or how many to spread on a log scale from 1e-4 to 1e4.
    alphas : int or list of float, default=10
        The same for ``alpha = 1 / C``, as from scikit-learn 1.10. Set one of the two.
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
    use_legacy_attributes : bool
        Lay out the attributes below by class. The default is that of the installed scikit-learn:
        True for 1.9, and False from 1.10.
    fit_intercept, dual, penalty, solver, tol, max_iter, class_weight, intercept_scaling, \
random_state, device, coef_bounds, penalty_factor
        As in :class:`LogisticRegression`. The solver is always the exact one.

    Attributes
    ----------
    C_, alpha_, l1_ratio_ : float
        The chosen setting.
    Cs_, alphas_, l1_ratios_ : ndarray
        The settings that were tried.
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, n_logits, n_features + 1)
        The last column is the intercept, if one is fitted.
    dual_gap_ : float
        As in :class:`LogisticRegression`, for the final fit. There is none with ``refit=False``.
    classes_, coef_, intercept_, feature_std_, module_, device_, solver_, n_features_in_, \
feature_names_in_
        As in :class:`LogisticRegression`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sktorch_tab import LogisticRegressionCV
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LogisticRegressionCV(Cs=[0.01, 10], use_legacy_attributes=False)
    >>> model.fit(X, y).C_
    10.0
    """

    __module__ = "sktorch_tab"
    _state_type = PathState
    C_: Any
    l1_ratio_: Any
    # The scorer, not this class, takes the weights given to `score`.
    __metadata_request__score: ClassVar[dict[str, Any]] = {"sample_weight": UNUSED}
    _rules: ClassVar[dict[str, Rule]] = LINEAR_RULES | {
        "Cs": integer(1) | list_of(number(0, ends="(]")) | PLACEHOLDER,
        "alphas": integer(1) | list_of(number(0)),
        "l1_ratios": list_of(number(0, 1, "[]")) | NONE | PLACEHOLDER,
        "penalty": one_of("l1", "l2", "elasticnet", "deprecated"),
        "refit": BOOLEAN,
        "scoring": Rule(
            lambda v: v is None or callable(v) or (isinstance(v, str) and v in get_scorer_names()),
            "a scorer's name, a callable or None",
        )
        | PLACEHOLDER,
        "solver": one_of("auto", *EXACT_SOLVERS),
        "use_legacy_attributes": BOOLEAN | PLACEHOLDER,
    }

    def __init__(
        self,
        *,
        Cs: Any = N_STRENGTHS,
        alphas: Any = N_STRENGTHS,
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
        use_legacy_attributes: bool = IS_SCIKIT_LEARN_1_9,
        device: Any = "auto",
        coef_bounds: Any = None,
        penalty_factor: Any = None,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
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
        self.coef_bounds = coef_bounds
        self.penalty_factor = penalty_factor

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
        return self._fit_state(lambda: self._search(FitInput(X, y, sample_weight), params))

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

    def _keeps_float32(self, rows: Any, moments: Any) -> bool:
        return False

    def _scorer(self) -> Any:
        return get_scorer(given(self.scoring, None) or "accuracy")

    def _route(self, method: str, sample_weight: Any, params: dict[str, Any]) -> tuple[Any, Any]:
        """The keyword arguments of the splitter and of the scorer."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weights, **params)
            return routed.splitter.split if method == "fit" else {}, routed.scorer.score
        refuse_metadata(method, params)
        return {}, weights

    def _strengths(self) -> tuple[np.ndarray, np.ndarray, bool]:
        """The values of C and of alpha, and whether they were given as alphas."""
        Cs, alphas = given(self.Cs, N_STRENGTHS), self.alphas
        has_Cs, has_alphas = (not np.array_equal(each, N_STRENGTHS) for each in (Cs, alphas))
        if has_Cs and has_alphas:
            raise ValueError("Set Cs or alphas, not both. They are one penalty: alpha = 1 / C.")
        if has_alphas:
            spread = isinstance(alphas, Integral)
            values = np.logspace(4, -4, alphas) if spread else np.array(alphas, np.float64)
            return reciprocal(values), values, True
        values = np.logspace(-4, 4, Cs) if isinstance(Cs, Integral) else np.array(Cs, np.float64)
        return values, reciprocal(values), False

    def _search(self, data: FitInput, params: dict[str, Any]) -> PathState:
        state, X, targets = self._read_training(PathState(), data)
        require_finite(X, state.names)
        labels = targets.classes[targets.codes]
        weights = read_weights(data.sample_weight, len(labels))
        to_splitter, to_scorer = self._route("fit", weights, params)
        folds = check_cv(self.cv, labels, classifier=True).split(X, labels, **to_splitter)
        Cs, alphas, by_alpha = self._strengths()
        ratios = given(self.l1_ratios, None)
        shares = [l1_share(self.penalty, ratio) for ratio in ([None] if ratios is None else ratios)]
        if not len(Cs) or not shares:
            raise ValueError("Cs, alphas and l1_ratios must each have at least one value.")
        state = replace(state, Cs_=Cs, alphas_=alphas, l1_ratios_=np.array(shares))
        state = cross_validate(self, state, X, targets, folds, to_scorer, by_alpha)
        is_legacy = given(self.use_legacy_attributes, IS_SCIKIT_LEARN_1_9)
        has_ratio_axis = ratios is not None or not IS_SCIKIT_LEARN_1_9
        return by_class(state, has_ratio_axis) if is_legacy else state
