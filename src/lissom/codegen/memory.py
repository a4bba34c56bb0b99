"""Addresses in generated code. A load stays between the ends of its span, and a store touches only its elements."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lissom.codegen.values import Flag, Index, Number, Val, llvm_type
from lissom.ir.dtypes import BOOL, I32, I64, U8, DType

if TYPE_CHECKING:
    from lissom.codegen.emitter import Emitter


@dataclass(frozen=True, eq=False)
class Span:
    """`count` elements from `start`, in the first lanes of a vector of `lanes`. There is at least one."""

    start: Index
    count: Index
    lanes: int

    @classmethod
    def whole(cls, start: Index, lanes: int) -> Span:
        return cls(start, lanes, lanes)

    @property
    def is_whole(self) -> bool:
        return isinstance(self.count, int) and self.count == self.lanes

    def at(self, start: Index) -> Span:
        return Span(start, self.count, self.lanes)

    def mask(self, k: Emitter) -> Val:
        return k.iota(I32, self.lanes) < (self.count if isinstance(self.count, int) else self.count.to(I32))

    def pieces(self, k: Emitter, backwards: bool = False) -> Iterator[tuple[Index, int]]:
        """Branch on each bit of the count, and give the first lane and the length of the piece that it stands for.

        This stands in for a mask where the target has none, and LLVM would branch on every lane.
        """
        count, bits = k.lift(k.maximum(k.minimum(self.count, self.lanes), 0)), range(self.lanes.bit_length())
        for size in (1 << bit for bit in (bits if backwards else reversed(bits))):
            with k.when((count & size).differs(0)):
                yield count & -2 * size if 2 * size < self.lanes else 0, size

    def keep(self, vector: Val, fill: Number) -> Val:
        """The vector with `fill` in its unused lanes."""
        return vector if self.is_whole else vector.k.select(self.mask(vector.k), vector, fill)


# Not frozen, which would make each one several times slower to create.
@dataclass(eq=False, slots=True)
class Pointer:
    k: Emitter
    dtype: DType
    ref: str
    # As for an index: the pointer that this one is a known number of elements beyond.
    shifted: tuple[Pointer, int] | None = None

    @classmethod
    def at(cls, address: Val, dtype: DType) -> Pointer:
        return cls(address.k, dtype, address.k.pure(f"inttoptr {address} to ptr"))

    def __str__(self) -> str:
        return f"ptr {self.ref}"

    def __add__(self, elements: Index) -> Pointer:
        base, shift = self.shifted or (self, 0)
        if isinstance(elements, Val):
            index, elements = elements.shifted or (elements, 0)
            base = Pointer(self.k, self.dtype, base._offset(index))
        shift += elements
        if not shift:
            return base
        # A base that is this near to an address in use cannot have wrapped around.
        flags = "nuw " if 0 < shift * self.dtype.itemsize < self.k.arch.lowest_address else ""
        return Pointer(self.k, self.dtype, base._offset(f"i64 {shift}", flags), (base, shift))

    def __getitem__(self, index: Index) -> Val:
        return (self + index)._read(None)

    def __setitem__(self, index: Index, value: Number) -> None:
        (self + index)._write(self.k.lift(value, self.dtype))

    def of(self, dtype: DType) -> Pointer:
        return Pointer(self.k, dtype, self.ref)

    @property
    def address(self) -> Val:
        """This pointer as a number, for arithmetic in vectors. `follow` reads a stored one back."""
        return Val(self.k, I64, None, self.k.pure(f"ptrtoint {self} to i64"))

    def follow(self, dtype: DType) -> Pointer:
        """The pointer that is stored here."""
        return Pointer(self.k, dtype, self.k.instruction(f"load ptr, {self}, align {self.k.arch.index.itemsize}"))

    def point_to(self, target: Pointer) -> None:
        """Store a pointer here, as a word of 64 bits."""
        self.k.emit(f"store {target if self.k.arch.index == I64 else target.address}, {self}, align 8")

    def unless(self, condition: Flag, other: Pointer) -> Pointer:
        """This pointer, or `other` if the condition holds."""
        if isinstance(condition, bool):
            return other if condition else self
        return Pointer(self.k, self.dtype, self.k.pure(f"select {condition}, {other}, {self}"))

    def vector(self, start: Index, lanes: int) -> Val:
        return (self + start)._read(lanes)

    def word(self, dtype: DType) -> Val:
        """The elements from here on as one scalar, which may be wider than they are aligned."""
        loaded = self.k.instruction(f"load {llvm_type(dtype, None)}, {self}, align {self.dtype.itemsize}")
        return Val(self.k, dtype, None, loaded)

    def words(self, dtype: DType, first: int, count: int) -> Val:
        """As `word`, for a vector of `count` of them from the `first` on."""
        start = self.of(dtype) + first
        loaded = self.k.instruction(f"load {llvm_type(dtype, count)}, {start}, align {self.dtype.itemsize}")
        return Val(self.k, dtype, count, loaded)

    def load(self, span: Span, stride: Index = 1) -> Val:
        """The span's elements, `stride` apart. Unused lanes hold some defined value."""
        k, lanes, count = self.k, span.lanes, span.count
        if isinstance(stride, int) and stride == 0:
            return k.splat(self[0], lanes)
        first = self + span.start * stride
        if isinstance(stride, int) and stride == 2 and span.is_whole and lanes > 2:
            # The second vector starts one early, so that it ends on the last element.
            picks = [2 * lane + (2 * lane >= lanes) for lane in range(lanes)]
            return first._read(lanes).shuffle(picks, first.vector(lanes - 1, lanes))
        if isinstance(stride, Val) or stride != 1:
            return k.vector([first[k.minimum(lane, count - 1) * stride] for lane in range(lanes)])
        # AVX-512 masks for nothing, and there LLVM may abort on shuffles of a short vector that was widened.
        if isinstance(count, int) and (count in (1, lanes) or not k.arch.masks_freely):
            vector = first._read(count)
            return vector if count == lanes else vector.shuffle([min(lane, count) for lane in range(lanes)])
        if not k.arch.has_masks:
            return first._read_pieces(span)
        zeros = k.constant(0, self._stored, lanes)
        loaded = k.intrinsic(f"masked.load.{k.suffix(zeros)}.p0", zeros.type, first._aligned, span.mask(k), zeros)
        return Val(k, self._stored, lanes, loaded).to(self.dtype)

    def store(self, span: Span, vector: Val, stride: Index = 1) -> None:
        k, count = self.k, span.count
        first, vector = self + span.start * stride, k.splat(vector, span.lanes)
        if isinstance(stride, Val) or stride != 1:
            # Backwards, so that the last used lane overwrites the unused ones that are clamped onto it.
            for lane in reversed(range(count if isinstance(count, int) else span.lanes)):
                first[k.minimum(lane, count - 1) * stride] = vector.lane(lane)
        elif isinstance(count, int):
            first._write(vector if span.is_whole else vector.shuffle(list(range(count))))
        elif not k.arch.has_masks:
            first._write_pieces(span, vector)
        else:
            stored = vector.to(self._stored)
            k.intrinsic(f"masked.store.{k.suffix(stored)}.p0", "void", stored, first._aligned, span.mask(k))

    def gather(self, offsets: Val, word: DType) -> Val:
        """The `word` at each of these offsets, by one instruction. See `Architecture.has_fast_gathers`."""
        k, lanes = self.k, offsets.lanes
        result, every = k.constant(0, word, lanes), k.constant(True, BOOL, lanes)
        name, pointers = f"@llvm.masked.gather.{k.suffix(result)}.v{lanes}p0", f"<{lanes} x ptr>"
        k.declarations[name] = f"declare {result.type} {name}({pointers}, {every.type}, {result.type})"
        aligned = f"{pointers} align {self.dtype.itemsize} {self._offset(offsets)}"
        return Val(k, word, lanes, k.call(name, result.type, aligned, every, result))

    def prefetch(self, into_l1: bool = False, write: bool = False) -> None:
        """Ask for this cache line. Any address will do, since a prefetch never faults."""
        if self.k.arch.is_compiled_again:
            return
        self.k.intrinsic("prefetch.p0", "void", self, f"i32 {int(write)}", f"i32 {3 if into_l1 else 2}", "i32 1")

    def load_atomic(self) -> Val:
        return Val(self.k, self.dtype, None, self.k.instruction(f"load atomic i64, {self} acquire, align 8"))

    def store_atomic(self, value: Index) -> None:
        self.k.emit(f"store atomic {self.k.lift(value, self.dtype)}, {self} release, align 8")

    def add_atomic(self, amount: Index) -> Val:
        """Add, and give the value from before."""
        added = f"atomicrmw add {self}, {self.k.lift(amount, self.dtype)} acq_rel, align 8"
        return Val(self.k, self.dtype, None, self.k.instruction(added))

    def exchange_if(self, expected: Index, value: Index) -> Val:
        """Compare and swap, and give whether it did."""
        old, new = (self.k.lift(x, self.dtype) for x in (expected, value))
        pair = self.k.instruction(f"cmpxchg {self}, {old}, {new} acq_rel acquire, align 8")
        return Val(self.k, BOOL, None, self.k.pure(f"extractvalue {{{old.type}, i1}} {pair}, 1"))

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype.kind == "b" else self.dtype

    @property
    def _aligned(self) -> str:
        return f"ptr align {self.dtype.itemsize} {self.ref}"

    def _offset(self, elements: object, flags: str = "") -> str:
        return self.k.pure(f"getelementptr {flags}{llvm_type(self._stored, None)}, ptr {self.ref}, {elements}")

    def _read(self, lanes: int | None) -> Val:
        dtype = self._stored
        loaded = self.k.instruction(f"load {llvm_type(dtype, lanes)}, ptr {self.ref}, align {dtype.itemsize}")
        return Val(self.k, dtype, lanes, loaded).to(self.dtype)

    def _read_pieces(self, span: Span) -> Val:
        """Read a span from its end backwards: each piece goes in front of those before."""
        k, lanes = self.k, span.lanes
        vector = k.variable(k.constant(0, self._stored, lanes))
        for start, size in span.pieces(k, backwards=True):
            piece = (self.of(self._stored) + start)._read(size).shuffle([lane % size for lane in range(lanes)])
            vector.value = piece.shuffle([*range(size), *range(lanes, 2 * lanes - size)], vector.value)
        return vector.value.to(self.dtype)

    def _write_pieces(self, span: Span, vector: Val) -> None:
        left = self.k.variable(vector.to(self._stored))
        for start, size in span.pieces(self.k):
            (self.of(self._stored) + start)._write(left.value.shuffle(list(range(size))))
            left.value = left.value.shuffle([(lane + size) % span.lanes for lane in range(span.lanes)])

    def _write(self, value: Val) -> None:
        assert value.dtype == self.dtype, f"cannot store {value.dtype} as {self.dtype}"
        self.k.emit(f"store {value.to(self._stored)}, {self}, align {self.dtype.itemsize}")
