"""Shapley values against a background, from sampled orders of the columns.

A walk turns a reference row into the row to explain, one column at a time, and credits each column
with the change that it makes (Štrumbelj and Kononenko, 2010). Walks from the same references to the
background's own rows are then subtracted. So the credits add up to the distance from the
background's mean, and effects that are additive come out exactly, whichever references were drawn.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from .._data.matrix import BLOCK_CELLS, to_numpy

# A row has two walks from each reference. There are fewer references if it would take more steps.
MAX_REFERENCES, MAX_STEPS = 24, 2048
N_CANDIDATES = 256  # background rows among which the references are chosen
# A smaller background is repeated up to this many rows, and a larger one is sampled.
MIN_BACKGROUND, MAX_BACKGROUND = 192, 4096


class Game(NamedTuple):
    """The cooperative game, whose players are the columns. Each owns some entries of a row."""

    rows: Any  # what a walk changes: the classifier's matrix, or positions of raw cells
    sources: np.ndarray  # the column behind each entry of a row
    n_columns: int
    logits: Callable[[np.ndarray], np.ndarray]  # of such rows
    numbers: Callable[[Any], np.ndarray] = to_numpy  # of such rows, to tell how alike they are


def shapley_values(
    game: Game,
    explained: np.ndarray,
    background: np.ndarray,
    logits: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    """(explained, columns), each for its own logit among `targets`.

    `explained` and `background` are positions among the game's rows, whose `logits` are known.
    """
    rng = np.random.default_rng(0)
    n_references = int(np.clip(MAX_STEPS // (2 * game.n_columns), 1, MAX_REFERENCES))
    # Rows that are evenly spread in this order have nearly the background's mean logit.
    ordered = background[np.argsort(logits[background, -1], kind="stable")]
    references = _representatives(
        game, _evenly(ordered, min(len(ordered), N_CANDIDATES)), n_references
    )
    ranks = rng.permuted(np.tile(np.arange(game.n_columns), (n_references, 1)), axis=1)

    def credits(ends: np.ndarray, walks: np.ndarray) -> np.ndarray:
        """With each order goes its reverse, which shares any effect of two columns equally."""
        both = np.concatenate([ranks[walks], game.n_columns - 1 - ranks[walks]])
        each = _credits(game, np.tile(references[walks], 2), np.tile(ends, 2), both, logits)
        return (each[: len(ends)] + each[len(ends) :]) / 2

    sample = _evenly(ordered, min(len(ordered), MAX_BACKGROUND))
    n_wanted = MIN_BACKGROUND * n_references // MAX_REFERENCES
    sample = rng.permutation(np.tile(sample, max(round(n_wanted / len(sample)), 1)))
    ends, walks, shares = _pairs(len(sample), n_references)
    size = max(1, 2 * BLOCK_CELLS // (game.n_columns * max(len(game.sources), logits.shape[1])))
    of_background: Any = 0
    for part in _parts(len(ends), size):
        found = credits(sample[ends[part]], walks[part])
        of_background += np.einsum("w,wck->ck", shares[part], found)

    values = np.zeros((len(explained), game.n_columns))
    for part in _parts(len(explained) * n_references, size):
        rows, walks = np.divmod(np.arange(part.start, part.stop), n_references)
        own = credits(explained[rows], walks)[np.arange(len(rows)), :, targets[rows]]
        np.add.at(values, rows, own / n_references)
    values -= of_background.T[targets]
    # A sample of a large background misses its mean by a little, which the columns share.
    missed = (logits[sample].mean(0) - logits[background].mean(0))[targets, None]
    sizes = np.abs(values) + np.finfo(float).tiny
    return values + missed * (sizes / sizes.sum(1, keepdims=True))


def _representatives(game: Game, candidates: np.ndarray, n_wanted: int) -> np.ndarray:
    """Kernel herding (Chen et al., 2010): each next row best fills what the others leave out."""
    ranks = rankdata(np.nan_to_num(game.numbers(game.rows[candidates]), nan=np.inf), axis=0)
    distances = cdist(ranks, ranks, "sqeuclidean")
    similarity = np.exp(-distances / (distances.mean() or 1))
    wanted, chosen = similarity.mean(0), []
    covered = np.full(len(candidates), 0.5)
    for n_chosen in range(1, n_wanted + 1):
        chosen.append(np.argmax(wanted - covered / n_chosen))
        covered += similarity[chosen[-1]]
    return candidates[chosen]


def _evenly(rows: np.ndarray, n_wanted: int) -> np.ndarray:
    return rows[(2 * np.arange(n_wanted) + 1) * len(rows) // (2 * n_wanted)]


def _parts(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def _pairs(n_rows: int, n_walks: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pair rows with walks, and weight the pairs so that all rows count equally, as do walks."""
    cuts = np.union1d(n_walks * np.arange(n_rows + 1), n_rows * np.arange(n_walks + 1))
    return cuts[:-1] // n_walks, cuts[:-1] // n_rows, np.diff(cuts) / cuts[-1]


def _credits(
    game: Game, starts: np.ndarray, ends: np.ndarray, ranks: np.ndarray, logits: np.ndarray
) -> np.ndarray:
    """(walks, columns, logits), where `ranks` (walks, columns) is each column's turn."""
    path = [logits[starts, None], logits[ends, None]]
    if game.n_columns > 1:
        start, end = (to_numpy(game.rows[each])[:, None] for each in (starts, ends))
        has_turned = ranks[:, None, game.sources] < np.arange(1, game.n_columns)[:, None]
        between = game.logits(np.where(has_turned, end, start).reshape(-1, len(game.sources)))
        path.insert(1, between.reshape(len(starts), -1, logits.shape[1]))
    changes = np.diff(np.concatenate(path, axis=1), axis=1)
    return np.take_along_axis(changes, ranks[:, :, None], axis=1)
