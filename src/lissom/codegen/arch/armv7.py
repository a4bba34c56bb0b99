"""32-bit Arm, with NEON and floats in registers. Its vectors always flush denormals to zero."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lissom.codegen.arch.base import ROW, Architecture
from lissom.codegen.lanes import joined, parted
from lissom.codegen.values import Val
from lissom.ir.dtypes import I32, I64, U8, U32

if TYPE_CHECKING:
    from lissom.codegen.emitter import Emitter

# Of the auxiliary vector's AT_HWCAP and AT_HWCAP2. CRC stands for all of Armv8.
HWCAPS = {16: {"vfp4": 16, "hwdiv-arm": 17}, 26: {"crc": 4}}


class Armv7(Architecture):
    name, spellings = "armv7", "arm|armhf|armv7[al]?"
    baseline, examples = "generic", "generic, cortex-a7 or cortex-a53"
    required = ("neon", "aclass")
    optional = tuple(name for bits in HWCAPS.values() for name in bits)
    systems = {"linux": "unknown-linux-gnueabihf", "none": "unknown-none-eabihf"}  # noqa: RUF012
    hwcaps = HWCAPS
    index = I32
    flush_bits = 1 << 24
    library_calls = "__aeabi_"
    registers, pipes = 16, 1
    l2_bytes = 256 << 10
    rounds = rounds_to_integers = False

    def __init__(self, cpu: str, features: frozenset[str]) -> None:
        super().__init__(cpu, features)
        self.converts_float16 = "vfp4" in features

    def pause(self, k: Emitter) -> None:
        k.intrinsic("arm.hint", "void", "i32 1")

    def float_mode(self, k: Emitter) -> Val:
        return Val(k, U32, None, k.intrinsic("arm.get.fpscr", "i32")).to(I64)

    def set_float_mode(self, mode: Val) -> None:
        mode.k.intrinsic("arm.set.fpscr", "void", mode.to(U32))

    def shuffled(self, row: Val, picks: Val) -> Val:
        k, halves = row.k, parted(row, 2)
        found = (k.intrinsic("arm.neon.vtbl2", half.type, *halves, half) for half in parted(picks, 2))
        return joined([Val(k, U8, ROW // 2, half) for half in found])
