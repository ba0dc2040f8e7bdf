"""The multi-layer perceptron."""

from typing import Any, ClassVar

import numpy as np
import torch

from .._data.modes import own_torch_modes
from .._modules.layers import ACTIVATIONS
from .._modules.network import Network
from .._modules.prediction import in_blocks, predict_logits
from .._modules.stored import restore_network, store_network
from .._training.plan import Outcome, Setting
from . import mlp_training
from .batch import FitInput, Sharing
from .gradient import Prepared
from .migration import network_from_format_1
from .network_base import NETWORK_RULES, NetworkClassifier
from .network_training import NetworkState
from .parameters import AUTO, Rule, check_parameters, integer, list_of, number, one_of


class MLPClassifier(NetworkClassifier):
    """A multi-layer perceptron that takes raw frames, and by default is a small ensemble.

    ``n_estimators=1, embedding=None, dropout=0, early_stopping=False, lr_schedule="constant"`` is
    the textbook network on standardised input, run for `max_iter` epochs.

    Parameters
    ----------
    hidden_layer_sizes : int, tuple of int or 'auto', default='auto'
        Units in each hidden layer. 'auto' is two layers of 64, or up to 256 for over 22 classes.
    activation : {'gelu', 'relu', 'silu', 'tanh', 'logistic', 'identity'}, default='gelu'
        The hidden layers' activation.
    dropout : float, default=0.1
        The share of hidden units dropped in training. Under ``solver='auto'`` it is the mean
        over the members.
    solver : {'auto', 'adamw', 'adam', 'sgd'}, default='auto'
        The optimizer. A named one steps and decays weights as its namesake in ``torch.optim``.
        'auto' is AdamW. In `fit` with an `embedding`, it also whitens the hidden layers' steps,
        and gives each member its own dropout and decay of the embedding.
    lr : float, default=0.02
        The learning rate.
    lr_schedule : {'auto', 'linear', 'cosine', 'constant'}, default='auto'
        'linear' holds `lr` for half of the epochs, then lowers it to zero. 'auto' is 'linear',
        or 'constant' in `partial_fit` and beside an ``LRScheduler`` callback.
    weight_decay : float, default=None
        None is 0.05 for AdamW, or 0.02 with whitening, and 1e-4 for Adam and SGD, where it is an
        L2 penalty.
    momentum : float, default=0.9
        SGD's momentum, or Adam's first beta.
    batch_size : int or 'auto', default='auto'
        Rows per step; -1 is full batch. 'auto' grows with the data, from 128 to 1,024.
    max_iter : int or 'auto', default='auto'
        Most epochs. 'auto' gives about 1,800 steps, in 6 to 100 epochs.
    early_stopping : bool or 'auto', default='auto'
        Validate a moving average of each member's weights after every epoch, and keep the one
        with the lowest log loss. 'auto' does so in `fit`, unless there are only a few rows, or a
        callback such as ``EarlyStopping`` takes its place.
    validation_fraction : float or 'auto', default='auto'
        The share of rows that each member holds out; members hold out different rows, and copies
        of a row stay together. 'auto' is a tenth, rising to a quarter for small data.
    n_iter_no_change : int, default=5
        Stop when no member has improved for this many epochs.
    n_estimators : int, default=8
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
        From the result of `encode` to logits.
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
    _rules: ClassVar[dict[str, Rule]] = NETWORK_RULES | {
        "hidden_layer_sizes": integer(1) | list_of(integer(1)) | AUTO,
        "activation": one_of(*ACTIVATIONS),
        "dropout": number(0, 1),
        "n_estimators": integer(1),
        "embedding": one_of("piecewise", None),
    }
    _state_type = NetworkState
    module_: Network

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        activation: str = "gelu",
        *,
        dropout: float = 0.1,
        solver: str = "auto",
        lr: float = 0.02,
        lr_schedule: str = "auto",
        weight_decay: float | None = None,
        momentum: float = 0.9,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float | str = "auto",
        n_iter_no_change: int = 5,
        n_estimators: int = 8,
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

    def encode(self, X: Any) -> torch.Tensor:
        """Turn raw columns into the input of ``module_``.

        Parameters
        ----------
        X : frame, array-like, sparse matrix or tensor of shape (n_samples, n_features)
            Rows as `predict` takes them.

        Returns
        -------
        float64 tensor of shape (n_samples, n_inputs)
            Numbers, category codes and the parts of dates. The module scales them itself.

        Examples
        --------
        >>> model = MLPClassifier().fit([["a", 1.5], ["b", 2.5]], [0, 1])
        >>> model.module_(model.encode([["b", 2.0]])).shape
        torch.Size([1, 1])
        """
        matrix = self._read(X)
        with own_torch_modes():
            return self.module_.scaler.dense(matrix).clone()

    def embed(self, X: Any) -> np.ndarray:
        """Compute the last hidden layer, after its activation.

        Parameters
        ----------
        X : frame, array-like, sparse matrix or tensor of shape (n_samples, n_features)
            Rows as `predict` takes them.

        Returns
        -------
        ndarray of shape (n_samples, n_estimators * units)
            The first member's units, then the second's, and so on.

        Examples
        --------
        >>> MLPClassifier(16, n_estimators=2).fit([[0], [1]], [0, 1]).embed([[0.5]]).shape
        (1, 32)
        """
        matrix = self._read(X)
        if len(self.module_.layers) == 1:
            raise ValueError("embed needs a hidden layer, but hidden_layer_sizes is empty.")
        with own_torch_modes():
            return in_blocks(self.module_.embed, self.module_, matrix)

    def _prepare(
        self, state: NetworkState, given: FitInput, partial: bool, n_models: int
    ) -> Prepared:
        return mlp_training.prepare(self, state, given, partial, n_models)

    def _setting(self, prepared: Prepared) -> Setting:
        return mlp_training.setting(self, prepared)

    def _adopt(self, prepared: Prepared, outcome: Outcome, partial: bool, explain: bool) -> Any:
        return mlp_training.adopt(prepared, outcome, explain)

    def _sharing(self) -> Sharing | None:
        check_parameters(self, self._rules)
        if type(self).fit is not MLPClassifier.fit or self.callbacks:
            return None
        return Sharing(frozenset({"lr", "weight_decay", "momentum", "dropout"}), spans_folds=True)

    def _matrix_logits(self, matrix: Any) -> np.ndarray:
        return predict_logits(self.module_, matrix, self.device_)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "module_" in state:
            state["module_"] = store_network(self.module_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_format_version"] == 1 and "module_" in state:
            state = network_from_format_1(state)
        super().__setstate__(state)
        if "module_" in state:
            with own_torch_modes():
                self.module_ = restore_network(state["module_"])
