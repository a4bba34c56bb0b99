"""Reading at indices that are data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lissom.codegen import Index, Span, Val
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import F32, I64, U64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.halves import narrowest, widened
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops import Gather

# Each of them is a line of code.
MOST_KNOWN_COLUMNS = 256


def checked_index(k: Kernel, index: Val, length: Index) -> Val:
    """An index from the data, counted from the end if it is negative. One out of range ends the call."""
    wide = index.to(I64)
    wrapped = k.select(wide < 0, wide + length, wide) if index.dtype.kind == "i" else wide
    inside = wrapped.bits_as(U64) < k.lift(length).bits_as(U64)
    k.require(inside, "index {} is out of range for an axis of length {}", wide, length)
    return wrapped


def gather(ctx: KernelContext, op: Gather, sink: Sink, data: View, *indices: View) -> None:
    detail = sink.describe(f"{dims.show(data.shape)} -> {dims.show(sink.shape)}")
    indexed = op.axis + len(indices)
    if (columns := _known_columns(op, data, indices)) is not None:
        _pick_columns(ctx, detail, sink, data, columns)
        return
    if data.dtype == F32 and data.is_dense and (table := data.constant) is not None:
        data = View.of(table.astype(narrowest(table, ctx.target), copy=False))
    # The loops below reach no index if an axis before the indexed ones is empty.
    check_indices(ctx, data.shape[op.axis :], indices, unless=dims.product(data.shape[: op.axis]))
    picked = sink.out.rank - (data.rank - indexed)
    # What follows the indexed axes is copied in rows; if nothing does, a row is one element.
    data, sink = data.new_axis(data.rank), sink.map(lambda view: view.new_axis(view.rank))
    sink, (rest,) = sink.collapse(_aligned(data, indexed, sink.shape[:picked]), start=picked)
    lanes = 1 if sink.shape[-1] == 1 else min(ctx.target.lanes_of(data.dtype), ctx.target.lanes)
    with ctx.kernel("gather", detail) as k:
        source, out = k.tensor(data, touched=sink.out.size), sink.open(k)
        tables = [k.tensor(index.expand(sink.shape[op.axis : picked])) for index in indices]
        for position in ctx.nest(k, sink.shape[:-1], ctx.nominal(sink.shape[-1]) / lanes * sink.cycles + 4):
            found = (table[position[op.axis : picked]].base[0] for table in tables)
            cell = [
                checked_index(k, index, k.size(length))
                for index, length in zip(found, data.shape[op.axis :], strict=False)
            ]
            block = Strided(source[*position[: op.axis], *cell].base, k.sizes(rest.strides[picked:]))
            for span in k.spans(k.size(sink.shape[-1]), lanes=lanes):
                out[position].store(span, widened(block[position[picked:]].load(span)))


def _known_columns(op: Gather, data: View, indices: Sequence[View]) -> list[int] | None:
    """The indices, if they are a short constant list of places on the last axis of rows that are data."""
    picks, width = indices[0].constant, data.shape[-1]
    if picks is None or picks.ndim != 1 or op.axis != data.rank - 1 or data.constant is not None:
        return None
    columns: list[int] = picks.tolist() if picks.size <= MOST_KNOWN_COLUMNS else []
    if not columns or not isinstance(width, int) or not -width <= min(columns) <= max(columns) < width:
        return None
    return [column % width for column in columns]


def _pick_columns(ctx: KernelContext, detail: str, sink: Sink, data: View, columns: list[int]) -> None:
    lanes = min(ctx.target.lanes_of(data.dtype), ctx.target.lanes, 1 << (len(columns) - 1).bit_length())
    with ctx.kernel("pick columns", detail) as k:
        source, out = k.tensor(data, touched=sink.out.size), sink.open(k)
        for row in ctx.nest(k, sink.shape[:-1], len(columns) * (1 + sink.cycles / lanes)):
            for start in range(0, len(columns), lanes):
                picked = [source[*row, column].base[0] for column in columns[start : start + lanes]]
                out[row].store(Span(start, len(picked), lanes), k.vector(picked + picked[-1:] * (lanes - len(picked))))


def check_indices(ctx: KernelContext, lengths: Shape, indices: Sequence[View], unless: Dim = 0) -> None:
    """Check the indices of a gather or scatter that moves nothing, except in calls where `unless` is not 0."""
    if dims.at_least(unless, 1) or any(index.size == 0 for index in indices):
        return
    for index, length in zip(indices, lengths, strict=False):
        if (known := index.constant) is not None and dims.at_least(
            length, max(int(known.max()) + 1, -int(known.min()))
        ):
            continue
        with ctx.kernel("check indices", dims.show(index.shape)) as k:
            table = k.tensor(index)
            for _ in k.provided(k.size(unless) <= 0):
                for position in k.grid(k.sizes(index.shape)):
                    checked_index(k, table[position].base[0], k.size(length))


def _aligned(data: View, indexed: int, leading: Shape) -> View:
    """The axes of `data` from `indexed` on, behind the output's leading axes."""
    return replace(data, shape=data.shape[indexed:], strides=data.strides[indexed:]).expand(
        (*leading, *data.shape[indexed:])
    )
