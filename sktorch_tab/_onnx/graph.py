"""A small builder of ONNX graphs."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSETS = {"": 20, "ai.onnx.ml": 3}
IR_VERSION = 9
# Inputs are named after the user's columns, so our own values keep to a prefix.
PREFIX = "sktorch_tab/"


class Graph:
    """Call it with an operator and its inputs; arrays and numbers become constants."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.functions: dict[tuple[str, str], Any] = {}
        self.opsets = dict(OPSETS)
        self.rejected: list[str] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = output or f"{PREFIX}{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype({"f": np.float64, "U": object}.get(array.dtype.kind, array.dtype))
        name = f"{PREFIX}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def cast(self, x: str, dtype: Any, output: str = "") -> str:
        return self("Cast", x, output=output, to=element_type(dtype))

    def columns(self, x: str, index: Any) -> str:
        return self("Gather", x, np.asarray(index, np.int64), axis=1)

    def beside(self, parts: list[str]) -> str:
        return self("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]

    def reject(self, mask: str) -> None:
        """Mark the rows (rows, 1) for which Python raises an error, as a graph cannot raise one.

        A NaN among the features would not do, since an imputer or a network would fill it in.
        """
        self.rejected.append(mask)

    def reject_any(self, mask: str) -> None:
        """`reject`, for a mask (rows, columns)."""
        self.reject(self("Greater", self("ReduceSum", self.cast(mask, np.float64), [1]), 0.0))

    def reject_unless_finite(self, x: str) -> None:
        total = self("ReduceSum", x, [1])
        self.reject(self("IsNaN", self("Sub", total, total)))

    def include(self, model: onnx.ModelProto, x: str) -> str:
        """Run a model of one input on `x`, and return its last output."""
        graph = model.graph
        _add_prefix(graph, f"{PREFIX}{len(self.nodes)}/")
        self("Identity", x, output=graph.input[0].name)
        self.nodes += graph.node
        self.constants += graph.initializer
        self.functions |= {(each.domain, each.name): each for each in model.functions}
        self.opsets = {each.domain: each.version for each in model.opset_import} | self.opsets
        return graph.output[-1].name

    def model(
        self, inputs: list[Any], outputs: list[Any], description: str = ""
    ) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "model", inputs, outputs, self.constants, description)
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*each) for each in self.opsets.items()],
            functions=list(self.functions.values()),
            ir_version=IR_VERSION,
            producer_name="sktorch_tab",
            doc_string=description,
        )


def _add_prefix(graph: onnx.GraphProto, prefix: str) -> None:
    """Rename all values. `onnx.compose` would miss the outer ones that a branch or loop uses."""
    for named in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *graph.node):
        named.name = named.name and prefix + named.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _add_prefix(attribute.g, prefix)


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def describe(name: str, dtype: Any, *shape: int, text: str = "") -> onnx.ValueInfoProto:
    """An input or output of any number of rows."""
    return helper.make_tensor_value_info(name, element_type(dtype), ["rows", *shape], text)
