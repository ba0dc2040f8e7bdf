"""Logistic regression, exact or by gradient training."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from tqdm.auto import tqdm

from .._data.device import device_of
from .._data.matrix import comes_from, require_finite, to_numpy
from .._data.rows import LocalRows
from .._data.targets import count_logits
from .._modules.linear import LinearNetwork
from .._training.plan import Fold, Outcome, Plan, Setting
from .gradient import Footprint, GradientTrained, Samples, require_both
from .linear import EXACT_SOLVERS, LINEAR_RULES, LinearClassifier, Penalty, Solution
from .parameters import NONE, POSITIVE, Rule, number, one_of

DEFAULT_LR = {"adam": 0.03, "sgd": 0.05}
GRADIENT_DEFAULTS = {"momentum": 0.9, "batch_size": "auto", "lr_schedule": "auto"}
# What skorch holds out, for callbacks that watch validation scores.
VALIDATION_FRACTION = 0.2


class LogisticRegression(CallbackSupportMixin, LinearClassifier, GradientTrained):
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
    l1_ratio : float, default=0.0
        The L1 share of the penalty.
    dual : bool, default=False
        Accepted for scikit-learn's sake. Both formulations have the same optimum.
    tol : float, default=1e-4
        The exact solver stops at an estimated relative objective gap of ``10 * tol**2``. Gradient
        training stops once the loss moves by less than this share over ten epochs; 0 runs all.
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
        Learning rate of gradient training; None is 0.03 for Adam and 0.05 for SGD.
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

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : ndarray of shape (1,)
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
        "C": number(0, ends="(]"),
        "l1_ratio": number(0, 1, "[]") | NONE,
        "lr": POSITIVE | NONE,
        "solver": one_of("auto", *DEFAULT_LR, *EXACT_SOLVERS),
    }
    _member_parameters = frozenset({"lr", "weight_decay", "momentum", "C", "l1_ratio"})

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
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
    ) -> None:
        self.penalty = penalty
        self.C = C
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

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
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

        Returns
        -------
        self
        """
        with self._draft(keep_state=self.warm_start) as draft:
            draft._fit(X, y, sample_weight, X_val, y_val)
        return self

    @available_if(lambda self: self.solver not in EXACT_SOLVERS)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch of gradient training on a chunk of rows, at a constant learning rate.

        `C` is weighed against all the rows seen so far; `weight_decay` stays fixed.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or tensor of shape (n_samples, n_features)
            The chunk's rows.
        y : array-like of shape (n_samples,)
            The chunk's labels.
        classes : array-like, default=None
            Every label of the whole data. Required on the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, classes, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.solver != "liblinear"
        return tags

    def _is_exact(self) -> bool:
        asks_for_gradients = self.lr is not None or bool(self.callbacks)
        if self.solver in EXACT_SOLVERS and asks_for_gradients:
            raise ValueError(
                f"solver={self.solver!r} is exact, so it would ignore lr and callbacks. Remove "
                "them, or use solver='adam' or 'sgd'."
            )
        return self.solver not in DEFAULT_LR and not asks_for_gradients

    @property
    def _optimizer_name(self) -> str:
        return "sgd" if self.solver == "sgd" else "adam"

    def _penalty(self, total_weight: float) -> Penalty:
        if self.weight_decay is not None and self.C != 1:
            raise ValueError(
                f"Set C or weight_decay, not both: got C={self.C} and weight_decay="
                f"{self.weight_decay}. They are one penalty, weight_decay = 1 / (C * n_samples)."
            )
        if self.penalty is None:
            if self.weight_decay:
                raise ValueError("penalty=None would ignore weight_decay. Remove one of them.")
            if self.C not in (1, np.inf):
                warnings.warn("Setting penalty=None will ignore the C parameter.", stacklevel=2)
            return Penalty(0, 0)
        strength = 1 / self.C / total_weight if self.weight_decay is None else self.weight_decay
        return Penalty.of(float(strength), self._l1_share(self.l1_ratio))

    def _effective_penalty(self) -> tuple[float, float]:
        l2, l1 = self._penalty(self._total_weight_)
        if not l1 + l2:
            return np.inf, 0.0
        C = self.C if self.weight_decay is None else 1 / self.weight_decay / self._total_weight_
        return C, self._l1_share(self.l1_ratio)

    @with_callbacks
    def _fit(self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any) -> None:
        """Fit, inside the task that scikit-learn's own callbacks (`set_callbacks`) follow."""
        task = self._init_callback_context(max_subtasks=self.max_iter)
        # Under metadata routing nothing is passed on unasked, and we route nothing to callbacks.
        shared = sample_weight is not None and not get_config()["enable_metadata_routing"]
        metadata = {"sample_weight": sample_weight} if shared else None
        data = {"estimator": self, "X": X, "y": y, "metadata": metadata}
        task.call_on_fit_task_begin(**data)
        if not self._is_exact():
            self._train(X, y, sample_weight, X_val, y_val)
        elif require_both(X_val, y_val):
            raise ValueError("The exact solver has no use for X_val. Set lr for gradient training.")
        else:
            self._fit_exact(self._rows(X, y, sample_weight), task, data)
        task.call_on_fit_task_end(**data, reconstruction_attributes={})

    def _fit_exact(self, rows: Any, task: Any, data: dict[str, Any]) -> None:
        warm = (to_numpy(self.coef_), self.intercept_) if "coef_" in vars(self) else None
        penalty = self._penalty(rows.totals.sum())
        solver = self._start_solver(rows, [penalty], warm)
        bar = tqdm(desc="Exact solver", unit="iteration") if self.verbose else None

        def so_far() -> dict[str, np.ndarray]:
            return dict(zip(("coef_", "intercept_"), solver.objective.coefficients(solver.theta)))

        def iterate() -> bool:
            step = task.subcontext(task_name="iteration")
            step.call_on_fit_task_begin(**data, reconstruction_attributes=so_far)
            converged = solver.iterate()
            if bar is not None:
                bar.update()
            return step.call_on_fit_task_end(**data, reconstruction_attributes=so_far) or converged

        self._adopt_exact(self._solve(solver, penalty, iterate))

    def _adopt_exact(self, solution: Solution) -> None:
        if unused := [k for k, default in GRADIENT_DEFAULTS.items() if vars(self)[k] != default]:
            warnings.warn(
                f"The exact solver does not use {', '.join(unused)}. For gradient training, set "
                "lr, or solver='adam' or 'sgd'.",
                stacklevel=2,
            )
        self._keep(solution)
        self.history_ = []
        self.__dict__.pop("_optimizer_", None)

    def _prepare(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        partial: bool = False,
    ) -> tuple[Fold, Plan]:
        if comes_from(X, "dask"):
            raise TypeError("Dask input needs the exact solver: remove lr, and use solver='auto'.")
        data = Samples(
            *self._read_training(X, y, sample_weight, self.classes_ if partial else None)
        )
        if valid := self._read_validation(X_val, y_val):
            require_finite(valid.X, self._names)

        n_rows, n_columns = len(data.targets.weighted_rows), data.X.shape[1]
        n_logits = count_logits(len(self.classes_))
        batch_size = self.batch_size
        if batch_size == "auto":
            batch_size = 2 ** int(np.clip(np.round(np.log2(n_rows / 16)), 4, 10))
        size = Footprint(1, n_logits * (n_columns + 1), n_columns + n_logits)
        plan = self._plan(data, size, self._optimizer_name, batch_size, self.max_iter, partial)

        self._measure(LocalRows(data.X, data.targets, device_of(data.X)), merge=partial)
        network = self._start_network(data, n_logits)
        splits = self._splits(data, valid, 1, VALIDATION_FRACTION, stop_early=False)
        return self._fold(network, splits, plan, partial), replace(plan, tol=self.tol)

    def _start_network(self, data: Samples, n_logits: int) -> LinearNetwork:
        mean, std = self._feature_mean_, self.feature_std_
        # Only a column that is mostly non-zero can have so large a mean: sparse ones stay sparse.
        center = np.where((np.abs(mean) > std) & self.fit_intercept, mean, 0)
        scale = np.hypot(std, mean - center)
        network = LinearNetwork(center, np.where(scale > 0, scale, 1), n_logits)
        if "coef_" in vars(self):
            bias = self.intercept_ * self.fit_intercept
            network.load_state_dict({"weight": to_numpy(self.coef_), "bias": bias})
        elif self.fit_intercept:
            network.load_state_dict(
                {"weight": np.zeros((n_logits, len(mean))), "bias": data.targets.base_rates}
            )
        return network

    def _setting(self, fold: Fold) -> Setting:
        penalty, network = self._penalty(self._total_weight_), fold.network
        n_logits, solver = network.widths[0], self._optimizer_name
        per_unit = np.append(
            np.tile(1 / network.scaler.scale.numpy(), n_logits), np.zeros(n_logits)
        )
        l2 = np.minimum(penalty.l2 * per_unit**2, 1e24)
        # Where the penalty is far stiffer than the loss, shorter steps keep the same optimum.
        rate_factor = np.maximum(l2, 1) ** (-1 if solver == "sgd" else -0.5)
        rate_factor[-n_logits:] = self.fit_intercept
        lr = self.lr or DEFAULT_LR[solver]
        return Setting(
            lr,
            self.momentum,
            l2,
            l1=np.minimum(penalty.l1 * per_unit, 1e24),
            rate_factor=rate_factor,
        )

    def _adopt(self, fold: Fold, outcome: Outcome, explain: bool) -> None:
        assert isinstance(fold.network, LinearNetwork)
        self._keep(Solution(*fold.network.to_user(outcome.weights[0]), len(outcome.history)))
