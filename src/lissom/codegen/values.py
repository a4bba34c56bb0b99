"""Scalars and vectors in generated code. Arithmetic on them emits instructions."""

from __future__ import annotations

import math
import struct
from functools import cache, lru_cache
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from lissom.ir.dtypes import BOOL, I32, DType

if TYPE_CHECKING:
    from lissom.codegen.emitter import Emitter

# What is known while generating code stays a Python value, so it costs nothing and can steer the generator.
Index: TypeAlias = "int | Val"
Flag: TypeAlias = "bool | Val"
Number: TypeAlias = "float | Val"


def scalar_type(dtype: DType) -> str:
    # float8_e5m2 is of this kind too, but LLVM only knows it as a byte.
    if dtype.kind == "f" and dtype.itemsize > 1:
        return {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


@cache
def llvm_type(dtype: DType, lanes: int | None) -> str:
    return scalar_type(dtype) if lanes is None else f"<{lanes} x {scalar_type(dtype)}>"


@cache
def intrinsic_suffix(dtype: DType, lanes: int | None) -> str:
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    return f"{f'v{lanes}' if lanes else ''}{'f' if dtype.kind == 'f' and bits > 8 else 'i'}{bits}"


def literal(value: float, dtype: DType) -> str:
    if dtype.kind == "f" and dtype.itemsize > 1:
        return _float_literal(value, math.copysign(1, value), dtype)
    if dtype.kind in "fV":
        return str(np.array(value, dtype).view(f"u{dtype.itemsize}"))
    return str(bool(value)).lower() if dtype.kind == "b" else str(int(value))


@lru_cache(1024, typed=True)
def _float_literal(value: float, sign: float, dtype: DType) -> str:
    """The sign only keeps the two zeros apart in the cache."""
    with np.errstate(over="ignore"):
        return "0x" + struct.pack(">d", dtype.type(value)).hex().upper()


class Val:
    """A scalar (`lanes` is None) or a vector. A scalar or a Python number beside a vector is broadcast.

    `//` and `%` are for indices: neither operand may be negative.
    """

    __slots__ = ("dtype", "k", "lanes", "ref", "shifted", "type")
    __array_ufunc__ = None

    def __init__(self, k: Emitter, dtype: DType, lanes: int | None, ref: str) -> None:
        self.k, self.dtype, self.lanes, self.ref, self.type = k, dtype, lanes, ref, llvm_type(dtype, lanes)
        # An index that is another plus a number remembers both, so that neighbouring addresses can share a register.
        self.shifted: tuple[Val, int] | None = None

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def __format__(self, spec: str = "") -> str:
        return f"{self.type} {self.ref}"

    __str__ = __format__

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer the generator; use Emitter.when or Emitter.select")

    def like(self, instruction: str, dtype: DType | None = None) -> Val:
        """The result of a pure instruction that keeps the lanes."""
        return Val(self.k, self.dtype if dtype is None else dtype, self.lanes, self.k.pure(instruction))

    def binary(self, opcode: str, other: Number, swap: bool = False) -> Val:
        if type(other) is int and self.type == "i64" and not swap:
            # Most of a kernel's instructions are of this kind.
            return self.like(f"{opcode} i64 {self.ref}, {other}")
        a, b = self.k.unify(other, self) if swap else self.k.unify(self, other)
        return a.like(f"{opcode} {a}, {b.ref}")

    def compare(self, relation: str, other: Number) -> Val:
        a, b = self.k.unify(self, other)
        if a.is_float:
            return a.like(f"fcmp {'une' if relation == 'ne' else 'o' + relation} {a}, {b.ref}", BOOL)
        sign = "" if relation in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
        return a.like(f"icmp {sign}{relation} {a}, {b.ref}", BOOL)

    def equals(self, other: Number) -> Val:
        return self.compare("eq", other)

    def differs(self, other: Number) -> Val:
        return self.compare("ne", other)

    def bits_as(self, dtype: DType) -> Val:
        same = scalar_type(dtype) == scalar_type(self.dtype)
        return Val(self.k, dtype, self.lanes, self.ref) if same else self._converted("bitcast", dtype)

    def to(self, dtype: DType) -> Val:
        """Convert as C does. A float outside an integer's range gives some integer."""
        if dtype is self.dtype or dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.differs(0)
        signed, grows = self.dtype.kind == "i", dtype.itemsize > self.dtype.itemsize or self.dtype == BOOL
        if self.is_float and dtype.kind == "f":
            return self._converted("fpext" if grows else "fptrunc", dtype)
        if self.is_float:
            # Narrow and unsigned types wrap around, as they do in NumPy.
            wide = np.dtype("i4" if dtype.itemsize < 4 else "i8" if dtype == np.uint32 else dtype)
            whole = self._converted("fptosi" if wide.kind == "i" else "fptoui", wide)
            return whole.like(f"freeze {whole}").to(dtype)
        if dtype.kind == "f":
            return self._converted("sitofp" if signed else "uitofp", dtype)
        if grows:
            return self._converted("sext" if signed else "zext", dtype)
        return self.bits_as(dtype) if dtype.itemsize == self.dtype.itemsize else self._converted("trunc", dtype)

    def shuffle(self, picks: list[int], other: Val | None = None) -> Val:
        """Pick lanes; those of `other`, zeros by default, are numbered after this vector's."""
        second = f"{self.type} zeroinitializer" if other is None else other
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return Val(self.k, self.dtype, len(picks), self.k.pure(f"shufflevector {self}, {second}, {mask}"))

    def lane(self, index: int) -> Val:
        return Val(self.k, self.dtype, None, self.k.pure(f"extractelement {self}, i32 {index}"))

    def __add__(self, other: Number) -> Val:
        if not self._is_index(other):
            return self.binary("fadd" if self.is_float else "add", other)
        base, shift = self.shifted or (self, 0)
        if isinstance(other, Val):
            other_base, other_shift = other.shifted or (other, 0)
            return base.binary("add", other_base) + (shift + other_shift)
        if shift + other == 0:
            return base
        total = base.binary("add", shift + other)
        total.shifted = base, shift + int(other)
        return total

    def __sub__(self, other: Number) -> Val:
        if self._is_index(other) and isinstance(other, int):
            return self + -other
        return self.binary("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: Number) -> Val:
        return self.binary("fsub" if self.is_float else "sub", other, swap=True)

    def __mul__(self, other: Number) -> Val:
        if self._is_index(other) and isinstance(other, int) and (self.shifted or other == 1):
            return self.shifted[0] * other + self.shifted[1] * other if self.shifted else self
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Number) -> Val:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: Number) -> Val:
        return self.binary("fdiv", other, swap=True)

    def __floordiv__(self, other: Index) -> Val:
        return self if isinstance(other, int) and other == 1 else self._divided("udiv", other)

    def __rfloordiv__(self, other: Index) -> Val:
        return self._divided("udiv", other, swap=True)

    def __mod__(self, other: Index) -> Val:
        return self._divided("urem", other)

    def __rmod__(self, other: Index) -> Val:
        return self._divided("urem", other, swap=True)

    def __neg__(self) -> Val:
        return self.like(f"fneg {self}") if self.is_float else 0 - self

    def __and__(self, other: Index) -> Val:
        return self if other is True else self.binary("and", other)

    def __or__(self, other: Index) -> Val:
        return self if other is False else self.binary("or", other)

    def __xor__(self, other: Index) -> Val:
        return self.binary("xor", other)

    def __invert__(self) -> Val:
        return self ^ -1

    def __lshift__(self, other: Index) -> Val:
        return self.binary("shl", other)

    def __rshift__(self, other: Index) -> Val:
        if isinstance(other, Val) and self.dtype.itemsize < 4 and not self.k.arch.shifts_narrow_lanes:
            return (self.to(I32) >> other.to(I32)).to(self.dtype)
        return self.binary("ashr" if self.dtype.kind == "i" else "lshr", other)

    def __lt__(self, other: Number) -> Val:
        return self.compare("lt", other)

    def __le__(self, other: Number) -> Val:
        return self.compare("le", other)

    def __gt__(self, other: Number) -> Val:
        return self.compare("gt", other)

    def __ge__(self, other: Number) -> Val:
        return self.compare("ge", other)

    __radd__ = __add__
    __rmul__ = __mul__
    __rand__ = __and__
    __ror__ = __or__

    def _is_index(self, other: Number) -> bool:
        if self.type != "i64" or self.dtype.kind != "i":
            return False
        return other.lanes is None if isinstance(other, Val) else isinstance(other, int) and abs(other) < 1 << 31

    def _divided(self, opcode: str, other: Index, swap: bool = False) -> Val:
        result = self.binary(opcode, other, swap)
        # This hides the division from strength reduction, which would repeat it in inner loops.
        return result.like(f"freeze {result}")

    def _converted(self, opcode: str, dtype: DType) -> Val:
        return self.like(f"{opcode} {self} to {llvm_type(dtype, self.lanes)}", dtype)
