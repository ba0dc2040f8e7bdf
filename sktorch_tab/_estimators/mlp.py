"""The multi-layer perceptron."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils import Tags

from .._data.device import own_torch_modes
from .._data.frames import Encoding, as_table, encode, fit_encoding
from .._data.matrix import comes_from, require_finite
from .._data.targets import read_targets
from .._modules.layers import ACTIVATIONS
from .._modules.network import Network
from .._modules.sensitivity import column_effects
from .._modules.stored import restore_network, store_network
from .._problem.loss import loss_of
from .._problem.penalty import Penalty
from .._training.plan import Footprint, Outcome, Setting
from . import mlp_recipe as recipe
from .base import Classifier
from .batch import Fit, FitInput, Sharing
from .columns import check_columns, with_columns
from .gradient import (
    Prepared,
    Samples,
    make_fold,
    plan_training,
    read_validation,
    split_rows,
    train_many,
    train_on_chunk,
    train_one,
)
from .parameters import (
    AUTO,
    BOOLEAN,
    NONE,
    POSITIVE,
    SHARED_RULES,
    Rule,
    check_parameters,
    instance,
    integer,
    list_of,
    number,
    one_of,
)
from .state import State

# A training row costs about three predictions, so this is under 2% of a fit.
IMPORTANCE_ROWS_PER_TRAINING_ROW = 0.05


@dataclass(frozen=True)
class NetworkState(State):
    module_: Network | None = None
    feature_importances_: np.ndarray | None = None
    feature_directions_: np.ndarray | None = None
    _encoding_: Encoding | None = None  # None if all columns are plain numbers


class MLPClassifier(Classifier):
    """A multi-layer perceptron that takes raw frames, and by default is a small ensemble.

    ``n_estimators=1, embedding=None, dropout=0, early_stopping=False, lr_schedule="constant"`` is
    the textbook network on standardised input, run for `max_iter` epochs.

    Parameters
    ----------
    hidden_layer_sizes : int or tuple of int, default=(128, 128)
        Units in each hidden layer.
    activation : {'gelu', 'relu', 'silu', 'tanh', 'logistic', 'identity'}, default='gelu'
        The hidden layers' activation.
    dropout : float, default=0.1
        The share of hidden units dropped in training.
    solver : {'adamw', 'adam', 'sgd'}, default='adamw'
        The optimizer. Each steps and decays weights as its namesake in ``torch.optim``.
    lr : float, default=0.015
        The learning rate.
    lr_schedule : {'auto', 'linear', 'cosine', 'constant'}, default='auto'
        'linear' holds `lr` for half of the epochs, then lowers it to zero. 'auto' is 'linear',
        or 'constant' in `partial_fit` and beside an ``LRScheduler`` callback.
    weight_decay : float, default=None
        None is 0.05 for AdamW, and 1e-4 for Adam and SGD, where it is an L2 penalty.
    momentum : float, default=0.9
        SGD's momentum, or Adam's first beta.
    batch_size : int or 'auto', default='auto'
        Rows per step; -1 is full batch. 'auto' grows with the data, from 128 to 1,024.
    max_iter : int or 'auto', default='auto'
        Most epochs. 'auto' gives about 2,000 steps, in 6 to 100 epochs.
    early_stopping : bool or 'auto', default='auto'
        Validate a moving average of each member's weights after every epoch, and keep the one
        with the lowest log loss. 'auto' does so in `fit`, unless there are only a few rows.
    validation_fraction : float or 'auto', default='auto'
        The share of rows that each member holds out; members hold out different rows. 'auto' is
        a tenth, rising to a quarter for small data.
    n_iter_no_change : int, default=10
        Stop when no member has improved for this many epochs.
    n_estimators : int, default=6
        Networks that train at once. Their probabilities are averaged.
    embedding : {'piecewise'} or None, default='piecewise'
        Scale numeric columns robustly, and add learned piecewise-linear functions of each.
    categorical_features : list of str, int or bool, default=None
        Names, positions or a mask of columns to read as categories, such as integer codes.
    class_weight : dict or 'balanced', default=None
        A factor on each class's sample weights.
    callbacks : list of skorch callbacks, default=None
        If one watches validation scores, rows are held out for it as for early stopping.
    device : str or torch.device, default='auto'
        'auto' takes CUDA when there is one and the job is large enough to gain.
    random_state : int or RandomState, default=None
        Seeds the starting weights, batches, dropout and validation rows.
    verbose : int, default=0
        Show a progress bar.
    warm_start : bool, default=False
        Go on from the last fit's weights.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    feature_importances_ : ndarray of shape (n_features,)
        How much shuffling each column changes the predictions, as shares that sum to 1.
    feature_directions_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        From -1 to 1: whether a larger value lowers or raises a class's odds. NaN for categories.
    history_ : list of dict
        One row per epoch, with figures averaged over the members.
    module_ : torch.nn.Module
        From the numeric input to logits.
    n_iter_ : int
    device_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> import pandas as pd
    >>> from sktorch_tab import MLPClassifier
    >>> X = pd.DataFrame({"age": [23, 51, None, 38] * 50, "plan": ["a", "b", "b", "a"] * 50})
    >>> y = ["stays", "leaves", "leaves", "stays"] * 50
    >>> MLPClassifier(random_state=0).fit(X, y).predict(X[:2]).tolist()
    ['stays', 'leaves']
    """

    __module__ = "sktorch_tab"
    _rules: ClassVar[dict[str, Rule]] = SHARED_RULES | {
        "hidden_layer_sizes": integer(1) | list_of(integer(1)),
        "activation": one_of(*ACTIVATIONS),
        "dropout": number(0, 1),
        "solver": one_of("adamw", "adam", "sgd"),
        "lr": POSITIVE,
        "max_iter": integer(1) | AUTO,
        "early_stopping": BOOLEAN | AUTO,
        "validation_fraction": number(0, 1, "()") | AUTO,
        "n_iter_no_change": integer(1),
        "n_estimators": integer(1),
        "embedding": one_of("piecewise", None),
        "categorical_features": list_of(
            instance(str | Integral | np.bool_, "a name, position or flag")
        )
        | NONE,
    }
    _state_type = NetworkState
    module_: Network
    device_: str
    _encoding_: Encoding | None = None

    def __init__(
        self,
        hidden_layer_sizes: Any = (128, 128),
        activation: str = "gelu",
        *,
        dropout: float = 0.1,
        solver: str = "adamw",
        lr: float = 0.015,
        lr_schedule: str = "auto",
        weight_decay: float | None = None,
        momentum: float = 0.9,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float | str = "auto",
        n_iter_no_change: int = 10,
        n_estimators: int = 6,
        embedding: str | None = "piecewise",
        categorical_features: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        callbacks: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.dropout = dropout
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
        self.n_estimators = n_estimators
        self.embedding = embedding
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train the networks.

        Parameters
        ----------
        X : frame, array-like, sparse matrix or tensor of shape (n_samples, n_features)
            Numbers at any scale, text, categories, booleans and dates, with missing values.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k counts as k copies of the row.
        X_val, y_val : default=None
            Validation data, in the form of `X` and `y`. With it, no training row is held out.

        Returns
        -------
        self
        """
        data = FitInput(X, y, sample_weight, X_val, y_val)
        return self._fit_state(lambda: train_one(self, self._start(self.warm_start), data))

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on a chunk of rows, at a constant learning rate.

        The first chunk fixes each column's scale and categories.

        Parameters
        ----------
        X : frame, array-like, sparse matrix or tensor of shape (n_samples, n_features)
            The chunk's rows.
        y : array-like of shape (n_samples,)
            The chunk's labels.
        classes : array-like, default=None
            Every label of the whole data. Required on the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows, relative to one another.

        Returns
        -------
        self
        """
        if self.early_stopping is True:
            raise ValueError("partial_fit does not support early_stopping=True.")
        return self._fit_state(lambda: train_on_chunk(self, FitInput(X, y, sample_weight), classes))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _prepare(
        self, state: NetworkState, given: FitInput, partial: bool, n_models: int
    ) -> Prepared:
        state, data = self._read_training(state, given)
        valid = read_validation(self, state, given)

        hidden = [int(size) for size in np.atleast_1d(self.hidden_layer_sizes)]
        widths = [*hidden, loss_of(data.targets).n_logits]
        if previous := state.module_:
            self._require_same_shape(previous, widths)
            scaler, embedding = previous.scaler, previous.embedding_shape
        else:
            scaler, embedding, constant = recipe.input_stage(
                data, state._encoding_, self.embedding is not None
            )

        n_rows = len(data.targets.weighted_rows)
        fraction: Any = self.validation_fraction
        fraction = recipe.validation_fraction(n_rows) if fraction == "auto" else float(fraction)
        stop_early = self.early_stopping
        if stop_early == "auto":
            stop_early = not partial and (valid is not None or recipe.can_hold_out(data, fraction))
        batch_size: Any = (
            recipe.batch_size(n_rows) if self.batch_size == "auto" else self.batch_size
        )
        n_epochs = recipe.n_epochs(n_rows) if self.max_iter == "auto" else int(self.max_iter)
        sizes = [scaler.width + (embedding[0] * embedding[2] if embedding else 0), *widths]
        n_parameters = sum(math.prod(pair) for pair in pairwise(sizes))
        size = Footprint(self.n_estimators, n_parameters, sum(sizes))
        plan = plan_training(
            self, state, data.X, size, self.solver, batch_size, n_epochs, partial, n_models
        )
        plan = replace(plan, patience=self.n_iter_no_change if stop_early else None)

        network = previous or recipe.initialize(
            Network(scaler, self.n_estimators, widths, self.activation, embedding),
            data,
            constant,
            plan.seed,
        )
        splits = split_rows(self, data, valid, plan, self.n_estimators, fraction)
        return Prepared(state, make_fold(state, network, splits, plan, partial), plan)

    def _require_same_shape(self, network: Network, widths: list[int]) -> None:
        fitted = (network.widths, network.activation, network.n_members, network.scaler.soft_clip)
        if fitted != (widths, self.activation, self.n_estimators, self.embedding is not None):
            raise ValueError(
                "hidden_layer_sizes, activation, n_estimators and embedding cannot change while "
                "training continues. Call fit with warm_start=False to start afresh."
            )

    def _read_training(self, state: NetworkState, data: FitInput) -> tuple[NetworkState, Samples]:
        X, y, sample_weight = data[:3]
        if comes_from(X, "dask"):
            raise TypeError(
                "MLPClassifier does not gather Dask data. Train on one partition at a time:\n"
                "    for X_part, y_part in zip(X.partitions, y.partitions):\n"
                "        model.partial_fit(X_part.compute(), y_part.compute(), classes=classes)"
            )
        table = as_table(X)
        state = with_columns(self, state, X, table.shape[1])
        targets = read_targets(y, table.shape[0], sample_weight, self.class_weight, state.classes_)
        categorical = self._categorical_mask(state)
        if state.module_ is None:
            state = replace(state, _encoding_=fit_encoding(table, categorical, targets.weights))
        elif not set(np.flatnonzero(categorical)) <= {
            e["source"] for e in state._encoding_ or () if "levels" in e
        }:
            raise ValueError("categorical_features cannot change while training continues.")
        state = replace(state, classes_=targets.classes)
        return state, Samples(self._with(state)._encode(table), targets)

    def _categorical_mask(self, state: NetworkState) -> np.ndarray:
        mask = np.zeros(state.n_features_in_, bool)
        marked = [] if self.categorical_features is None else list(self.categorical_features)
        if marked and all(isinstance(item, bool | np.bool_) for item in marked):
            if len(marked) != len(mask):
                raise ValueError(
                    f"categorical_features has {len(marked)} flags for {len(mask)} columns."
                )
            return np.array(marked)
        positions: dict[Any, int] = {name: i for i, name in enumerate(state.names or ())}
        positions |= {i: i for i in range(len(mask) if marked else 0)}
        if unknown := [item for item in marked if item not in positions]:
            raise ValueError(f"categorical_features names {unknown}, which are not columns of X.")
        mask[[positions[item] for item in marked]] = True
        return mask

    def _read(self, X: Any) -> Any:
        table = as_table(X)
        check_columns(self, X, table.shape[1])
        return self._encode(table)

    def _encode(self, table: Any) -> Any:
        matrix = encode(table, self._encoding_)
        names: Any = self._names or range(self.n_features_in_)
        if self._encoding_:
            names = [names[entry["source"]] for entry in self._encoding_]
        require_finite(matrix, names, allow_nan=True)
        return matrix

    def _setting(self, prepared: Prepared) -> Setting:
        decay = recipe.WEIGHT_DECAY[self.solver] if self.weight_decay is None else self.weight_decay
        if self.solver == "adamw":
            return Setting(self.lr, self.momentum, weight_decay=decay, dropout=self.dropout)
        return Setting(self.lr, self.momentum, penalty=Penalty(l2=decay), dropout=self.dropout)

    def _adopt(self, prepared: Prepared, outcome: Outcome, partial: bool, explain: bool) -> Any:
        state, train, n_epochs = prepared.state, prepared.fold.train, len(outcome.history)
        network = prepared.fold.network.with_weights(torch.from_numpy(outcome.weights))
        if explain:
            encoding = state._encoding_
            sources = [e["source"] for e in encoding] if encoding else range(state.n_features_in_)
            budget = int(IMPORTANCE_ROWS_PER_TRAINING_ROW * n_epochs * sum(map(len, train.rows)))
            importance, directions = column_effects(
                network, train.X, train.targets, np.array(sources), budget
            )
            shares = importance / (importance.sum() or 1)
            state = replace(state, feature_importances_=shares, feature_directions_=directions)
        # In float64 a row gets the same probabilities alone as in a batch.
        return replace(state, module_=network.double(), n_iter_=n_epochs)

    def _sharing(self) -> Sharing | None:
        check_parameters(self, self._rules)
        if type(self).fit is not MLPClassifier.fit or self.callbacks:
            return None
        return Sharing(frozenset({"lr", "weight_decay", "momentum", "dropout"}), spans_folds=True)

    def _fit_many(
        self, candidates: Sequence[Self], data: Sequence[FitInput], explain: bool
    ) -> Iterator[Fit]:
        return train_many(candidates, data, explain)

    def _logits(self, X: Any) -> np.ndarray:
        return self.module_.predict_logits(self._read(X), self.device_)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "module_" in state:
            state["module_"] = store_network(self.module_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "module_" in state:
            with own_torch_modes():
                self.module_ = restore_network(state["module_"])
