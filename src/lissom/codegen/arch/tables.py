"""Looking bytes up in a table of 256 bytes, by shuffles."""

from __future__ import annotations

import numpy as np

from lissom.codegen.arch.dots import x86
from lissom.codegen.emitter import Emitter
from lissom.codegen.lanes import joined, parted, reinterpreted
from lissom.codegen.memory import Span
from lissom.codegen.values import Val
from lissom.ir.dtypes import I8, I64, U8, Array

# The bytes that one shuffle picks from.
ROW = 16


def looked_up(table: bytes, index: Val) -> Val:
    """The entries that these bytes pick, as uint8. A part of a register costs as much as a whole one."""
    k, lanes, rows = index.k, index.lanes, np.frombuffer(table, U8).reshape(-1, ROW)
    index = k.splat(index.bits_as(U8), lanes or 1)
    count = index.lanes or 1
    if k.target.is_x86 and not k.target.has("ssse3"):
        found = _lane_by_lane(rows, index)
    else:
        whole = max(1 << (count - 1).bit_length(), ROW)
        index = index.shuffle([min(lane, count) for lane in range(whole)]) if whole > count else index
        found = _by_pshufb(rows, index) if k.target.is_x86 else _by_tbl(rows, index)
        found = found.shuffle(list(range(count))) if whole > count else found
    return found if lanes else found.lane(0)


def _by_pshufb(rows: Array, index: Val) -> Val:
    """A shuffle gives 0 for a negative index, so the differences between rows add up to the row that is wanted."""
    k, lanes = index.k, index.lanes or 1
    halves, within = rows.reshape(2, -1, ROW), index & 0x7F
    differences = halves ^ np.pad(halves, ((0, 0), (1, 0), (0, 0)))[:, :-1]
    found = [k.constant(0, U8, lanes)] * 2
    for number, half in np.argwhere(differences.any(-1).T).tolist():
        row = _repeated(k, differences[half, number], lanes)
        found[half] ^= x86(("ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512"), U8, row, within - number * ROW)
    return k.select(index.bits_as(I8) < 0, found[1], found[0])


def _by_tbl(rows: Array, index: Val) -> Val:
    """Each instruction picks from four rows, and leaves the lanes alone whose index lies beyond them."""
    k = index.k

    def part(picks: Val) -> Val:
        found = k.constant(0, U8, ROW)
        for first in range(0, len(rows), 4):
            operands = (found, *(_repeated(k, row, ROW) for row in rows[first : first + 4]), picks - first * ROW)
            found = Val(k, U8, ROW, k.intrinsic("aarch64.neon.tbx4.v16i8", found.type, *operands))
        return found

    return joined([part(picks) for picks in parted(index, (index.lanes or 1) // ROW)])


def _lane_by_lane(rows: Array, index: Val) -> Val:
    k = index.k
    entries = k.local(U8, rows.size)
    for number, row in enumerate(rows):
        entries.store(Span.whole(number * ROW, ROW), _repeated(k, row, ROW))
    return k.vector([entries[index.lane(lane).to(I64)] for lane in range(index.lanes or 1)])


def _repeated(k: Emitter, row: Array, lanes: int) -> Val:
    """A constant vector with this row in every 16 bytes. It is spelled in words, which is less text to compile."""
    words = [f"i64 {word}" for word in row.view("<i8")] * (lanes // ROW)
    return reinterpreted(Val(k, I64, len(words), f"<{', '.join(words)}>"), U8)
