"""The state of torch that a call must not depend on: the caller's modes, and an earlier fork."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch


class _Fork:
    """OpenMP's threads do not survive a fork, and the thread that forked would wait for them."""

    thread: int | None = None  # the thread that forked, in a child process
    has_run = False  # whether this package has used torch, and so may have started its threads


def after_fork(function: Callable[[], None]) -> None:
    if os.name == "posix":
        os.register_at_fork(after_in_child=function)


def _note_fork() -> None:
    _Fork.thread = threading.get_ident()
    # Threads that we started must not hang the child's own torch code either.
    if _Fork.has_run:
        torch.set_num_threads(1)


after_fork(_note_fork)


def can_use_cuda() -> bool:
    """A process cannot use CUDA if its parent used it before the fork."""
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
        # The child may still be set to several threads: it can raise their number again, and
        # `_note_fork` leaves it alone if only the parent's own code has used torch.
        if threading.get_ident() == _Fork.thread and (n_threads := torch.get_num_threads()) > 1:
            stack.callback(torch.set_num_threads, n_threads)
            torch.set_num_threads(1)
        yield
