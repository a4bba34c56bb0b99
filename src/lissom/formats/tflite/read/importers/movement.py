"""Operators that reorder, join and pad."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from lissom import ops
from lissom.formats.tflite.read import operands, quantized
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import I64
from lissom.ir.padding import Padding, PaddingMode, Widths
from lissom.ir.types import replace_at


class Mirror(enum.IntEnum):
    REFLECT = 0
    SYMMETRIC = 1


@importer("TRANSPOSE", stored=True)
def transpose(x: Value, perm: Value) -> Value:
    return x.transpose(operands.integers(perm))


@importer("CONCATENATION", stored=True)
def concatenation(first: Value, *others: Value, node: Context, axis: int = 0) -> Value:
    tensors = [tensor for tensor in node.operator.inputs if tensor]
    if not quantized.are_alike(*tensors, *node.operator.outputs):
        return build.concat([node.scope.real(tensor) for tensor in tensors], axis)
    # Converters join scalars as if they were vectors.
    return build.concat([part.with_rank(1) for part in (first, *others)], axis)


@importer("PACK", stored=True)
def pack(first: Value, *others: Value, axis: int = 0) -> Value:
    return build.stack([first, *others], axis)


@importer("REVERSE_V2", stored=True)
def reverse(x: Value, axes: Value) -> Value:
    for axis in x.axes(operands.integers(axes)):
        x = x.narrow(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@importer("REVERSE_SEQUENCE", stored=True)
def reverse_sequence(x: Value, lengths: Value, *, node: Context, seq_dim: int, batch_dim: int) -> Value:
    perm = x.axes((batch_dim, seq_dim))
    perm += tuple(axis for axis in range(x.rank) if axis not in perm)
    rows = x.transpose(perm)
    batch, step = (build.arange(node.graph, length) for length in rows.shape[:2])
    ends = lengths.cast(I64).reshape((rows.shape[0], 1))
    picked = node.graph.add(ops.Gather(0), rows, batch.unsqueeze(1), build.where(step < ends, ends - 1 - step, step))
    return picked.transpose(map(perm.index, range(x.rank)))


@importer("PAD", "PADV2", stored=True)
def pad(x: Value, paddings: Value, fill: Value | None, *, node: Context) -> Value:
    widths = operands.widths(paddings, x.rank)
    if fill is None:
        return build.pad(x, widths, value=quantized.stored_zero(node.output()))
    return filled(x, widths, fill)


@importer("MIRROR_PAD", stored=True)
def mirror_pad(x: Value, paddings: Value, *, mode: Mirror = Mirror.REFLECT) -> Value:
    return build.pad(x, operands.widths(paddings, x.rank), PaddingMode[mode.name])


@importer("DILATE", stored=True)
def dilate(x: Value, dilations: Value, fill: Value) -> Value:
    return dilated(x, operands.sizes(dilations, x.rank), fill)


@importer("DEPTH_TO_SPACE", stored=True)
def depth_to_space(x: Value, *, node: Context, block_size: int) -> Value:
    node.require(x.rank == 4 and block_size > 0, f"cannot spread {x.type} in blocks of {block_size}")
    batch, height, width, channels = x.shape
    depth = channels // block_size**2
    blocks = x.reshape((batch, height, width, block_size, block_size, depth)).transpose((0, 1, 3, 2, 4, 5))
    return blocks.reshape((batch, height * block_size, width * block_size, depth))


@importer("SPACE_TO_DEPTH", stored=True)
def space_to_depth(x: Value, *, node: Context, block_size: int) -> Value:
    node.require(x.rank == 4 and block_size > 0, f"cannot cut {x.type} into blocks of {block_size}")
    batch, height, width, depth = x.shape
    rows, columns = height // block_size, width // block_size
    blocks = x.reshape((batch, rows, block_size, columns, block_size, depth)).transpose((0, 1, 3, 2, 4, 5))
    return blocks.reshape((batch, rows, columns, depth * block_size**2))


@importer("SPACE_TO_BATCH_ND", stored=True)
def space_to_batch(x: Value, block_shape: Value, paddings: Value, *, node: Context) -> Value:
    block = _block(x, block_shape)
    widths = ((0, 0), *operands.widths(paddings, len(block)), (0, 0))
    x = build.pad(x, widths, value=quantized.stored_zero(node.output()))
    batch, *space, depth = x.shape
    grid = [length // side for length, side in zip(space, block, strict=True)]
    blocks = x.reshape((batch, *_interleaved(grid, block), depth))
    offsets_first = blocks.transpose((*range(2, blocks.rank, 2), 0, *range(1, blocks.rank, 2)))
    return offsets_first.reshape((batch * dims.product(block), *grid, depth))


@importer("BATCH_TO_SPACE_ND", stored=True)
def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    block = _block(x, block_shape)
    images, *grid, depth = x.shape
    batch, axes = images // dims.product(block), len(block)
    blocks = x.reshape((*block, batch, *grid, depth))
    offsets_inside = blocks.transpose((axes, *(i for axis in range(axes) for i in (axes + 1 + axis, axis)), -1))
    whole = offsets_inside.reshape((batch, *(cells * side for cells, side in zip(grid, block, strict=True)), depth))
    return build.pad(whole, ((0, 0), *((-before, -after) for before, after in operands.widths(crops, axes)), (0, 0)))


def filled(x: Value, widths: Widths, fill: Value) -> Value:
    """Pad with the value of an operand. A negative width crops."""
    x.graph.checks.require(fill.dtype == x.dtype, f"cannot pad {x.dtype} with {fill.dtype}")
    if fill.scalar is not None:
        return build.pad(x, widths, value=fill.scalar)
    x = build.pad(x, tuple((dims.minimum(before, 0), dims.minimum(after, 0)) for before, after in widths))
    added = tuple((dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in widths)
    return x.graph.add(ops.Pad(Padding(added)), x, operands.single(fill).with_rank(x.rank))


def dilated(x: Value, steps: Sequence[Dim], fill: Value) -> Value:
    """Move neighbouring elements `steps` apart."""
    for axis, step in enumerate(steps):
        x.graph.checks.at_least(step, 1, "a dilation of {} is below {}")
        if step != 1:
            gaps = tuple((0, step - 1 if other == axis + 1 else 0) for other in range(x.rank + 1))
            length = x.shape[axis] * step
            spread = filled(x.unsqueeze(axis + 1), gaps, fill).reshape(replace_at(x.shape, axis, length))
            x = spread.narrow(axis, 0, dims.maximum(length - step + 1, 0))
    return x


def _block(x: Value, block_shape: Value) -> Shape:
    block = operands.sizes(block_shape)
    x.graph.checks.require(0 < len(block) == x.rank - 2, f"no blocks of {dims.show(block)} in {x.type}")
    for side in block:
        x.graph.checks.at_least(side, 1, "a block's side of {} is below {}")
    return block


def _interleaved(firsts: Sequence[Dim], seconds: Sequence[Dim]) -> list[Dim]:
    return [dim for pair in zip(firsts, seconds, strict=True) for dim in pair]
