import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, preprocessing
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from sktorch_tab import BatchedGridSearchCV, LogisticRegression, LogisticRegressionCV
from sktorch_tab._modules.layers import ACTIVATIONS
from sktorch_tab.export import to_onnx, to_sklearn

from .helpers import linear_data, make


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(weight_decay=0.01),
        LogisticRegression(penalty="l1", C=0.5),
        LogisticRegression(penalty=None),
        LogisticRegressionCV(Cs=3),
        BatchedGridSearchCV(
            make_pipeline(preprocessing.StandardScaler(), LogisticRegression()),
            {"logisticregression__C": [1, 9]},
        ),
    ],
)
def test_to_sklearn_predicts_and_refits_the_same(model, n_classes):
    X, y = linear_data(n_classes=n_classes)
    X, model = pd.DataFrame(X).add_prefix("c"), clone(model)
    theirs = to_sklearn(model.fit(X, y))
    last = theirs[-1] if hasattr(theirs, "steps") else theirs
    assert type(last) is linear_model.LogisticRegression
    assert b"torch" not in pickle.dumps(theirs)
    assert_allclose(theirs.predict_proba(X), model.predict_proba(X), atol=1e-12)
    last.set_params(tol=1e-8, max_iter=10_000)
    assert_allclose(theirs.fit(X, y).predict_proba(X), model.predict_proba(X), atol=1e-4)


def test_to_sklearn_refuses_the_mlp():
    with pytest.raises(TypeError, match="to_onnx"):
        to_sklearn(make("mlp").fit(*linear_data()))


def check_onnx(model, X, folder, dtype=np.float64):
    to_onnx(model, folder / "model.onnx", dtype=dtype)
    runtime = onnxruntime.InferenceSession(folder / "model.onnx")
    for rows in (X[:1], X):
        labels, proba = runtime.run(["label", "probabilities"], {"X": rows.astype(dtype)})
        assert_allclose(proba, model.predict_proba(rows), atol=1e-5)
        assert labels.tolist() == model.predict(rows).tolist()


@pytest.mark.parametrize("kind", ["exact", "gradient", "mlp"])
@pytest.mark.parametrize("labels", [["no", "$yes"], [5, 7, 9], [False, True], [1.0, 2.0]])
def test_onnx_has_the_scaling_inside(kind, labels, tmp_path):
    X, y = linear_data(n_classes=len(labels))
    X = X * [1e3, 1e-6, 1e9, 1, 1] + [1.7e9, 0, 0, 0, 0]
    check_onnx(make(kind).fit(X, np.array(labels)[y]), X, tmp_path)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("embedding", ["piecewise", None])
def test_onnx_of_networks_with_missing_values_and_codes(activation, embedding, tmp_path, rng):
    X, y = linear_data(n_classes=3)
    X = np.c_[rng.integers(0, 4, len(y)), X, np.arange(len(y))].astype(np.float32)
    X[rng.random(X.shape) < 0.1] = np.nan
    model = make("mlp", activation=activation, embedding=embedding, categorical_features=[0, 6])
    model.set_params(hidden_layer_sizes=(8, 5)).fit(X, y)
    X[::9, 0] = 77
    check_onnx(model, X, tmp_path, np.float32)


@pytest.mark.parametrize("n_levels", [1, 2, 255, 256])
def test_onnx_of_any_number_of_levels(n_levels, tmp_path, rng):
    X = np.c_[3 * (np.arange(1500) % n_levels) - 99, rng.normal(size=1500).clip(0.5) - 0.5]
    model = make("mlp", max_iter=3, categorical_features=[0]).fit(X, X[:, 0] + X[::-1, 1] > -98.9)
    X[:4, 0] = -1000, -98, 1e9, np.nan
    check_onnx(model, X, tmp_path, np.float64)


@pytest.mark.parametrize(
    "scaler", ["StandardScaler", "RobustScaler", "MinMaxScaler", "MaxAbsScaler"]
)
def test_onnx_of_a_pipeline(scaler, tmp_path):
    X, y = linear_data()
    X[::7, 1] = np.nan
    model = make_pipeline(SimpleImputer(), getattr(preprocessing, scaler)(), LogisticRegression())
    check_onnx(model.fit(5 * X + 3, y), X, tmp_path)


def test_what_onnx_cannot_hold_is_refused_by_name(tmp_path):
    X, y = linear_data()
    with pytest.raises(ValueError, match=r"'pca' \(PCA\) cannot be exported"):
        to_onnx(make_pipeline(PCA(), LogisticRegression()).fit(X, y), tmp_path / "model.onnx")
    for values, kind in ((np.array(["a", "b"])[y], "text"), (pd.to_datetime(y, unit="D"), "dates")):
        with pytest.raises(ValueError, match=f"Column 'odd' holds {kind}"):
            to_onnx(make("mlp").fit(pd.DataFrame({"odd": values}), y), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
