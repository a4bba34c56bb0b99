"""Writing at indices that are data."""

from __future__ import annotations

import operator
from collections.abc import Callable

from lissom.codegen import Val, maths
from lissom.ir import dims
from lissom.ir.dtypes import BOOL
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.gather import checked_index
from lissom.kernels.pointwise import copy, pointwise
from lissom.ops import Scatter

_COMBINE: dict[str, Callable[[Val, Val], Val]] = {
    "add": operator.add,
    "mul": operator.mul,
    "min": maths.minimum,
    "max": maths.maximum,
}
_COMBINE_BOOLS = {"add": operator.or_, "mul": operator.and_, "min": operator.and_, "max": operator.or_}


def scatter(ctx: KernelContext, op: Scatter, sink: Sink, data: View, updates: View, *indices: View) -> None:
    # A cell may be written many times, so a formula has to wait until all is in place.
    is_final = not (sink.formula.terms or sink.operands)
    canvas = sink.out if is_final else ctx.temporary(data.dtype, data.shape)
    copy(ctx, data, canvas)
    if updates.size != 0:
        _write(ctx, op, *((canvas.bits(), updates.bits()) if op.combine == "replace" else (canvas, updates)), *indices)
    if not is_final:
        pointwise(ctx, Sink(sink.out, (canvas, *sink.operands), sink.formula))


def _write(ctx: KernelContext, op: Scatter, canvas: View, updates: View, *indices: View) -> None:
    """Write the updates in a single task, since indices may repeat and their order counts."""
    detail = f"{dims.show(updates.shape)} -> {dims.show(canvas.shape)} {op.combine}"
    picked = updates.rank - (canvas.rank - len(indices))
    if canvas.rank == len(indices):
        canvas, updates = canvas.new_axis(canvas.rank), updates.new_axis(updates.rank)
    lanes = 1 if canvas.shape[-1] == 1 else min(ctx.target.lanes_of(canvas.dtype), ctx.target.lanes)
    combine = _COMBINE_BOOLS if canvas.dtype == BOOL else _COMBINE
    with ctx.kernel("scatter", detail) as k:
        target, source = k.tensor(canvas), k.tensor(updates)
        tables = [k.tensor(index.expand(updates.shape[:picked])) for index in indices]
        for position in k.grid(k.sizes(updates.shape[:picked])):
            cell = [
                checked_index(k, table[position].base[0], k.size(length))
                for table, length in zip(tables, canvas.shape, strict=False)
            ]
            for inner in k.grid(k.sizes(updates.shape[picked:-1])):
                row, update = target[*cell, *inner], source[*position, *inner]
                for span in k.spans(k.size(updates.shape[-1]), lanes=lanes):
                    new = update.load(span)
                    row.store(span, new if op.combine == "replace" else combine[op.combine](row.load(span), new))
