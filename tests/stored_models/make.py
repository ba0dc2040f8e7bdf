"""Write the stored models of the current format. Those of a released format are never rewritten.

Usage, from the repository's root: python -m tests.stored_models.make
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine

from sktorch_tab import LogisticRegression, LogisticRegressionCV, MLPClassifier
from sktorch_tab._estimators.base import FORMAT_VERSION


def wine(raw):
    """scikit-learn's bundled wine data; if `raw`, with missing values, text and dates."""
    X, y = load_wine(return_X_y=True, as_frame=True)
    X = X.iloc[:, :4]
    if raw:
        X = X.assign(
            ash=X["ash"].where(X.index % 7 > 0),
            strength=np.where(X["alcohol"] > 13, "strong", "light"),
            bottled=pd.Timestamp("2020-01-01") + pd.to_timedelta(X.index * 37 % 100, "D"),
        )
    return X, np.array(["a", "b", "c"])[y]


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format_{FORMAT_VERSION}"
    folder.mkdir()
    small = {"hidden_layer_sizes": (6,), "n_estimators": 2, "random_state": 0}
    models = {
        "exact": LogisticRegression().fit(*wine(False)),
        "cv": LogisticRegressionCV(Cs=2, cv=2).fit(*wine(False)),
        "streamed": LogisticRegression(random_state=0).partial_fit(*wine(False), list("abc")),
        "mlp": MLPClassifier(max_iter=20, **small).fit(*wine(True)),
        "mlp_streamed": MLPClassifier(**small).partial_fit(*wine(True), list("abc")),
    }
    expected = {}
    for name, model in models.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(model))
        X, y = wine(name.startswith("mlp"))
        expected[name] = model.predict_proba(X)[::10]
        if name.endswith("streamed"):
            expected[f"{name} continued"] = model.partial_fit(X, y).predict_proba(X)[::10]
    np.savez(folder / "expected.npz", **expected)
