"""Where the ramps of a piecewise-linear embedding begin and end, for each member and column."""

import numpy as np

N_CANDIDATES = 255  # quantiles at which a column may be split
# A split needs a Pearson's chi-squared of this plus the number of classes, which is rare by chance.
MIN_CHI_SQUARED = 10.0
# A smooth trend also has a best split, but a true step shows in this share of rows next to it.
NEAR_SHARE = 1 / 12
STEEPEST = 1e-3  # the least width of a ramp, in scaled units


def quantile_ramps(
    values: np.ndarray, weights: np.ndarray, n_members: int, n_ramps: int
) -> np.ndarray:
    """(members, ramps, 2): ramps that span one column, end to end."""
    # Each member's knots are shifted, so that the ensemble has no kink in common.
    shifts = (np.arange(n_members)[:, None] + 0.5) / n_members - 0.5
    levels = (np.arange(n_ramps + 1) + shifts) / n_ramps
    levels[:, 0], levels[:, -1] = 0, 1
    distinct, positions = np.unique(values, return_inverse=True)
    knots = distinct[_quantiles(np.bincount(positions, weights), levels)]
    return np.stack([knots[:, :-1], knots[:, 1:]], axis=2)


def _quantiles(totals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Positions among distinct values, half by weight and half by rank, so rare values get some.

    No value counts for more than the gap between two levels, which would waste the knots on it.
    """
    shares = np.minimum(totals / totals.sum(), 1 / levels.shape[-1])
    running = np.cumsum(shares / shares.sum() + 1 / len(totals)) / 2
    return np.searchsorted(running, levels - 1e-9)


def threshold_ramps(
    values: np.ndarray, labels: np.ndarray, weights: np.ndarray, n_ramps: int
) -> np.ndarray:
    """(members, ramps, 2): steep ramps where a decision tree on this one column would split.

    `weights` is (members, rows), and zero where a member holds a row out. A ramp for which there
    is no sharp split has no width.
    """
    distinct, positions = np.unique(values, return_inverse=True)
    levels = np.arange(N_CANDIDATES) / N_CANDIDATES
    starts = np.unique(_quantiles(np.bincount(positions, weights.sum(0)), levels))
    bins = (np.searchsorted(starts, np.arange(len(distinct)), side="right") - 1)[positions]
    n_classes, n_bins = labels.max() + 1, len(starts)
    counts = [np.bincount(bins * n_classes + labels, each, n_bins * n_classes) for each in weights]
    below = np.zeros((len(weights), n_bins + 1, n_classes))  # by edge
    np.cumsum(np.reshape(counts, (-1, n_bins, n_classes)), axis=1, out=below[:, 1:])

    members, edges = np.arange(len(weights)), np.arange(n_bins + 1)
    low, high = np.zeros(below.shape[:2], int), np.full(below.shape[:2], n_bins)  # of each leaf
    ramps, least = np.zeros((len(weights), n_ramps, 2)), MIN_CHI_SQUARED + n_classes
    for ramp in range(n_ramps):
        left, right = below - below[members[:, None], low], below[members[:, None], high] - below
        gain = _chi_squared(left, right)
        best = gain.argmax(1)
        if gain.max() <= least:
            break
        near = _near_counts(below, best, left[members, best], right[members, best])
        is_sharp = _chi_squared(*near) > least
        first = starts[best[is_sharp]]
        before, after = distinct[first - 1], distinct[first]
        middle, half_width = (before + after) / 2, (after - before).clip(STEEPEST) / 2
        ramps[is_sharp, ramp] = np.c_[middle - half_width, middle + half_width]
        cut = best[:, None]
        low = np.where(edges >= cut, np.maximum(low, cut), low)
        high = np.where(edges <= cut, np.minimum(high, cut), high)
    return ramps


def _near_counts(
    below: np.ndarray, edge: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The class counts in the nearest parts of the two sides of each member's split."""
    members, running = np.arange(len(below)), below.sum(2)
    distance = running - running[members, edge, None]
    start = (distance <= -NEAR_SHARE * left.sum(1, keepdims=True)).sum(1) - 1
    end = (distance < NEAR_SHARE * right.sum(1, keepdims=True)).sum(1)
    return below[members, edge] - below[members, start], below[members, end] - below[members, edge]


def _chi_squared(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of the class counts (..., classes) on the two sides of a split."""
    n_left, n_right = left.sum(-1, keepdims=True), right.sum(-1, keepdims=True)
    excess = left * n_right - right * n_left
    return (excess**2 / ((left + right + 1) * (n_left + 1) * (n_right + 1))).sum(-1)
