import pickle

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, preprocessing
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sktorch_tab import BatchedGridSearchCV, LogisticRegression, LogisticRegressionCV
from sktorch_tab.export import to_sklearn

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
