"""Broadcasting between sizes of which either may turn out to be 1 while the model runs."""

from __future__ import annotations

from collections.abc import Sequence

from lissom import ops
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Dim


def stretched(operands: Sequence[Value]) -> tuple[Value, ...]:
    """The operands with equal lengths along each axis. This costs a copy, so it is only done on demand."""
    results = list(operands)
    for axis in range(-max(x.rank for x in operands), 0):
        lengths = {i: x.shape[axis] for i, x in enumerate(results) if x.rank >= -axis and x.shape[axis] != 1}
        if len(set(lengths.values())) < 2 or dims.is_static(lengths.values()):
            continue
        # A length of 1 gives way even to one of 0.
        longest = dims.maximum(*lengths.values()) * dims.minimum(*lengths.values(), 1)
        common = next((length for length in lengths.values() if isinstance(length, int)), longest)
        for i, length in lengths.items():
            if length != common:
                results[i] = _repeated(results[i], results[i].rank + axis, common)
    return tuple(results)


def _repeated(x: Value, axis: int, wanted: Dim) -> Value:
    graph, length = x.graph, x.shape[axis]
    repeats = 1 - dims.minimum(dims.maximum(length - 1, 1 - length), 1)
    graph.checks.equal(length + repeats * (wanted - 1), wanted, "sizes {} and {} do not broadcast")
    positions = graph.add(ops.Iota(wanted)) * graph.sizes([1 - repeats])
    return graph.add(ops.Gather(axis), x, positions)
