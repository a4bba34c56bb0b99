"""Where a kernel's results go: through the fused formula, and into the output."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.lanes import joined, parted
from lissom.ir.dims import Shape
from lissom.ir.dtypes import I64
from lissom.kernels.core import arithmetic
from lissom.kernels.core.kernel import Kernel, ShortRows, Strided
from lissom.kernels.core.view import View, collapse
from lissom.ops.fused import Formula

# The vectors that go through a long formula together.
ABREAST = 4
# A tile that takes no more than this share of the registers leaves enough of them for that.
SMALL_TILE = 1 / 2


@dataclass(frozen=True)
class Sink:
    """The formula takes the kernel's result and then `operands`, which are broadcast to the output's shape."""

    out: View
    operands: tuple[View, ...] = ()
    formula: Formula = Formula()  # noqa: RUF009

    @property
    def shape(self) -> Shape:
        return self.out.shape

    @property
    def views(self) -> tuple[View, ...]:
        return (self.out, *self.operands)

    @property
    def cycles(self) -> float:
        """A rough cost for each vector."""
        return 2 * len(self.views) + arithmetic.cycles(self.formula)

    def map(self, rearrange: Callable[[View], View]) -> Sink:
        return Sink(rearrange(self.out), tuple(map(rearrange, self.operands)), self.formula)

    def collapse(self, *others: View, start: int = 0, stop: int | None = None) -> tuple[Sink, list[View]]:
        """Merge axes as far as this sink and the other views all allow."""
        out, *rest = collapse([*self.views, *others], start, stop)
        return Sink(out, tuple(rest[: len(self.operands)]), self.formula), rest[len(self.operands) :]

    def describe(self, detail: str) -> str:
        return f"{detail} then {self.formula}".lstrip() if self.formula.terms else detail

    def open(self, k: Kernel) -> Writer:
        return Writer(k, self.formula, k.tensor(self.out), tuple(map(k.tensor, self.operands)))


@dataclass(frozen=True, eq=False)
class Writer:
    """A sink, inside a kernel."""

    k: Kernel
    formula: Formula
    out: Strided
    operands: tuple[Strided, ...]

    def __getitem__(self, indices: Index | Sequence[Index]) -> Writer:
        return Writer(self.k, self.formula, self.out[indices], tuple(operand[indices] for operand in self.operands))

    def from_row(self, first: Index) -> Writer:
        return Writer(self.k, self.formula, self.out.from_row(first), tuple(x.from_row(first) for x in self.operands))

    @property
    def packs(self) -> bool:
        """Whether a short formula ends in narrow integers."""
        is_narrow = self.out.base.dtype.kind in "iu" and self.out.base.dtype.itemsize < 4
        return is_narrow and bool(self.formula.terms) and not arithmetic.is_long(self.formula)

    def store(self, span: Span, *result: Val) -> None:
        self.out.store(span, arithmetic.compute(self.k, self.formula, self.arguments(span, *result)))

    def store_rows(self, block: ShortRows, *result: Val) -> None:
        arguments = [*result, *(operand.load_rows(block) for operand in self.operands)]
        self.out.store_rows(block, arithmetic.compute(self.k, self.formula, arguments))

    def arguments(self, span: Span, *result: Val) -> list[Val]:
        return [*result, *(operand.load(span) for operand in self.operands)]


Destination: TypeAlias = Writer | Strided | Pointer
Result: TypeAlias = tuple[Destination, Span, Val]


def store_all(results: Sequence[Result], per_row: int = 0) -> None:
    """Store a tile of vectors. `per_row` says that they come in rows of so many, each with the same spans.

    A long formula is bound by its latency unless several vectors go through it abreast, and LLVM only allows that
    where registers are free. So all but a small tile waits in memory.
    """
    places = [(to, span) for to, span, _ in results if isinstance(to, Writer)]
    if len(places) < ABREAST or not arithmetic.is_long(places[0][0].formula):
        for to, span, vector in results:
            to.store(span, vector)
        return
    k, lanes = places[0][0].k, places[0][1].lanes
    # Equal rows share one copy of the formula, which would otherwise be most of the code to compile.
    each = math.lcm(per_row, ABREAST)
    looped = len(places) // each * each if per_row and len(places) >= 2 * each else 0
    if not looped and len(places) <= SMALL_TILE * k.target.registers:
        _store_abreast(places, lambda number: results[number][2])
        return
    parked = k.scratch(results[0][2].dtype, len(places) * lanes)
    for number, (_, _, vector) in enumerate(results):
        parked.store(Span.whole(number * lanes, lanes), vector)

    def parked_from(first: Index) -> Callable[[int], Val]:
        return lambda number: parked.vector((first + number) * lanes, lanes)

    if looped:
        writer_of = _tabulated([to for to, _ in places[:looped:per_row]])
        for turn in k.loop(looped // each):
            rows = [writer_of(turn * (each // per_row) + row) for row in range(each // per_row)]
            _store_abreast([(to, span) for to in rows for _, span in places[:per_row]], parked_from(turn * each))
    _store_abreast(places[looped:], parked_from(looped))


def _store_abreast(places: Sequence[tuple[Writer, Span]], result: Callable[[int], Val]) -> None:
    done = 0
    while done < len(places):
        k = places[done][0].k
        k.barrier()
        group = places[done : done + min(ABREAST, 1 << (len(places) - done).bit_length() - 1)]
        arguments = [to.arguments(span, result(number)) for number, (to, span) in enumerate(group, done)]
        wide = arithmetic.compute(k, group[0][0].formula, [joined(parts) for parts in zip(*arguments, strict=True)])
        for (to, span), part in zip(group, parted(wide, len(group)), strict=True):
            to.out.store(span, part)
        done += len(group)


def _tabulated(rows: Sequence[Writer]) -> Callable[[Index], Writer]:
    """Put the addresses in which the rows differ on the stack, and give a function that picks a row at run time."""
    first, k = rows[0], rows[0].k
    tables: list[Pointer | None] = []
    for column in zip(*((row.out, *row.operands) for row in rows), strict=True):
        table = None
        if len({x.base.ref for x in column}) > 1:
            table = k.local(I64, len(rows))
            for number, x in enumerate(column):
                (table + number).point_to(x.base)
        tables.append(table)

    def writer_of(row: Index) -> Writer:
        out, *operands = (
            Strided((table + row).follow(x.base.dtype), x.strides) if table else x
            for x, table in zip((first.out, *first.operands), tables, strict=True)
        )
        return Writer(k, first.formula, out, tuple(operands))

    return writer_of
