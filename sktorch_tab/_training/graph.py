"""A training step, replayed as a CUDA graph."""

import threading
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

WARM_UP_STEPS = 3
_CAPTURING = threading.Lock()  # a process can record one graph at a time


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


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
        # torch.cuda.graph would also synchronise the device, which breaks another thread's capture.
        with _CAPTURING, torch.cuda.stream(_capture_stream(self.device)):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                output = step(*self.inputs)
            finally:
                graph.capture_end()
        return graph.replay, output
