"""Broadcasting between sizes of which either may turn out to be 1 while the model runs."""

from __future__ import annotations

from collections.abc import Sequence

from lissom import ops
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.guards import Checks


def operands_for(op: ops.Op, operands: tuple[Value, ...]) -> tuple[Value, ...]:
    """An operator's operands, stretched along the axes where it broadcasts."""
    if isinstance(op, ops.Expand) and operands[0].rank == len(op.shape):
        (x,) = operands
        for axis, (length, wanted) in enumerate(zip(x.shape, op.shape, strict=True)):
            x = x if isinstance(length, int) or length == wanted else _repeated(x, axis, wanted)
        return (x,)
    if isinstance(op, ops.MatMul):
        return stretched(operands, inner_axes=2)
    return stretched(operands) if isinstance(op, ops.Pointwise) else operands


def stretched(operands: Sequence[Value], inner_axes: int = 0) -> tuple[Value, ...]:
    """The operands with equal lengths along each outer axis. This costs a copy, so it is only done on demand."""
    results = list(operands)
    for axis in range(-max(x.rank for x in operands), -inner_axes):
        lengths = {i: x.shape[axis] for i, x in enumerate(results) if x.rank >= -axis and x.shape[axis] != 1}
        if len(set(lengths.values())) < 2 or dims.is_static(lengths.values()):
            continue
        common = common_length(operands[0].graph.checks, *lengths.values())
        for i, length in lengths.items():
            if length != common:
                results[i] = _repeated(results[i], results[i].rank + axis, common)
    return tuple(results)


def common_length(checks: Checks, *lengths: Dim) -> Dim:
    """The length that these broadcast to, whichever of them is 1."""
    # A length of 1 gives way even to one of 0.
    longest = dims.maximum(*lengths) * dims.minimum(*lengths, 1)
    common = next((length for length in lengths if isinstance(length, int) and length != 1), longest)
    for length in lengths:
        _check(checks, length, common)
    return common


def _check(checks: Checks, length: Dim, wanted: Dim) -> None:
    if length != wanted:
        repeats = 1 - dims.differ(length, 1)
        checks.equal(length + repeats * (wanted - 1), wanted, "sizes {} and {} do not broadcast")


def _repeated(x: Value, axis: int, wanted: Dim) -> Value:
    graph, length = x.graph, x.shape[axis]
    _check(graph.checks, length, wanted)
    positions = graph.add(ops.Iota(wanted)) * graph.sizes([dims.differ(length, 1)])
    return graph.add(ops.Gather(axis), x, positions)
