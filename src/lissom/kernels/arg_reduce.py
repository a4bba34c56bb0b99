"""The place of the extreme along an axis. The earliest of equals wins, and the first NaN beats everything."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.codegen import Index, Pointer, Span, Val, maths
from lissom.codegen.lanes import across, across_each, joined
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dtypes import I32, I64, U8
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops import ArgReduce

# Searches that go side by side, to hide their latency; and planes that are read at once.
ABREAST = 4
# A vector of at least this many lanes is worth laying along a line.
SHORT = 8
# From this length on, a line outweighs the work across lanes at its end.
LONG = 1 << 10
# Of one plane, in a run. The extremes so far stay in the first-level cache.
RUN_BYTES = 4096


def arg_reduce(ctx: KernelContext, op: ArgReduce, sink: Sink, x: View) -> None:
    name, detail = f"arg {op.kind}", sink.describe(f"{dims.show(x.shape)} along {op.axis}")
    x = x.reversed(op.axis) if op.last else x
    sink, (x,) = sink.map(lambda view: view.move_axis(op.axis, 0)).collapse(x.move_axis(op.axis, 0), start=1)
    # From here on the axes are [..., line, element], and the sink has only the lines.
    sink, x = sink.map(lambda view: view.drop_axis(0)), x.move_axis(0, -1)
    (lines, length), (gap, step) = x.shape[-2:], x.strides[-2:]
    are_many = not isinstance(lines, int) or lines >= SHORT
    if step == 1 and isinstance(length, int) and SHORT <= length < LONG and are_many:
        write = _in_squares
    elif step == 1 and ctx.nominal(length) >= SHORT:
        write = _along_lines
    elif gap == 1 and ctx.nominal(length) > 2 * ABREAST and ctx.nominal(lines) > ABREAST * ctx.target.lanes:
        write = _by_planes
    else:
        write = _across_lines
    ctx.launch(name, detail, x.size, write, op, sink, x)


class _Search:
    """The best element that each lane has been offered so far, and its place."""

    def __init__(self, op: ArgReduce, best: Val, place: Val) -> None:
        self.op, self.best, self.place = op, best.k.variable(best), best.k.variable(place)

    def offer(self, element: Val, place: Index) -> None:
        k, best = element.k, self.best.value
        wins = ~(element <= best if self.op.kind == "max" else element >= best)
        if element.is_float:
            wins &= best.equals(best)
        self.best.value = k.select(wins, element, best)
        self.place.value = k.select(wins, k.lift(place).to(self.place.like.dtype), self.place.value)

    def holds(self, extreme: Val) -> Val:
        """Which lanes have found their line's extreme."""
        return self.best.value.equals(extreme) | self.best.value.differs(self.best.value)


def _across_lines(ctx: KernelContext, k: Kernel, op: ArgReduce, sink: Sink, x: View) -> None:
    """Each lane has a line of its own. One line at a time, LLVM would branch on each comparison."""
    length, (gap, step) = x.shape[-1], x.strides[-2:]
    is_interleaved = step == 1 and isinstance(length, int) and gap == length
    lanes = _lanes(ctx, x) if gap == 1 or is_interleaved else 1 if x.shape[-2] == 1 else 4
    source, out = k.tensor(x.move_axis(-1, -2)), sink.open(k)
    for indices, spans in ctx.rows(k, sink.shape, 2 * ctx.nominal(length) + sink.cycles, lanes):
        for span in spans:
            line, zero = source[indices], _first_place(k, x, lanes)
            if is_interleaved and span.is_whole:
                first, *others = _deinterleaved(line, span, dims.static(length))
                search = _Search(op, first, zero)
                for number, element in enumerate(others, 1):
                    search.offer(element, number)
            else:
                search = _Search(op, line[0].load(span), zero)
                for place in k.loop(k.size(length), 1):
                    search.offer(line[place].load(span), place)
            out[indices].store(span, _result(k, op, search.place.value, x))


def _by_planes(ctx: KernelContext, k: Kernel, op: ArgReduce, sink: Sink, x: View) -> None:
    """As `_across_lines`, but through long runs of a few planes at a time, which is how memory comes fastest."""
    (*outer, lines, length), lanes, run = x.shape, _lanes(ctx, x), RUN_BYTES // x.dtype.itemsize
    source, out, zero = k.tensor(x.move_axis(-1, -2)), sink.open(k), _first_place(k, x, lanes)
    bests, places, last = k.scratch(x.dtype, run), k.scratch(zero.dtype, run), k.size(length) - 1
    cycles = 2 * ctx.nominal(dims.minimum(lines, run) * length) / lanes
    for *indices, part in ctx.nest(k, (*outer, dims.ceildiv(lines, run)), cycles):
        left, count = k.share(part, run, lines)
        planes = Strided(source[indices].base + left, source.strides[-2:])
        for span in k.spans_of_share(count, lines, lanes):
            bests.store(slot := Span.whole(span.start, lanes), planes[0].load(span))
            places.store(slot, zero)
        for top in k.loop(last + 1, 1, ABREAST):
            # A plane that is offered again never wins.
            numbers = [k.minimum(top + n, last) for n in range(ABREAST)]
            for span in k.spans_of_share(count, lines, lanes):
                search = _Search(op, bests.load(slot := Span.whole(span.start, lanes)), places.load(slot))
                for number in numbers:
                    (planes[number + ABREAST].base + span.start).prefetch()
                    search.offer(planes[number].load(span), number)
                bests.store(slot, search.best.value)
                places.store(slot, search.place.value)
        for span in k.spans_of_share(count, lines, lanes):
            out[indices].store(span.at(left + span.start), _result(k, op, places.vector(span.start, lanes), x))


def _in_squares(ctx: KernelContext, k: Kernel, op: ArgReduce, sink: Sink, x: View) -> None:
    """As `_along_lines`, for as many lines as lanes, which then share the work across lanes."""
    length, extreme_of = dims.static(x.shape[-1]), maths.maximum if op.kind == "max" else maths.minimum
    lanes = _lanes(ctx, x) if length >= _lanes(ctx, x) else SHORT
    source, out, iota = k.tensor(x), sink.open(k), k.iota(I32, lanes)

    def prefetch(line: Pointer, start: Index) -> None:
        """A few lines are read side by side, but memory comes fastest if it is asked for in order."""
        for offset in range(0, ABREAST * lanes * x.dtype.itemsize, CACHE_LINE):
            ((line + start * ABREAST).of(U8) + (2 * RUN_BYTES + offset)).prefetch()

    for indices, spans in ctx.rows(k, sink.shape, 2 * length + 40 + sink.cycles, lanes):
        for span in spans:
            lines = [source[*indices, span.start + k.minimum(lane, span.count - 1)].base for lane in range(lanes)]
            searches = [_Search(op, line.vector(0, lanes), k.constant(0, I32, lanes)) for line in lines]
            for first in range(0, lanes, ABREAST):
                prefetch(lines[first], 0)
                for start in k.loop(length, lanes, lanes):
                    prefetch(lines[first], start)
                    # The last vector overlaps the one before.
                    place = k.minimum(start, length - lanes)
                    for line, search in [*zip(lines, searches, strict=True)][first : first + ABREAST]:
                        search.offer(line.vector(place, lanes), place)
            extremes = across_each([search.best.value for search in searches], extreme_of)
            places = [
                k.select(search.holds(extremes.lane(lane)), search.place.value + iota, length)
                for lane, search in enumerate(searches)
            ]
            out[indices].store(span, across_each(places, maths.minimum).to(I64))


def _along_lines(ctx: KernelContext, k: Kernel, op: ArgReduce, sink: Sink, x: View) -> None:
    """Each lane finds the extreme among its own elements of a dense line, and the earliest of the best wins."""
    length, lanes = k.size(x.shape[-1]), _lanes(ctx, x) * (2 if ctx.nominal(x.shape[-1]) >= LONG else 1)
    for *indices, number in ctx.nest(k, sink.shape, 2 * ctx.nominal(x.shape[-1]) / _lanes(ctx, x) + 30):
        line = k.tensor(x)[*indices, number]
        # Until a lane finds better, it stands for the first element. Places count in vectors.
        search = _Search(op, k.splat(line.base[0], lanes), k.constant(-1, I32, lanes))
        for span in k.spans(length, lanes=lanes):
            search.offer(span.keep(line.load(span), search.best.value), span.start // lanes)
        extreme = across(search.best.value, maths.maximum if op.kind == "max" else maths.minimum)
        places = k.select(search.holds(extreme), search.place.value.to(I64) * lanes + k.iota(I64, lanes), length)
        sink.open(k)[indices].store(Span.whole(number, 1), k.lift(k.maximum(across(places, maths.minimum), 0)))


def _lanes(ctx: KernelContext, x: View) -> int:
    return min(ctx.target.lanes_of(x.dtype), ctx.target.lanes)


def _first_place(k: Kernel, x: View, lanes: int) -> Val:
    """Zeros that are wide enough for any place."""
    return k.constant(0, I32 if dims.at_least(2**31, x.shape[-1]) else I64, lanes)


def _result(k: Kernel, op: ArgReduce, place: Val, x: View) -> Val:
    return k.size(x.shape[-1]) - 1 - place.to(I64) if op.last else place.to(I64)


def _deinterleaved(lines: Strided, span: Span, length: int) -> Sequence[Val]:
    """A vector for each place of some short lines that lie end to end."""
    starts = (span.start * length + min(n, length - 1) * span.lanes for n in range(1 << (length - 1).bit_length()))
    elements = joined([lines.base.vector(start, span.lanes) for start in starts])
    return [elements.shuffle(list(range(place, length * span.lanes, length))) for place in range(length)]
