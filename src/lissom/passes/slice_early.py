"""Computing only what a later slice keeps."""

from __future__ import annotations

from collections.abc import Mapping

from lissom import ops
from lissom.graph import Graph, Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.passes.common_subexpressions import merge_duplicates
from lissom.passes.rules import Rules, is_private

rules = Rules()

# The start, count and step for each axis that is cut.
Cuts = Mapping[int | None, tuple[Dim, Dim, int]]


def slice_early(graph: Graph) -> None:
    # Where branches meet again, their slices must become one before that can go further.
    rules.apply(graph, merge_duplicates)


@rules.on(ops.Slice)
def slice_operands(result: Value, x: Value) -> Value | None:
    assert isinstance(result.op, ops.Slice)
    # Two slices would trade places for ever.
    if not is_private(x) or (op := x.op) is None or isinstance(op, ops.Slice):
        return None
    # Numbers are sliced for nothing, and strings by Python.
    if any(operand.dtype.hasobject for operand in x.operands):
        return None
    cuts, links = result.op.cuts(x.type), x.axis_map()
    if not cuts or any(step != 1 or axis not in links or links[axis].regrouped for axis, (_, _, step) in cuts.items()):
        return None
    # Weights are packed at load, which needs their columns known.
    if isinstance(op, ops.MatMul) and not dims.is_static(cuts.get(x.rank - 1, ())):
        return None
    operands = [
        _cut(operand, {links[axis].sources[place]: cut for axis, cut in cuts.items()})
        for place, operand in enumerate(x.operands)
    ]
    return x.graph.add(op.resized(result.shape), *operands).expand(result.shape)


def _cut(x: Value, cuts: Cuts) -> Value:
    """Slice an operand. Its axes of length 1 stay, even if the cut leaves none of them."""
    entries = [cuts[axis] if axis in cuts and length != 1 else (0, length, 1) for axis, length in enumerate(x.shape)]
    if all(entry == (0, length, 1) for entry, length in zip(entries, x.shape, strict=True)):
        return x
    return x.graph.add(ops.Slice(*zip(*entries, strict=True)), x)
