"""A user's own torch module as a classifier."""

from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import clone
from torch import nn

from .._data.modes import own_torch_modes
from .._modules.blueprint import Recipe, copy_module
from .._modules.module_network import ModuleNetwork, Output
from .._modules.prediction import predict_module_logits
from .._modules.scaler import Scaler
from .._modules.stored_module import restore_module, store_module, store_whole
from .._training.plan import Outcome, Setting
from . import module_training
from .batch import FitInput, Sharing
from .gradient import Prepared
from .module_input import passthrough_columns
from .module_training import ModuleState
from .network_base import COLUMNS, NETWORK_RULES, NetworkClassifier
from .parameters import NONE, Rule, check_parameters, instance, one_of


class ModuleClassifier(NetworkClassifier):
    """Train any ``torch.nn.Module`` on raw frames, as `MLPClassifier` trains its own.

    Parameters
    ----------
    module : nn.Module class, function or instance
        A class or function is given ``n_features`` and ``n_classes`` if it has parameters of those
        names. An instance is copied, so its weights are the start of every fit. The module gets
        standardised float32 (rows, features), and returns a value for each class, or one for two.
    module_params : dict, default=None
        More arguments for the class. ``module__name`` sets one in `set_params` and in a grid.
    output : {'logits', 'probabilities'}, default='logits'
        'probabilities' is for a module that ends in a sigmoid or softmax.
    criterion : torch loss or function, default=None
        ``criterion(output, target)`` replaces the log loss, in ``history_`` and early stopping too.
        It returns one number, or one for each row.
    optimizer : torch.optim class, default=None
        It replaces `solver`. Give it other arguments with ``functools.partial``.
    solver : {'auto', 'adamw', 'adam', 'sgd'}, default='auto'
        Each steps and decays weights as its namesake in ``torch.optim``. 'auto' is AdamW, with
        longer steps for the last bias where a class is rare.
    lr : float, default=0.01
        The learning rate.
    weight_decay : float, default=None
        None is 0.05 for AdamW, 1e-4 for Adam and SGD, or the default of `optimizer`.
    momentum : float, default=None
        SGD's momentum, or Adam's first beta. None is 0.9, or the default of `optimizer`.
    n_iter_no_change : int, default=10
        Early stopping waits for this many epochs without improvement.
    passthrough_features : list of str, int or bool, default=None
        Names, positions or a mask of numeric columns that the module gets as they are, such as
        codes for an ``nn.Embedding``.
    lr_schedule, batch_size, max_iter, early_stopping, validation_fraction
        As in `MLPClassifier`.
    categorical_features, class_weight, callbacks, device, random_state, verbose, warm_start
        As in `MLPClassifier`.

    Attributes
    ----------
    module_ : torch.nn.Module
        The trained module, on the CPU and in evaluation mode. `encode` gives its input.
    classes_, feature_importances_, feature_directions_, history_, n_iter_, device_
        As in `MLPClassifier`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from torch import nn
    >>> from sktorch_tab import ModuleClassifier
    >>> def network(n_features, n_classes, width=32):
    ...     layers = nn.Linear(n_features, width), nn.ReLU(), nn.Linear(width, n_classes)
    ...     return nn.Sequential(*layers)
    >>> X, y = load_wine(return_X_y=True)
    >>> model = ModuleClassifier(network, random_state=0).set_params(module__width=16)
    >>> model.fit(X, y).score(X, y) > 0.95
    True
    """

    __module__ = "sktorch_tab"
    _rules: ClassVar[dict[str, Rule]] = NETWORK_RULES | {
        "module": Rule(callable, "an nn.Module, or a class or function that makes one"),
        "module_params": instance(dict, "a dict") | NONE,
        "output": one_of("logits", "probabilities"),
        "criterion": Rule(callable, "a torch loss or a function") | NONE,
        "optimizer": Rule(callable, "a torch.optim class, not an instance") | NONE,
        "momentum": NETWORK_RULES["momentum"] | NONE,
        "passthrough_features": COLUMNS,
    }
    _state_type = ModuleState
    module_: nn.Module
    _scaler_: Scaler
    _output_: Output

    def __init__(
        self,
        module: Any,
        *,
        module_params: dict[str, Any] | None = None,
        output: str = "logits",
        criterion: Any = None,
        optimizer: Any = None,
        solver: str = "auto",
        lr: float = 0.01,
        lr_schedule: str = "auto",
        weight_decay: float | None = None,
        momentum: float | None = None,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float | str = "auto",
        n_iter_no_change: int = 10,
        categorical_features: Any = None,
        passthrough_features: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        callbacks: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self.module = module
        self.module_params = module_params
        self.output = output
        self.criterion = criterion
        self.optimizer = optimizer
        self.solver = solver
        self.lr = lr
        self.lr_schedule = lr_schedule
        self.weight_decay = weight_decay
        self.momentum = momentum
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.categorical_features = categorical_features
        self.passthrough_features = passthrough_features
        self.class_weight = class_weight
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Also get nested ones, such as ``module__width``.

        Returns
        -------
        dict
        """
        own = self.module_params if deep and isinstance(self.module_params, dict) else {}
        return super().get_params(deep) | {f"module__{name}": v for name, v in own.items()}

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : dict
            Also ``module__name`` for one of `module_params`, and ``callbacks__name__parameter``.

        Returns
        -------
        self
        """
        if refused := [key for key in params if key.startswith(("optimizer__", "criterion__"))]:
            raise ValueError(
                f"{refused[0]} is not a parameter. Set lr, weight_decay or momentum, or give a "
                "functools.partial of the optimizer, or an instance of the criterion."
            )
        nested = [key for key in params if key.startswith("module__")]
        own = {key.removeprefix("module__"): params.pop(key) for key in nested}
        super().set_params(**params)
        if own:
            self.module_params = (self.module_params or {}) | own
        return self

    def __sklearn_clone__(self) -> Self:
        """scikit-learn's deep copy fails on some modules, such as those with lazy batch norm."""
        if not isinstance(self.module, nn.Module):
            return super().__sklearn_clone__()
        without_module = self._with(ModuleState()).set_params(module=None)
        with own_torch_modes():
            return clone(without_module).set_params(module=copy_module(self.module))

    def encode(self, X: Any) -> torch.Tensor:
        """Turn raw columns into the input of ``module_``.

        Parameters
        ----------
        X : frame, array-like, sparse matrix or tensor of shape (n_samples, n_features)
            Rows as `predict` takes them.

        Returns
        -------
        float32 tensor of shape (n_samples, n_inputs)
            The standardised numeric columns in their order, then any further parts of dates,
            flags of missing values, one-hot levels and target rates.

        Examples
        --------
        >>> model = ModuleClassifier(nn.LazyLinear(1)).fit([[10], [30]], [0, 1])
        >>> model.encode([[10], [40]]).tolist()
        [[-1.0], [2.0]]
        """
        matrix = self._read(X)
        with own_torch_modes():
            return self._scaler_.dense_features(matrix)

    def _read(self, X: Any) -> Any:
        matrix = super()._read(X)
        if self.passthrough_features is not None:
            passthrough_columns(self, ModuleState.of(self), matrix)
        return matrix

    @property
    def _network(self) -> ModuleNetwork:
        return ModuleNetwork(self._scaler_, self.module_, self._loss, self._output_)

    def _prepare(
        self, state: ModuleState, given: FitInput, partial: bool, n_models: int
    ) -> Prepared:
        return module_training.prepare(self, state, given, partial, n_models)

    def _setting(self, prepared: Prepared) -> Setting:
        return module_training.setting(self, prepared)

    def _adopt(self, prepared: Prepared, outcome: Outcome, partial: bool, explain: bool) -> Any:
        return module_training.adopt(prepared, outcome, explain)

    def _sharing(self) -> Sharing | None:
        check_parameters(self, self._rules)
        if type(self).fit is not ModuleClassifier.fit or self.callbacks or self.optimizer:
            return None
        return Sharing(frozenset({"lr", "weight_decay", "momentum"}), spans_folds=True)

    def _matrix_logits(self, matrix: Any) -> np.ndarray:
        return predict_module_logits(self._network, matrix, self.device_)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        with own_torch_modes():
            if isinstance(self.module, nn.Module):
                state["module"], state["_stored_module"] = None, store_whole(self.module)
            if "module_" not in state:
                return state
            recipe, module = ModuleState.of(self).recipe, self.module_
            state.pop("_recipe_", None)
            return state | {
                "module_": store_module(module, recipe),
                "_scaler_": self._scaler_.arrays(),
                "_output_": tuple(self._output_),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: v for name, v in state.items() if name != "_stored_module"})
        with own_torch_modes():
            if "_stored_module" in state:
                self.module = restore_module(state["_stored_module"])
            if stored := state.get("module_"):
                self.module_ = restore_module(stored)
                self._scaler_ = Scaler(False, **state["_scaler_"])
                self._output_ = Output(*state["_output_"])
                if "recipe" in stored:
                    self._recipe_ = Recipe(*stored["recipe"])
