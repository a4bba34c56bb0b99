"""64-bit Arm, with NEON."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from lissom.codegen.arch.base import ROW, Architecture, repeated
from lissom.codegen.arch.dots import SINGLES, BlockDot, Dot, MatrixStep
from lissom.codegen.lanes import joined, parted, reinterpreted, sums_of
from lissom.codegen.values import Val
from lissom.ir.dtypes import I8, I16, I32, I64, U8, U64, Array

if TYPE_CHECKING:
    from lissom.codegen.emitter import Emitter

AT_HWCAP, AT_HWCAP2 = 16, 26
# By entry of Linux's auxiliary vector: each feature's bit.
HWCAPS = {
    AT_HWCAP: {
        "crc": 7, "lse": 8, "fullfp16": 10, "rdm": 12, "complxnum": 14, "rcpc": 15, "sha3": 17, "dotprod": 20,
        "sve": 22, "fp16fml": 23, "rcpc-immo": 26,
    },
    AT_HWCAP2: {"sve2": 1, "fptoint": 8, "i8mm": 13, "bf16": 14, "cssc": 34, "mops": 43, "rcpc3": 46},
}  # fmt: skip
# LLVM's names for the cores with four multiply-add pipes, or more.
_WIDE = re.compile(r"apple-(a1[4-9]|m\d)|neoverse-(v|512)|cortex-x|c1-(ultra|premium)|oryon|grace|gb10|olympus")
# These take as long for `smmla` as for two `sdot`.
_SLOW_MATRICES = ("apple", "oryon")


class AArch64(Architecture):
    name, spellings = "aarch64", "aarch64|arm64"
    baseline, examples = "generic", "generic, cortex-a76 or neoverse-n1"
    required = ("neon",)
    optional = tuple(name for bits in HWCAPS.values() for name in bits)
    hwcaps = HWCAPS
    flush_bits = 1 << 24
    stack_probe = bytes.fromhex(
        "f0030091 f1ed7cd3 31020291"  # mov x16, sp; lsl x17, x15, 4; add x17, x17, 128
        "100640d1 1f0240f9"  # again: sub x16, x16, 4096; ldr xzr, [x16]
        "310640f1 acffff54 c0035fd6"  # subs x17, x17, 4096; b.gt again; ret
    )
    multiplies_by_lane = True

    def __init__(self, cpu: str, features: frozenset[str]) -> None:
        super().__init__(cpu, features)
        self.pipes = 4 if _WIDE.match(cpu) else 2
        self._byte_dots = [_SIGNED_QUADS] if "dotprod" in features else []
        self._has_fast_matrices = {"dotprod", "i8mm"} <= features and not cpu.startswith(_SLOW_MATRICES)
        if self._has_fast_matrices:
            self._byte_dots.append(_SIGNED_EIGHTS)

    def pause(self, k: Emitter) -> None:
        k.intrinsic("aarch64.hint", "void", "i32 1")

    def ticks(self, k: Emitter) -> Val:
        return Val(k, U64, None, k.intrinsic("readsteadycounter", "i64"))

    def float_mode(self, k: Emitter) -> Val:
        return Val(k, I64, None, k.intrinsic("aarch64.get.fpcr", "i64"))

    def set_float_mode(self, mode: Val) -> None:
        mode.k.intrinsic("aarch64.set.fpcr", "void", mode)

    def larger(self, a: Val, b: Val) -> Val:
        return a.k.apply("maximum", a, b)

    @property
    def dots(self) -> list[Dot]:
        return [*self._byte_dots, SINGLES]

    @property
    def half_dot(self) -> Dot | None:
        # `fmlal` is no faster than float32, and bfloat16 and sums in float16 are too coarse.
        return _BYTE_PLANES if self._has_fast_matrices else None

    @property
    def block_dot(self) -> BlockDot:
        if not self._byte_dots:
            return super().block_dot
        add = partial(_on_bytes, "sdot")
        return BlockDot("sdot", add, bias=128, row_dot=_SIGNED_QUADS, tile_dot=self._byte_dots[-1])

    def shuffled(self, row: Val, picks: Val) -> Val:
        return Val(row.k, U8, ROW, row.k.intrinsic("aarch64.neon.tbl1.v16i8", picks.type, row, picks))

    def _by_shuffles(self, rows: Array, index: Val) -> Val:
        """Each instruction picks from four rows, and leaves the lanes alone whose index lies beyond them."""
        k = index.k

        def part(picks: Val) -> Val:
            found = k.constant(0, U8, ROW)
            for first in range(0, len(rows), 4):
                operands = (found, *(repeated(k, row, ROW) for row in rows[first : first + 4]), picks - first * ROW)
                found = Val(k, U8, ROW, k.intrinsic("aarch64.neon.tbx4.v16i8", found.type, *operands))
            return found

        return joined([part(picks) for picks in parted(index, (index.lanes or 1) // ROW)])


def _on_bytes(instruction: str, total: Val, inputs: Val, weights: Val) -> Val:
    # Only the last operand can be a lane.
    name, operands = f"aarch64.neon.{instruction}.v4i32.v16i8", (reinterpreted(x, I8) for x in (weights, inputs))
    return Val(total.k, I32, total.lanes, total.k.intrinsic(name, total.type, total, *operands))


def _signed_dot(total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
    return _on_bytes("sdot", total, inputs[0], weights[0])


def _two_by_two(total: Val, inputs: Val, weights: Val) -> Val:
    """Add the products of each half of the weights with each half of the inputs."""
    return _on_bytes("smmla", total, inputs, weights)


def _transposed_pairs(vectors: Sequence[Val]) -> list[Val]:
    return [vectors[0].shuffle([at, at + 4, at + 2, at + 6], vectors[1]) for at in (0, 1)]


def _joined_planes(sums: Sequence[Val]) -> list[Val]:
    """Add up each column's products of low and high bytes. The parts may wrap around, but their sum does not."""
    shifts = Val(sums[0].k, I32, 4, "<i32 0, i32 8, i32 8, i32 16>")
    return [sums_of([total << shifts for total in sums])]


_SIGNED_QUADS = Dot("8-bit sdot", _signed_dot, I8, I8, per_word=4)
# Pairing the rows takes one shuffle for about eight `smmla`.
_PAIRS = MatrixStep(2, _two_by_two, _transposed_pairs)
_SIGNED_EIGHTS = Dot("8-bit smmla", _PAIRS.add_row, I8, I8, per_word=4, cost=0.56, words=2, matrix=_PAIRS)
# Eight int16 as their low bytes and then their high bytes, both signed: twice the products of an `fmla`, and exact.
_PLANES = MatrixStep(1, _two_by_two, _joined_planes)
_BYTE_PLANES = Dot("16-bit smmla", _PLANES.add_row, I16, I16, per_word=2, words=4, matrix=_PLANES)
