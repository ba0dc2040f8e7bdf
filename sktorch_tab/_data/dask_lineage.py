"""Where the rows of a Dask collection come from, read from its task graph before it is computed.

Dask does not keep rows in order as pandas does. A shuffle's order can change each time it is
computed, `persist` forgets what came before it, and `from_pandas` and `set_index` sort.
"""

from collections import Counter
from typing import Any, NamedTuple

import dask.array as da
import dask.dataframe as dd
from dask.base import tokenize
from dask.core import get_dependencies, istask
from dask.delayed import Delayed
from dask.utils import key_split


class Origin(NamedTuple):
    """A step that rows cannot be traced through."""

    name: str
    is_shuffle: bool  # or else its rows are stored, as by `persist`, with no record of their past


def is_frame(values: Any) -> bool:
    """Whether it is a Dask DataFrame or Series."""
    return isinstance(values, dd.DataFrame | dd.Series)


def have_one_order(X: Any, values: Any) -> bool:
    """Whether rows can be paired by position: both have the same origins, or are as given."""
    origins = [origins_of(X), origins_of(values)]
    if origins[0] == origins[1]:
        return True
    names = [{origin.name for origin in each} for each in origins]
    # Each array of a frame gets its own copy of the columns, sorted by the same index.
    if all({key_split(name) for name in each} == {"frompandas"} for each in names):
        return True
    return all(own <= _from_pandas_names(each) for own, each in zip(names, (X, values)))


def origins_of(values: Any) -> set[Origin]:
    """Local values have none, nor do rows that come in order from files or `from_array`."""
    if is_frame(values):
        pieces = values.to_delayed(optimize_graph=False)
        return _trace(dict(pieces[0].dask), [piece.key for piece in pieces])
    if not isinstance(values, da.Array):
        return set()
    # Operations on arrays have a defined order, so only the first layers can be in doubt.
    origins = set()
    for name, layer in values.dask.layers.items():
        if not values.dask.dependencies[name] and key_split(name) != "array":
            graph = dict(layer)
            outputs = set(graph).difference(*(_inputs(graph, key) for key in graph))
            origins |= _trace(graph, [key for key in outputs if isinstance(key, tuple)])
    return origins


def _trace(graph: dict[Any, Any], keys: list[Any]) -> set[Origin]:
    """Follow partitions back for as long as each is made of whole partitions."""
    n_partitions = Counter(key[0] for key in graph if _is_partition(key))
    origins, seen, pending = set(), set(keys), list(keys)
    while pending:
        key = pending.pop()
        inputs = _inputs(graph, key)
        if parents := set(filter(_is_partition, inputs)):
            # A parent with fewer partitions, such as a mean, is broadcast and sets no order.
            most = max(n_partitions[name] for name, _ in parents)
            unseen = {parent for parent in parents - seen if n_partitions[parent[0]] == most}
            seen |= unseen
            pending += unseen
        elif not istask(graph[key]) or any(_reads_a_collection(graph, each) for each in inputs):
            origins.add(Origin(key[0], is_shuffle=istask(graph[key])))
    return origins


def _reads_a_collection(graph: dict[Any, Any], key: Any) -> bool:
    """The keys of frames and arrays are tuples. Those of a delayed loader are not."""
    return isinstance(key, tuple) or any(
        _reads_a_collection(graph, each) for each in _inputs(graph, key)
    )


def _is_partition(key: Any) -> bool:
    return isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], int)


def _inputs(graph: dict[Any, Any], key: Any) -> set[Any]:
    return get_dependencies(graph, key) - {key}  # a future refers to its own key


def has_repeatable_order(piece: Delayed) -> bool:
    """Disk and peer-to-peer shuffles collect rows as they arrive, and then pass a barrier."""
    names = {key[0] if isinstance(key, tuple) else key for key in piece.dask}
    return not any(str(name).startswith(("barrier-", "shuffle-barrier-")) for name in names)


def source_partitions(piece: Delayed) -> list[list[Delayed]]:
    """The partitions, as they were read, of each data set behind one of a frame's pieces."""
    graph, [layer] = dict(piece.dask), piece.__dask_layers__()
    sources: dict[str, list[Delayed]] = {}
    for key in sorted(key for key in graph if _is_partition(key) and not _inputs(graph, key)):
        sources.setdefault(key[0], []).append(Delayed(key, piece.dask, layer=layer))
    return list(sources.values())


def reorderings_of(values: Any) -> set[str]:
    """A token for each sort or join of a frame's rows.

    One that stays within partitions looks like any other task, and `from_pandas` sorts before
    there is a graph. Only the frame's expression shows them.
    """
    tokens = set()
    for kind, step in _steps(values):
        if kind in ("SetIndex", "SortValues", "Merge", "JoinRecursive"):
            tokens.add(tokenize(step))
        elif kind == "FromPandas" and step.operand("sort"):
            index = step.operand("frame").index
            if not index.is_monotonic_increasing:
                tokens.add(tokenize(index))
    return tokens


def _from_pandas_names(values: Any) -> set[str]:
    """These origins are not in doubt, since `reorderings_of` sees what they did."""
    return {step.__dask_keys__()[0][0] for kind, step in _steps(values) if kind == "FromPandas"}


def _steps(values: Any) -> list[tuple[str, Any]]:
    return [(type(step).__name__, step) for step in values.expr.walk()] if is_frame(values) else []
