"""Computing only what a later slice keeps."""

from __future__ import annotations

from collections.abc import Mapping

from lissom import ops
from lissom.graph import Graph, Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.passes.common_subexpressions import merge_duplicates
from lissom.passes.reshapes import matching_axes
from lissom.passes.rules import Rules, is_private, settle

rules = Rules()

# The start, count and step for each axis that is cut.
Cuts = Mapping[int, tuple[Dim, Dim, int]]


def slice_early(graph: Graph) -> None:
    # Where branches meet again, their slices must become one before that can go further.
    settle(graph, rules.replacement, merge_duplicates)


@rules.on(ops.Slice)
def slice_operands(result: Value, x: Value) -> Value | None:
    cut = result.op
    assert isinstance(cut, ops.Slice)
    every = enumerate(zip(cut.starts, cut.shape, cut.steps, strict=True))
    cuts = {axis: entry for axis, entry in every if entry != (0, x.shape[axis], 1)}
    if not is_private(x) or not cuts or any(step != 1 for _, _, step in cuts.values()):
        return None
    graph, last = x.graph, x.rank - 1
    match op := x.op:
        case ops.Pointwise():
            return graph.add(op, *(_cut(operand, cuts) for operand in x.operands)).expand(result.shape)
        case ops.Norm() | ops.Softmax() if cuts.keys().isdisjoint(op.axes if isinstance(op, ops.Norm) else [op.axis]):
            return graph.add(op, _cut(x.operands[0], cuts)).expand(result.shape)
        case ops.MatMul() if last not in cuts or dims.is_static(cuts[last]):
            a, b = x.operands
            left = {axis + a.rank - x.rank: entry for axis, entry in cuts.items() if axis != last}
            right = {axis + b.rank - x.rank: entry for axis, entry in cuts.items() if axis != last - 1}
            return graph.add(op, _cut(a, left), _cut(b, right)).expand(result.shape)
        case ops.Transpose():
            moved = {op.perm[axis]: entry for axis, entry in cuts.items()}
            return graph.add(op, _cut(x.operands[0], moved)).expand(result.shape)
        case ops.Reshape():
            groups = matching_axes(x.operands[0].shape, x.shape) or []
            kept = {new[0]: old[0] for old, new in groups if len(old) == len(new) == 1}
            if cuts.keys() <= kept.keys():
                return _cut(x.operands[0], {kept[axis]: entry for axis, entry in cuts.items()}).reshape(result.shape)
    return None


def _cut(x: Value, cuts: Cuts) -> Value:
    """Axes that the operand lacks stay as they are. So do those of length 1, even if the cut leaves none of them."""
    entries = [cuts[axis] if axis in cuts and length != 1 else (0, length, 1) for axis, length in enumerate(x.shape)]
    if all(entry == (0, length, 1) for entry, length in zip(entries, x.shape, strict=True)):
        return x
    return x.graph.add(ops.Slice(*zip(*entries, strict=True)), x)
