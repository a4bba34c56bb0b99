"""Looking bytes up in a table of 256 bytes, a vector at a time."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.codegen import Pointer, Val
from lissom.codegen.arch.permutes import ROW, can_shuffle, shuffled
from lissom.ir import dims
from lissom.ir.dtypes import I8, I64, U8
from lissom.ir.types import TensorType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense
from lissom.ops import Gather

ENTRIES = 256


def fits(operands: Sequence[TensorType]) -> bool:
    table, *indices = operands
    return table.shape == (ENTRIES,) and table.dtype in (U8, I8) and [x.dtype for x in indices] in ([U8], [I8])


def lookup(ctx: KernelContext, op: Gather, sink: Sink, table: View, indices: View) -> None:
    """Emit a table lookup. A negative index counts from the end, so its unsigned bits are the index too."""
    sink, (indices,) = sink.collapse(indices.bits())
    lanes, table = ctx.target.lanes_of(U8), dense(ctx, table)
    with ctx.kernel("lookup", sink.describe(dims.show(sink.shape))) as k:
        entries, source, out = k.pointer(table.bits()), k.tensor(indices), sink.open(k)
        for row, spans in ctx.rows(k, sink.shape, ROW + sink.cycles, lanes):
            for span in spans:
                out[row].store(span, _looked_up(entries, source[row].load(span), lanes).bits_as(table.dtype))


def _looked_up(entries: Pointer, index: Val, lanes: int) -> Val:
    k = index.k
    if not k.target.is_x86:
        found = k.constant(0, U8, lanes)
        for start in range(0, ENTRIES, 4 * ROW):
            rows = (entries.vector(start + i * ROW, ROW) for i in range(4))
            found = Val(k, U8, lanes, k.intrinsic("aarch64.neon.tbx4.v16i8", found.type, found, *rows, index - start))
        return found
    if not can_shuffle(k.target):
        return k.vector([entries[index.lane(lane).to(I64)] for lane in range(lanes)])
    found = k.constant(0, U8, lanes)
    for start in range(0, ENTRIES, ROW):
        found |= shuffled(entries + start, index - start)
    return found
