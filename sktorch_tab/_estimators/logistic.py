"""Logistic regression, exact or by gradient training."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils.metaestimators import available_if

from .._data.rows import Rows
from .._problem.penalty import ElasticNet
from .._training.plan import Outcome, Setting
from . import exact, logistic_training
from .batch import Fit, FitInput, Sharing
from .gradient import Prepared, train_many, train_on_chunk, train_one
from .linear import EXACT_SOLVERS, LINEAR_RULES, LinearClassifier, LinearState
from .logistic_training import DEFAULT_LR, DEFAULT_MAX_ITER
from .nested import CallbackParametersMixin
from .parameters import NONE, PLACEHOLDER, POSITIVE, Rule, check_parameters, given, number, one_of
from .penalties import read_strength
from .per_column import exempts_a_column, read_column_terms
from .routing import route_to_callbacks
from .validation import has_validation

GRADIENT_DEFAULTS = {"momentum": 0.9, "batch_size": "auto", "lr_schedule": "auto"}
DEFAULT_TOL = 1e-4
PENALTY_PARAMETERS = frozenset({"C", "alpha", "weight_decay", "l1_ratio"})


class LogisticRegression(CallbackSupportMixin, CallbackParametersMixin, LinearClassifier):
    """Logistic regression: scikit-learn's model, solved to convergence in few passes.

    It minimises the mean log loss plus ``w * (l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 *
    |coef|_2^2)``, where ``w`` is `weight_decay`, or ``1 / (C * sum of weights)``. Two classes have
    one logit; more have one each (multinomial).

    Parameters
    ----------
    penalty : {'l1', 'l2', 'elasticnet'} or None, default='deprecated'
        The kind of penalty. By default `l1_ratio` decides.
    C : float, default=1.0
        Inverse strength of the penalty; ``numpy.inf`` for none.
    alpha : float, default=1.0
        Strength of the penalty, ``1 / C``, as from scikit-learn 1.10. Set one of the two.
    l1_ratio : float, default=0.0
        The L1 share of the penalty.
    dual : bool, default=False
        Accepted for scikit-learn's sake. Both formulations have the same optimum.
    tol : float, default=1e-4
        The exact solver stops at a proven relative objective gap of ``10 * tol**2``. Gradient
        training stops once the loss moves by less than this share over ten epochs; 0 runs all.
        See also `lr`.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    intercept_scaling : float, default=1
        Under 'liblinear' the intercept is a penalised column of this value.
    class_weight : dict or 'balanced', default=None
        A factor on each class's sample weights.
    random_state : int or RandomState, default=None
        Seeds gradient training. The exact solver is deterministic.
    solver : str, default='auto'
        'auto' is the exact solver, or Adam once `lr` or `callbacks` is set. 'adam' and 'sgd' are
        gradient training. scikit-learn's solver names mean the exact solver on their objective.
    max_iter : int, default=100
        Most iterations of the exact solver, or epochs of gradient training.
    verbose : int, default=0
        Show a progress bar.
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    n_jobs : int, default=None
        Accepted for scikit-learn's sake. A fit uses torch's threads.
    device : str or torch.device, default='auto'
        'auto' takes CUDA when there is one and the job is large enough to gain.
    lr : float, default=None
        Learning rate of gradient training; None is 0.03 for Adam and 0.05 for SGD. With None,
        no callbacks and at least 100 epochs, `fit` goes on with Newton steps until it is proven to
        be within 1% of the optimum.
    weight_decay : float, default=None
        Strength of the penalty on the mean loss. It replaces `C`, under every solver.
    momentum : float, default=0.9
        SGD's momentum, or Adam's first beta.
    batch_size : int or 'auto', default='auto'
        Rows per step; -1 is full batch. 'auto' is about a sixteenth of the rows, from 16 to 1,024.
    lr_schedule : {'auto', 'linear', 'cosine', 'constant'}, default='auto'
        'linear' holds `lr` for half of the epochs, then lowers it to zero. 'auto' is 'linear',
        or 'constant' in `partial_fit` and beside an ``LRScheduler`` callback.
    callbacks : list of skorch callbacks, default=None
        If one watches validation scores and `fit` gets no ``X_val``, a fifth of the rows is held
        out for it.
    coef_bounds : dict or array-like of shape (n_features, 2), default=None
        ``(low, high)`` for each coefficient, in the units of X, with None for an open side. A dict
        has column names or positions as keys. Equal bounds fix a coefficient, so
        ``{"log_exposure": (1, 1)}`` is an offset. For two classes only.
    penalty_factor : dict or array-like of shape (n_features,), default=None
        A factor on each column's L1 and L2 penalty; 0 exempts it. Columns that a dict omits have 1.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : ndarray of shape (1,)
    dual_gap_ : float
        After an exact fit, a proven upper bound on (objective - optimum) / objective. It is 1 for
        separable classes without a penalty, whose loss only tends to zero.
    solver_ : str
        `solver`, with 'auto' resolved to 'exact' or 'adam'.
    feature_std_ : ndarray of shape (n_features,)
        Weighted standard deviation of each training column.
    history_ : list of dict
        One row per epoch of gradient training; empty after an exact fit.
    module_ : torch.nn.Linear
    device_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sktorch_tab import LogisticRegression
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = LogisticRegression().fit(X, y)  # unscaled, and converged
    >>> round(model.score(X, y), 3)
    0.958
    """

    __module__ = "sktorch_tab"
    _rules: ClassVar[dict[str, Rule]] = LINEAR_RULES | {
        "C": number(0, ends="(]") | PLACEHOLDER,
        "alpha": number(0),
        "l1_ratio": number(0, 1, "[]") | NONE,
        "lr": POSITIVE | NONE,
        "solver": one_of("auto", *DEFAULT_LR, *EXACT_SOLVERS),
    }
    _state_type = LinearState

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = DEFAULT_TOL,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = DEFAULT_MAX_ITER,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: Any = "auto",
        lr: float | None = None,
        weight_decay: float | None = None,
        momentum: float = 0.9,
        batch_size: int | str = "auto",
        lr_schedule: str = "auto",
        callbacks: Any = None,
        coef_bounds: Any = None,
        penalty_factor: Any = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.device = device
        self.lr = lr
        self.weight_decay = weight_decay
        self.momentum = momentum
        self.batch_size = batch_size
        self.lr_schedule = lr_schedule
        self.callbacks = callbacks
        self.coef_bounds = coef_bounds
        self.penalty_factor = penalty_factor

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or tensor of shape (n_samples, n_features)
            Numbers at any scale. The exact solver also takes a Dask array or DataFrame.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k counts as k copies of the row.
        X_val, y_val : default=None
            Validation data for the history and callbacks of gradient training.
        **params : dict
            Metadata for the callbacks of `set_callbacks`, with scikit-learn 1.10's routing enabled.

        Returns
        -------
        self
        """
        data = FitInput(X, y, sample_weight, X_val, y_val)
        return self._fit_state(lambda: self._fit(data, params))

    @available_if(lambda self: self.solver not in EXACT_SOLVERS)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch of gradient training on a chunk of rows, at a constant learning rate.

        `C` is weighed against all the rows seen so far; `weight_decay` stays fixed. After `fit`,
        the rate is scaled by the share that the chunks have of all those rows.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or tensor of shape (n_samples, n_features)
            The chunk's rows.
        y : array-like of shape (n_samples,)
            The chunk's labels.
        classes : array-like, default=None
            Every label of the whole data. Required on the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows, in the same unit in every chunk.

        Returns
        -------
        self
        """
        return self._fit_state(lambda: train_on_chunk(self, FitInput(X, y, sample_weight), classes))

    def _is_exact(self) -> bool:
        asks_for_gradients = self.lr is not None or bool(self.callbacks)
        if self.solver in EXACT_SOLVERS and asks_for_gradients:
            raise ValueError(
                f"solver={self.solver!r} is exact, so it would ignore lr and callbacks. Remove "
                "them, or use solver='adam' or 'sgd'."
            )
        return self.solver not in DEFAULT_LR and not asks_for_gradients

    def _penalty(self, state: LinearState, total_weight: float) -> ElasticNet:
        strength, l1_ratio = read_strength(self, total_weight)
        return read_column_terms(self, state)._replace(strength=strength, l1_ratio=l1_ratio)

    def _effective_penalty(self) -> tuple[float, float]:
        weight = LinearState.of(self)._total_weight_ or 1.0
        strength, l1_ratio = read_strength(self, weight)
        if not strength:
            return np.inf, 0.0
        C = given(self.C, 1.0) / self.alpha if self.weight_decay is None else 1 / strength / weight
        return C, l1_ratio

    @with_callbacks
    def _fit(self, data: FitInput, params: dict[str, Any]) -> LinearState:
        """Fit, inside the task that scikit-learn's own callbacks (`set_callbacks`) follow."""
        task = self._init_callback_context(max_subtasks=self.max_iter)
        routed = route_to_callbacks(self, data.sample_weight, params)
        at_begin, at_end = ({"X": data.X, "y": data.y, "metadata": each} for each in routed)
        state = self._start(self.warm_start)
        task.call_on_fit_task_begin(estimator=self._with(state), **at_begin)
        if self._is_exact():
            state, rows = self._read_exact(state, data)
            report = exact.reporter(self._with(state), task, at_begin, at_end)
            penalty = self._penalty(state, rows.totals.sum())
            [state] = exact.solve(self, state, rows, [penalty], state.coefficients, report)
        else:
            state = train_one(self, state, data)
        fitted = self._with(state)
        task.call_on_fit_task_end(estimator=fitted, reconstruction_attributes={}, **at_end)
        return state

    def _read_exact(self, state: LinearState, data: FitInput) -> tuple[LinearState, Rows]:
        if has_validation(data):
            raise ValueError("The exact solver has no use for X_val. Set lr for gradient training.")
        if unused := [k for k, default in GRADIENT_DEFAULTS.items() if vars(self)[k] != default]:
            warnings.warn(
                f"The exact solver does not use {', '.join(unused)}. For gradient training, set "
                "lr, or solver='adam' or 'sgd'.",
                stacklevel=2,
            )
        state = replace(
            state, history_=[], _optimizer_=None, _fit_weight_=None, _weights_seen_=None
        )
        return exact.read_rows(self, state, data)

    def _prepare(
        self, state: LinearState, data: FitInput, partial: bool, n_models: int
    ) -> Prepared:
        return logistic_training.prepare(self, state, data, partial, n_models)

    def _setting(self, prepared: Prepared) -> Setting:
        return logistic_training.setting(self, prepared)

    def _adopt(self, prepared: Prepared, outcome: Outcome, partial: bool, explain: bool) -> Any:
        return logistic_training.adopt(self, prepared, outcome, partial)

    def _sharing(self) -> Sharing | None:
        check_parameters(self, self._rules)
        strength = read_strength(self, 1.0)[0]
        if type(self).fit is not LogisticRegression.fit or self.callbacks:
            return None
        if not self._is_exact():
            return Sharing(PENALTY_PARAMETERS | {"lr", "momentum"}, spans_folds=True)
        # A fit that is cut short, or may have no optimum, depends on where it starts.
        has_optimum = 0 < strength < np.inf and not exempts_a_column(self.penalty_factor)
        converges = has_optimum and self.max_iter >= DEFAULT_MAX_ITER and self.tol <= DEFAULT_TOL
        return Sharing(PENALTY_PARAMETERS, spans_folds=False) if converges else None

    def _fit_many(
        self, candidates: Sequence[Self], data: Sequence[FitInput], explain: bool
    ) -> Iterator[Fit]:
        if self._is_exact():
            return exact.solve_many(candidates, data)
        return train_many(candidates, data, explain)
