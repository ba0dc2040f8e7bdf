"""Timing and reporting that every benchmark shares."""

import time
import warnings

import numpy as np
import torch
from threadpoolctl import threadpool_limits

# BLAS and OpenMP threads spin for a moment after their work, and would slow the next contender.
SETTLE_SECONDS = 0.1


def best_time(call, budget=0.6, most=15, settle=True):
    """The shortest of up to `most` calls within about `budget` seconds, and the last result."""
    time.sleep(SETTLE_SECONDS * settle)
    times = []
    while (
        not times
        or (len(times) < most and sum(times) < budget)
        or (len(times) == 1 and times[0] < 5 * budget)
    ):
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times), result


def race(*calls, rounds=3, **options):
    """The best time of each call. They take turns, so that a slow spell hits them all."""
    times = [[best_time(call, **options)[0] for call in calls] for _ in range(rounds)]
    return np.min(times, axis=0).tolist()


def speedup(ours, theirs):
    """Their time over ours, for calls that may be very short."""
    seconds = race(ours, theirs, rounds=2, budget=0.05, most=200)
    return seconds[1] / seconds[0]


def on_one_thread(call):
    with threadpool_limits(1):
        call()


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


class Table:
    """A Markdown table, printed row by row."""

    def __init__(self, title, *columns):
        self.columns, self.rows = columns, []
        print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)

    def add(self, *cells):
        self.rows.append(cells)
        print(f"| {' | '.join(map(_format, cells))} |", flush=True)

    def summarize(self, *columns, lower_wins=False):
        """Add the geometric mean of some columns of ratios, their median, and our wins."""

        def wins(ratios):
            return (
                f"{sum(each < 1 if lower_wins else each > 1 for each in ratios)} of {len(ratios)}"
            )

        by_column = dict(zip(self.columns, zip(*self.rows)))
        for label, summary in {
            "Geometric mean": geometric_mean,
            "Median": np.median,
            "Wins": wins,
        }.items():
            cells = [summary(by_column[name]) if name in columns else "" for name in self.columns]
            self.add(f"**{label}**", *cells[1:])


def _format(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
