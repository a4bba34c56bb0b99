"""Where a kernel's results go: through the fused formula, and into the output."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.lanes import joined, parted
from lissom.ir.dims import Shape
from lissom.kernels.core import arithmetic
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.view import View, collapse
from lissom.ops.fused import Formula

# The vectors that go through a long formula together.
ABREAST = 4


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

    @property
    def packs(self) -> bool:
        """Whether a short formula ends in narrow integers."""
        is_narrow = self.out.base.dtype.kind in "iu" and self.out.base.dtype.itemsize < 4
        return is_narrow and bool(self.formula.terms) and not arithmetic.is_long(self.formula)

    def store(self, span: Span, *result: Val) -> None:
        self.out.store(span, arithmetic.compute(self.k, self.formula, self.arguments(span, *result)))

    def arguments(self, span: Span, *result: Val) -> list[Val]:
        return [*result, *(operand.load(span) for operand in self.operands)]


Destination: TypeAlias = Writer | Strided | Pointer
Result: TypeAlias = tuple[Destination, Span, Val]


def store_all(results: Sequence[Result]) -> None:
    """Store a tile of vectors.

    A long formula is bound by its latency unless several vectors go through it abreast, and LLVM only allows that
    where registers are free. So the tile waits in memory.
    """
    written = [(to, span, vector) for to, span, vector in results if isinstance(to, Writer)]
    if len(written) < ABREAST or not arithmetic.is_long(written[0][0].formula):
        for to, span, vector in results:
            to.store(span, vector)
        return
    writer, span, vector = written[0]
    k, lanes = writer.k, span.lanes
    parked = k.scratch(vector.dtype, len(written) * lanes)
    for number, (_, _, vector) in enumerate(written):
        parked.store(Span.whole(number * lanes, lanes), vector)
    done = 0
    while done < len(written):
        k.barrier()
        group = list(enumerate(written))[done : done + min(ABREAST, 1 << (len(written) - done).bit_length() - 1)]
        arguments = [to.arguments(span, parked.vector(number * lanes, lanes)) for number, (to, span, _) in group]
        wide = arithmetic.compute(k, writer.formula, [joined(parts) for parts in zip(*arguments, strict=True)])
        for (_, (to, span, _)), part in zip(group, parted(wide, len(group)), strict=True):
            to.out.store(span, part)
        done += len(group)
