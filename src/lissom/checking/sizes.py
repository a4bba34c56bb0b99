"""Further inputs for a check, with other open sizes."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from lissom.checking.guesses import random_feeds
from lissom.graph import Graph
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.guards import GuardError, Relation, check_guards
from lissom.ir.types import TensorType, bind_sizes
from lissom.model import TensorInfo

Sizes: TypeAlias = dict[str, int]

LARGEST_LEAST_SIZE = 64
MOST_STRETCHED = 2


def at_other_sizes(graph: Graph, feeds: Mapping[str, Array], given: Collection[str]) -> Iterator[dict[str, Array]]:
    """Feeds at other sizes that the graph's guards allow. What the user has `given` is cut or repeated to fit."""
    kinds = {name: kind for name, kind in graph.required_inputs.items() if type(kind) is TensorType}
    first: Sizes = {}
    for name, kind in kinds.items():
        bind_sizes(first, kind, feeds[name])
    axes = {str(n): axis for kind in kinds.values() for axis, n in enumerate(kind.shape) if dims.symbol_name(n)}
    for sizes in _other_sizes(graph, first, axes):
        shapes = {name: tuple(dims.static(dims.substitute(n, sizes)) for n in x.shape) for name, x in kinds.items()}
        made = random_feeds([TensorInfo(n, x.dtype, shapes[n]) for n, x in kinds.items() if n not in given], {})
        yield {**feeds, **{name: _resized(feeds[name], shapes[name]) for name in kinds if name in given}, **made}


def shapes_of(feeds: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(array) for name, array in feeds.items()}


def show_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    return ", ".join(f"{name!r} {dims.show(shape)}" for name, shape in shapes.items())


def _other_sizes(graph: Graph, first: Sizes, axes: Mapping[str, int]) -> list[Sizes]:
    """Sizes that all differ from the first, the least sizes, and some with a 1 that must broadcast."""

    def fits(sizes: Sizes) -> bool:
        with contextlib.suppress(GuardError):
            check_guards(graph.checks.guards, sizes)
            return True
        return False

    def moved(choices: Callable[[int, int], Iterable[int]]) -> Sizes:
        """The first of the `choices` that fits, for each size. Equal sizes move together: by axis, or else all."""
        sizes = first
        for is_by_axis in True, False:
            groups = defaultdict(list)
            for name in (name for name in axes if sizes[name] == first[name]):
                groups[first[name], axes[name] * is_by_axis].append(name)
            for (size, axis), names in groups.items():
                sizes = next(filter(fits, [sizes | dict.fromkeys(names, n) for n in choices(size, axis)]), sizes)
        return sizes

    other = moved(_unlike)
    least = moved(lambda size, axis: range(1, min(size, LARGEST_LEAST_SIZE + 1)))
    stretching = {
        name for guard in graph.checks.guards if guard.relation is Relation.COMPATIBLE for name in guard.symbols
    }
    stretched = list(filter(fits, (other | {name: 1} for name in axes if name in stretching)))
    distinct = {tuple(sizes.items()): sizes for sizes in (first, other, least, *stretched[:MOST_STRETCHED])}
    return list(distinct.values())[1:]


def _unlike(size: int, axis: int) -> list[int]:
    """Other sizes, the best first: small, not 1, and different on each axis. Strided networks take only multiples."""
    return [n for n in (max(size // 2 + 1, 2) + axis, size // 2, size + 1, size + 32) if n not in (0, 1, size)]


def _resized(array: Array, shape: Sequence[int]) -> Array:
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis, length in enumerate(shape):
        array = array.take(np.arange(length), axis, mode="wrap")
    return array
