"""What a list of skorch callbacks asks of training."""

import copy
import signal
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from skorch.callbacks import BatchScoring, Callback, EpochScoring, LRScheduler

BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_grad_computed")


def _unnamed(callbacks: Any) -> list[Any]:
    """skorch takes instances, classes, and (name, callback) pairs."""
    items = [item[1] if isinstance(item, tuple | list) else item for item in callbacks or ()]
    return [item() if isinstance(item, type) else item for item in items]


def named_callbacks(callbacks: Any) -> dict[str, Any]:
    """By skorch's names: the given one, or else the class's, which is numbered if it repeats."""
    pairs = [
        item if isinstance(item, tuple | list) else (type(instance).__name__, item)
        for item, instance in zip(callbacks or (), _unnamed(callbacks))
    ]
    totals, named = Counter(name for name, _ in pairs), {}
    seen: Counter[str] = Counter()
    for name, callback in pairs:
        seen[name] += 1
        named[f"{name}_{seen[name]}" if totals[name] > 1 else name] = callback
    return named


def with_callback_parameter(callbacks: Any, path: str, value: Any) -> list[Any]:
    """The callbacks after setting `name__parameter`, or replacing the one called `name`."""
    named = named_callbacks(callbacks)
    name, _, parameter = path.partition("__")
    if name not in named:
        raise ValueError(f"No callback is named {name!r}. The names are {list(named)}.")
    if parameter:
        [callback] = _unnamed([named[name]])
        callback.set_params(**{parameter: value})
        value = callback
    if value is named[name]:
        return callbacks
    return [pair for pair in (named | {name: value}).items() if pair[1] is not None]


def are_callbacks(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(c, Callback) for c in _unnamed(value))


def has_batch_hooks(callbacks: Any) -> bool:
    return any(
        getattr(type(callback), hook) is not getattr(Callback, hook)
        for callback in _unnamed(callbacks)
        for hook in BATCH_HOOKS
    )


def has_lr_scheduler(callbacks: Any) -> bool:
    return any(isinstance(callback, LRScheduler) for callback in _unnamed(callbacks))


def has_early_stopping(callbacks: Any) -> bool:
    """Whether a callback decides when training ends, as `EarlyStopping` does."""
    return any(
        hasattr(callback, "patience") and not isinstance(callback, LRScheduler)
        for callback in _unnamed(callbacks)
    )


def schedulers(callbacks: Any) -> list[Any]:
    """The torch schedulers of callbacks whose training has begun."""
    return [each.lr_scheduler_ for each in _unnamed(callbacks) if isinstance(each, LRScheduler)]


def need_validation(callbacks: Any) -> bool:
    return any(
        str(getattr(callback, "monitor", "")).startswith("valid")
        or (isinstance(callback, EpochScoring | BatchScoring) and not callback.on_train)
        for callback in _unnamed(callbacks)
    )


def without_state(item: Any) -> Any:
    """Copies of callbacks without what training left on them: tensors, data, the optimizer."""
    if isinstance(item, list | tuple):
        return type(item)(without_state(entry) for entry in item)
    if isinstance(item, Callback):
        item = copy.copy(item)
        item.__dict__ = {name: v for name, v in vars(item).items() if not name.endswith("_")}
    return item


@contextmanager
def ctrl_c_presses() -> Iterator[list[int]]:
    """A list that records each real Ctrl-C, to tell it from a callback's `raise KeyboardInterrupt`.

    Only the main thread receives signals, and only a Python handler raises that exception.
    """
    presses: list[int] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield presses
        return

    def record(number: int, frame: Any) -> None:
        presses.append(number)
        handler(number, frame)

    try:
        signal.signal(signal.SIGINT, record)
        yield presses
    finally:
        signal.signal(signal.SIGINT, handler)
