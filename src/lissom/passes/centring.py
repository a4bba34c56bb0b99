"""Subtracting a mean in one kernel, whose mean of equal numbers is exact. A flat row then normalises to 0."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Value
from lissom.ir.dtypes import is_float
from lissom.passes.rules import Rules

rules = Rules()


def fuse_centring(graph: Graph) -> None:
    graph.rewrite(rules.replacement)


@rules.on("sub")
def minus_own_mean(result: Value, x: Value, mean: Value) -> Value | None:
    if isinstance(op := mean.op, ops.Reduce) and op.kind == "mean" and mean.operands == (x,) and is_float(x.dtype):
        return x.graph.add(ops.Norm(op.axes, 0, scaled=False), x)
    return None
