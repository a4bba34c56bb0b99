"""Which of a graph's results must be computed, and how the others follow: they are sizes, or views."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from lissom.errors import InputError, UnsupportedError


def example(node: Any) -> Any:
    """The fake tensor or symbolic number that Dynamo found for a node."""
    return node.meta.get("example_value")


@dataclass(frozen=True)
class _View:
    """A result that shares memory with an argument or a computed tensor. Its place is relative to that one's."""

    base: int
    sizes: Sequence[Any]
    strides: Sequence[Any]
    offset: Any


class Outputs:
    """Makes a call's results from its arguments and the `computed` tensors, with the aliasing of eager mode."""

    def __init__(self, arguments: Sequence[Any], results: Sequence[Any], asserted: Sequence[Any]) -> None:
        # The exporter drops assertions, so their conditions are computed as results are.
        self._count, results = len(results), [*results, *asserted]
        self._symbols = {example(x).node.expr: i for i, x in enumerate(arguments) if _is_size(example(x))}
        bases = {node: _base(node) for node in results if isinstance(example(node), torch.Tensor)}
        sharers = Counter(bases.values())
        # A view is computed by itself unless its base can be seen some other way.
        bases = {node: base if base in arguments or sharers[base] > 1 else node for node, base in bases.items()}
        self.computed = [base for base in dict.fromkeys(bases.values()) if base not in arguments]
        places = {node: place for place, node in enumerate([*arguments, *self.computed])}
        self._recipes = [_recipe(node, bases.get(node), places) for node in results]

    def assemble(self, known: Sequence[Any]) -> tuple[Any, ...]:
        """The results, given the arguments followed by the computed tensors."""

        def number(size: Any) -> Any:
            if not isinstance(size, torch.SymInt):
                return size
            return int(size.node.expr.xreplace({x: known[self._symbols[x]] for x in size.node.expr.free_symbols}))

        def result(recipe: Any) -> Any:
            if not isinstance(recipe, _View):
                return known[recipe] if type(recipe) is int else number(recipe)
            base = known[recipe.base].detach()
            offset = base.storage_offset() + number(recipe.offset)
            return base.as_strided([*map(number, recipe.sizes)], [*map(number, recipe.strides)], offset)

        if not all(map(result, self._recipes[self._count :])):
            raise InputError("an assertion fails")
        return tuple(map(result, self._recipes[: self._count]))


def _recipe(node: Any, base: Any, places: Mapping[Any, int]) -> Any:
    """The result's place among the known values, or a view of one of them, or a symbolic size."""
    if node in places:
        return places[node]
    if free_unbacked_symbols(value := example(node)):
        raise UnsupportedError("it gives a number or a view that depends on its data")
    if isinstance(value, torch.SymInt):
        return value
    if base is None or value.dtype != example(base).dtype or value.is_neg():
        raise UnsupportedError(f"its result {node.name!r} is neither a size nor a plain tensor")
    if value is example(base):
        return places[base]
    offset = value.storage_offset() - example(base).storage_offset()
    return _View(places[base], value.shape, value.stride(), offset)


def _base(node: Any) -> Any:
    """The first tensor in the chain of views and in-place operators that leads to this one."""
    storage, base = example(node).untyped_storage(), node
    while node := next((x for x in node.all_input_nodes if _holds(example(x), storage)), None):
        if isinstance(example(node), torch.Tensor):
            base = node
    return base


def _holds(value: Any, storage: Any) -> bool:
    tensors = (x for x in tree_leaves(value) if isinstance(x, torch.Tensor) and x.layout is torch.strided)
    return any(x.untyped_storage() is storage for x in tensors)


def _is_size(value: Any) -> bool:
    return isinstance(value, torch.SymInt)
