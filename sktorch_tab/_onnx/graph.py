"""A small builder of ONNX graphs."""

from typing import Any

import numpy as np
import torch
from onnx import helper, numpy_helper


class Graph:
    """Call it with an operator and its inputs; arrays and numbers become constants."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)
        array = array.astype(np.float64) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def cast(self, x: str, dtype: Any, output: str = "") -> str:
        return self("Cast", x, output=output, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, x: str, index: Any) -> str:
        return self("Gather", x, index, axis=1)
