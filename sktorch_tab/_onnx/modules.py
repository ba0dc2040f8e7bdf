"""Networks through torch's exporter."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from .._data.device import CPU
from .._data.modes import own_torch_modes
from .._modules.blueprint import moved
from .._modules.module_network import ModuleNetwork
from .._modules.network import Network
from .._modules.seeding import seeded_torch
from .graph import OPSETS


class _Logits(nn.Module):
    """From the encoded matrix to each member's logits (members, rows, logits), in float64."""

    def __init__(self, function: Callable[[Tensor], Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        logits = self.function(x).double()
        return logits if logits.ndim == 3 else logits[None]


def export_network(network: Network, width: int) -> onnx.ModelProto:
    model = _export(_Logits(lambda x: network.layers[-1](network.last_hidden(x)), network), width)
    _gelu_in_float32(model.graph)
    return model


def export_module(network: ModuleNetwork, width: int) -> onnx.ModelProto:
    def logits(x: Tensor) -> Tensor:
        returned = network.module(network.scaler(x))
        return network.as_estimators(network.logits_of(network.shaped(returned, x.shape[0])))

    return _export(_Logits(logits, network.scaler, moved(network.module, CPU)), width)


def _export(module: nn.Module, width: int) -> onnx.ModelProto:
    refusal = (
        "torch's exporter cannot follow the module for any number of rows. It may branch on its "
        "values, or call len(x) where x.shape[0] would do"
    )
    with own_torch_modes(), seeded_torch(0), _quiet_exporter():
        try:
            program: Any = torch.onnx.export(
                module.eval(),
                (torch.zeros(3, width, dtype=torch.float64),),
                dynamic_shapes=({0: torch.export.Dim("rows")},),
                opset_version=OPSETS[""],
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise ValueError(f"{refusal}: {error.__cause__}") from error
    model = program.model_proto
    # The exporter may settle for the example's number of rows without a word.
    if model.graph.input[0].type.tensor_type.shape.dim[0].dim_value:
        raise ValueError(f"{refusal}.")
    return model


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """torch warns of its own use of deprecated code, and logs that torchvision is missing."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)


def _gelu_in_float32(graph: onnx.GraphProto) -> None:
    """GELU needs the error function, which ONNX Runtime has only in float32."""
    nodes = []
    for node in graph.node:
        if node.op_type != "Gelu":
            nodes.append(node)
            continue
        [x], [y] = node.input, node.output
        nodes += [
            helper.make_node("Cast", [x], [f"{y}/x"], to=TensorProto.FLOAT),
            helper.make_node("Gelu", [f"{y}/x"], [f"{y}/y"]),
            helper.make_node("Cast", [f"{y}/y"], [y], to=TensorProto.DOUBLE),
        ]
    del graph.node[:]
    graph.node.extend(nodes)
