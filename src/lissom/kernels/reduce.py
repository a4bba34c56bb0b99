"""Reductions, softmax and normalisation: kernels that sweep along some axes for each index of the others."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from lissom.codegen import Index, Span, Val, maths
from lissom.codegen.lanes import across
from lissom.codegen.maths import float64
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import F32, F64, I64, U64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink, Writer
from lissom.kernels.core.view import View, dense_strides
from lissom.ops import Norm, Reduce, Softmax

Combine = Callable[[Val, Val], Val]
Cell = tuple[tuple[Index, ...], Span]
Term = Callable[[Sequence[Index], Span], Val]
# Enough independent sums to hide the latency of an addition.
MOST_VECTORS = 4
# A longer reduction goes in two steps, which shares it between threads and keeps its rounding error small.
LONGEST_RUN = 512
# A vector that the step before has written is seldom in the nearest cache.
FETCH_CYCLES = 3


@dataclass(frozen=True, eq=False)
class Sweep:
    """The cells that one result depends on. Vectors lie along the sweep or, given `columns`, across a few sweeps."""

    k: Kernel
    shape: Shape
    lanes: int
    columns: Span | None
    source: Strided
    out: Writer

    def cells(self) -> Iterator[Cell]:
        *outer, length = self.k.sizes(self.shape)
        for row in self.k.grid(outer):
            yield from self._run(row, 0, length)

    def fold(self, combine: Combine, neutral: float, term: Term) -> Val:
        if combine is operator.add and self.source.base.dtype == F32:
            total = self._sum(term)
        else:
            total = self._fold_lanes(self.cells(), combine, neutral, term)
        return total if self.columns else across(total, combine)

    def load(self, indices: Sequence[Index], span: Span) -> Val:
        return self.source[indices].load(span)

    def first(self) -> Val:
        """The first cell, or 0 if there is none."""
        k, cell = self.k, self.source[[0] * (len(self.shape) - (not self.columns))]
        value = k.variable(k.constant(0, cell.base.dtype, self.lanes if self.columns else None))
        for _ in k.provided(k.size(dims.product(self.shape)) > 0):
            value.value = cell.load(self.columns) if self.columns else cell.base[0]
        return value.value

    def mean(self, term: Term) -> Val:
        total = self.fold(operator.add, 0, term)
        return total / self.k.lift(self.k.size(dims.product(self.shape))).to(total.dtype)

    def store_one(self, result: Val) -> None:
        """Write a result that has no extent along the sweep."""
        self.out[[0] * (len(self.shape) - (not self.columns))].store(self.columns or Span.whole(0, 1), result)

    def _run(self, row: tuple[Index, ...], start: Index, stop: Index) -> Iterator[Cell]:
        if self.columns:
            yield from (((*row, index), self.columns) for index in self.k.loop(stop, start))
        else:
            yield from ((row, span) for span in self.k.spans(stop, start, self.lanes))

    def _fold_lanes(self, cells: Iterable[Cell], combine: Combine, neutral: float, term: Term) -> Val:
        total = self.k.variable(self.k.constant(neutral, self.source.base.dtype, self.lanes))
        for indices, span in cells:
            value = term(indices, span)
            total.value = combine(value if self.columns else span.keep(value, neutral), total.value)
        return total.value

    def _sum(self, term: Term) -> Val:
        """A long float32 sum would drift, so it is taken in runs, and those are added up in float64."""
        k, most = self.k, LONGEST_RUN * (1 if self.columns else self.lanes)
        if dims.at_least(most, dims.product(self.shape)):
            return self._fold_lanes(self.cells(), operator.add, 0, term)
        *outer, length = k.sizes(self.shape)
        total = k.variable(k.constant(0, F64, self.lanes))
        for row in k.grid(outer):
            for start in k.loop(length, step=most):
                run = self._run(row, start, k.minimum(start + most, length))
                subtotal = self._fold_lanes(run, operator.add, 0, term)
                total.value += subtotal.to(F64)
        return total.value.to(F32)


def sweeps(ctx: KernelContext, name: str, sink: Sink, x: View, axes: Sequence[int], passes: float) -> Iterator[Sweep]:
    """Write a kernel whose body handles one sweep, at a cost of `passes` cycles for each vector."""
    detail = sink.describe(f"{dims.show(x.shape)} over {dims.show(axes)}")
    whole, sink = x.size, sink.map(lambda view: view.expand(x.shape))
    inner = next((axis for axis in reversed(range(x.rank)) if x.strides[axis] == 1), x.rank - 1)
    # Along a very short sweep most lanes would idle, so vectors are picked together across many.
    is_short = passes > 1 and x.rank > 1 and [*axes] == [inner] == [x.rank - 1] and _is_short(ctx, *x.shape[-2:])
    inner -= is_short
    swept = sorted(axes, key=lambda axis: axis == inner)
    kept = [axis for axis in range(x.rank) if axis not in axes and axis != inner]
    perm = (*kept, *swept, *([inner] if inner not in axes else []))
    sink, (x,) = sink.map(lambda view: view.transpose(perm)).collapse(x.transpose(perm), stop=len(kept))
    outer = x.rank - len(perm) + len(kept)
    sink, (x,) = sink.collapse(x, start=outer, stop=outer + len(swept))

    length, native = x.shape[-1], min(ctx.target.lanes_of(x.dtype), ctx.target.lanes)
    lanes = native * (math.gcd(math.ceil(length / native), MOST_VECTORS) if isinstance(length, int) else 2)
    lanes = native if is_short else lanes
    shape = x.shape[outer:] if inner in axes else x.shape[outer:-1]
    cycles = ctx.nominal(dims.product(shape)) * (passes + FETCH_CYCLES) / native
    with ctx.kernel(name, detail, whole * round(passes)) as k:
        source, out = k.tensor(x), sink.open(k)
        if inner in axes:
            for indices in ctx.nest(k, x.shape[:outer], cycles + 20):
                yield Sweep(k, shape, lanes, None, source[indices], out[indices])
            return
        for *position, part in ctx.nest(k, (*x.shape[:outer], dims.ceildiv(length, lanes)), cycles * lanes):
            whole_parts = k.size(length // lanes)
            for _ in k.provided(length % lanes == 0 or (length // lanes != 0 and part < whole_parts)):
                yield Sweep(k, shape, lanes, Span.whole(part * lanes, lanes), source[position], out[position])
            for _ in k.provided(length % lanes != 0 and part >= whole_parts):
                tail = Span(whole_parts * lanes, k.size(length % lanes), lanes)
                yield Sweep(k, shape, lanes, tail, source[position], out[position])


def _is_short(ctx: KernelContext, rows: Dim, length: Dim) -> bool:
    are_many = not isinstance(rows, int) or rows >= ctx.target.lanes
    return are_many and isinstance(length, int) and 0 < 2 * length <= min(ctx.target.lanes, 12)


def reduce(ctx: KernelContext, op: Reduce, sink: Sink, x: View) -> None:
    lowest, highest = dtypes.limits(x.dtype)
    combine, neutral = {
        "sum": (operator.add, 0),
        "mean": (operator.add, 0),
        "prod": (operator.mul, 1),
        "min": (maths.minimum, highest),
        "max": (maths.maximum, lowest),
    }[op.kind]
    count = dims.product(x.shape[axis] for axis in op.axes)
    axes = [axis for axis in op.axes if x.shape[axis] != 1]
    if len(axes) > 1 and ctx.nominal(count) > LONGEST_RUN:
        partial = ctx.temporary(x.dtype, [1 if axis in axes[1:] else length for axis, length in enumerate(x.shape)])
        for sweep in sweeps(ctx, f"reduce {op.kind}", Sink(partial), x, axes[1:], 1):
            sweep.store_one(sweep.fold(combine, neutral, sweep.load))
        x = partial
    for sweep in sweeps(ctx, f"reduce {op.kind}", sink, x, op.axes, 1):
        total = sweep.fold(combine, neutral, sweep.load)
        sweep.store_one(total / sweep.k.lift(sweep.k.size(count)).to(x.dtype) if op.kind == "mean" else total)


def integer_mean(ctx: KernelContext, op: Reduce, sink: Sink, x: View) -> None:
    """Summed in 64 bits, and rounded towards zero."""
    wide = I64 if x.dtype.kind == "i" else U64
    for sweep in sweeps(ctx, "reduce mean", sink, x, op.axes, 2):
        k = sweep.k
        sums = k.variable(k.constant(0, wide, sweep.lanes))
        for indices, span in sweep.cells():
            sums.value += span.keep(sweep.load(indices, span).to(wide), 0)
        total = sums.value if sweep.columns else across(sums.value, operator.add)
        count = k.lift(k.maximum(k.size(dims.product(sweep.shape)), 1))
        sweep.store_one((total.to(F64) / count.to(F64)).to(x.dtype))


def softmax(ctx: KernelContext, op: Softmax, sink: Sink, x: View) -> None:
    for sweep in sweeps(ctx, "softmax", sink, x, [op.axis], 10):
        (_log_softmax if op.log else _softmax)(sweep)


def norm(ctx: KernelContext, op: Norm, sink: Sink, x: View) -> None:
    for sweep in sweeps(ctx, "norm", sink, x, op.axes, 4):
        _norm(sweep, op)


def _exp(x: Val) -> Val:
    return maths.exp_normal(x) if x.dtype == F32 else float64.exp(x)


def _softmax(sweep: Sweep) -> None:
    k = sweep.k
    # A NaN that this misses comes back through the sum.
    peak = sweep.fold(maths.at_least, -math.inf, sweep.load)
    padded = (*sweep.shape, sweep.lanes) if sweep.columns else (sweep.shape[0] + sweep.lanes,)
    kept = Strided(k.scratch(peak.dtype, dims.product(padded)), k.sizes(dense_strides(padded)))

    def slot(span: Span) -> Span:
        return Span.whole(0 if sweep.columns else span.start, span.lanes)

    def exponential(indices: Sequence[Index], span: Span) -> Val:
        value = _exp(sweep.load(indices, span) - peak)
        kept[indices].store(slot(span), value)
        return value

    scale = 1.0 / sweep.fold(operator.add, 0, exponential)
    for indices, span in sweep.cells():
        sweep.out[indices].store(span, kept[indices].load(slot(span)) * scale)


def _log_softmax(sweep: Sweep) -> None:
    """The peak's own 1 is kept out of the sum, since a tiny log-probability would round to 0 beside it."""
    peak = sweep.fold(maths.at_least, -math.inf, sweep.load)

    def below_peak(indices: Sequence[Index], span: Span) -> Val:
        value = sweep.load(indices, span)
        return _exp(value - peak) * (value < peak).to(peak.dtype)

    peaks = sweep.fold(operator.add, 0, lambda indices, span: (sweep.load(indices, span) >= peak).to(peak.dtype))
    rest = sweep.fold(operator.add, 0, below_peak) + (peaks - 1.0)
    total = rest + 1.0
    shift = (maths if total.dtype == F32 else float64).log(total) + (rest - (total - 1.0)) / total
    for indices, span in sweep.cells():
        sweep.out[indices].store(span, sweep.load(indices, span) - peak - shift)


def _norm(sweep: Sweep, op: Norm) -> None:
    mean = _mean(sweep) if op.centred else None

    def deviation(indices: Sequence[Index], span: Span) -> Val:
        return sweep.load(indices, span) if mean is None else sweep.load(indices, span) - mean

    scale: float | Val = 1.0
    if op.scaled:
        variance = sweep.mean(lambda indices, span: (value := deviation(indices, span)) * value)
        scale = 1.0 / sweep.k.apply("sqrt", variance + op.epsilon)
    for indices, span in sweep.cells():
        sweep.out[indices].store(span, deviation(indices, span) * scale)


def _mean(sweep: Sweep) -> Val:
    """The mean, measured from the first cell if that is finite, so that a flat sweep's is exact."""
    first = sweep.first()
    origin = sweep.k.select(maths.magnitude(first) < math.inf, first, 0)
    return origin + sweep.mean(lambda indices, span: sweep.load(indices, span) - origin)
