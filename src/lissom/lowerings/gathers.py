"""Padding and resizing as gathers, for formats that lack the operator. Indices fold to constants at fixed sizes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partialmethod, reduce
from operator import add

from lissom import ops
from lissom.graph import Graph, build
from lissom.graph.value import Value, pointwise
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import F32, F64, DType
from lissom.ir.padding import PaddingMode, source_index
from lissom.ir.types import replace_at
from lissom.lowerings.quantization import along


@dataclass(frozen=True)
class _Index:
    """A tensor of integers with the arithmetic that `source_index` uses."""

    value: Value

    def apply(self, primitive: str, other: _Index | int, swap: bool = False) -> _Index:
        operands = self.value, other.value if isinstance(other, _Index) else other
        return _Index(pointwise(primitive, *operands[:: -1 if swap else 1]))

    __add__, __sub__, __mul__ = partialmethod(apply, "add"), partialmethod(apply, "sub"), partialmethod(apply, "mul")
    __rsub__, __rmul__ = partialmethod(apply, "sub", swap=True), partialmethod(apply, "mul")
    __floordiv__, __mod__ = partialmethod(apply, "div"), partialmethod(apply, "mod")
    __neg__ = partialmethod(apply, "mul", -1)
    minimum, maximum = partialmethod(apply, "min"), partialmethod(apply, "max")


def padded_cells(x: Value, axis: int, start: Dim, count: Dim, mode: PaddingMode, index_type: DType) -> Value:
    """`count` cells of one axis from `start` on, where those beyond its ends follow the padding mode."""
    positions, length = build.arange(x.graph, count, index_type) + start, x.graph.sizes([x.shape[axis]], index_type)
    cells, flips = source_index(mode, _Index(positions), _Index(length), _Index)
    y = build.gather(x, cells.value, axis)
    return y * along((1 - flips % 2 * 2).value.cast(x.dtype), y, axis) if mode is PaddingMode.ANTI_PERIODIC else y


def resized_axis(op: ops.Resize, x: Value, s: ops.Sampling, index_type: DType) -> Value:
    """Resize one axis, as a weighted sum of gathers. An antialiasing filter needs a static scale."""
    last, divisor = x.shape[s.axis] - 1, dims.maximum(s.divisor, 1)
    position = build.arange(x.graph, s.size) * s.step + s.offset
    floor = pointwise("floor_div", position, divisor).cast(index_type)
    if op.kind == "nearest":
        return build.gather(x, pointwise("clip", floor, 0, last), s.axis)
    stretch = max(dims.static(s.step) / dims.static(divisor), 1) if op.antialias else 1
    reach = math.ceil((1 if op.kind == "linear" else 2) * stretch)
    fraction = pointwise("mod", position, divisor).cast(F64 if x.dtype == F64 else F32) / divisor
    cells, weights = [], []
    for tap in range(1 - reach, reach + 1):
        cell, weight = floor + tap, _filter(op, pointwise("abs", fraction - tap) / stretch)
        cells.append(pointwise("clip", cell, 0, last))
        weights.append(build.where((cell >= 0) & (cell <= last), weight, 0) if op.exclude_outside else weight)
    total = reduce(add, weights)
    shares = (along((weight / total).cast(x.dtype), x, s.axis) for weight in weights)
    return reduce(add, (build.gather(x, cell, s.axis) * share for cell, share in zip(cells, shares, strict=True)))


def _filter(op: ops.Resize, distance: Value) -> Value:
    if op.kind == "linear":
        return pointwise("relu", 1 - distance)
    a = op.cubic_coefficient
    # In factors, which keeps the digits of small weights in float32.
    near = (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
    far = (distance - 1) * (distance - 2) * (distance - 2) * a
    return build.where(distance <= 1, near, build.where(distance < 2, far, 0))


def cells_met(graph: Graph, window: ops.Window, places: Shape) -> list[Value]:
    """For each axis, the index into the padded image of each tap at each output position: [*kernel, *places]."""

    def index(axis: int, count: Dim) -> Value:
        return build.arange(graph, count).reshape(replace_at([1] * (2 * window.rank), axis, count))

    return [
        index(axis, window.kernel[axis]) * window.dilations[axis]
        + index(window.rank + axis, places[axis]) * window.strides[axis]
        for axis in range(window.rank)
    ]
