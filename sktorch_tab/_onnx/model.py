"""A whole model as an ONNX file."""

import numpy as np
import onnx
from onnx import helper

from .._data.matrix import to_numpy
from .._estimators.linear import LinearClassifier
from .._estimators.wrapped import Unwrapped
from .graph import Graph
from .network import add_network
from .transformers import add_transformer

OPSET, IR_VERSION = 17, 8


def write_model(parts: Unwrapped, path: str, dtype: np.dtype) -> None:
    graph, classifier = Graph(), parts.classifier
    if hasattr(classifier, "module"):
        raise TypeError("to_onnx does not take a ModuleClassifier.")
    x = graph.cast("X", np.float64)
    for name, step in parts.transformers:
        x = add_transformer(graph, x, name, step)
    if isinstance(classifier, LinearClassifier):
        product = graph("MatMul", x, to_numpy(classifier.coef_).T[None])
        logits = graph("Add", product, classifier.intercept_)
    else:
        logits = add_network(graph, x, classifier, parts.feature_names())

    classes = classifier.classes_
    if is_multilabel := classifier._is_multilabel_:
        of_members = graph("Sigmoid", logits)
    else:
        logits = graph("Mul", logits, [0.0, 1.0]) if len(classes) == 2 else logits
        of_members = graph("Softmax", logits, axis=2)
    proba = graph("ReduceMean", of_members, axes=[0], keepdims=0)
    graph.cast(proba, dtype, output="probabilities")
    labels = classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)
    if is_multilabel:
        graph.cast(graph("Greater", proba, 0.5), np.int64, output="label")
    else:
        graph("Gather", labels, graph("ArgMax", proba, axis=1, keepdims=0), output="label")

    def describe(name: str, kind: np.dtype, *shape: int) -> onnx.ValueInfoProto:
        element = helper.np_dtype_to_tensor_dtype(kind)
        return helper.make_tensor_value_info(name, element, ["rows", *shape])

    first = parts.transformers[0][1] if parts.transformers else classifier
    label_dtype = np.dtype(np.float64) if labels.dtype.kind == "f" else labels.dtype
    inputs = [describe("X", dtype, first.n_features_in_)]
    outputs = [
        describe("label", label_dtype, *[len(classes)] * is_multilabel),
        describe("probabilities", dtype, len(classes)),
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, type(classifier).__name__, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="sktorch_tab",
    )
    onnx.checker.check_model(model)
    onnx.save(model, path)
