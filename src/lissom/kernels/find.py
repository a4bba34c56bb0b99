"""Finding numbers among keys: in a table if they are integers that lie close together, and else by binary search."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lissom.codegen import Pointer, Span, Val
from lissom.ir import dims
from lissom.ir.dtypes import I32, I64, U64, Array
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops.keys import Find

# A table may have this many entries for each key, and then a few more.
ENTRIES_PER_KEY, SPARE_ENTRIES = 8, 1024


def find(ctx: KernelContext, op: Find, sink: Sink, x: View) -> None:
    (keys, places), missing = op.keys.distinct, len(op.keys)
    is_close = keys.dtype == I64 and (
        not missing or int(keys[-1]) - int(keys[0]) < ENTRIES_PER_KEY * len(keys) + SPARE_ENTRIES
    )
    detail = sink.describe(f"{dims.show(x.shape)} {op.describe()}")
    sink, (x,) = sink.collapse(x)
    cycles = (2 if is_close else 2 * len(keys).bit_length()) + sink.cycles
    with ctx.kernel("find in table" if is_close else "binary search", detail) as k:
        source, out = k.tensor(x), sink.open(k)
        for *row, column in ctx.nest(k, sink.shape, cycles):
            element = source[*row, column].base[0]
            place = (_from_table if is_close else _searched)(k, keys, places, missing, element)
            if op.complaint:
                k.require(place < missing, op.complaint, element, 0)
            out[row].store(Span.whole(column, 1), k.splat(place, 1))
    ctx.launches[-1] = replace(ctx.launches[-1], vocabulary=op.vocabulary)


def _from_table(k: Kernel, keys: Array, places: Array, missing: int, element: Val) -> Val:
    lowest, highest = (int(keys[0]), int(keys[-1])) if missing else (0, 0)
    # The last entry serves all that lies outside, on either side.
    table = np.full(highest - lowest + 2, missing, I32)
    table[keys - lowest] = places
    offset = k.apply("umin", element.binary("sub", lowest).bits_as(U64), len(table) - 1)
    return _constant(k, table)[offset.bits_as(I64)].to(I64)


def _searched(k: Kernel, keys: Array, places: Array, missing: int, element: Val) -> Val:
    """Every element takes the same steps, without a branch, so that the processor overlaps their searches."""
    count = int(np.count_nonzero(~np.isnan(keys)))
    place = k.lift(missing)
    if count:
        ascending, at, left = _constant(k, keys[:count]), k.lift(0), count
        while half := left // 2:
            at, left = at + (ascending[at + half] <= element).to(I64) * half, left - half
        at = k.select(ascending[at].equals(element), at, count)
        place = _constant(k, np.append(places[:count], missing).astype(I32))[at].to(I64)
    return k.select(element.differs(element), int(places[-1]), place) if count < len(keys) else place


def _constant(k: Kernel, array: Array) -> Pointer:
    return k.pointer(View.of(array))
