"""Python's slicing, with bounds and a step that may be data."""

from __future__ import annotations

from lissom.graph import build, structure
from lissom.graph.value import Value, pointwise
from lissom.ir import dims
from lissom.ir.dtypes import I64
from lissom.ir.limits import MOST_TENSOR_BYTES


def sliced(
    x: Value, axis: int, start: Value | None, stop: Value | None, step: Value, *, start_on_axis: bool = False
) -> Value:
    """As `build.slice_axis`, for operands of one element. The result is a view, unless the step is data."""
    graph = x.graph
    if step.constant is not None and all(bound is None or structure.is_known(bound) for bound in (start, stop)):
        first, last = (None if bound is None else structure.dims_of(bound)[0] for bound in (start, stop))
        return build.slice_axis(x, axis, first, last, *structure.ints_of(step), start_on_axis=start_on_axis)
    # No axis is longer, and arithmetic on a larger step would overflow.
    step = pointwise("clip", step.cast(I64), -MOST_TENSOR_BYTES, MOST_TENSOR_BYTES)
    graph.checks.at_least(structure.measure(pointwise("abs", step))[0], 1, "a slice's step cannot be 0")
    length, is_forward = graph.sizes([x.shape[x.axis(axis)]]), step > 0
    low = -(~is_forward).cast(I64)
    high = length + low

    def clamped(bound: Value | None, forward: Value, backward: Value, least: Value | int) -> Value:
        if bound is None:
            return build.where(is_forward, forward, backward)
        if structure.is_known(bound) and build.is_endless(index := structure.dims_of(bound)[0]):
            # Formulas that hold such a number would overflow.
            return high if dims.constant_term(index) > 0 else pointwise("min", least, high)
        return pointwise("clip", from_start(bound, length), least, high)

    begin, end = clamped(start, low, high, 0 if start_on_axis else low), clamped(stop, high, low, low)
    (count,) = structure.measure(pointwise("relu", -pointwise("floor_div", begin - end, step)))
    if step.constant is None:
        return build.gather(x, build.arange(graph, count) * step + begin, axis)
    (stride,), (offset,) = structure.ints_of(step), structure.measure(pointwise("relu", begin))
    # An endless step takes one element at most.
    return x.narrow(axis, offset, count, 1 if build.is_endless(stride) else stride)


def from_start(index: Value, length: Value) -> Value:
    """An index that may count from the end of an axis, as an int64 that counts from its start."""
    index = index.cast(I64)
    if structure.is_known(index):
        return index + length * index.graph.sizes([build.is_negative(index.graph, *structure.dims_of(index))])
    return build.where(index < 0, index + length, index)
