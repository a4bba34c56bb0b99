"""Padding modes and resizes that TFLite lacks, as gathers. The indices fold to constants where sizes are fixed."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from functools import partialmethod, reduce

from lissom import ops
from lissom.formats.mirroring import mirrors_once
from lissom.formats.tflite.write.exporters.movement import MIRRORS
from lissom.formats.tflite.write.exporters.resize import resize_options
from lissom.graph import Value, build, pointwise
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I32
from lissom.ir.padding import PaddingMode, source_index
from lissom.lowerings.quantization import along
from lissom.passes.rules import Rules

rules = Rules()


@dataclass(frozen=True)
class _Integers:
    """A value with the arithmetic that `source_index` does."""

    value: Value

    def apply(self, primitive: str, other: _Integers | int) -> _Integers:
        return _Integers(pointwise(primitive, self.value, other.value if isinstance(other, _Integers) else other))

    __add__, __sub__ = partialmethod(apply, "add"), partialmethod(apply, "sub")
    __mul__ = __rmul__ = partialmethod(apply, "mul")
    __floordiv__, __mod__ = partialmethod(apply, "floor_div"), partialmethod(apply, "mod")
    minimum, maximum = partialmethod(apply, "min"), partialmethod(apply, "max")

    def __neg__(self) -> _Integers:
        return _Integers(-self.value)

    def __rsub__(self, other: int) -> _Integers:
        return _Integers(other - self.value)


@rules.on(ops.Pad)
def pad_by_gathering(result: Value, x: Value, *_: Value) -> Value | None:
    assert isinstance(result.op, ops.Pad)
    graph, mode, widths = x.graph, result.op.padding.mode, result.op.padding.widths
    padded = [(axis, pair) for axis, pair in enumerate(widths) if pair != (0, 0)]
    if mode is PaddingMode.CONSTANT or (mode in MIRRORS and mirrors_once(x, result.op.padding)):
        return None
    for axis, (before, _after) in padded:
        index = build.arange(graph, result.shape[axis], I32) - before
        cells, flips = source_index(mode, _Integers(index), _Integers(graph.sizes([x.shape[axis]], I32)), _Integers)
        x = build.gather(x, cells.value, axis)
        if mode is PaddingMode.ANTI_PERIODIC:
            x = x * along((1 - flips % 2 * 2).value.cast(x.dtype), x, axis)
    return x


@rules.on(ops.Resize)
def resize_by_gathering(result: Value, x: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Resize)
    if resize_options(op, x) is not None:
        return None
    if op.kind != "nearest":
        if op.antialias and not all(dims.is_static((each.step, each.divisor)) for each in op.samplings):
            return None
        if x.dtype.itemsize <= 2 and dtypes.is_integer(x.dtype):
            resized = pointwise("round", x.graph.add(op, x.cast(F32)))
            return pointwise("clip", resized, *dtypes.limits(x.dtype)).cast(x.dtype)
        if x.dtype != F32:
            return None
    for sampling in op.samplings:
        x = _resampled(op, x, sampling)
    return x


def _resampled(op: ops.Resize, x: Value, sampling: ops.Sampling) -> Value:
    graph, axis, last = x.graph, sampling.axis, x.shape[sampling.axis] - 1
    divisor = graph.sizes([dims.maximum(sampling.divisor, 1)])
    position = build.arange(graph, sampling.size) * sampling.step + sampling.offset
    floor = pointwise("floor_div", position, divisor).cast(I32)
    if op.kind == "nearest":
        return build.gather(x, pointwise("clip", floor, 0, last), axis)
    fraction = pointwise("mod", position, divisor).cast(F32) / divisor.cast(F32)
    stretch = max(dims.static(sampling.step) / max(dims.static(sampling.divisor), 1), 1) if op.antialias else 1
    reach = math.ceil((1 if op.kind == "linear" else 2) * stretch)
    weights = {tap: _filter(op, pointwise("abs", tap - fraction) / stretch) for tap in range(1 - reach, reach + 1)}
    if op.exclude_outside:
        weights = {tap: build.where(_is_within(floor + tap, last), weight, 0) for tap, weight in weights.items()}
    total = reduce(operator.add, weights.values())
    terms = (
        build.gather(x, pointwise("clip", floor + tap, 0, last), axis) * along(weight / total, x, axis)
        for tap, weight in weights.items()
    )
    return reduce(operator.add, terms)


def _is_within(index: Value, last: Dim) -> Value:
    return (index >= 0) & (index <= last)


def _filter(op: ops.Resize, distance: Value) -> Value:
    if op.kind == "linear":
        return pointwise("relu", 1 - distance)
    a = op.cubic_coefficient
    # In factors, which keeps the digits of small weights in float32.
    near = (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
    far = (distance - 1) * (distance - 2) * (distance - 2) * a
    return build.where(distance <= 1, near, build.where(distance < 2, far, 0))
