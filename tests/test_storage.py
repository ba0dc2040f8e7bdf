import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sktorch_tab import LogisticRegressionCV
from sktorch_tab._estimators import base
from sktorch_tab.inspection import importance_table

from .helpers import TwoLayers, every_model, linear_data, make
from .stored_models.make import wine
from .stored_models.odd_columns import odd_columns

STORED = Path(__file__).parent / "stored_models"


class RecordsClasses(pickle.Unpickler):
    def find_class(self, module, name):
        self.found.add(f"{module}.{name}")
        return super().find_class(module, name)


@pytest.mark.parametrize("kind", ["exact", "gradient", "mlp", "cv"])
def test_a_pickle_holds_only_public_classes_and_arrays(kind):
    model = LogisticRegressionCV(Cs=2) if kind == "cv" else make(kind, device=torch.device("cpu"))
    reader = RecordsClasses(io.BytesIO(pickle.dumps(model.fit(*wine(kind == "mlp")))))
    reader.found = set()
    reader.load()
    others = {name for name in reader.found if not name.startswith("numpy")}
    assert others == {f"sktorch_tab.{type(model).__name__}"}


@every_model
def test_a_pickle_holds_no_training_data(kind):
    small, large = (make(kind, max_iter=9).fit(*linear_data(n)) for n in (300, 3000))
    assert len(pickle.dumps(large)) < 1.05 * len(pickle.dumps(small))


@every_model
@pytest.mark.parametrize("library", ["joblib", "memory map", "skops"])
def test_round_trips(kind, library, tmp_path):
    (X, y), path = wine(kind == "mlp"), tmp_path / "model"
    model = make(kind).fit(X, y).partial_fit(X, y)
    if library == "skops":
        skops.io.dump(model, path)
        loaded = skops.io.load(path, trusted=[type(model), TwoLayers])
    else:
        joblib.dump(model, path)
        loaded = joblib.load(path, mmap_mode="r" if library == "memory map" else None)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(
        loaded.partial_fit(X, y).predict_proba(X), model.partial_fit(X, y).predict_proba(X)
    )


@pytest.mark.parametrize("kind", ["exact", "gradient", "mlp"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_module_gives_the_logits_and_its_state_loads(kind, n_classes, tmp_path):
    X, y = linear_data(n_classes=n_classes)
    model, other = make(kind).fit(10 * X + 5, y), make(kind).fit(X, y)
    logits = model.module_(torch.from_numpy(X)).detach().squeeze(1)
    assert_allclose(logits, model.decision_function(X), atol=1e-12)
    assert_allclose(
        model.module_(torch.tensor(X, dtype=torch.float32)).detach().squeeze(1), logits, atol=1e-5
    )
    torch.save(model.module_.state_dict(), tmp_path / "state.pt")
    other.module_.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert_array_equal(other.predict_proba(X), model.predict_proba(X))


@every_model
def test_a_newer_format_is_a_clear_error(kind, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(base, "FORMAT_VERSION", 99)
        saved = pickle.dumps(make(kind).fit(*linear_data()))
    with pytest.raises(ValueError, match=r"saved in format 99.*Upgrade"):
        pickle.loads(saved)


@every_model
def test_a_model_that_names_an_absent_device_still_predicts(kind):
    X, y = linear_data()
    model = make(kind).fit(X, y)
    expected = model.predict_proba(X)
    model.device = model.device_ = "cuda:63"
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), expected)


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("format_*/*.pkl")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_stored_models_load_and_predict_the_same(path):
    model, expected = pickle.loads(path.read_bytes()), np.load(path.parent / "expected.npz")
    X, y = wine(path.stem.startswith("mlp"))
    assert_allclose(model.predict_proba(X)[::10], expected[path.stem], atol=1e-9)
    assert set(importance_table(model).index) == set(X)
    assert clone(model).get_params().keys() == type(model)().get_params().keys()
    if path.stem.endswith("streamed"):
        continued = model.partial_fit(X, y).predict_proba(X)[::10]
        assert_allclose(continued, expected[f"{path.stem} continued"], atol=1e-4)


def test_format_1_reads_its_columns_as_it_did():
    model, expected = pickle.loads((STORED / "odd_columns.pkl").read_bytes())
    for loaded in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(loaded.predict_proba(odd_columns()[0]), expected, atol=1e-9)


def test_format_1_of_plain_numbers():
    model, expected = pickle.loads((STORED / "plain_numbers.pkl").read_bytes())
    X, y = wine(raw=False)
    assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    assert model.partial_fit(X, y).score(X, y) > 0.6


def test_format_2_of_modules_and_multilabel_targets():
    for model, expected in pickle.loads((STORED / "modules.pkl").read_bytes()):
        assert_allclose(model.predict_proba(wine(raw=True)[0]), expected, atol=1e-6)


def test_the_current_format_has_stored_models():
    assert len(list(STORED.glob(f"format_{base.FORMAT_VERSION}/*.pkl"))) == 5
