"""Mistakes in a module, an optimizer or a criterion are named, with their remedy."""

from functools import partial

import pytest
import torch
from torch import nn, optim

from .helpers import linear_data, make
from .modules import Applies, focal, mean_focal, start

X, y = linear_data(n_classes=3)


class Unlisted(nn.Linear):
    def __init__(self):
        super().__init__(5, 3)
        self.layers = [nn.Linear(3, 3)]

    def forward(self, x):
        return self.layers[0](super().forward(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": nn.Linear(5, 4)}, r"\(61, 3\), but its output has shape \(61, 4\).*n_classes"),
        ({"module": Applies(torch.t)}, r"output has shape \(3, 61\)"),
        ({"module": nn.Linear(9, 3)}, "input of 5 features.*n_features.*LazyLinear"),
        ({"module": start(3, nn.Softmax(1))}, "softmax.*output='probabilities'"),
        ({"module": Applies(lambda x: 1 / (1 + (-x).exp()))}, "sigmoid.*output='probabilities'"),
        ({"output": "probabilities"}, "Use output='logits'"),
        ({"module": Unlisted}, "nn.ModuleList"),
        ({"module": start().requires_grad_(False)}, "no parameter to train"),
        ({"module": start(), "module__width": 3}, r"instance.*\['width'\]"),
        ({"module__depth": 3}, "unexpected keyword argument 'depth'.*module_params"),
        ({"module": nn.Linear}, "missing a required argument: 'in_features'"),
        ({"optimizer": optim.SGD, "solver": "adam"}, "Remove one"),
        ({"optimizer": optim.Adagrad, "momentum": 0.5}, "has no momentum"),
        ({"criterion": lambda z, t: focal(z, t).max(), "class_weight": "balanced"}, "each row's"),
        ({"optimizer": partial(optim.SGD, lr=1)}, "Give lr to ModuleClassifier"),
        ({"optimizer__momentum": 0.5}, "not a parameter.*functools.partial"),
        ({"criterion": nn.Bilinear(3, 3, 1)}, "criterion has parameters"),
        ({"module": Applies(torch.log)}, "NaN.*passthrough_features"),
        ({"solver": "sgd", "lr": 30, "max_iter": 2, "criterion": nn.NLLLoss}, "diverged.*lr="),
        ({"solver": "sgd", "lr": 1e4}, "diverged.*lr="),
        ({"solver": "sgd", "lr": 1e30, "criterion": mean_focal}, "diverged.*lr="),
        ({"module__width": 10**13}, "does not fit in memory.*bytes"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(options, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        make("module", **options).fit(X, y)


def test_warm_start_refuses_another_module():
    model = make("module", module=start(), warm_start=True, max_iter=1).fit(X, y)
    with pytest.raises(ValueError, match="cannot change"):
        model.set_params(module=start(3, nn.Tanh())).fit(X, y)


def test_a_final_log_sigmoid_is_refused():
    with pytest.raises(ValueError, match="log sigmoid"):
        make("module", module=start(1, nn.LogSigmoid())).fit(X, y > 0)


def test_logits_that_start_between_zero_and_one_are_not_taken_for_probabilities():
    module = start()
    nn.init.zeros_(module[3].weight)
    nn.init.constant_(module[3].bias, 1 / 3)
    assert make("module", module=module).fit(X, y).score(X, y) > 0.7
