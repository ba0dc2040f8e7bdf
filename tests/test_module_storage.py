"""What a copy or a pickle of a ModuleClassifier keeps."""

import copy
import io
import pickle
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from skorch.callbacks import Callback
from torch import nn, optim

from .helpers import linear_data, make
from .modules import (
    NOT_STACKABLE,
    STACKABLE,
    Attention,
    Recurrent,
    Residual,
    Tied,
    lazy,
    start,
)
from .test_storage import RecordsClasses

X, y = linear_data(n_classes=3)


@pytest.mark.parametrize("module", [*STACKABLE, *NOT_STACKABLE, Attention])
def test_a_module_learns_repeats_and_survives_a_pickle(module):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before, model = states(), make("module", module=module, max_iter=8)
    proba = model.fit(X, y).predict_proba(X)
    assert model.score(X, y) > 0.65  # guessing gives 0.41
    assert_array_equal(clone(model).fit(X, y).predict_proba(X), proba)
    assert not np.array_equal(
        clone(model).set_params(random_state=1).fit(X, y).predict_proba(X), proba
    )
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X), proba)
    assert_array_equal(
        loaded.partial_fit(X, y).predict_proba(X), model.partial_fit(X, y).predict_proba(X)
    )
    assert not np.array_equal(model.predict_proba(X), proba)
    assert states() == before


@pytest.mark.parametrize("options", [{}, {"optimizer": optim.AdamW}, {"callbacks": [Callback()]}])
def test_frozen_parameters_stay_and_shared_ones_stay_shared(options):
    module = Tied(5, 3)
    model = make("module", module=module, weight_decay=0.5, **options).fit(X, y)
    trained = pickle.loads(pickle.dumps(model)).module_
    assert torch.equal(trained.frozen.weight, module.frozen.weight)
    assert not trained.frozen.weight.requires_grad
    assert trained.middle[4].weight is trained.middle[0].weight
    assert not torch.equal(trained.middle[0].weight, module.middle[0].weight)


def test_nested_parameters():
    given = {"width": 4}
    model = clone(make("module", module_params=given).set_params(module__dropout=0.3))
    assert model.get_params()["module__dropout"] == 0.3
    assert given == {"width": 4}
    model.fit(X, y).set_params(module__width=9)
    assert pickle.loads(pickle.dumps(model)).module_[0].out_features == 4
    with pytest.raises(ValueError, match="cannot change"):
        model.partial_fit(X, y)


@pytest.mark.parametrize("module", [Residual, Residual(5, 3), lazy(3), lazy, Recurrent()])
def test_a_pickle_holds_the_modules_classes_and_arrays(module):
    model = make("module", module=module, max_iter=2).fit(X, y)
    reader = RecordsClasses(io.BytesIO(pickle.dumps(model)))
    reader.found = set()
    loaded = reader.load()
    assert not [name for name in reader.found if name.startswith(("sktorch_tab._", "torch._"))]
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(clone(loaded).fit(X, y).predict_proba(X), model.predict_proba(X))


def test_edits_of_the_fitted_module_predict_and_are_saved():
    model, seen = make("module").fit(X, y), []
    model.module_[1] = nn.Tanh()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    model.module_[0].register_forward_hook(lambda *args: seen.append(len(args[2])))
    model.module_.train()
    assert_array_equal(model.predict_proba(X), model.predict_proba(X))
    assert seen == [300, 300]


class Permutes(nn.Linear):
    def __init__(self, n_features, n_classes):
        super().__init__(n_features, n_classes)
        self.order = np.random.default_rng().permutation(n_features)

    def forward(self, x):
        return super().forward(x[:, self.order])


def test_a_module_that_is_never_built_the_same_twice_is_saved_as_it_is():
    model = make("module", module=Permutes, max_iter=2).fit(X, y)
    for _ in range(3):
        assert_array_equal(copy.deepcopy(model).predict_proba(X), model.predict_proba(X))


def from_file(path):
    return torch.load(path, weights_only=False)


def test_loading_does_not_call_a_function_again(tmp_path):
    torch.save(start(), path := tmp_path / "pretrained.pt")
    model = make("module", module=from_file, module__path=path, max_iter=2).fit(X, y)
    saved = pickle.dumps(model)
    path.unlink()
    assert pickle.loads(saved).partial_fit(X, y).score(X, y) == model.partial_fit(X, y).score(X, y)


def test_a_loaded_module_is_in_evaluation_mode():
    X, y = linear_data()
    model = make("module", max_iter=1).fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))
    with torch.no_grad():
        assert torch.equal(loaded.module_(loaded.encode(X)), model.module_(model.encode(X)))
