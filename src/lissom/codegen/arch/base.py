"""What kernels ask of an architecture, with the answers that plain LLVM instructions give."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from lissom.codegen import maths
from lissom.codegen.arch import dots
from lissom.codegen.arch.dots import BlockDot, Dot
from lissom.codegen.lanes import joined, parted, reinterpreted
from lissom.codegen.memory import Span
from lissom.codegen.values import Val
from lissom.ir.dtypes import I8, I32, I64, U8, U64, Array, DType

if TYPE_CHECKING:
    from lissom.codegen.emitter import Emitter

# The bytes that one shuffle picks from.
ROW = 16


class Architecture:
    """An architecture, as one processor has it."""

    # The first word of a triple, and a pattern for all the ways to write that.
    name: ClassVar[str]
    spellings: ClassVar[str]
    # LLVM's names for the least processor, and for some others that an error suggests.
    baseline: ClassVar[str]
    examples: ClassVar[str]
    # The features that all code uses, and those that it uses if they are there.
    required: ClassVar[Sequence[str]]
    optional: ClassVar[Sequence[str]] = ()
    # Those of them that LLVM must be told, whatever the processor.
    given: ClassVar[Sequence[str]] = ()
    # What follows the architecture in a triple, by the word that names the system. Some others crash LLVM.
    systems: ClassVar[Mapping[str, str]] = {
        "linux": "unknown-linux-gnu",
        "freebsd": "unknown-freebsd",
        "darwin": "apple-macosx11.0",
        # Objects are the same as for MSVC, except that there they would import `_fltused`.
        "windows": "pc-windows-gnu",
        "none": "unknown-none-elf",
    }
    # Where Linux reports the optional features: each one's bit, by entry of the auxiliary vector.
    hwcaps: ClassVar[Mapping[int, Mapping[str, int]]] = {}
    # The integer that is as wide as an address.
    index: ClassVar[DType] = I64
    # The 8-bit type in which dot products take activations.
    byte_type: ClassVar[DType] = I8
    # The bits of the floating-point control word that flush denormals to zero.
    flush_bits: ClassVar[int] = 0
    # How the names start of the routines that LLVM calls for arithmetic, if it calls any.
    library_calls: ClassVar[str] = ""
    # Whether the code is for another compiler, which picks the registers and the order of instructions anew.
    is_compiled_again: ClassVar[bool] = False
    # No memory that code uses lies below this address.
    lowest_address: ClassVar[int] = 0
    # The machine code of Windows' `__chkstk`, which touches each page of a new frame, and 128 bytes more.
    stack_probe: ClassVar[bytes] = b""

    vector_bytes = 16
    registers = 32
    # The multiply-adds that can start in one cycle: two on most cores of the last decade.
    pipes = 2
    # The second-level cache to assume, where it is not known.
    l2_bytes = 512 << 10
    # Features for LLVM that only steer its choice of instructions.
    tuning: Sequence[str] = ()
    # Whether there are instructions to round floats, to floats and to integers, and to convert float16. Without them
    # LLVM would call a library.
    rounds = rounds_to_integers = converts_float16 = True
    can_shuffle = True
    # Whether LLVM can be trusted to shift lanes of 8 and 16 bits to the right, each by its own amount.
    shifts_narrow_lanes = True
    # Whether there are masked loads and stores, and whether they cost no more than plain ones.
    has_masks = masks_freely = False
    # Whether a multiply-add takes a factor from any lane of a vector, at no cost.
    multiplies_by_lane = False
    # Whether a gather beats separate loads.
    has_fast_gathers = False
    # Whether a core reads main memory fastest in one run of addresses, and not in several at once.
    prefers_one_stream = False

    def __init__(self, cpu: str, features: frozenset[str]) -> None:
        self.cpu, self.features = cpu, features

    @classmethod
    def can_be(cls, cpu: str) -> bool:
        """Whether a name is fit to ask LLVM about."""
        return bool(re.fullmatch(r"[a-z0-9][a-z0-9._-]*", cpu)) and cpu != "help"

    @property
    def most_bytes(self) -> int:
        """The size of the largest block of memory. With 64 bits, a sum of many such blocks cannot overflow."""
        return min(np.iinfo(self.index).max, 1 << 50)

    # Threads

    def pause(self, k: Emitter) -> None:
        """Tell the core that this is a waiting loop."""

    def ticks(self, k: Emitter) -> Val:
        """A counter that advances at a steady rate, and takes a few nanoseconds to read. It is 0 if there is none."""
        return k.constant(0, U64)

    def float_mode(self, k: Emitter) -> Val:
        """This thread's floating-point control word."""
        return k.constant(0, I64)

    def set_float_mode(self, mode: Val) -> None:
        """Set this thread's floating-point control word."""

    # Exported objects

    def routines(self) -> Iterator[str]:
        """The definitions of functions that an exported object needs for itself."""
        return iter(())

    def reports(self, k: Emitter) -> Iterator[tuple[str, Val]]:
        """Emit code that asks the processor for its features, and give whether each is there."""
        return iter(())

    # Floats

    def rounded(self, intrinsic: str, x: Val) -> Val:
        """LLVM's floor, ceil, trunc or roundeven."""
        k = x.k
        if self.rounds:
            return k.apply(intrinsic, x)
        # From here on every float is whole, so adding it rounds the fraction away.
        size, whole = k.apply("fabs", x), 2.0 ** np.finfo(x.dtype).nmant
        nearest = k.apply("copysign", k.select(size < whole, size + whole - whole, size), x)
        if intrinsic == "floor":
            nearest = k.select(nearest > x, nearest - 1, nearest)
        elif intrinsic == "ceil":
            nearest = k.select(nearest < x, nearest + 1, nearest)
        elif intrinsic == "trunc":
            above = k.apply("fabs", nearest)
            nearest = k.select(above > size, above - 1, above)
        return k.apply("copysign", nearest, x)

    def nearest(self, x: Val) -> Val:
        """The nearest int32, with ties to even."""
        if not self.rounds_to_integers:
            return self.rounded("roundeven", x).to(I32)
        k, like = x.k, x.k.constant(0, I32, x.lanes)
        return Val(k, I32, x.lanes, k.intrinsic(f"lrint.{k.suffix(like)}.{k.suffix(x)}", like.type, x))

    def larger(self, a: Val, b: Val) -> Val:
        """The larger of two floats, or some NaN if either is one."""
        # All ones are a NaN too, which saves a blend.
        bits = I32 if a.dtype.itemsize == 4 else I64
        return (maths.at_least(a, b).bits_as(bits) | -b.differs(b).to(bits)).bits_as(a.dtype)

    # Dot products

    @property
    def dots(self) -> list[Dot]:
        """The integer dot products. The last takes any inputs and weights of up to 16 bits."""
        return [dots.SINGLES]

    @property
    def half_dot(self) -> Dot | None:
        """The dot product for pairs of int16, if there is one that can beat the multiply-add of floats."""
        return None

    @property
    def block_dot(self) -> BlockDot:
        """The dot product for weights in blocks."""
        return dots.BY_HALVES

    def widened(self, sums: Val, factor: int) -> Val:
        """Add the two 16-bit halves of each word, and multiply by a small factor."""
        words = reinterpreted(sums, I32)
        return ((words << 16 >> 16) + (words >> 16)) * factor

    # Shuffles by numbers that are only known at run time

    def can_permute(self, vector_bytes: int) -> bool:
        return self.can_shuffle

    def shuffled(self, row: Val, picks: Val) -> Val:
        """The bytes `row[picks]`, and 0 where a pick is `ROW` or more. The picks are a whole vector of uint8."""
        raise NotImplementedError

    def permuted(self, vector: Val, picks: Val) -> Val:
        """The lanes `picks % lanes` of a whole vector of 4 or 8 bytes each. The picks are int32."""
        return reinterpreted(self.shuffled(*in_units(vector, picks, U8)), vector.dtype)

    def looked_up(self, table: bytes, index: Val) -> Val:
        """The entries of a table of 256 bytes that these bytes pick. A part of a register costs as much as a whole."""
        k, lanes, rows = index.k, index.lanes, np.frombuffer(table, U8).reshape(-1, ROW)
        index, count = k.splat(index.bits_as(U8), lanes or 1), lanes or 1
        if self.can_shuffle:
            whole = max(1 << (count - 1).bit_length(), ROW)
            index = index.shuffle([min(lane, count) for lane in range(whole)]) if whole > count else index
            found = self._by_shuffles(rows, index)
            found = found.shuffle(list(range(count))) if whole > count else found
        else:
            entries = k.local(U8, rows.size)
            for number, row in enumerate(rows):
                entries.store(Span.whole(number * ROW, ROW), repeated(k, row, ROW))
            found = k.vector([entries[index.lane(lane).to(I64)] for lane in range(count)])
        return found if lanes else found.lane(0)

    def _by_shuffles(self, rows: Array, index: Val) -> Val:
        """As `looked_up`, for a multiple of `ROW` bytes."""
        k = index.k

        def part(picks: Val) -> Val:
            return reduce(or_, (self.shuffled(repeated(k, row, ROW), picks - n * ROW) for n, row in enumerate(rows)))

        return joined([part(picks) for picks in parted(index, (index.lanes or 1) // ROW)])


def routine(signature: str, code: bytes) -> str:
    """The definition of a private function in machine code. llvmlite has no assembler for other architectures."""
    prologue = f"[{len(code)} x i8] [{', '.join(f'i8 {byte}' for byte in code)}]"
    return f"define internal {signature} naked nounwind prologue {prologue} {{ unreachable }}"


def in_units(vector: Val, picks: Val, unit: DType) -> tuple[Val, Val]:
    """A vector and the picks of its lanes, both in narrower lanes: each pick becomes the numbers of its parts."""
    if (parts := vector.dtype.itemsize // unit.itemsize) > 1:
        bits, wide = 8 * unit.itemsize, (picks & ((vector.lanes or 1) - 1)).to(np.dtype(f"i{vector.dtype.itemsize}"))
        picks = wide * sum(parts << bits * n for n in range(parts)) + sum(n << bits * n for n in range(parts))
    return reinterpreted(vector, unit), reinterpreted(picks, unit)


def repeated(k: Emitter, row: Array, lanes: int) -> Val:
    """A constant vector with this row in every 16 bytes. It is spelled in words, which is less text to compile."""
    words = [f"i64 {word}" for word in row.view("<i8")] * (lanes // ROW)
    return reinterpreted(Val(k, I64, len(words), f"<{', '.join(words)}>"), U8)
