"""Powers of a half as square roots, which differ from them at minus infinity and minus zero."""

from __future__ import annotations

import math

from lissom import ops
from lissom.graph import Graph, Value, build, pointwise
from lissom.passes.rules import Rules, primitive, split_constant

rules = Rules()


def take_roots(graph: Graph) -> None:
    rules.apply(graph)


@rules.on("pow")
def half_power(result: Value, x: Value, exponent: Value) -> Value | None:
    if exponent.scalar not in (0.5, -0.5):
        return None
    root = pointwise("sqrt", x)
    if not is_variance(x):
        root = build.where(pointwise("equal", x, -math.inf), math.inf, pointwise("abs", root))
    return root if exponent.scalar == 0.5 else 1 / root


def is_variance(x: Value) -> bool:
    """Whether this is a sum or mean of squares, perhaps with an epsilon. A plain root serves it."""
    if (shifted := split_constant(x, "add")) and (shifted[1].scalar or 0) > 0:
        x = shifted[0]
    if not isinstance(x.op, ops.Reduce) or x.op.kind not in ("sum", "mean"):
        return False
    square = x.operands[0]
    return primitive(square) == "mul" and square.operands[0] is square.operands[1]
