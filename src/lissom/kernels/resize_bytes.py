"""Bilinear resizing of pixels of bytes, to floats. It reads only the pixels that it needs, in any order of channels.

One word holds both pixels that an output lies between, so a vector takes a few loads, and shuffles that are constant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from lissom.codegen import Index, Pointer, Val
from lissom.codegen.lanes import joined, reinterpreted
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I32, I64, U8, DType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, ShortRows
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.resize import resize
from lissom.kernels.resize_taps import Table, Taps
from lissom.ops import Resize

# Shuffles are cheap within this many lanes of 32 bits.
GROUP = 4
CYCLES_PER_VECTOR = 8


@dataclass(frozen=True)
class _Pixels:
    """How a row's pixels lie in memory, in bytes."""

    pitch: int
    # Where each channel is, from the pixel's lowest byte.
    places: tuple[int, ...]

    @classmethod
    def of(cls, x: View) -> _Pixels | None:
        """The layout of [..., width, channels], if two neighbours fit a word."""
        if not dims.is_static(numbers := (x.shape[-1], *x.strides[-2:])):
            return None
        channels, pitch, stride = dims.static_shape(numbers)
        if pitch <= 0 or not 1 <= channels <= GROUP:
            return None
        pixels = cls(pitch, tuple(n * stride - min(0, (channels - 1) * stride) for n in range(channels)))
        return pixels if pitch + pixels.extent <= pixels.word.itemsize else None

    @property
    def extent(self) -> int:
        return max(self.places) + 1

    @property
    def word(self) -> DType:
        """A group of lanes spans four grey pixels, and at most two of any others."""
        return I32 if len(self.places) == 1 else I64

    def interleaved(self, row: Pointer, offsets: Pointer, number: int) -> list[Val]:
        """The left and the right neighbours of a run of pixels, for this one of the vectors that hold it end to end."""
        k, channels, size = row.k, len(self.places), self.word.itemsize
        words: list[Val] = []
        picks = []
        for start in range(number * k.lanes, (number + 1) * k.lanes, GROUP):
            pixel = start // channels
            for element in range(start, start + GROUP):
                picks.append((len(words) + element // channels - pixel) * size + self.places[element % channels])
            for n in range(GROUP * I32.itemsize // size):
                words.append((row + offsets[min(pixel + n, (start + GROUP - 1) // channels)]).word(self.word))
        held = k.vector(words)
        return [_floats(held, [pick + side for pick in picks]) for side in (0, self.pitch)]

    def planar(self, row: Pointer, offsets: Pointer, channel: int) -> list[Val]:
        """The same for one channel of the run. LLVM shares the loads and the first shuffles between channels."""
        k, groups = row.k, range(0, row.k.lanes, GROUP)
        words = ([(row + offsets[start + n]).word(I64) for start in groups for n in pair] for pair in ((0, 1), (2, 3)))
        low, high = (reinterpreted(k.vector(each), F32) for each in words)
        evens = [side + start + n for start in groups for side in (0, k.lanes) for n in (0, 2)]
        halves = [low.shuffle([pick + half for pick in evens], high) for half in range(2)]
        places = (divmod(self.places[channel] + side, F32.itemsize) for side in (0, self.pitch))
        return [_floats(halves[half], range(byte, k.lanes * F32.itemsize, F32.itemsize)) for half, byte in places]


def _floats(words: Val, picks: Iterable[int]) -> Val:
    """These bytes of a vector."""
    zeros = [words.k.lanes * I32.itemsize] * 3
    return reinterpreted(reinterpreted(words, U8).shuffle([n for pick in picks for n in (pick, *zeros)]), I32).to(F32)


def resize_bytes(ctx: KernelContext, op: Resize, sink: Sink, x: View) -> None:
    axes = sorted(x.rank - sampling.axis for sampling in op.samplings)
    if axes in ([1, 2], [2, 3]) and op.kind == "linear" and not op.antialias and x.dtype == U8:
        samplings = sorted(op.samplings, key=lambda sampling: sampling.axis)
        taps = [Taps(op, sampling, x.shape[sampling.axis], F32, False) for sampling in samplings]
        for as_pixels in _channels_last(x, are_last=axes == [2, 3]):
            if pixels := _Pixels.of(as_pixels(x)):
                return _bilinear(ctx, taps, sink.map(as_pixels), as_pixels(x), pixels)
    return resize(ctx, op, sink, x, F32)


def _channels_last(x: View, are_last: bool) -> Iterator[Callable[[View], View]]:
    """The ways to see an image as [..., height, width, channels], best first."""
    if are_last:
        yield lambda view: view
        return
    if x.rank > 2:
        # Planes that are a view of whole pixels are made in one pass.
        yield lambda view: view.move_axis(x.rank - 3, x.rank - 1)
    yield lambda view: view.new_axis(x.rank)


def _bilinear(ctx: KernelContext, taps: Sequence[Taps], sink: Sink, x: View, pixels: _Pixels) -> None:
    down, across = (each.table(ctx) for each in taps)
    lanes, channels, width = ctx.target.lanes, len(pixels.places), sink.shape[-2]
    is_planar = channels > 1 and sink.out.strides[-2] == 1
    neighbours, copies = (pixels.planar, 1) if is_planar else (pixels.interleaved, channels)
    row_bytes = (x.shape[-2] - 1) * pixels.pitch + pixels.extent
    detail = sink.describe(f"{dims.show(x.shape)} -> {dims.show(sink.shape)}")
    cycles = ctx.nominal(width) * channels / lanes * (CYCLES_PER_VECTOR + sink.cycles)
    with ctx.kernel("resize bytes", detail, sink.out.size * 9) as k:
        source = k.tensor(x, dims.minimum(x.size, 4 * sink.out.size))
        out = (sink.map(lambda view: view.move_axis(x.rank - 1, x.rank - 2)) if is_planar else sink).open(k)
        offsets, weights = _columns(k, across, pixels.pitch, copies, dims.ceildiv(width, lanes) * lanes)
        spares = [k.scratch(U8, row_bytes + pixels.word.itemsize) for _ in range(2)]
        # The last row of all from which a word may be read anywhere.
        reach = sum(dims.maximum((n - 1) * stride, 0) for n, stride in zip(x.shape[:-2], x.strides, strict=False))
        lowest = source.base + -pixels.places[0]
        last_safe = (lowest + k.size(reach + pixels.extent - pixels.word.itemsize)).address
        for *at, y in ctx.nest(k, sink.shape[:-2], cycles):
            reading, writer = down.at(k, y), out[*at, y]
            starts = (source[*at, reading.cell(tap)].base + -pixels.places[0] for tap in range(2))
            rows = [_readable(*pair, k.size(row_bytes), last_safe) for pair in zip(starts, spares, strict=True)]
            below = down.at(k, k.minimum(y + 1, k.size(sink.shape[-3]) - 1))
            coming = [source[*at, below.cell(tap)].base for tap in range(2)]
            for span in k.spans(k.size(width)):
                # Shrinking skips rows, so the processor's own prefetcher would start cold on each.
                for row, pixel in product(coming, range(0, lanes, GROUP)):
                    (row + offsets[span.start + pixel]).prefetch()
                vectors = []
                for number in range(channels):
                    weight = weights.vector(span.start * copies + number % copies * lanes, lanes)
                    pairs = (neighbours(row, offsets + span.start, number) for row in rows)
                    upper, lower = (k.fma(right - left, weight, left) for left, right in pairs)
                    vectors.append(k.fma(lower - upper, reading.weight(1), upper))
                if is_planar:
                    for channel, vector in enumerate(vectors):
                        writer[channel].store(span, vector)
                else:
                    whole = joined(vectors + vectors[:1] * (channels == 3))
                    writer.store_rows(ShortRows(span, channels, whole.lanes or 1), whole)


def _columns(k: Kernel, table: Table, pitch: int, copies: int, count: Dim) -> tuple[Pointer, Pointer]:
    """Where in a row each output pixel's word starts, and so many copies of the weight of its right half."""
    offsets, weights = k.scratch(I64, count), k.scratch(F32, count * copies)
    for column in k.loop(k.size(count)):
        reading = table.at(k, k.minimum(column, k.size(table.taps.sampling.size) - 1))
        offsets[column] = reading.cell(0) * pitch
        weight = k.select(reading.cell(1) > reading.cell(0), reading.weight(1), 0)
        for copy in range(copies):
            weights[column * copies + copy] = weight
    return offsets, weights


def _readable(row: Pointer, spare: Pointer, length: Index, last_safe: Val) -> Pointer:
    """The row, or a copy of it if a word at its last pixel would end beyond the image."""
    k, is_at_end = row.k, row.address > last_safe
    with k.when(is_at_end):
        for span in k.spans(length):
            spare.store(span, row.load(span))
    return row.unless(is_at_end, spare)
