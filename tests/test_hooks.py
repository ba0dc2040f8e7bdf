"""The MLP's `module_`, as a torch user handles it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from .helpers import TEXTBOOK, linear_data, make

X, y = linear_data(n_classes=3)


def test_encode_gives_the_modules_input(rng):
    frame = pd.DataFrame({"a": X[:, 0], "b": rng.choice(["u", "v", None], len(y))})
    frame["day"] = pd.date_range("2024-01-01", periods=len(y))
    model = make("mlp", max_iter=2).fit(frame, y)
    assert_allclose(model.module_(model.encode(frame)).detach(), model.decision_function(frame))
    with pytest.raises(NotFittedError):
        make("mlp").encode(frame)


def test_a_single_networks_layers_chain_like_torchs():
    model = make("mlp", hidden_layer_sizes=(7, 6), activation="relu", **TEXTBOOK).fit(X, y)
    first, second, last = model.module_.layers
    hidden = second(first(model.module_.scaler(model.encode(X))).relu()).relu()
    assert (hidden.shape, hidden.dtype) == ((300, 6), torch.float32)
    assert_allclose(hidden.detach(), model.embed(X), atol=1e-5)
    assert_allclose(last(hidden).detach(), model.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("n_rows", [5, 9000])
def test_hooks_see_each_members_values_and_can_change_them(n_rows):
    model, seen = make("mlp", activation="relu", max_iter=2).fit(X, y), {}
    rows, module = np.resize(X, (n_rows, 5)), model.module_
    for name, part in module.named_modules():
        part.register_forward_hook(lambda _, x, out, name=name: seen.update({name: out}))
    model.predict(rows)
    assert set(seen) == {"", "scaler", "embedding", "layers.0", "layers.1"}
    before = seen["layers.0"]
    assert before.min() < 0
    assert_allclose(torch.cat([*before.relu()], dim=1), model.embed(rows)[-before.shape[1] :])
    module.layers[1].register_forward_hook(lambda _, x, out: 0 * out)
    assert_allclose(model.predict_proba(rows), 1 / 3)


def test_gradients_reach_the_input():
    model = make("mlp", max_iter=2).fit(X, y)
    assert torch.autograd.gradcheck(model.module_, model.encode(X[:2] + 0.01).requires_grad_())


def test_embed_takes_wide_sparse_rows(rng):
    wide = sp.random_array((300, 1100), density=0.02, format="csr", rng=rng)
    model = make("mlp", max_iter=1).fit(wide, y)
    assert_allclose(model.embed(wide), model.embed(wide.toarray()), atol=1e-9)
    with pytest.raises(ValueError, match="needs a hidden layer"):
        make("mlp", hidden_layer_sizes=(), max_iter=1).fit(X, y).embed(X)
