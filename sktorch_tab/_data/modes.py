"""The state of torch that a call must not depend on: the caller's modes, and an earlier fork."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch


class _Fork:
    thread: int | None = None  # the one that made this process by forking
    has_run = False  # whether this package has used torch, and so may have started its threads


def after_fork(function: Callable[[], None]) -> None:
    if os.name == "posix":
        os.register_at_fork(after_in_child=function)


def _note_fork() -> None:
    """OpenMP's workers do not survive a fork, and this thread would wait for them forever."""
    _Fork.thread = threading.get_ident()
    if _Fork.has_run:
        torch.set_num_threads(1)


after_fork(_note_fork)


def can_use_cuda() -> bool:
    """A process cannot use CUDA if its parent had before the fork."""
    if not torch.cuda.is_available():
        return False
    try:
        if _Fork.thread is not None:
            torch.cuda.init()
    except RuntimeError:
        return False
    return True


@contextmanager
def own_torch_modes() -> Iterator[None]:
    """Set aside the caller's autograd and autocast modes, in this thread only."""
    _Fork.has_run = True
    with torch.inference_mode(False), torch.no_grad(), ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        # The parent's own code may have started OpenMP's workers too.
        if threading.get_ident() == _Fork.thread and (n_threads := torch.get_num_threads()) > 1:
            stack.callback(torch.set_num_threads, n_threads)
            torch.set_num_threads(1)
        yield
