"""A whole model as an ONNX file."""

from typing import Any

import numpy as np
import onnx
from scipy.special import expit

from .._data.matrix import to_numpy
from .._estimators.linear import LinearClassifier
from .._estimators.mlp import MLPClassifier
from .._estimators.wrapped import Threshold, Unwrapped
from .graph import Graph, describe
from .inputs import OUTPUTS, Inputs, NeedsInputPerColumn
from .modules import export_module, export_network
from .readers import add_readers
from .transformers import add_steps


def write_model(parts: Unwrapped, path: str, dtype: np.dtype) -> None:
    try:
        inputs, x = _read(parts, dtype, per_column=False)
    except NeedsInputPerColumn:
        inputs, x = _read(parts, dtype, per_column=True)
    graph, classifier = inputs.graph, parts.classifier
    proba = _probabilities(graph, _logits(graph, x, classifier), classifier)
    label, probabilities = OUTPUTS
    graph.cast(proba, dtype, output=probabilities)
    classes = np.asarray(classifier.classes_)
    if classifier._is_multilabel_:
        graph.cast(graph("Greater", proba, 0.5), np.int64, output=label)
        label_output = describe(label, np.int64, len(classes))
    else:
        labels = _with_no_label(classes)
        codes = _predicted_codes(graph, proba, classes, parts.threshold)
        graph("Gather", labels, codes, output=label)
        label_output = describe(label, labels.dtype)
    declared, description = inputs.declared()
    outputs = [label_output, describe(probabilities, dtype, len(classes))]
    model = graph.model(declared, outputs, description)
    onnx.checker.check_model(model)
    onnx.save(model, path)


def _read(parts: Unwrapped, dtype: np.dtype, per_column: bool) -> tuple[Inputs, str]:
    """The inputs, and the matrix that the classifier's own arithmetic starts from."""
    classifier = parts.classifier
    if parts.transformers:
        first = parts.transformers[0][1]
        # A vectorizer of text has neither attribute.
        numbered = [f"x{index}" for index in range(getattr(first, "n_features_in_", 1))]
        names = list(getattr(first, "feature_names_in_", numbered))
    else:
        names = parts.feature_names()
    inputs = Inputs(Graph(), names, dtype, per_column)
    cells = add_steps(inputs, inputs.cells, parts.transformers)
    return inputs, add_readers(inputs, cells, getattr(classifier, "_encoding_", None))


def _logits(graph: Graph, x: str, classifier: Any) -> str:
    """(members, rows, logits)."""
    if isinstance(classifier, LinearClassifier):
        coef = to_numpy(classifier.coef_).astype(float)
        intercept = to_numpy(classifier.intercept_).astype(float)
        return graph("Add", graph("MatMul", x, coef.T[None]), intercept)
    graph.reject_any(graph("IsInf", x))
    width = len(classifier._encoding_ or range(classifier.n_features_in_))
    if isinstance(classifier, MLPClassifier):
        return graph.include(export_network(classifier.module_, width), x)
    return graph.include(export_module(classifier._network, width), x)


def _probabilities(graph: Graph, logits: str, classifier: Any) -> str:
    if classifier._is_multilabel_:
        of_members = graph("Sigmoid", logits)
    else:
        full = graph("Mul", logits, [0.0, 1.0]) if len(classifier.classes_) == 2 else logits
        of_members = graph("Softmax", full, axis=2)
    # This is NaN for a row with a logit that is not finite, which a runtime's softmax may hide.
    zero = graph("ReduceSum", graph("Sub", logits, logits), [2])
    of_members = graph("Where", graph("IsNaN", zero), np.nan, of_members)
    proba = graph("ReduceMean", of_members, [0], keepdims=0)
    for is_rejected in graph.rejected:
        proba = graph("Where", is_rejected, np.nan, proba)
    return proba


def _with_no_label(classes: np.ndarray) -> np.ndarray:
    """The classes, and after them the label of a row whose probabilities are NaN."""
    kind = classes.dtype.kind
    if kind == "f":
        return np.append(classes.astype(np.float64), np.nan)
    if kind in "iu":
        least, most = np.iinfo(classes.dtype).min, np.iinfo(classes.dtype).max
        spare = most if kind == "u" else least if -1 in classes else -1
        return np.append(classes, classes.dtype.type(spare))
    if kind == "b":
        return np.append(classes, False)
    return np.append(classes.astype(str), "").astype(object)


def _predicted_codes(graph: Graph, proba: str, classes: np.ndarray, rule: Threshold | None) -> str:
    if rule:
        positive = classes.tolist().index(rule.pos_label)
        least = rule.threshold if rule.response_method == "predict_proba" else expit(rule.threshold)
        passes = graph("GreaterOrEqual", graph.columns(proba, positive), float(least))
        codes = graph("Where", passes, positive, 1 - positive)
    else:
        codes = graph("ArgMax", proba, axis=1, keepdims=0)
    return graph("Where", graph("IsNaN", graph.columns(proba, 0)), len(classes), codes)
