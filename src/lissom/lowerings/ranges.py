"""The length of a range whose bounds may be data."""

from __future__ import annotations

from lissom import ops
from lissom.graph.build import where
from lissom.graph.value import Value, pointwise
from lissom.ir.dtypes import I64, is_float

# The length given to a range that overflows or never ends. No memory holds it, so the call is refused.
ENDLESS = 1 << 62


def range_length(start: Value, limit: Value, delta: Value) -> Value:
    """How many steps from `start` fall short of `limit`, as an int64."""
    if is_float(start.dtype):
        steps = pointwise("ceil", (limit - start) / delta)
        if isinstance(steps.op, ops.Sizes):
            return pointwise("max", steps.cast(I64), 0)
        return where(steps < ENDLESS, pointwise("max", steps, 0), ENDLESS).cast(I64)
    start, limit, delta = (x.cast(I64) for x in (start, limit, delta))
    back = pointwise("floor_div", gap := start - limit, delta)
    if isinstance(back.op, ops.Sizes):
        return pointwise("max", -back, 0)
    is_endless = pointwise("or", pointwise("xor", start < limit, gap < 0), pointwise("equal", delta, 0))
    return where(is_endless, ENDLESS, -pointwise("clip", back, -ENDLESS, 0))
