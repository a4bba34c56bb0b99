"""Conditions that follow from sizes alone, such as the one under PyTorch's `squeeze` of a dynamic axis."""

from __future__ import annotations

from collections.abc import Callable

from lissom import ops
from lissom.graph.folding import as_sizes
from lissom.graph.structure import constant_of
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL

_LONGEST_DETOUR = 8


def outcome(condition: Value) -> bool:
    """Which way a switch goes. Where the graph has example sizes it follows them, and a guard says how far."""
    checks, truth = condition.graph.checks, as_number(condition)
    if truth is None or not dims.symbols([truth]) <= checks.examples.keys():
        return bool(constant_of(condition.reshape(())))
    return checks.decide(truth, 1, likely=dims.substitute(truth, checks.examples) == 1)


def as_number(x: Value, effort: int = _LONGEST_DETOUR) -> Dim | None:
    """A single element as a dimension, 0 or 1 for a bool, unless it needs data."""
    if x.type.size != 1 or not effort:
        return None
    if (sizes := as_sizes(x)) is not None:
        number: Dim = sizes.item()
        return number
    if isinstance(x.op, ops.Reshape):
        return as_number(x.operands[0], effort - 1)
    if not isinstance(x.op, ops.Pointwise) or x.dtype != BOOL or x.op.primitive not in _LOGIC:
        return None
    operands = [as_number(operand, effort - 1) for operand in x.operands]
    return None if None in operands else _LOGIC[x.op.primitive](*operands)


def _less(a: Dim, b: Dim) -> Dim:
    return dims.minimum(dims.maximum(b - a, 0), 1)


def _differ(a: Dim, b: Dim) -> Dim:
    return _less(a, b) + _less(b, a)


_LOGIC: dict[str, Callable[..., Dim]] = {
    "less": _less,
    "less_equal": lambda a, b: 1 - _less(b, a),
    "equal": lambda a, b: 1 - _differ(a, b),
    "cast": lambda a: _differ(a, 0),
    "not": lambda a: 1 - a,
    "and": dims.minimum,
    "or": dims.maximum,
    "xor": _differ,
}
