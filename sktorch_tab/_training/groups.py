"""Train many settings on many folds, in jobs that are sized to the cache or the GPU."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch

from .._data.memory import is_out_of_memory, usable_memory
from .._data.modes import own_torch_modes
from .net import train
from .plan import Fold, Footprint, Outcome, Plan, batches
from .stacked import can_stack

T = TypeVar("T")
# Beyond about the last-level cache, more models at once make each one slower.
CPU_GROUP_BYTES = 2**25
# Multiplications in a step, for each thread. Beyond it, vmap's copies outweigh its savings.
MAX_STACKED_WORK = 1.5e6
# The fold's index, the setting's index, the model or the error, and the seconds that it took.
Trained = tuple[int, int, Outcome | Exception, float]


def train_in_groups(jobs: Mapping[int, tuple[Fold, Plan]]) -> Iterator[Trained]:
    alike: dict[tuple[Plan, Any], dict[int, Fold]] = defaultdict(dict)
    for index, (fold, plan) in jobs.items():
        alike[plan, _layout(fold, plan)][index] = fold
    for (plan, _), folds in alike.items():
        first = next(iter(folds.values()))
        capacity, settings = _capacity(first, plan), range(len(first.settings))
        for chosen in split_evenly(settings, -(-len(settings) // capacity)):
            n_jobs = -(-len(folds) // max(capacity // len(chosen), 1))
            for indices in split_evenly(list(folds), n_jobs):
                yield from _train({index: folds[index] for index in indices}, chosen, plan)


def _train(folds: dict[int, Fold], chosen: Sequence[int], plan: Plan) -> list[Trained]:
    began, pairs = time.perf_counter(), [(index, s) for index in folds for s in chosen]
    some = [replace(fold, settings=[fold.settings[s] for s in chosen]) for fold in folds.values()]
    try:
        with own_torch_modes():
            outcomes = [outcome for models in train(some, plan) for outcome in models]
    except Exception as error:
        if len(pairs) == 1 or not is_out_of_memory(error):
            return [(*pair, error, 0.0) for pair in pairs]
    else:
        seconds = (time.perf_counter() - began) / len(pairs)
        return [(*pair, outcome, seconds) for pair, outcome in zip(pairs, outcomes)]
    # Out of memory, so train the models one by one. This is outside the handler, whose traceback
    # would keep the failed job's memory in use.
    return [each for index, s in pairs for each in _train({index: folds[index]}, [s], plan)]


def _batches(fold: Fold, plan: Plan) -> tuple[int, int]:
    return batches(plan.batch_size, max(map(len, fold.train.rows)))


def _layout(fold: Fold, plan: Plan) -> tuple[Any, ...]:
    """Folds can share a job if their networks have one shape and their epochs as many steps."""
    shapes = tuple(parameter.shape for parameter in fold.network.parameters())
    widths = fold.train.X.shape[1], fold.network.scaler.width
    return shapes, _batches(fold, plan)[1], type(fold.train.X), widths


def _capacity(fold: Fold, plan: Plan) -> int:
    """How many models of this size to train at once."""
    network = fold.network
    if fold.user and not _gains_from_vmap(fold, plan):
        return 1
    # Without an embedding, the settings of one of our networks share a single copy of its input.
    cells = network.row_cells - (0 if fold.user or network.embedding else network.scaler.width)
    size = Footprint(network.n_members, network.n_parameters, cells)
    room = usable_memory(plan.device) / 8 if plan.device.type == "cuda" else CPU_GROUP_BYTES
    return max(1, int(room / size.n_bytes(_batches(fold, plan)[0])))


def _gains_from_vmap(fold: Fold, plan: Plan) -> bool:
    work = fold.network.n_parameters * _batches(fold, plan)[0]
    if plan.device.type == "cpu" and work > MAX_STACKED_WORK * torch.get_num_threads():
        return False
    with own_torch_modes():
        return can_stack(fold, plan)


def split_evenly(items: Sequence[T], n_parts: int) -> list[Sequence[T]]:
    n_parts = min(n_parts, len(items))
    return [
        items[len(items) * i // n_parts : len(items) * (i + 1) // n_parts] for i in range(n_parts)
    ]
