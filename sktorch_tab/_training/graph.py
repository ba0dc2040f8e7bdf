"""A training step, replayed as a CUDA graph."""

import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

WARM_UP_STEPS = 3
MIN_GRAPHED_STEPS = 16  # fewer would not repay the recording
_CAPTURING = threading.Lock()  # a process can record one graph at a time
# A graph's memory pool stays reserved when the graph is gone, and can be shared only while it
# lives. So each finished graph waits here to pass its pool on to the next.
_FINISHED: dict[torch.device, list[torch.cuda.CUDAGraph]] = defaultdict(list)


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
        self.graph: torch.cuda.CUDAGraph | None = None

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
            earlier = _FINISHED[self.device].pop() if _FINISHED[self.device] else None
            pool = earlier.pool() if earlier else None
            # The generator's state for graphs may be made now, and outlive this mode.
            with torch.inference_mode(False):
                graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                output = step(*self.inputs)
            finally:
                graph.capture_end()
        self.graph = graph
        return graph.replay, output

    def close(self) -> None:
        """Give up the graph's memory, once its replays have ended."""
        if graph := self.graph:
            torch.cuda.current_stream(self.device).synchronize()
            del self.inputs, self.replay, self.output
            self.graph = None
            _FINISHED[self.device].append(graph)
