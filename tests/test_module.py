"""How ModuleClassifier trains, against plain torch loops."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from skorch.callbacks import Callback, Freezer, GradientNormClipping, LRScheduler, Unfreezer
from torch import nn, optim
from torch.nn import functional

from sktorch_tab import ModuleClassifier

from .helpers import TwoLayers, linear_data, make, trained_models
from .modules import (
    Applies,
    Binned,
    Residual,
    Sums,
    focal,
    mean_focal,
    start,
)

X, y = linear_data(n_classes=3)
FULL_BATCH = {"batch_size": -1, "max_iter": 15, "early_stopping": False, "lr_schedule": "constant"}


def by_hand(module, make_optimizer, loss_of=None, before_step=None):
    module, features = copy.deepcopy(module), torch.tensor(scale(X), dtype=torch.float32)
    loss_of = loss_of or partial(functional.cross_entropy, target=torch.tensor(y))
    optimizer, losses = make_optimizer(module.parameters()), []
    for _ in range(FULL_BATCH["max_iter"]):
        optimizer.zero_grad()
        (loss := loss_of(module(features))).backward()
        if before_step:
            before_step(module)
        optimizer.step()
        losses.append(loss.item())
    return module, losses


def assert_follows(model, module, losses):
    torch.testing.assert_close(model.module_.state_dict(), module.state_dict(), atol=1e-4, rtol=0)
    assert_allclose([row["train_loss"] for row in model.history_], losses, rtol=1e-4)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, partial(optim.AdamW, weight_decay=0.05)),
        ({"solver": "adam", "weight_decay": 0.1}, partial(optim.Adam, weight_decay=0.1)),
        ({"solver": "sgd", "weight_decay": 0}, partial(optim.SGD, momentum=0.9)),
        ({"optimizer": optim.SGD}, optim.SGD),
        ({"optimizer": optim.RMSprop, "momentum": 0.5}, partial(optim.RMSprop, momentum=0.5)),
        (
            {"optimizer": partial(optim.Adam, amsgrad=True), "momentum": 0.5, "weight_decay": 0.1},
            partial(optim.Adam, amsgrad=True, betas=(0.5, 0.999), weight_decay=0.1),
        ),
    ],
)
def test_steps_are_those_of_a_torch_loop(ours, theirs):
    module = start()
    model = ModuleClassifier(module, lr=0.02, **FULL_BATCH, **ours).fit(X, y)
    assert_follows(model, *by_hand(module, partial(theirs, lr=0.02)))
    torch.testing.assert_close(module.state_dict(), start().state_dict())
    assert module.training
    assert all(parameter.grad is None for parameter in module.parameters())


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "criterion",
    [
        nn.CrossEntropyLoss(torch.tensor([1.0, 2, 5]), label_smoothing=0.1),
        nn.CrossEntropyLoss(reduction="sum"),
        nn.MultiMarginLoss(),
        focal,
        mean_focal,
    ],
)
def test_a_criterion_is_what_is_minimised_and_reported(criterion, is_weighted):
    options = {"optimizer": optim.SGD, "lr": 0.01, "criterion": criterion}
    model = ModuleClassifier(start(), **FULL_BATCH, **options)
    model.fit(X, y, np.full(len(y), 3) if is_weighted else None)
    sgd, labels = partial(optim.SGD, lr=0.01), torch.tensor(y)
    assert_follows(model, *by_hand(start(), sgd, lambda output: criterion(output, labels).mean()))


@pytest.mark.parametrize("criterion", [nn.CrossEntropyLoss, nn.NLLLoss, focal, mean_focal])
def test_under_a_criterion_weight_k_is_k_copies(criterion, rng):
    counts, model = rng.integers(0, 4, len(y)), make("module", criterion=criterion, **FULL_BATCH)
    copies = model.set_params(module__dropout=0).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(
        clone(model).fit(X, y, counts).predict_proba(X), copies.predict_proba(X), atol=1e-4
    )


@pytest.mark.parametrize(
    ("n_outputs", "last", "options"),
    [
        (1, [nn.Flatten(0)], {}),
        (1, [], {"criterion": nn.BCEWithLogitsLoss}),
        (1, [], {"criterion": nn.CrossEntropyLoss}),
        (1, [nn.Sigmoid()], {"output": "probabilities"}),
        (1, [nn.Sigmoid()], {"output": "probabilities", "criterion": nn.BCELoss()}),
        (3, [nn.LogSoftmax(1)], {}),
        (3, [nn.LogSoftmax(1)], {"criterion": nn.NLLLoss}),
        (3, [nn.Softmax(1)], {"output": "probabilities"}),
        (3, [nn.Softmax(1)], {"output": "probabilities", "criterion": nn.NLLLoss}),
    ],
)
def test_every_form_of_output_gives_the_same_model(n_outputs, last, options):
    labels = y if n_outputs == 3 else y > 0
    expected = ModuleClassifier(start(n_outputs), **FULL_BATCH).fit(X, labels).predict_proba(X)
    model = ModuleClassifier(start(n_outputs, *last), **FULL_BATCH, **options).fit(X, labels)
    assert_allclose(model.predict_proba(X), expected, atol=1e-5)
    assert_allclose(model.predict_proba(X[:1]), expected[:1], atol=1e-5)


def test_four_threads_draw_the_same_dropout():
    model = make("module", module=Residual, max_iter=5)
    with ThreadPoolExecutor(4) as pool:
        for proba in pool.map(lambda _: clone(model).fit(X, y).predict_proba(X), range(4)):
            assert_array_equal(proba, model.fit(X, y).predict_proba(X))


def test_a_factory_that_hands_out_existing_layers_leaves_them_alone():
    backbone = nn.Linear(5, 8)
    before = backbone.weight.clone()
    make("module", module=lambda n_classes: nn.Sequential(backbone, nn.Linear(8, n_classes))).fit(
        X, y
    )
    assert torch.equal(backbone.weight, before)


@pytest.mark.parametrize("n_rows", [5, 33, 100])
def test_the_module_sees_each_row_once_and_no_padding(n_rows):
    options, y = {"max_iter": 2, "early_stopping": False}, np.arange(n_rows) % 2
    model = make("module", module=Sums, **options).fit(X[:n_rows], y)
    assert_allclose(model.module_.seen, 2 * n_rows, rtol=1e-5)
    normed = make("module", module=Residual, **options).fit(X[:n_rows], y)
    assert normed.module_.norm.num_batches_tracked == 2 * -(-(n_rows - 1) // 32)
    assert np.isfinite(normed.partial_fit(X[:1], y[:1]).predict_proba(X)).all()


@pytest.mark.parametrize("module", [Residual, TwoLayers])
def test_early_stopping_restores_weights_and_buffers(module):
    X, y = linear_data(400, 20, signal=0.5)
    model = make("module", module=module, max_iter=100)
    model.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    losses = [row["valid_loss"] for row in model.history_]
    assert len(losses) == np.argmin(losses) + 11
    assert log_loss(y[200:], model.predict_proba(X[200:])) == pytest.approx(min(losses), abs=1e-5)


def test_callbacks_reach_the_users_own_names_and_optimizer():
    def clip(module):
        nn.utils.clip_grad_norm_(module.parameters(), 0.1)

    for options in ({"solver": "sgd", "momentum": 0, "weight_decay": 0}, {"optimizer": optim.SGD}):
        callbacks = [GradientNormClipping(0.1), Freezer("0.*"), Unfreezer("0.*")]
        model = ModuleClassifier(start(), lr=0.5, callbacks=callbacks, **FULL_BATCH, **options)
        assert_follows(model.fit(X, y), *by_hand(start(), partial(optim.SGD, lr=0.5), None, clip))
        model.set_params(callbacks=[Freezer("0.*"), LRScheduler("StepLR", step_size=1)]).fit(X, y)
        assert torch.equal(model.module_[0].weight, start()[0].weight)
        assert_allclose([row["lr"] for row in model.history_[:3]], [0.5, 0.05, 0.005])


def test_a_callback_may_clear_the_gradients():
    class Clears(Callback):
        def on_batch_begin(self, net, **kwargs):
            net.module_.zero_grad()

    expected = make("module").fit(X, y).predict_proba(X)
    assert_allclose(
        make("module", callbacks=[Clears()]).fit(X, y).predict_proba(X), expected, atol=1e-6
    )


def test_optimizers_with_a_closure_or_sparse_gradients():
    model = ModuleClassifier(nn.Linear(5, 3), optimizer=optim.LBFGS, lr=1, **FULL_BATCH).fit(X, y)
    optimum = make("exact", C=np.inf).fit(X, y)
    assert_allclose(model.predict_proba(X), optimum.predict_proba(X), atol=2e-3)
    for optimizer in (None, optim.SparseAdam):
        model = make("module", module=Binned, module__sparse=True, optimizer=optimizer)
        assert model.fit(X, y).score(X, y) > 0.7


def test_an_optimizers_state_lasts_from_chunk_to_chunk():
    streamed = ModuleClassifier(start(), optimizer=optim.NAdam, **FULL_BATCH)
    for _ in range(15):
        streamed = pickle.loads(pickle.dumps(streamed.partial_fit(X, y, classes=[0, 1, 2])))
    assert_follows(streamed, *by_hand(start(), partial(optim.NAdam, lr=0.01)))


def test_a_small_chunk_does_not_undo_a_fit():
    model = ModuleClassifier(TwoLayers, random_state=0).fit(X, y)
    before = log_loss(y, model.predict_proba(X))
    assert log_loss(y, model.partial_fit(X[:3], 2 - y[:3]).predict_proba(X)) < 1.005 * before


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_even_a_linear_module_finds_a_base_rate_of_one_in_a_thousand(n_outputs, rng):
    X, y = rng.normal(size=(20_000, 4)), np.arange(20_000) % 1000 == 0
    torch.manual_seed(0)
    model = ModuleClassifier(nn.Linear(4, n_outputs), random_state=0).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.001, rel=0.4)


def test_encode_keeps_the_numeric_columns_in_order():
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.array(list("uvw"))[y], "b": 9 + 5 * X[:, 1]})
    model = make("module").fit(frame, y)
    features = model.encode(frame)
    assert features.dtype == torch.float32
    assert_allclose(features[:, :2], scale(X[:, :2]), atol=1e-6)
    assert_allclose(model.module_(features).detach(), model.decision_function(frame))
    assert model.feature_importances_[1] > 0.9
    assert type(model.module_) is TwoLayers


class Codes(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 1)

    def forward(self, x):
        return self.table(x[:, 1].long()).squeeze(), "something else"


def test_codes_can_pass_through_to_an_embedding(rng):
    frame = pd.DataFrame({"noise": X[:, 0], "code": rng.integers(0, 20, len(X))})
    model, odd = make("module", module=Codes, lr=0.2), frame["code"] % 2
    with pytest.raises(ValueError, match="passthrough_features"):
        model.fit(frame, odd)
    assert model.set_params(passthrough_features=["code"]).fit(frame, odd).score(frame, odd) == 1
    assert_array_equal(model.partial_fit(frame[:1], odd[:1]).encode(frame)[:, 1], frame["code"])


def test_a_stream_learns_levels_that_come_after_the_module_is_built(rng):
    def chunk(levels):
        codes = rng.choice(levels, 400)
        return pd.DataFrame({"shop": [f"s{code}" for code in codes], "x": 1.0}), codes % 2

    model = make("module").partial_fit(*chunk([0, 1]), classes=[0, 1])
    for _ in range(4):
        model.partial_fit(*chunk(range(8)))
    assert model.score(*chunk(range(8))) == 1
    with pytest.warns(UserWarning, match="'shop' has new frequent levels"):
        make("module").fit(*chunk([0, 1])).partial_fit(*chunk([0, 1, 2]))
    frame, labels = chunk([0, 1])
    model = make("module").partial_fit(frame.assign(shop=np.nan), labels, classes=[0, 1])
    with pytest.raises(ValueError, match="'shop' was empty"):
        model.partial_fit(frame, labels)


@trained_models
def test_a_callback_may_assign_to_a_parameters_data(kind):
    class Clamps(Callback):
        def on_batch_end(self, net, **kwargs):
            for parameter in net.module_.parameters():
                parameter.data = parameter.data.clamp(-50, 50)

    expected = make(kind).fit(X, y).predict_proba(X)
    assert_allclose(
        make(kind, callbacks=[Clamps()]).fit(X, y).predict_proba(X), expected, atol=1e-5
    )


def test_tiny_gradients_behind_batch_norm_still_count():
    torch.manual_seed(0)
    deep = [part for _ in range(5) for part in (nn.Sigmoid(), nn.Linear(3, 3))]
    module = nn.Sequential(nn.Linear(5, 3, bias=False), nn.BatchNorm1d(3), *deep)
    model = ModuleClassifier(module, solver="adam", weight_decay=0, **FULL_BATCH).fit(X, y)
    assert_follows(model, *by_hand(module, partial(optim.Adam, lr=0.01)))


def test_a_criterion_gets_the_whole_of_a_tuple_or_the_probabilities_as_they_are():
    sgd, labels = partial(optim.SGD, lr=0.01), torch.tensor(y)
    one_hot = functional.one_hot(labels).float()
    for module, criterion, target, output in [
        (
            Applies(lambda z: (z, z.square().mean())),
            lambda o, t: mean_focal(o[0], t) + o[1],
            labels,
            "logits",
        ),
        (start(3, nn.Softmax(1)), nn.BCELoss(), one_hot, "probabilities"),
    ]:
        options = {"optimizer": optim.SGD, "criterion": criterion, "output": output}
        model = ModuleClassifier(module, **FULL_BATCH, **options).fit(X, y)
        assert_follows(model, *by_hand(module, sgd, lambda o, c=criterion, t=target: c(o, t)))


def two_groups(parameters, lr):
    first, *rest = parameters
    return optim.SGD([{"params": [first], "lr": lr / 10}, {"params": rest}], lr=lr)


def test_parameter_groups_keep_their_schedules_from_chunk_to_chunk():
    options = {"optimizer": two_groups, "callbacks": [LRScheduler("ExponentialLR", gamma=0.8)]}
    streamed = ModuleClassifier(start(), lr=0.3, **FULL_BATCH, **options)
    expected = clone(streamed).set_params(max_iter=4).fit(X, y).predict_proba(X)
    for _ in range(4):
        streamed.partial_fit(X, y, classes=[0, 1, 2])
    assert_allclose(streamed.predict_proba(X), expected, atol=1e-5)
