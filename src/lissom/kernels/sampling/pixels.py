"""What the sampling kernels share: taps in vectors, and blending whole pixels a few vectors of channels at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from lissom.codegen import Index, Span, Target, Val
from lissom.codegen.lanes import transposed
from lissom.codegen.values import Number
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I32, I64, DType
from lissom.kernels.core import arithmetic
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Destination, Writer
from lissom.ops import Pointwise
from lissom.ops.taps import Tap, corners


def in_vectors(primitive: str, *operands: Number) -> Val:
    """Apply a primitive in a kernel."""
    first = operands[primitive == "where"]
    assert isinstance(first, Val)
    if primitive == "where":
        assert isinstance(operands[0], Val)
        return first.k.select(operands[0], *operands[1:])
    return arithmetic.apply(Pointwise(primitive, first.dtype), *first.k.unify(*operands))


def turns(k: Kernel, count: int) -> Iterable[Index]:
    """A loop, which is unrolled if it is short."""
    return range(count) if count <= 8 else k.loop(count)


def channel_lanes(target: Target, dtype: DType, channels: Dim) -> int:
    """The lanes of a vector of channels: fewer than the target's if that is enough."""
    most = target.lanes_of(dtype)
    return min(most, 1 << max(channels - 1, 0).bit_length()) if isinstance(channels, int) else most


def abreast(k: Kernel, channels: Index, lanes: int, most: int) -> Iterator[list[Span]]:
    """Cover the channels with up to `most` vectors at a time."""
    whole = channels - channels % (most * lanes)
    for start in k.loop(whole, step=most * lanes):
        yield [Span.whole(start + v * lanes, lanes) for v in range(most)]
    if isinstance(channels, Val):
        yield from ([span] for span in k.spans(channels, whole, lanes))
    elif (done := channels - channels % (most * lanes)) < channels:
        yield [Span(start, min(lanes, channels - start), lanes) for start in range(done, channels, lanes)]


class Blender:
    """Interpolates pixels whose channels are neighbours in memory, at the points of one or more vectors."""

    def __init__(self, k: Kernel, dtype: DType, channels: Dim, corner_count: int, vectors: int = 1) -> None:
        self.k, self.channels, self.lanes = k, k.size(channels), channel_lanes(k.target, dtype, channels)
        self.corner_count, self.points = corner_count, k.target.lanes_of(dtype)
        self.addresses, self.weights = (k.scratch(kind, vectors * corner_count * self.points) for kind in (I64, dtype))
        # A corner that does not count is read from here, since its own cell may hold a NaN.
        self.zeros = k.scratch(dtype, channels)
        for span in k.spans(self.channels, lanes=self.lanes):
            self.zeros.store(span, k.constant(0, dtype, self.lanes))

    def aim(self, vector: Index, image: Strided, axes: Sequence[Sequence[Tap]], scale: Val | None = None) -> None:
        """Record the corners of a vector of points, from their confined taps."""
        k, dtype = self.k, self.weights.dtype
        offsets = [
            [Tap(cell.to(I32).to(I64) * (stride * dtype.itemsize), weight) for cell, weight in axis]
            for axis, stride in zip(axes, image.strides, strict=False)
        ]
        for corner, (parts, product) in enumerate(corners(offsets)):
            row, weight = Span.whole(self._row(vector, corner), self.points), product.to(dtype)
            self.addresses.store(row, k.select(weight.equals(0), self.zeros.address, sum(parts, image.base.address)))
            self.weights.store(row, weight if scale is None else weight * scale)

    def blend(self, vector: Index, point: Index, out: Destination) -> None:
        """Store the sample at one point of a vector."""
        k, dtype = self.k, self.weights.dtype
        for spans in abreast(k, self.channels, self.lanes, 8):
            sums = [k.variable(k.constant(0, dtype, self.lanes)) for _ in spans]
            for corner in turns(k, self.corner_count):
                at = point + self._row(vector, corner)
                pixel, weight = (self.addresses + at).follow(dtype), self.weights[at]
                for total, span in zip(sums, spans, strict=True):
                    total.add_product(pixel.load(span), weight)
            for total, span in zip(sums, spans, strict=True):
                out.store(span, total.value)

    def _row(self, vector: Index, corner: Index) -> Index:
        return (vector * self.corner_count + corner) * self.points


class Block:
    """Pixels in scratch memory, on their way to an output whose channels are planes."""

    def __init__(self, k: Kernel, dtype: DType, most_pixels: int, channels: Dim) -> None:
        self.k, self.channels, self.side = k, k.size(channels), k.target.lanes_of(dtype)
        self.length = math.ceil(most_pixels / self.side) * self.side
        # An odd number of vectors, so that a column of them does not crowd into a few sets of the cache.
        pitch = (dims.ceildiv(channels, self.side) // 2 * 2 + 1) * self.side
        self.pixels = Strided(k.scratch(dtype, self.length * pitch), (k.size(pitch), 1))

    def flush(self, count: Index, plane: Callable[[Index], Writer], first: Index) -> None:
        """Store `count` pixels in each channel's `plane`, from position `first` on."""
        k, side = self.k, self.side
        strip = Strided(k.scratch(self.pixels.base.dtype, side * self.length), (self.length, 1))
        for channel in k.loop(self.channels, step=side):
            for start in k.loop(count, step=side):
                square = [self.pixels[start + row].load(Span.whole(channel, side)) for row in range(side)]
                for row, vector in enumerate(transposed(square)):
                    strip[row].store(Span.whole(start, side), vector)
            for number in k.loop(k.minimum(self.channels - channel, side)):
                out, source, ahead = plane(channel + number), strip[number], plane(channel + number + side).out.base
                for span in k.spans(count, lanes=side):
                    (ahead + (first + span.start)).prefetch(write=True)
                    out.store(span.at(first + span.start), source.load(Span.whole(span.start, side)))
