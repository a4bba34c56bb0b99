"""Convolution with fewer multiplications: tiles are transformed, multiplied point by point, and transformed back.

The transforms mix all of a tile's cells, so an outlier's rounding error, or a NaN, would reach outputs whose windows do
not hold it. The input transform notices such a wild tile, and convolves it directly.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lissom.codegen import Flag, Index, Val
from lissom.codegen.arch.dots import Dot, plain
from lissom.codegen.target import CACHE_LINE
from lissom.graph.weights import are_written, without_denormals
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL, F32, I16, I32, U8, Array, DType
from lissom.ir.slabs import scan
from lissom.kernels.core.arithmetic import is_long
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Result, Sink, store_all
from lissom.kernels.core.tasks import Axis
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense
from lissom.kernels.products import tile
from lissom.kernels.products.integer import Choice, IntegerPanels
from lissom.kernels.products.matmul import multiply_packed
from lissom.kernels.products.packing import WORTH_IT, choose_half, fewest_cycles, zero_of
from lissom.kernels.products.panels import NEAR_BYTES_PER_CYCLE, Panels, Rows, dense_cycles, packed_array, tile_for
from lissom.kernels.products.tile import Depth, Prefetch
from lissom.kernels.windows.border import Image
from lissom.kernels.windows.conv import as_matrices, conv_rows
from lissom.kernels.windows.toom_cook import SIZES, WHOLE_PAIRS, Transform, WholeTransform
from lissom.kernels.windows.wild_tiles import DirectConv, Energy
from lissom.ops import Conv, Window
from lissom.ops.integer import largest_sum

# More points than this in a tile cost more accuracy and registers than they are worth.
MOST_POINTS = 36
# Loading, transforming and storing one vector of one point.
TRANSFORM_CYCLES = 3
# Transformed weights take several times the memory. Layers that save fewer cycles than this for each byte of them share
# an allowance, and are convolved directly once it is spent.
CYCLES_PER_BYTE = 0.5
ALLOWANCE_BYTES = 100 << 20
# Weights that are downloaded must save this many, and have no allowance.
CYCLES_PER_DOWNLOADED_BYTE = 2
# Half precision must win for a batch too, whose images share the cost of fetching transformed weights.
FEW_IMAGES = 4


def choose(ctx: KernelContext, op: Conv, sink: Sink, w: View, inputs: DType = F32) -> tuple[Transform, ...] | None:
    """The transforms for each axis that beat direct convolution by most, if any do. It draws on the allowance."""
    window, weights, zero = op.window, w.constant, zero_of(op)
    if weights is None or op.groups != 1 or {*window.strides, *window.dilations} != {1}:
        return None
    outputs, *kernel, channels = dims.static_shape(w.shape)
    dot, kind, sizes = (plain(F32), Transform, SIZES) if zero is None else (_dot(ctx), WholeTransform, WHOLE_PAIRS)
    if (ctx.exact or w.dtype != F32) if zero is None else (inputs.itemsize > 1 or channels % dot.group):
        return None
    matrix, rows = as_matrices(ctx, w, 1), conv_rows(op, sink.shape, inputs, channels)
    size, lanes = [ctx.nominal(length) for length in sink.shape[1:-1]], ctx.target.lanes
    # At half precision, results do not hang on the batch.
    half = choose_half(ctx, matrix, rows)
    batch = 1 if half else ctx.nominal(sink.shape[0])

    def transformed_cycles(transforms: Sequence[Transform], images: int = batch) -> float:
        points = math.prod(transform.size for transform in transforms)
        tiles = images * math.prod(math.ceil(n / t.outputs) for n, t in zip(size, transforms, strict=True))
        vectors = math.ceil(channels / ctx.target.lanes_of(dot.inputs)) + math.ceil(outputs / lanes)
        products = dense_cycles(ctx, dot.sums, tiles, points * channels / dot.per_word, outputs, dot)
        return products + tiles * points * vectors * TRANSFORM_CYCLES

    axes = [[kind(taps, n) for n in sizes if n > taps] if taps > 1 else [kind(1, 1)] for taps in kernel]
    options = [ts for ts in itertools.product(*axes) if math.prod(t.size for t in ts) <= MOST_POINTS]
    best = min(options, key=transformed_cycles, default=None)
    if not best or (half and transformed_cycles(best, FEW_IMAGES) >= WORTH_IT * FEW_IMAGES * half.cycles):
        return None
    cycles, direct = transformed_cycles(best), batch * fewest_cycles(ctx, matrix, rows)
    nbytes = math.prod(t.size for t in best) * outputs * channels * dot.inputs.itemsize
    charge = nbytes if direct - cycles < CYCLES_PER_BYTE * nbytes else 0
    if cycles >= WORTH_IT * direct or sum(ctx.expansions) + charge > ALLOWANCE_BYTES:
        return None
    if ctx.target.arch.is_compiled_again and direct - cycles < CYCLES_PER_DOWNLOADED_BYTE * nbytes:
        return None
    if zero is None:
        is_right = all(np.isfinite(slab).all() for slab in scan(weights)) and not are_written(weights, 0)
    else:
        is_right = _stays_exact(best, weights, inputs, zero)
    ctx.expansions.append(charge * is_right)
    return best if is_right else None


def _dot(ctx: KernelContext) -> Dot:
    return ctx.target.arch.dots[-1]


def _stays_exact(transforms: Sequence[Transform], weights: Array, inputs: DType, zero: int) -> bool:
    """Whether integer transforms are exact. Sums may wrap, if the result has room for the scale's powers of 2."""
    growth = math.prod(np.abs(transform.filter_matrix()).sum(1).max() for transform in transforms)
    scale, bound = _scale(transforms), largest_sum(inputs, zero, weights, tuple(range(1, weights.ndim)))
    return bool(growth * np.abs(weights, dtype=I32).max() < 1 << 15) and bound * (scale & -scale) < 1 << 31


def _scale(transforms: Sequence[Transform]) -> int:
    return math.prod(transform.scale for transform in transforms if isinstance(transform, WholeTransform))


def _unscaled(value: Val, scale: int) -> Val:
    """Divide a multiple of the scale exactly: its odd part has an inverse modulo 2^32."""
    twos = (scale & -scale).bit_length() - 1
    return value * pow(scale >> twos, -1, 1 << 32) >> twos if scale > 1 else value


def winograd(ctx: KernelContext, op: Conv, sink: Sink, x: View, w: View, transforms: tuple[Transform, ...]) -> None:
    inputs, outputs = dims.static_shape((w.shape[-1], w.shape[0]))
    if not x.has_dense_rows or not isinstance(x.strides[-2], int) or x.strides[-2] < inputs:
        x = dense(ctx, x)
    zero = zero_of(op)
    dot = plain(F32) if zero is None else _dot(ctx)
    assert w.constant is not None
    direct = DirectConv.pack(ctx, w.constant) if zero is None else None
    is_far = ctx.nominal(x.type.nbytes) > ctx.target.l2_bytes
    tiles = _Tiles(op.window, transforms, x, sink, zero or 0, dot, direct, is_far)
    count, points = dims.product(tiles.grid), tiles.points
    shape = tile_for(ctx, dot.sums, count, outputs, dot)
    if zero is None:
        filters = _filters(w.constant, transforms, shape.columns)
        panels = Panels(View.of(without_denormals(filters)), shape, outputs)
    else:
        filters = _filters(w.constant, transforms, outputs)[:, 0].astype(I16)
        panels = IntegerPanels.pack(ctx, filters, Rows(count, I16, inputs, inputs, 0), Choice(dot, shape, 0))

    form = "x".join(str(transform.outputs) for transform in transforms)
    detail = sink.describe(
        f"{dims.show(x.shape[1:])} -> {dims.show(sink.shape[1:])} {op.window} in tiles of {form} {panels}"
    )
    flops = 2 * sink.out.size * dims.product(w.shape[1:])
    # A block of tiles stays in the cache from one transform to the other, but all weights pass once for each block.
    tile_bytes = points * (inputs * dot.inputs.itemsize + outputs * dot.sums.itemsize)
    block = shape.rows * max(ctx.target.l2_bytes // 2 // tile_bytes // shape.rows, 2)
    has_enough_tiles = ctx.nominal(count) >= max(4, ctx.threads) * shape.rows
    if dims.static(panels.view.buffer.nbytes) <= 2 * ctx.target.l2_bytes and has_enough_tiles:
        ctx.launch("winograd", detail, flops, _in_blocks, tiles, panels, min(block, 4 * shape.rows))
        return

    before, after = _planes(ctx, dot.inputs, points, count, inputs), _planes(ctx, dot.sums, points, count, outputs)
    are_done = ctx.temporary(BOOL, (count,))
    ctx.launch("winograd in", detail, 0, _all_forward, tiles, before.move_axis(1, 0), are_done)
    multiply_packed(ctx, "winograd", Sink(after), before, panels, flops, varying=1)
    ctx.launch("winograd out", detail, 0, _all_backward, tiles, after.move_axis(1, 0), are_done)


def _tile_cycles(ctx: KernelContext, points: View) -> float:
    """One tile's transform as a step of its own, whose planes lie far from the core."""
    return ctx.nominal(dims.product(points.shape[1:])) / ctx.target.lanes * 3 * TRANSFORM_CYCLES


def _all_forward(ctx: KernelContext, k: Kernel, tiles: _Tiles, points: View, are_done: View) -> None:
    for (number,) in ctx.nest(k, are_done.shape, _tile_cycles(ctx, points)):
        k.pointer(are_done)[number] = tiles.forward(k, number, k.tensor(points)[number])


def _all_backward(ctx: KernelContext, k: Kernel, tiles: _Tiles, points: View, are_done: View) -> None:
    for (number,) in ctx.nest(k, are_done.shape, _tile_cycles(ctx, points)):
        with k.when(~k.pointer(are_done)[number]):
            tiles.backward(k, number, k.tensor(points)[number])


def _in_blocks(ctx: KernelContext, k: Kernel, tiles: _Tiles, panels: Panels, block: int) -> None:
    shape, count, points = panels.shape, dims.product(tiles.grid), tiles.points
    inputs, words, outputs, panel_count = dims.static_shape(
        (tiles.x.shape[-1], panels.depth, panels.columns, panels.count)
    )
    moving = (inputs + outputs) / k.lanes * TRANSFORM_CYCLES

    def cycles(length: int) -> float:
        fetching = words * outputs * panels.view.dtype.itemsize / NEAR_BYTES_PER_CYCLE
        return points * (panels.cycles(ctx, length) + fetching + length * moving)

    (each,) = ctx.split(cycles, Axis(count, 1 if isinstance(count, int) else shape.rows, block))
    block = each if isinstance(each, int) else block

    def planes(dtype: DType, channels: int) -> Strided:
        pitch = _plane_pitch(dtype, block, channels)
        return Strided(k.scratch(dtype, points * pitch), k.sizes((pitch, channels, 1)))

    before, after = planes(tiles.dot.inputs, inputs), planes(tiles.dot.sums, outputs)
    (part,) = k.tasks(dims.ceildiv(count, each))
    first, length = k.share(part, each, count)
    are_done = k.scratch(BOOL, block)
    for number in k.loop(length):
        are_done[number] = tiles.forward(k, first + number, Strided(before[0, number].base, (before.strides[0], 1)))
    pace = tile.prefetch_pace(k, shape.columns * panels.view.dtype.itemsize, (length + shape.rows - 1) // shape.rows)
    for point in k.loop(points):
        for number, rows in tile.row_tiles(k, length, shape.rows):
            for panel, spans in tile.column_panels(k, shape, outputs, 0, panel_count):
                ahead = Prefetch(panels.start(k, [point + 1], panel).of(U8) + number * pace * words, pace)
                addresses = [before[point, row].base for row in rows]
                sums = panels.sums(k, addresses, Depth(inputs), [point], [panel], len(spans), ahead)
                tile.store_tile(k, sums, spans, [after[point, row] for row in rows])
    for number in k.loop(length):
        with k.when(~are_done[number]):
            tiles.backward(k, first + number, Strided(after[0, number].base, (after.strides[0], 1)))


@dataclass(frozen=True)
class _Tiles:
    window: Window
    transforms: tuple[Transform, ...]
    x: View
    sink: Sink
    # What stands for 0 among the inputs.
    zero: int
    dot: Dot
    # Integers need none.
    direct: DirectConv | None
    # Whether the image overflows the second-level cache.
    is_far: bool

    @property
    def grid(self) -> tuple[Dim, ...]:
        batch, *size, _ = self.sink.shape
        return (batch, *(dims.ceildiv(n, t.outputs) for n, t in zip(size, self.transforms, strict=True)))

    @property
    def points(self) -> int:
        return math.prod(transform.size for transform in self.transforms)

    def forward(self, k: Kernel, number: Index, into: Strided) -> Val:
        """Write one tile's points as [point, channel]. Say whether it was wild, and its outputs are written too."""
        x, sizes = self.x, [transform.size for transform in self.transforms]
        batch, *corner = self._corner(k, number)
        # The last tiles reach past the padding, and must find zeros there too.
        pads = tuple((before, after + size) for (before, after), size in zip(self.window.pads, sizes, strict=True))
        image, source = Image(k, replace(self.window, pads=pads), x, self.zero), k.tensor(x)[batch]
        starts, is_inside = [], k.constant(True, BOOL)
        for axis, (first, size) in enumerate(zip(corner, sizes, strict=True)):
            start, stop = k.sizes(image.own(axis))
            starts.append(first - start)
            is_inside &= (first >= start) & (first + size <= stop)
        # A tile on the border is staged with the image's own pixel pitch, so that one transform serves both.
        pixel = dims.static(x.strides[-2]) or dims.static(x.shape[-1])
        pitches = [pixel * math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        staged = Strided(k.scratch(x.dtype, pitches[0] * sizes[0]), (*pitches, 1))
        with k.when(~is_inside):
            image.stage(source, corner, sizes, x, staged)
        outer = [k.select(is_inside, own, pitch) for own, pitch in zip(source.strides, pitches[:-1], strict=False)]
        cells = Strided(staged.base.unless(is_inside, source[starts].base), (*outer, pixel, 1))
        rows = {index: cells[index] for index in np.ndindex(*sizes[:-1])}
        energy = Energy(k, self.direct) if self.direct else None
        # The rows of a tile are too many streams for the processor to see what the next tile will add to them.
        following = [source[*map(operator.add, starts, index), starts[-1] + sizes[-1]].base for index in rows]
        added = self.transforms[-1].outputs
        for span in k.spans(k.size(x.shape[-1]), lanes=k.target.lanes_of(self.dot.inputs)):
            lines = range(0, added * span.lanes, CACHE_LINE // x.dtype.itemsize) if self.is_far else ()
            for row, line in itertools.product(following, lines):
                (row + span.start * added + line).prefetch()

            def load(index: tuple[int, ...]) -> Val:
                cell = rows[index[:-1]][index[-1]].load(span).to(self.dot.inputs)
                if energy:
                    energy.include(cell)
                return cell - self.zero if self.zero else cell

            steps = [transform.forward for transform in self.transforms]
            _separably(
                steps,
                sizes,
                load,
                lambda i, v: into[int(np.ravel_multi_index(i, sizes))].store(span, v),
            )
            if energy:
                energy.close(span)
        if not energy or not self.direct:
            return k.constant(False, BOOL)
        counts = [
            k.minimum(k.size(length) - first, transform.outputs)
            for length, first, transform in zip(self.sink.shape[1:], corner, self.transforms, strict=False)
        ]
        is_wild = energy.is_wild([cells[probe] for probe in self._probes(k, image, corner, counts)], self.points)
        with k.when(is_wild):
            self.direct.convolve(k, cells, counts, self.sink.open(k)[batch], corner)
        return is_wild

    def _probes(
        self, k: Kernel, image: Image, corner: Sequence[Index], counts: Sequence[Index]
    ) -> Iterable[tuple[Index, ...]]:
        """A few cells of a tile, of which every output's window holds one. They keep out of the padding if they can."""
        axes = []
        for axis, (first, count, t) in enumerate(zip(corner, counts, self.transforms, strict=True)):
            last = k.maximum(k.size(image.present(axis)[1]) - first, count) - 1
            axes.append([k.minimum(place, last) for place in range(t.taps - 1, t.size, t.taps)])
        return itertools.product(*axes)

    def backward(self, k: Kernel, number: Index, products: Strided) -> None:
        sizes, shape = [transform.size for transform in self.transforms], self.sink.shape
        batch, *corner = self._corner(k, number)
        writer = self.sink.open(k)[batch]

        def exists(offsets: Sequence[int]) -> Flag:
            inside: Flag = True
            for first, offset, length, transform in zip(corner, offsets, shape[1:], self.transforms, strict=False):
                remainder = length % transform.outputs
                if offset and not (isinstance(remainder, int) and (not remainder or offset < remainder)):
                    inside = inside & (first + offset < k.size(length))
            return inside

        for span in k.spans(k.size(shape[-1])):
            # A long formula takes the outputs that always exist together, at the end.
            waiting: list[Result] = []

            def store(offsets: tuple[int, ...], value: Val) -> None:
                value, is_there = _unscaled(value, _scale(self.transforms)), exists(offsets)
                to = writer[[first + offset for first, offset in zip(corner, offsets, strict=True)]]
                if is_there is True and is_long(self.sink.formula):
                    waiting.append((to, span, value))
                    return
                for _ in k.provided(is_there):
                    to.store(span, value)

            steps = [transform.backward for transform in self.transforms]
            _separably(steps, sizes, lambda i: products[int(np.ravel_multi_index(i, sizes))].load(span), store)
            store_all(waiting, 1)

    def _corner(self, k: Kernel, number: Index) -> list[Index]:
        batch, *cell = k.unravel(number, k.sizes(self.grid))
        return [batch, *(index * transform.outputs for index, transform in zip(cell, self.transforms, strict=True))]


def _separably(
    steps: Sequence[Callable[[Sequence[Val]], list[Val]]],
    sizes: Sequence[int],
    load: Callable[[tuple[int, ...]], Val],
    store: Callable[[tuple[int, ...], Val], None],
) -> None:
    """Transform along each axis in turn. Vectors are loaded late and stored early, to spare registers."""
    vectors: dict[tuple[int, ...], Val] = {}
    lengths = list(sizes)
    for axis in reversed(range(len(sizes))):
        source, vectors = vectors.__getitem__ if vectors else load, {}
        for others in np.ndindex(*lengths[:axis], *lengths[axis + 1 :]):
            results = steps[axis]([source((*others[:axis], i, *others[axis:])) for i in range(sizes[axis])])
            for i, result in enumerate(results):
                (vectors.__setitem__ if axis else store)((*others[:axis], i, *others[axis:]), result)
        lengths[axis] = len(results)


def _plane_pitch(dtype: DType, rows: Dim, channels: int) -> Dim:
    """The stride between points: an odd number of cache lines, so that they fall into different sets."""
    line = CACHE_LINE // dtype.itemsize
    return dims.ceildiv(rows * channels, 2 * line) * 2 * line + line


def _planes(ctx: KernelContext, dtype: DType, points: int, rows: Dim, channels: int) -> View:
    planes = ctx.temporary(dtype, (points, _plane_pitch(dtype, rows, channels)))
    return planes.narrow(1, 0, rows * channels).split_axis(1, rows, channels)


def _filters(weights: Array, transforms: Sequence[Transform], width: int) -> Array:
    """[outputs, *kernel, inputs] as [point, panel, inputs, tile columns]."""
    outputs, *_, inputs = weights.shape
    matrix: Array = np.ones((1, 1))
    for transform in transforms:
        matrix = np.kron(matrix, transform.filter_matrix())
    taps = packed_array(weights.reshape(outputs, -1, inputs).transpose(1, 2, 0), width)
    packed: Array = np.einsum("pt,t...->p...", matrix.astype(F32), taps.astype(F32, copy=False))
    return packed
