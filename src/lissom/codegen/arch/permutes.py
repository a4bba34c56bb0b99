"""Picking a vector's lanes by numbers that are only known at run time."""

from __future__ import annotations

import numpy as np

from lissom.codegen.arch.dots import x86
from lissom.codegen.lanes import joined, reinterpreted
from lissom.codegen.memory import Pointer
from lissom.codegen.target import Target
from lissom.codegen.values import Val
from lissom.ir.dtypes import I32, U8

# The bytes that one shuffle picks from.
ROW = 16
# By the bytes of a vector: a feature, its instruction, and the unit that it moves.
_INSTRUCTIONS = {
    64: [("avx512f", "x86.avx512.permvar.si.512", I32)],
    32: [("avx2", "x86.avx2.permd", I32)],
    16: [("ssse3", "x86.ssse3.pshuf.b.128", U8), ("neon", "aarch64.neon.tbl1.v16i8", U8)],
}


def can_permute(target: Target) -> bool:
    return any(target.has(feature) for feature, _, _ in _INSTRUCTIONS[target.vector_bytes])


def permuted(vector: Val, picks: Val) -> Val:
    """The lanes `picks % lanes` of a whole vector of 4 or 8 bytes each. The picks are int32."""
    k, lanes = vector.k, vector.lanes or 1
    _, name, unit = next(choice for choice in _INSTRUCTIONS[k.target.vector_bytes] if k.target.has(choice[0]))
    if (parts := vector.dtype.itemsize // unit.itemsize) > 1:
        # Each pick becomes the numbers of its lane's parts.
        bits, wide = 8 * unit.itemsize, (picks & (lanes - 1)).to(np.dtype(f"i{vector.dtype.itemsize}"))
        picks = wide * sum(parts << bits * n for n in range(parts)) + sum(n << bits * n for n in range(parts))
    units = reinterpreted(vector, unit)
    moved = k.intrinsic(name, units.type, units, reinterpreted(picks, unit))
    return reinterpreted(Val(k, unit, units.lanes, moved), vector.dtype)


def can_shuffle(target: Target) -> bool:
    return not target.is_x86 or target.has("ssse3")


def shuffled(row: Pointer, picks: Val) -> Val:
    """The bytes `row[picks]`, and 0 where a pick is `ROW` or more. The picks are a whole vector of uint8."""
    k, lanes = row.k, picks.lanes or 1
    if not k.target.is_x86:
        return Val(k, U8, lanes, k.intrinsic("aarch64.neon.tbl1.v16i8", picks.type, row.vector(0, ROW), picks))
    # A pick outside the row gets its top bit set, for which the shuffle gives 0.
    within, repeated = k.apply("uadd.sat", picks, 128 - ROW), joined([row.vector(0, ROW)] * (lanes // ROW))
    return x86(("ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512"), U8, repeated, within)
