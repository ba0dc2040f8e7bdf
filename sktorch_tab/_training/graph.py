"""A training step, replayed as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 3


class GraphedStep:
    """Call a step a few times, then record its kernels once and replay them.

    The step must take tensors of fixed shapes, and keep no changing state outside tensors.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.n_calls = 0

    def run(self, step: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        self.n_calls += 1
        if self.n_calls <= WARM_UP_STEPS:
            return step(*inputs)
        if self.n_calls == WARM_UP_STEPS + 1:
            self.inputs = [tensor.clone() for tensor in inputs]
            self.replay, self.output = self.record(step)
        for recorded, tensor in zip(self.inputs, inputs):
            recorded.copy_(tensor)
        self.replay()
        return self.output.clone()

    def record(self, step: Callable[..., Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Record one call without running it; return its replay and its output buffer."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device):
            stream = torch.cuda.Stream()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                output = step(*self.inputs)
        return graph.replay, output
