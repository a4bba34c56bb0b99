"""Resizing: nearest, linear, or through a filter of any width.

With many channels, vectors run along them. With few, or none, they run along the row: the other axes are resized into
scratch, and each vector of outputs then picks its lanes from there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from lissom.codegen import Index, Pointer, Span, Target, Val, maths
from lissom.codegen.maths.quadrants import nearest_whole
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F32, F64, I32, I64, DType
from lissom.ir.types import replace_at
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink, store_all
from lissom.kernels.core.view import View, collapse
from lissom.kernels.pointwise import dense
from lissom.kernels.resize_taps import Reading, RowTaps, Table, Taps
from lissom.ops import Resize

# The code of a linear resize doubles with each axis that one pass takes.
MOST_AXES = 3
# The rows that share each load from the tables, and the vectors that share each turn of a loop over taps.
ABREAST = 4


def resize(ctx: KernelContext, op: Resize, sink: Sink, x: View, widened: DType | None = None) -> None:
    """`widened` is the dtype that the operand counts as, if not its own."""
    result, is_nearest = widened or x.dtype, op.kind == "nearest"
    working = _working_dtype(op, result)
    is_filter = not is_nearest and (op.kind == "cubic" or op.antialias or working != result)
    samplings = sorted(op.samplings, key=lambda sampling: sampling.axis)
    axes = [Taps(op, sampling, x.shape[sampling.axis], working, is_filter) for sampling in samplings]
    if 1 in x.strides and not x.has_dense_rows:
        x = dense(ctx, x)
    channels = _few_channels(ctx, axes[-1], sink) if axes else None
    together = len(axes) if is_nearest else MOST_AXES if not is_filter else 2 if channels else 1
    while len(axes) > together:
        sampling = axes[0].sampling
        between = ctx.temporary(working, replace_at(x.shape, sampling.axis, sampling.size))
        _along_channels(ctx, op, [axes.pop(0)], Sink(between), x, working)
        x = between
    if channels:
        _along_rows(ctx, op, axes, sink, x, result, channels)
    else:
        _along_channels(ctx, op, axes, sink, x, result)


def _working_dtype(op: Resize, dtype: DType) -> DType:
    if op.kind == "nearest":
        # Narrower lanes cannot be permuted on every target.
        return dtype if dtype.itemsize >= 4 else I32
    return F32 if dtype == F32 else F64


def _few_channels(ctx: KernelContext, last: Taps, sink: Sink) -> int | None:
    """The elements of a pixel, if vectors had better run along rows."""
    axis, lanes = last.sampling.axis, ctx.target.lanes_of(last.dtype)
    channels = dims.product(sink.shape[axis + 1 :])
    if not isinstance(channels, int) or channels > max(lanes * 3 // 4, 1):
        return None
    return channels if sink.collapse(start=axis)[0].out.rank == axis + 1 else None


def _along_channels(ctx: KernelContext, op: Resize, axes: Sequence[Taps], sink: Sink, x: View, result: DType) -> None:
    detail = sink.describe(f"{dims.show(x.shape)} -> {dims.show(sink.shape)}")
    tables = {taps.sampling.axis: taps.table(ctx) for taps in axes}
    sink, (x,) = sink.collapse(x, start=max(tables, default=-1) + 1)
    working = result if op.kind == "nearest" or not axes else axes[0].dtype
    lanes = 1 if sink.shape[-1] == 1 else min(ctx.target.lanes_of(working), ctx.target.lanes)
    reads = dims.product(taps.count for taps in axes)
    cycles = ctx.nominal(sink.shape[-1]) / lanes * (sink.cycles + ctx.nominal(reads)) + 8 * len(axes)
    with ctx.kernel(f"resize {op.kind}", detail, sink.out.size * 3 * (reads - 1)) as k:
        source, out = k.tensor(x), sink.open(k)
        for position in ctx.nest(k, sink.shape[:-1], cycles):
            readings = _readings(k, tables, position)
            for spans in _spans(k, k.size(sink.shape[-1]), lanes, axes):
                vectors = _interpolate(k, source, readings, partial(_load, spans, working))
                for span, vector in zip(spans, vectors, strict=True):
                    out[position].store(span, _converted(vector, result))


def _along_rows(
    ctx: KernelContext, op: Resize, axes: Sequence[Taps], sink: Sink, x: View, result: DType, channels: int
) -> None:
    detail, (*others, last) = sink.describe(f"{dims.show(x.shape)} -> {dims.show(sink.shape)}"), axes
    axis, lanes = last.sampling.axis, ctx.target.lanes_of(last.dtype)
    x = x if collapse([x], axis)[0].rank == axis + 1 else dense(ctx, x)
    sink, (x,) = sink.collapse(start=axis)[0], collapse([x], axis)
    if not others:
        sink, (x,) = sink.collapse(x, stop=axis)
    *outer, height, width = sink.shape
    abreast = min(height, ABREAST) if isinstance(height, int) else ABREAST
    groups = (*outer, dims.ceildiv(height, abreast))
    tables = {taps.sampling.axis: taps.table(ctx) for taps in others}
    row_taps = RowTaps(last, channels, lanes)
    # A table that would be read once is not worth its memory.
    row_taps = row_taps if dims.product(groups) == 1 else row_taps.tabulated(ctx)
    reads = dims.product(taps.count for taps in others)
    work = ctx.nominal(x.shape[-1] * (reads + 1) + width * last.count * row_taps.windows)
    with ctx.kernel(f"resize {op.kind}", detail, sink.out.size * 3 * (reads + last.count - 2)) as k:
        rows = _Rows(k, tables, row_taps, sink, x, result, abreast)
        most, windows = _most_windows(ctx.target, last), k.size(row_taps.windows)
        for *at, group in ctx.nest(k, groups, abreast * (work + ctx.nominal(width) * sink.cycles) / lanes):
            for _ in k.provided(last.is_filter or (most > 0 and windows <= most)):
                rows.stage(at, group * abreast)
            for _ in k.provided(most > 0 and windows <= 1):
                rows.permute(at, group * abreast, 1)
            for _ in k.provided(most > 0 and (windows > 1) & (windows <= most)):
                rows.permute(at, group * abreast, windows)
            for _ in k.provided(most == 0 or windows > most):
                rows.gather(at, group * abreast)


def _most_windows(target: Target, taps: Taps) -> int:
    """Lanes that span more vectors than this are cheaper to load one by one."""
    lanes = target.lanes_of(taps.dtype)
    if not target.can_permute:
        return 0
    return lanes if taps.is_filter else dims.static(taps.count) * min(lanes // 2, 2)


@dataclass
class _Rows:
    """The steps for a group of output rows, from `top` on the last axis but one, and `at` on those before it."""

    k: Kernel
    tables: Mapping[int, Table]
    row_taps: RowTaps
    sink: Sink
    x: View
    result: DType
    count: int

    def __post_init__(self) -> None:
        k, self.lanes, self.dtype = self.k, self.row_taps.lanes, self.row_taps.taps.dtype
        pitch = (dims.ceildiv(self.x.shape[-1], self.lanes) + self.row_taps.windows) * self.lanes
        self.staged = Strided(k.scratch(self.dtype, self.count * pitch), (k.size(pitch), 1))
        self.source, self.out = k.tensor(self.x), self.sink.open(k)

    def stage(self, at: Sequence[Index], top: Index) -> None:
        """Resize the other axes, into scratch."""
        k, others = self.k, [table.taps for table in self.tables.values()]
        for row in k.loop(self.count):
            readings = _readings(k, self.tables, self._position(at, top + row))
            for spans in _spans(k, k.size(self.x.shape[-1]), self.lanes, others):
                vectors = _interpolate(k, self.source, readings, partial(_load, spans, self.dtype))
                for span, vector in zip(spans, vectors, strict=True):
                    self.staged[row].store(Span.whole(span.start, self.lanes), vector)

    def permute(self, at: Sequence[Index], top: Index, windows: Index) -> None:
        k, out = self.k, self.sink.out
        rows = [self.staged[row].base for row in range(self.count)]
        writers = [self.out[self._position(at, top + row)] for row in range(self.count)]
        # The processor's own prefetcher loses track of several short rows that are written together.
        below = k.size(self.count * out.strides[-2])
        is_near = self.count > 1 and below * out.dtype.itemsize <= k.target.l2_bytes // 8
        ahead = k.select(is_near, below, 16 * self.lanes)
        for span in k.spans(k.size(out.shape[-1]), lanes=self.lanes):
            for to in writers:
                (to.out.base + span.start + ahead).prefetch(into_l1=True, write=True)
            vectors = self.row_taps.mix(k, span.start, partial(_permute, rows, windows))
            store_all([(to, span, _converted(v, self.result)) for to, v in zip(writers, vectors, strict=True)])

    def gather(self, at: Sequence[Index], top: Index) -> None:
        """Most of a row is not needed, so only a filter's has been staged."""
        k = self.k
        for row in k.loop(self.count):
            position = self._position(at, top + row)
            is_staged = self.row_taps.taps.is_filter
            source, readings = (
                (self.staged[row], []) if is_staged else (self.source, _readings(k, self.tables, position))
            )
            for span in k.spans(k.size(self.sink.shape[-1]), lanes=self.lanes):
                (vector,) = self.row_taps.mix(k, span.start, partial(self._gather_tap, source, readings))
                self.out[position].store(span, _converted(vector, self.result))

    def _gather_tap(
        self, source: Strided, readings: Sequence[Reading | Index], start: Val, picks: Pointer
    ) -> list[Val]:
        elements = [picks[lane].to(I64) for lane in range(self.lanes)]

        def load(row: Strided) -> list[Val]:
            first = Strided(row[start].base, row.strides)
            return [self.k.vector([first[element].base[0] for element in elements]).to(self.dtype)]

        return _interpolate(self.k, source, readings, load)

    def _position(self, at: Sequence[Index], row: Index) -> tuple[Index, ...]:
        """Past the last row, that one is done again."""
        height = self.sink.shape[-2]
        return (*at, row if height % self.count == 0 else self.k.minimum(row, self.k.size(height) - 1))


def _permute(rows: Sequence[Pointer], windows: Index, start: Val, picks: Pointer) -> list[Val]:
    k, lanes = start.k, start.k.target.lanes_of(rows[0].dtype)
    wanted = picks.vector(0, lanes)
    values = [k.variable(k.arch.permuted(row.vector(start, lanes), wanted)) for row in rows]
    for offset in k.loop(windows * lanes, lanes, lanes):
        is_here = wanted >= k.lift(offset).to(I32)
        for value, row in zip(values, rows, strict=True):
            value.value = k.select(is_here, k.arch.permuted(row.vector(start + offset, lanes), wanted), value.value)
    return [value.value for value in values]


def _readings(k: Kernel, tables: Mapping[int, Table], position: Sequence[Index]) -> list[Reading | Index]:
    return [tables[axis].at(k, index) if axis in tables else index for axis, index in enumerate(position)]


def _interpolate(
    k: Kernel, source: Strided, axes: Sequence[Reading | Index], load: Callable[[Strided], list[Val]]
) -> list[Val]:
    """Mix what `load` reads from each of the rows that these taps and indices lead to."""
    if not axes:
        return load(source)
    axis, *inner = axes
    if not isinstance(axis, Reading):
        return _interpolate(k, source[axis], inner, load)
    return axis.taps.mix(k, lambda tap: _interpolate(k, source[axis.cell(tap)], inner, load), axis.weight)


def _load(spans: Sequence[Span], dtype: DType, row: Strided) -> list[Val]:
    return [row.load(span).to(dtype) for span in spans]


def _spans(k: Kernel, length: Index, lanes: int, axes: Sequence[Taps]) -> Iterator[list[Span]]:
    """Cover a row. A filter's sum is a chain, so several vectors go through it abreast."""
    run = ABREAST * lanes
    done = length // run * run if any(taps.is_filter for taps in axes) else 0
    for start in k.loop(done, step=run):
        yield [Span.whole(start + offset, lanes) for offset in range(0, run, lanes)]
    yield from ([span] for span in k.spans(length, done, lanes))


def _converted(x: Val, dtype: DType) -> Val:
    """Round and saturate a mixture of integers. What was only widened is narrowed again."""
    if not x.is_float or dtype.kind == "f":
        return x.to(dtype)
    lowest, highest = dtypes.limits(dtype)
    return x.k.select(x >= highest, highest, nearest_whole(maths.at_least(x, lowest)).to(dtype))
