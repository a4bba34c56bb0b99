"""x86-64, from SSE2 to AVX-512."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lissom.codegen import maths
from lissom.codegen.arch.base import ROW, Architecture, in_units, repeated, routine
from lissom.codegen.arch.dots import BlockDot, Dot
from lissom.codegen.lanes import joined, parted, reinterpreted
from lissom.codegen.values import Val, llvm_type
from lissom.ir.dtypes import I8, I16, I32, I64, U8, U32, U64, Array, DType

if TYPE_CHECKING:
    from lissom.codegen.emitter import Emitter

EAX, EBX, ECX, EDX = range(4)
# By CPUID's leaf, subleaf and register: each feature's bit. Sets that only an intrinsic of no use to us can reach,
# such as AES, are left out, so code does not insist on them.
CPUID = {
    (1, 0, ECX): {
        "sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29,
    },
    (7, 0, EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512ifma": 21, "avx512cd": 28,
        "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, ECX): {
        "avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11, "avx512bitalg": 12, "avx512vpopcntdq": 14,
    },
    (7, 0, EDX): {"avx512fp16": 23},
    (7, 1, EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "avx10.1": 19, "egpr": 21},
    (0x80000001, 0, ECX): {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}  # fmt: skip
# The registers that the system must save for a feature to be usable, as bits of XCR0.
SAVED_STATE = {"avx": 0x6, "avx512f": 0xE0, "egpr": 1 << 19}
# Of CPUID's leaf 1: the system has enabled XGETBV.
OSXSAVE = 27
EXTENDED_LEAVES = 0x80000000

# LLVM has no intrinsic for CPUID. So these two are machine code, each for `void f(leaf, subleaf, uint32_t out[4])`.
_ENTER = "4989d0 4989d9 89f8 89f1"  # mov r8, rdx; mov r9, rbx; mov eax, edi; mov ecx, esi
_LEAVE = "418900 41895804 41894808 4189500c 4c89cb c3"  # store eax, ebx, ecx and edx at r8; mov rbx, r9; ret
_INSTRUCTIONS = {"cpuid": "0fa2", "xgetbv": "0f01d0"}

_PSHUFB = ("ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512")
# By the bytes of a vector: a feature, its instruction that moves lanes anywhere, and the unit that it moves.
_PERMUTES = {
    16: ("ssse3", "ssse3.pshuf.b.128", U8),
    32: ("avx2", "avx2.permd", I32),
    64: ("avx512f", "avx512.permvar.si.512", I32),
}


class X86(Architecture):
    name, spellings = "x86_64", "x86_64|amd64"
    baseline, examples = "x86-64", "x86-64, x86-64-v3, x86-64-v4 or znver4"
    required = ("64bit", "cx8", "sse", "sse2")
    # Given a processor without 64-bit mode, LLVM would end the process.
    given = ("64bit",)
    optional = tuple(name for bits in CPUID.values() for name in bits)
    byte_type = U8
    flush_bits = 0x8040
    stack_probe = bytes.fromhex(
        "4989e2 4c8d9880000000"  # mov r10, rsp; lea r11, [rax + 128]
        "4981ea00100000 418502"  # again: sub r10, 4096; test [r10], eax
        "4981eb00100000 7fed c3"  # sub r11, 4096; jg again; ret
    )
    has_masks = True

    def __init__(self, cpu: str, features: frozenset[str]) -> None:
        super().__init__(cpu, features)
        if "avx512f" in features:
            self.vector_bytes, self.l2_bytes = 64, 1 << 20
        else:
            self.vector_bytes, self.registers = 32 if "avx" in features else 16, 16
        self._has_vnni = "avx512vnni" in features or "avxvnni" in features
        # LLVM would split vpdpwssd in two to shorten a chain of sums, though a tile has enough of those to hide it.
        self.tuning = ["fast-dpwssd"] * self._has_vnni
        self.rounds, self.converts_float16 = "sse4.1" in features, "f16c" in features
        self.can_shuffle, self.masks_freely = "ssse3" in features, "avx512bw" in features
        # On AMD, and on Intel before Sapphire Rapids, a gather may be far slower than separate loads.
        self.has_fast_gathers = "avx512fp16" in features
        self.prefers_one_stream = cpu in ("znver1", "znver2", "znver3")

    def pause(self, k: Emitter) -> None:
        k.intrinsic("x86.sse2.pause", "void")

    def ticks(self, k: Emitter) -> Val:
        return Val(k, U64, None, k.intrinsic("readcyclecounter", "i64"))

    def float_mode(self, k: Emitter) -> Val:
        word = k.local(I32, 1)
        k.intrinsic("x86.sse.stmxcsr", "void", word)
        return word[0].to(I64)

    def set_float_mode(self, mode: Val) -> None:
        word = mode.k.local(I32, 1)
        word[0] = mode.to(I32)
        mode.k.intrinsic("x86.sse.ldmxcsr", "void", word)

    def routines(self) -> Iterator[str]:
        for name, instruction in _INSTRUCTIONS.items():
            yield routine(f"x86_64_sysvcc void @{name}(i32, i32, ptr)", bytes.fromhex(_ENTER + instruction + _LEAVE))

    def reports(self, k: Emitter) -> Iterator[tuple[str, Val]]:
        registers = k.local(U32, 4)

        def ask(instruction: str, leaf: int, subleaf: int, register: int) -> Val:
            k.emit(f"call x86_64_sysvcc void @{instruction}(i32 {leaf}, i32 {subleaf}, {registers})")
            return registers[register]

        for (leaf, subleaf, register), bits in CPUID.items():
            if self.features & bits.keys():
                # Beyond its last leaf, a processor may answer as for another.
                exists = ask("cpuid", leaf & EXTENDED_LEAVES, 0, EAX) >= leaf
                if subleaf:
                    exists &= ask("cpuid", leaf, 0, EAX) >= subleaf
                word = k.select(exists, ask("cpuid", leaf, subleaf, register), 0)
                yield from ((feature, (word >> bit & 1).differs(0)) for feature, bit in bits.items())
        saved = k.variable(k.constant(0, U32))
        with k.when((ask("cpuid", 1, 0, ECX) >> OSXSAVE & 1).differs(0)):
            saved.value = ask("xgetbv", 0, 0, EAX)
        yield from ((feature, (saved.value & mask).equals(mask)) for feature, mask in SAVED_STATE.items())

    def larger(self, a: Val, b: Val) -> Val:
        return maths.maximum(a, b) if "avx512f" in self.features else super().larger(a, b)

    @property
    def dots(self) -> list[Dot]:
        if self._has_vnni:
            return [_VNNI_QUADS, _VNNI_PAIRS]
        return [_SATURATING_EIGHTS, _SATURATING_QUADS, _PAIRS] if "ssse3" in self.features else [_PAIRS]

    @property
    def half_dot(self) -> Dot | None:
        # The first AVX and the first AVX-512 multiply integers in vectors of half the width.
        pairs = ("avx", "avx2"), ("avx512f", "avx512bw")
        return self.dots[-1] if all((a in self.features) == (b in self.features) for a, b in pairs) else None

    @property
    def block_dot(self) -> BlockDot:
        if self._has_vnni:
            return BlockDot("VNNI", lambda total, x, w: _VNNI_QUADS.add(total, [w], [x]))
        if "ssse3" in self.features:
            return BlockDot("16-bit sums", lambda total, x, w: total + _byte_pairs(w, x), I16)
        return super().block_dot

    def widened(self, sums: Val, factor: int) -> Val:
        return _word_pairs(sums, sums.k.constant(factor, I16, sums.lanes))

    def can_permute(self, vector_bytes: int) -> bool:
        return _PERMUTES[vector_bytes][0] in self.features

    def shuffled(self, row: Val, picks: Val) -> Val:
        # A pick outside the row gets its top bit set, for which the shuffle gives 0.
        within = row.k.apply("uadd.sat", picks, 128 - ROW)
        return _instruction(_PSHUFB, U8, joined([row] * ((picks.lanes or 1) // ROW)), within)

    def permuted(self, vector: Val, picks: Val) -> Val:
        k, (_, name, unit) = vector.k, _PERMUTES[vector.k.target.vector_bytes]
        units, picks = in_units(vector, picks, unit)
        moved = k.intrinsic(f"x86.{name}", units.type, units, picks)
        return reinterpreted(Val(k, unit, units.lanes, moved), vector.dtype)

    def _by_shuffles(self, rows: Array, index: Val) -> Val:
        """A shuffle gives 0 for a negative index, so the differences between rows add up to the row that is wanted."""
        k, lanes = index.k, index.lanes or 1
        halves, within = rows.reshape(2, -1, ROW), index & 0x7F
        differences = halves ^ np.pad(halves, ((0, 0), (1, 0), (0, 0)))[:, :-1]
        found = [k.constant(0, U8, lanes)] * 2
        for number, half in np.argwhere(differences.any(-1).T).tolist():
            row = repeated(k, differences[half, number], lanes)
            found[half] ^= _instruction(_PSHUFB, U8, row, within - number * ROW)
        return k.select(index.bits_as(I8) < 0, found[1], found[0])


def _instruction(names: Sequence[str], result: DType, *operands: Val) -> Val:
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
    return _instruction(names, I32, reinterpreted(a, I16), reinterpreted(b, I16))


def _byte_pairs(unsigned: Val, signed: Val) -> Val:
    names = ("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512")
    return _instruction(names, I16, reinterpreted(unsigned, U8), reinterpreted(signed, I8))


def _saturating(total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
    first, *rest = map(_byte_pairs, inputs, weights)
    return total + total.k.arch.widened(sum(rest, first), 1)


def _vnni(instruction: str, element: DType) -> Callable[[Val, Sequence[Val], Sequence[Val]], Val]:
    names = [f"avx512.{instruction}.{bits}" for bits in (128, 256, 512)]
    return lambda total, x, w: _instruction(names, I32, total, *(reinterpreted(y[0], element) for y in (x, w)))


def _pairs(total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
    return total + _word_pairs(inputs[0], weights[0])


_PAIRS = Dot("16-bit pairs", _pairs, I16, I16, per_word=2, cost=1.33, temporaries=1)
_SATURATING_QUADS = Dot("8-bit quads", _saturating, U8, I8, per_word=4, cost=2.05, temporaries=2, saturates=True)
_SATURATING_EIGHTS = replace(_SATURATING_QUADS, name="8-bit eights", cost=1.7, words=2, temporaries=3)
_VNNI_PAIRS = Dot("16-bit VNNI", _vnni("vpdpwssd", I16), I16, I16, per_word=2)
_VNNI_QUADS = Dot("8-bit VNNI", _vnni("vpdpbusd", I8), U8, I8, per_word=4)
