"""Boxes and their overlaps, rounded at every step as ONNX Runtime rounds them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.maths import at_least, at_most
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import DType
from lissom.kernels.core.kernel import Kernel, Strided


class Box(NamedTuple):
    """One box, or a vector of them."""

    top: Val
    left: Val
    bottom: Val
    right: Val
    area: Val
    # A number that each kind of suppression keeps with a box.
    weight: Val

    @classmethod
    def read(cls, corners: Strided) -> Box:
        """A box with weight 0. One whose area is not positive and finite overlaps nothing, and becomes a point."""
        y, x, other_y, other_x = (corners[i].base[0] for i in range(4))
        k = y.k
        area = k.apply("fabs", (other_y - y) * (other_x - x))
        fields = at_most(y, other_y), at_most(x, other_x), at_least(y, other_y), at_least(x, other_x), area
        kept = [k.variable(field) for field in fields]
        with k.when(~((area > 0) & (area < math.inf))):
            for field in kept:
                field.value = 0
        top, left, bottom, right, area = (field.value for field in kept)
        return cls(top, left, bottom, right, area, k.constant(0, y.dtype))

    def common_sides(self, other: Box) -> tuple[Val, Val]:
        """The height and width of the intersection, of which one is negative or 0 if there is none."""
        height = at_most(self.bottom, other.bottom) - at_least(self.top, other.top)
        return height, at_most(self.right, other.right) - at_least(self.left, other.left)

    def overlap(self, other: Box) -> Val:
        """Intersection over union."""
        height, width = self.common_sides(other)
        shared = at_least(height, 0) * at_least(width, 0)
        return shared.k.select(shared > 0, shared / (self.area + other.area - shared), 0)


class BoxList:
    """Boxes in scratch memory, in groups that hold a vector of each field. Points fill the last group."""

    def __init__(self, k: Kernel, dtype: DType, capacity: Dim, lanes: int, blank_weight: float = 0) -> None:
        self.k, self.lanes, self.count = k, lanes, k.variable(0)
        self._blank = (0, 0, 0, 0, 0, blank_weight)
        self._fields = k.scratch(dtype, dims.ceildiv(capacity, lanes) * lanes * len(Box._fields))

    def append(self, box: Box) -> None:
        k, count = self.k, self.count.value
        with k.when((count % self.lanes).equals(0)):
            for place, blank in zip(self._places(count), self._blank, strict=True):
                place.store(Span.whole(0, self.lanes), k.constant(blank, place.dtype))
        for place, field in zip(self._places(count - count % self.lanes), box, strict=True):
            place[count % self.lanes] = field
        self.count.value = count + 1

    def group(self, start: Index) -> Box:
        return Box(*(place.vector(0, self.lanes) for place in self._places(start)))

    def weights(self, start: Index) -> Pointer:
        """Those of the group from `start`."""
        *_, weights = self._places(start)
        return weights

    def _places(self, start: Index) -> Iterator[Pointer]:
        return (self._fields + (start * len(Box._fields) + field * self.lanes) for field in range(len(Box._fields)))
