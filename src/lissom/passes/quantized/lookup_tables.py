"""A costly function between 8-bit integers is a table of 256 entries, which fuses as any pointwise operator does."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from lissom import ops
from lissom.graph import Graph, Node, Value, folding
from lissom.ir.dtypes import I8, U8, Array
from lissom.ops.integer import ENTRIES, Lookup
from lissom.ops.quantize import Affine
from lissom.passes.rules import is_private, primitive

# These take fewer instructions than a table's shuffles.
CHEAP = {"add", "sub", "mul", "min", "max", "neg", "abs", "relu", "prelu", "clip", "where", "less", "cast"}
# So does this, but its arithmetic may round otherwise than its meaning, and be a step off.
CHEAP_UNLESS_EXACT = {"hard_swish"}
MOST_DEPTH = 32


class _Function(NamedTuple):
    """A value for each bit pattern of one 8-bit tensor. A constant has no source."""

    source: Value | None
    table: Array
    is_costly: bool = False


def tabulate(graph: Graph, exact: bool) -> None:
    cheap = CHEAP if exact else CHEAP | CHEAP_UNLESS_EXACT

    def replacement(node: Node) -> Value | None:
        if isinstance(node.op, ops.Gather):
            return _gather_by_bytes(node.output, *node.inputs)
        return _function_of_one_byte(node.output, cheap)

    graph.rewrite(replacement, {ops.Gather, ops.Quantize})


def _gather_by_bytes(result: Value, table: Value, *indices: Value) -> Value | None:
    """A negative index counts from the end, so its unsigned bits are the index too."""
    if table.constant is None or table.shape != (ENTRIES,) or not _is_bytes(table) or not _is_bytes(indices[0]):
        return None
    return result.graph.add(Lookup.of(table.constant), *indices)


def _function_of_one_byte(result: Value, cheap: set[str]) -> Value | None:
    """Tabulate all the way from the source, as SiLU needs, whose sigmoid is rounded to 8 bits as well."""

    @cache
    def function(value: Value, depth: int, is_owned: bool) -> _Function | None:
        """`is_owned` says that only the result needs this value."""
        if value.constant is not None:
            return _Function(None, value.constant.reshape(1)) if value.constant.size == 1 else None
        if not _is_bytes(value):
            return computed(value, depth, is_owned)
        if is_owned and (inner := computed(value, depth, is_owned)):
            return inner
        return _Function(value, np.arange(ENTRIES, dtype=U8).view(value.dtype))

    def computed(value: Value, depth: int, is_owned: bool) -> _Function | None:
        op = value.op
        if not isinstance(op, ops.Pointwise | Affine) or getattr(op, "blocks", None) or depth > MOST_DEPTH:
            return None
        operands = []
        for x in value.operands:
            if not (operand := function(x, depth + 1, is_owned and is_private(x))):
                return None
            operands.append(operand)
        if len(sources := {x.source for x in operands} - {None}) > 1:
            return None
        (table,) = folding.evaluate(op, [x.table for x in operands])
        # A product of two branches, as in x * hard_sigmoid(x), has each of them to pay for.
        is_forked = sum(x.source is not None for x in operands) > 1
        is_costly = is_forked or primitive(value) not in (None, *cheap) or any(x.is_costly for x in operands)
        return _Function(next(iter(sources), None), table, is_costly)

    whole = computed(result, 0, True) if _is_bytes(result) else None
    if not whole or not whole.source or not whole.is_costly:
        return None
    return result.graph.add(Lookup.of(whole.table), whole.source)


def _is_bytes(value: Value) -> bool:
    return value.dtype in (I8, U8)
