"""64-bit Arm, with NEON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lissom.codegen.arch.base import ROW, Architecture, repeated
from lissom.codegen.arch.dots import SINGLES, BlockDot, Dot
from lissom.codegen.lanes import joined, parted, reinterpreted
from lissom.codegen.values import Val
from lissom.ir.dtypes import I8, I32, I64, U8, U64, Array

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
        return [_SIGNED_QUADS, SINGLES] if "dotprod" in self.features else [SINGLES]

    @property
    def block_dot(self) -> BlockDot:
        if "dotprod" in self.features:
            return BlockDot("sdot", lambda total, x, w: _signed_dot(total, [x], [w]), bias=128)
        return super().block_dot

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


def _signed_dot(total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
    operands = (total, reinterpreted(inputs[0], I8), reinterpreted(weights[0], I8))
    return Val(total.k, I32, total.lanes, total.k.intrinsic("aarch64.neon.sdot.v4i32.v16i8", total.type, *operands))


_SIGNED_QUADS = Dot("8-bit sdot", _signed_dot, I8, I8, per_word=4)
