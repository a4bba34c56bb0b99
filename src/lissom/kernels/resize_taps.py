"""The cells that each output of a resize reads along one axis, and their weights."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace

from lissom.codegen import Index, Pointer, Span, Val, maths
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F64, I32, I64, DType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.view import View
from lissom.ops import Resize, Sampling

MOST_UNROLLED_TAPS = 4
_MOST_I32 = (1 << 31) - 1


@dataclass(frozen=True)
class Taps:
    op: Resize
    sampling: Sampling
    # Of the input.
    length: Dim
    # Of the weights, and of the values that they mix.
    dtype: DType
    # Whether weights come from a filter of any width. Otherwise there is one tap, or two to go between.
    is_filter: bool

    @property
    def count(self) -> Dim:
        if self.op.kind == "nearest":
            return 1
        radius = 1 if self.op.kind == "linear" else 2
        return 2 * (dims.ceildiv(radius * self._width, self._unit) if self.op.antialias else radius)

    @property
    def is_unrolled(self) -> bool:
        return isinstance(self.count, int) and self.count <= MOST_UNROLLED_TAPS

    def cells_between(self, outputs: int) -> Dim:
        """The most by which a tap's cell moves over so many outputs."""
        step = dims.maximum(self.sampling.step, -self.sampling.step)
        return dims.minimum(dims.ceildiv(outputs * step, self._unit), self.length - 1)

    def mix(self, k: Kernel, read: Callable[[Index], list[Val]], weight: Callable[[Index], Val]) -> list[Val]:
        """Weigh and add what each tap reads, for several vectors abreast."""
        firsts = read(0)
        if self.op.kind == "nearest":
            return firsts
        if not self.is_filter:
            second = weight(1)
            return [k.fma(high, second, low * (1.0 - second)) for low, high in zip(firsts, read(1), strict=True)]
        totals = [k.variable(k.constant(0, self.dtype, first.lanes)) for first in firsts]

        def add(values: list[Val], factor: Val) -> None:
            for total, value in zip(totals, values, strict=True):
                # A weight of 0 would let in a NaN from a cell that does not count.
                cell = k.select(k.splat(factor, value.lanes).differs(0), value, 0)
                # Integers are mixed in float64, and not fused, so that one halfway rounds alike on every target.
                total.value = total.value + cell * factor if self.dtype == F64 else k.fma(cell, factor, total.value)

        add(firsts, weight(0))
        for tap in range(1, dims.static(self.count)) if self.is_unrolled else k.loop(k.size(self.count), 1):
            add(read(tap), weight(tap))
        return [total.value for total in totals]

    def table(self, ctx: KernelContext) -> Table:
        lanes = ctx.target.lanes_of(I64)
        shape = (self.count, dims.ceildiv(self.sampling.size, lanes) * lanes)
        cells, weights = ctx.temporary(I64, shape), ctx.temporary(self.dtype, shape)
        with ctx.kernel("resize taps", str(self.sampling.size)) as k:
            moves = self.moves(k, k.iota(I64, lanes))
            for (vector,) in ctx.nest(k, (shape[1] // lanes,), 20 * ctx.nominal(self.count)):
                outputs = Span.whole(vector * lanes, lanes)
                row, pitch = k.pointer(weights) + outputs.start, k.size(shape[1])
                for tap, cell in self.work_out(k, outputs.start, moves, row, pitch):
                    k.tensor(cells)[tap].store(outputs, cell)
        return Table(self, cells, weights)

    def moves(self, k: Kernel, outputs: Val) -> tuple[Val, Val]:
        """How far a position moves over so many outputs: whole cells, and the rest. Vectors are slow to divide."""
        return _divmod(outputs * k.size(self.sampling.step), k.size(self._unit))

    def work_out(
        self, k: Kernel, output: Index, moves: tuple[Val, Val], weights: Pointer, pitch: Index
    ) -> Iterator[tuple[Index, Val]]:
        """Give each tap's cells for the outputs `moves` beyond this one, and store its weights, `pitch` apart."""
        step, offset, divisor, last = k.sizes((self.sampling.step, self.sampling.offset, self._unit, self.length - 1))
        floor, rest = map(operator.add, moves, _divmod(k.lift(output * step + offset), divisor))
        floor, rest = floor + (rest >= divisor).to(I64), k.select(rest >= divisor, rest - divisor, rest)
        lanes, count = floor.lanes or 1, k.size(self.count)

        def clamped(cell: Val) -> Val:
            return maths.at_most(maths.at_least(cell, 0), last)

        if not self.is_filter:
            yield 0, clamped(floor)
            if self.op.kind == "linear":
                # On a cell, both taps take half of it. A weight of 0 would let in a NaN from its neighbour.
                is_between = (rest > 0) & (floor >= 0) & (floor < last)
                fraction = self._real(rest, self.dtype) / k.lift(divisor).to(self.dtype)
                weights.store(Span.whole(pitch, lanes), k.select(is_between, fraction, 0.5))
                yield 1, clamped(floor) + is_between.to(I64)
            return
        fraction = self._real(rest, F64) / k.lift(divisor).to(F64)
        stretch = k.lift(k.size(self._width)).to(F64) / k.lift(divisor).to(F64)
        total = k.variable(k.constant(0, F64, lanes))
        for tap in k.loop(count):
            away = k.lift(tap + 1 - count // 2)
            cell, weight = floor + away, _filter(self.op, maths.magnitude(away.to(F64) - fraction) / stretch)
            if self.op.exclude_outside:
                weight = k.select((cell >= 0) & (cell <= last), weight, 0)
            weights.store(Span.whole(tap * pitch, lanes), weight.to(self.dtype))
            total.value += weight
            yield tap, clamped(cell)
        for tap in k.loop(count):
            span = Span.whole(tap * pitch, lanes)
            weights.store(span, weights.load(span) / total.value.to(self.dtype))

    @property
    def _unit(self) -> Dim:
        return dims.maximum(self.sampling.divisor, 1)

    @property
    def _width(self) -> Dim:
        return dims.maximum(self.sampling.step, self._unit) if self.op.antialias else self._unit

    def _real(self, rest: Val, dtype: DType) -> Val:
        """Few processors convert vectors of int64."""
        return (rest.to(I32) if dims.at_least(_MOST_I32, self._unit) else rest).to(dtype)


@dataclass(frozen=True)
class Table:
    """Taps as [tap, output], for an axis that vectors do not run along."""

    taps: Taps
    cells: View
    weights: View

    def at(self, k: Kernel, output: Index) -> Reading:
        cells, weights = (k.tensor(table.move_axis(0, 1))[output] for table in (self.cells, self.weights))

        def cell(tap: Index) -> Val:
            return cells[tap].base[0]

        def weight(tap: Index) -> Val:
            return weights[tap].base[0]

        return Reading(self.taps, self._hoisted(cell), self._hoisted(weight))

    def _hoisted(self, entry: Callable[[Index], Val]) -> Callable[[Index], Val]:
        """Read a few taps' entries now, and not in the loops that follow."""
        if not self.taps.is_unrolled:
            return entry
        known: dict[Index, Val] = {tap: entry(tap) for tap in range(dims.static(self.taps.count))}
        return known.__getitem__


@dataclass(frozen=True)
class Reading:
    """One output's taps, inside a kernel."""

    taps: Taps
    cell: Callable[[Index], Val]
    weight: Callable[[Index], Val]


@dataclass(frozen=True)
class RowTaps:
    """Taps for the elements of a flat row of pixels, a vector at a time.

    For each tap a vector has a start, before which no lane reads; each lane's pick, counted from there; and weights.
    """

    taps: Taps
    channels: int
    lanes: int
    # Those three as [vector, tap, ...]. Without them, each vector's are worked out when they are needed.
    tables: tuple[View, ...] = ()

    @property
    def windows(self) -> Dim:
        """The vectors of an input row that a vector's picks may span."""
        pixels = math.ceil((self.lanes - 1) / self.channels)
        return dims.ceildiv((self.taps.cells_between(pixels) + 1) * self.channels, self.lanes)

    def tabulated(self, ctx: KernelContext) -> RowTaps:
        vectors = dims.ceildiv(self.taps.sampling.size * self.channels, self.lanes)
        tables = tuple(ctx.temporary(dtype, (vectors, length)) for dtype, length in self._entry)
        with ctx.kernel("resize taps", str(self.taps.sampling.size)) as k:
            for (vector,) in ctx.nest(k, (vectors,), 40 * ctx.nominal(self.taps.count)):
                self._work_out(k, vector * self.lanes, *(k.tensor(table)[vector].base for table in tables))
        return replace(self, tables=tables)

    def mix(self, k: Kernel, first: Index, pick: Callable[[Val, Pointer], list[Val]]) -> list[Val]:
        """The vector of outputs from `first`, for each row that `pick(start, picks)` reads a tap from."""
        if self.tables:
            starts, picks, weights = (k.tensor(table)[first // self.lanes].base for table in self.tables)
        else:
            starts, picks, weights = (k.scratch(dtype, length) for dtype, length in self._entry)
            self._work_out(k, first, starts, picks, weights)
        lanes = self.lanes
        return self.taps.mix(
            k, lambda tap: pick(starts[tap], picks + tap * lanes), lambda tap: weights.vector(tap * lanes, lanes)
        )

    @property
    def _entry(self) -> list[tuple[DType, Dim]]:
        count = self.taps.count
        return [(I64, count), (I32, count * self.lanes), (self.taps.dtype, count * self.lanes)]

    def _work_out(self, k: Kernel, first: Index, starts: Pointer, picks: Pointer, weights: Pointer) -> None:
        channels, lanes = self.channels, self.lanes
        if not dims.at_least(_MOST_I32, reach := self.windows * lanes):
            complaint = "neighbouring outputs lie {} cells apart, and the limit is {}"
            k.require(k.lift(k.size(reach)) <= _MOST_I32, complaint, k.size(reach), _MOST_I32)
        # If each vector starts on a pixel, all have the same moves.
        is_aligned = lanes % channels == 0
        with k.prologue() if is_aligned else nullcontext():
            within = k.iota(I32, lanes) + k.lift(0 if is_aligned else first % channels).to(I32)
            moves, channel = self.taps.moves(k, (within // channels).to(I64)), within % channels
        for tap, cell in self.taps.work_out(k, first // channels, moves, weights, lanes):
            lowest = maths.at_most(cell.lane(0), cell.lane(lanes - 1))
            starts[tap] = lowest * channels
            picks.store(Span.whole(tap * lanes, lanes), (cell - lowest).to(I32) * channels + channel)


def _divmod(x: Val, divisor: Index) -> tuple[Val, Val]:
    """As Python's, for either sign of `x`."""
    sign = x >> 63
    quotient = ((x ^ sign) // divisor) ^ sign
    return quotient, x - quotient * divisor


def _filter(op: Resize, distance: Val) -> Val:
    if op.kind == "linear":
        return maths.at_least(1.0 - distance, 0)
    k, a = distance.k, op.cubic_coefficient
    near = (distance * (a + 2) - (a + 3)) * (distance * distance) + 1.0
    far = ((distance - 5.0) * distance + 8.0) * distance * a - 4 * a
    return k.select(distance < 1, near, k.select(distance < 2, far, 0))
