"""Run an exported graph in ONNX Runtime, and compare it with Python."""

import numpy as np
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose

from sktorch_tab._columns.encoding import encode
from sktorch_tab._estimators.wrapped import unwrap
from sktorch_tab._onnx.converted import run
from sktorch_tab._onnx.graph import describe
from sktorch_tab._onnx.model import _read
from sktorch_tab.export import to_onnx


def feed_for(inputs, X):
    """As the manual has it."""
    feed = {}
    for name, kind in inputs:
        values = X if name == "X" else X[[name]] if isinstance(X, pd.DataFrame) else X[:, None]
        first = pd.DataFrame(values).iloc[:, 0]
        if "string" in kind:
            values = first.astype(object).where(first.notna(), "").to_frame().to_numpy(object)
        elif first.dtype.kind == "M":
            values = (first - pd.Timestamp(0, tz=first.dt.tz)).dt.total_seconds().to_frame()
        elif first.dtype.kind == "m":
            values = first.dt.total_seconds().to_frame()
        dtype = object if "string" in kind else np.float64 if "double" in kind else np.float32
        feed[name] = np.asarray(values, dtype)
    return feed


def check_onnx(model, X, folder, dtype=np.float64):
    to_onnx(model, folder / "model.onnx", dtype=dtype)
    runtime = onnxruntime.InferenceSession(folder / "model.onnx")
    inputs = [(each.name, each.type) for each in runtime.get_inputs()]
    for rows in (X[:1], X):
        labels, proba = runtime.run(["label", "probabilities"], feed_for(inputs, rows))
        assert_allclose(proba, model.predict_proba(rows), atol=1e-5)
        assert labels.tolist() == model.predict(rows).tolist()
    return runtime


def check_reading(model, X, dtype=np.float64):
    """The graph up to the network, which is quick to build."""
    inputs, x = _read(unwrap(model), np.dtype(dtype), per_column=True)
    expected = encode(X, model._encoding_)
    graph = inputs.graph.model(inputs.declared()[0], [describe(x, float, expected.shape[1])])
    kinds = {"O": "string", "d": "double", "f": "float"}
    types = [(inputs.names[at], kinds[dtype.char]) for at, dtype in inputs.types.items()]
    assert_allclose(
        run(graph, feed_for(types, X))[0], expected, rtol=1e-12 if dtype is np.float64 else 1e-6
    )
    return inputs.declared()[1]


def applicants(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "annual income ($)": np.where(
                rng.random(n_rows) < 0.1, np.nan, rng.lognormal(10, 1, n_rows)
            ),
            "age": rng.integers(18, 80, n_rows),
            "plan": rng.choice(["basic", "Zürich", "plus", None], n_rows),
            "shop": [f"shop {n}" for n in rng.integers(0, 90 + 20 * seed, n_rows)],
            "rate": rng.choice([0.1, 0.2, 0.3, np.nan], n_rows),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 10**8, n_rows), "s"),
            "id": [f"id {seed} {n}" for n in range(n_rows)],
        }
    )
    X.loc[::9, "joined"] = pd.NaT
    X.loc[: 5 * seed - 1, "plan"] = "never seen"
    logit = X["age"] / 20 + (X["plan"] == "plus") + (X["joined"].dt.day > 15) + (X["rate"] == 0.2)
    return X, np.digitize(logit + rng.normal(size=n_rows) / 2, [2.7, 3.9])
