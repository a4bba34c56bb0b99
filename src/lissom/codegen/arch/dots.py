"""The instructions that multiply narrow integers and add a few products to each 32-bit lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lissom.codegen.lanes import joined, parted, reinterpreted
from lissom.codegen.target import Target
from lissom.codegen.values import Val, llvm_type
from lissom.ir.dtypes import I8, I16, I32, U8, DType


@dataclass(frozen=True)
class Dot:
    """One step of a product. Its operands are vectors of words, and a word is `per_word` neighbours in depth."""

    name: str
    # Gives the new sums from the old ones, the inputs and the weights.
    add: Callable[[Val, Sequence[Val], Sequence[Val]], Val]
    inputs: DType
    weights: DType
    sums: DType = I32
    per_word: int = 1
    # The time for each word, where a multiply-add of floats takes 1.
    cost: float = 1
    words: int = 1
    # Registers that the step needs for itself.
    temporaries: int = 0
    # Whether products are added in saturating 16 bits: those of each word's first half, and those of its second.
    saturates: bool = False

    @property
    def word(self) -> DType:
        return I32 if self.per_word > 1 else self.weights

    @property
    def group(self) -> int:
        """The products that one step adds to each sum."""
        return self.per_word * self.words


@dataclass(frozen=True)
class BlockDot:
    """One step of a product of int8 inputs and unsigned weights, four neighbours in depth to a word."""

    name: str
    # Gives the new sums from the old ones, the inputs and the weights.
    add: Callable[[Val, Val, Val], Val]
    # Sums of 16 bits are two to a word. They take weights of four bits, and `NIBBLE_STEPS` steps before `widened`.
    sums: DType = I32
    # What must be taken off weights of eight bits, if the instruction reads them as signed.
    bias: int = 0


# 2 * 15 * 127 fits 16 bits this many times.
NIBBLE_STEPS = 8


def plain(dtype: DType) -> Dot:
    """The multiply-add of any one dtype."""
    return Dot("", lambda total, x, w: total.k.fma(x[0], w[0], total), dtype, dtype, dtype)


def dots(target: Target) -> list[Dot]:
    """The target's dot products. The last takes any inputs and weights of up to 16 bits."""
    if not target.is_x86:
        return [_SIGNED_QUADS, SINGLES] if target.has("dotprod") else [SINGLES]
    if target.has("avx512vnni") or target.has("avxvnni"):
        return [_VNNI_QUADS, _VNNI_PAIRS]
    return [_SATURATING_EIGHTS, _SATURATING_QUADS, _PAIRS] if target.has("ssse3") else [_PAIRS]


def half_dot(target: Target) -> Dot | None:
    """The dot product for pairs of int16, if the target has one that can beat its multiply-add of floats."""
    # The first AVX and the first AVX-512 multiply integers in vectors of half the width.
    is_narrow = target.has("avx") != target.has("avx2") or target.has("avx512f") != target.has("avx512bw")
    return dots(target)[-1] if target.is_x86 and not is_narrow else None


def block_dot(target: Target) -> BlockDot:
    """The target's dot product for weights in blocks."""
    if target.has("avx512vnni") or target.has("avxvnni"):
        return BlockDot("VNNI", lambda total, x, w: _VNNI_QUADS.add(total, [w], [x]))
    if target.has("dotprod"):
        return BlockDot("sdot", lambda total, x, w: _signed_dot(total, [x], [w]), bias=128)
    pairs = _byte_pairs if target.has("ssse3") else _byte_pairs_by_halves
    return BlockDot("16-bit sums", lambda total, x, w: total + pairs(w, x), I16)


def widened(sums: Val, factor: int) -> Val:
    """Add the two 16-bit halves of each word, and multiply by a small factor."""
    if sums.k.target.is_x86:
        return _word_pairs(sums, sums.k.constant(factor, I16, sums.lanes))
    words = reinterpreted(sums, I32)
    return ((words << 16 >> 16) + (words >> 16)) * factor


def byte_type(target: Target) -> DType:
    """The 8-bit type in which the target's dot products take activations."""
    return U8 if target.is_x86 else I8


def x86(names: Sequence[str], result: DType, *operands: Val) -> Val:
    """An instruction with these names at 128, 256 and 512 bits, in as many parts as the target needs."""
    k, first = operands[0].k, operands[0]
    widest = 64 if k.target.has("avx512bw") else 32 if k.target.has("avx2") else 16
    size = (first.lanes or 1) * first.dtype.itemsize
    width = min(size, widest)
    name, lanes = f"x86.{names[width // 32]}", width // result.itemsize
    parts = zip(*(parted(x, size // width) for x in operands), strict=True)
    return joined([Val(k, result, lanes, k.intrinsic(name, llvm_type(result, lanes), *part)) for part in parts])


def _word_pairs(a: Val, b: Val) -> Val:
    names = ("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512")
    return x86(names, I32, reinterpreted(a, I16), reinterpreted(b, I16))


def _byte_pairs(unsigned: Val, signed: Val) -> Val:
    names = ("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512")
    return x86(names, I16, reinterpreted(unsigned, U8), reinterpreted(signed, I8))


def _byte_pairs_by_halves(small: Val, signed: Val) -> Val:
    """As `_byte_pairs` for unsigned bytes below 128, in the instructions of any target."""
    a, b = reinterpreted(small, I16), reinterpreted(signed, I16)
    return (a & 0xFF) * (b << 8 >> 8) + (a >> 8) * (b >> 8)


def _saturating(total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
    first, *rest = map(_byte_pairs, inputs, weights)
    return total + widened(sum(rest, first), 1)


def _vnni(instruction: str, element: DType) -> Callable[[Val, Sequence[Val], Sequence[Val]], Val]:
    names = [f"avx512.{instruction}.{bits}" for bits in (128, 256, 512)]
    return lambda total, x, w: x86(names, I32, total, reinterpreted(x[0], element), reinterpreted(w[0], element))


def _signed_dot(total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
    operands = (total, reinterpreted(inputs[0], I8), reinterpreted(weights[0], I8))
    return Val(total.k, I32, total.lanes, total.k.intrinsic("aarch64.neon.sdot.v4i32.v16i8", total.type, *operands))


def _singles(total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
    return total + inputs[0].to(I32) * weights[0].to(I32)


def _pairs(total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
    return total + _word_pairs(inputs[0], weights[0])


SINGLES = Dot("16-bit singles", _singles, I16, I16)
_PAIRS = Dot("16-bit pairs", _pairs, I16, I16, per_word=2, cost=1.33, temporaries=1)
_SATURATING_QUADS = Dot("8-bit quads", _saturating, U8, I8, per_word=4, cost=2.05, temporaries=2, saturates=True)
_SATURATING_EIGHTS = replace(_SATURATING_QUADS, name="8-bit eights", cost=1.7, words=2, temporaries=3)
_VNNI_PAIRS = Dot("16-bit VNNI", _vnni("vpdpwssd", I16), I16, I16, per_word=2)
_VNNI_QUADS = Dot("8-bit VNNI", _vnni("vpdpbusd", I8), U8, I8, per_word=4)
_SIGNED_QUADS = Dot("8-bit sdot", _signed_dot, I8, I8, per_word=4)
