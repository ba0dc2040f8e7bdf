"""Run a user's code, which draws from the global generators, as if it had its own."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from .._data.device import CPU
from .._data.modes import after_fork

# The generators are the process's, so one thread at a time may borrow them.
_BORROWING = threading.RLock()


def _renew_lock() -> None:
    """A thread that held it during a fork is not there to release it."""
    global _BORROWING
    _BORROWING = threading.RLock()


after_fork(_renew_lock)


@contextmanager
def seeded_torch(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch, with float32 for its default type, and put both back afterwards."""
    backend = torch.get_device_module(device) if device.type in ("cuda", "mps", "xpu") else None
    with _BORROWING:
        dtype, state = torch.get_default_dtype(), torch.get_rng_state()
        device_state = backend.get_rng_state(device) if backend else None
        try:
            torch.set_default_dtype(torch.float32)
            torch.default_generator.manual_seed(seed)
            if backend:
                backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
            yield
        finally:
            torch.set_default_dtype(dtype)
            torch.set_rng_state(state)
            if backend:
                backend.set_rng_state(device_state, device)


@contextmanager
def seeded_libraries(seed: int) -> Iterator[None]:
    """Also NumPy and Python, on the CPU. That costs too much for each step of training."""
    with seeded_torch(seed), torch.device(CPU), ExitStack() as afterwards:
        afterwards.callback(np.random.set_state, np.random.get_state())
        afterwards.callback(random.setstate, random.getstate())
        np.random.seed(seed % 2**32)
        random.seed(seed)
        yield
