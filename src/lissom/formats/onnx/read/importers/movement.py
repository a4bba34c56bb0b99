"""Operators that change a tensor's shape, or move its elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.registry import AnyValue, Context, importer
from lissom.graph import Value, build, pointwise, structure
from lissom.graph.stretching import stretched
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64
from lissom.lowerings.reshaping import reshaped
from lissom.lowerings.slicing import sliced


@importer("Identity")
def identity(x: AnyValue) -> Value:
    return x


@importer("Reshape", since=5)
def reshape(x: Value, shape: Value, *, allowzero: bool = False) -> Value:
    return reshaped(x, shape, zero_copies=not allowzero)


@importer("Flatten")
def flatten(x: Value, *, node: Context, axis: int = 1) -> Value:
    node.require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return x.reshape((dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@importer("Squeeze")
def squeeze_1(x: Value, *, axes: Sequence[int] = ()) -> Value:
    return x.squeeze(*(axes or structure.axes_of_one(x)))


@importer("Squeeze", since=13)
def squeeze(x: Value, axes: Value | None) -> Value:
    return squeeze_1(x, axes=structure.ints_of(axes) if axes else ())


@importer("Unsqueeze")
def unsqueeze_1(x: Value, *, axes: Sequence[int]) -> Value:
    return x.unsqueeze(*axes)


@importer("Unsqueeze", since=13)
def unsqueeze(x: Value, axes: Value) -> Value:
    return x.unsqueeze(*structure.ints_of(axes))


@importer("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return x.transpose(reversed(range(x.rank)) if perm is None else perm)


@importer("Concat", since=4)
def concat(first: Value, *others: Value, axis: int) -> Value:
    return build.concat([first, *others], axis)


@importer("Split", since=2)
def split_2(x: Value, *, node: Context, axis: int = 0, split: Sequence[USize] = ()) -> list[Value]:
    return build.split(x, axis, split or _even_parts(x.shape[x.axis(axis)], len(node.outputs)))


@importer("Split", since=13)
def split(
    x: Value, split: Value | None, *, node: Context, axis: int = 0, num_outputs: USize | None = None
) -> list[Value]:
    count = len(node.outputs)
    node.require(num_outputs in (None, count), f"num_outputs is {num_outputs}, but the node has {count} outputs")
    if split and split.type.size != 0:
        return build.split(x, axis, structure.measure(split))
    length = x.shape[x.axis(axis)]
    if num_outputs is None:
        return build.split(x, axis, _even_parts(length, count))
    ends = [dims.minimum(dims.ceildiv(length, count) * part, length) for part in range(count)] + [length]
    return build.split(x, axis, [ends[part + 1] - ends[part] for part in range(count)])


def _even_parts(length: Dim, count: int) -> list[Dim]:
    return [length // count] * count


@importer("Slice")
def slice_1(x: Value, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None) -> Value:
    firsts, lasts = x.graph.constant(starts, I64), x.graph.constant(ends, I64)
    return slice_(x, firsts, lasts, None if axes is None else x.graph.constant(axes, I64), None)


@importer("Slice", since=10)
def slice_(x: Value, starts: Value, ends: Value, axes: Value | None, steps: Value | None) -> Value:
    firsts, lasts = structure.elements_of(starts), structure.elements_of(ends)
    along = x.axes(structure.ints_of(axes) if axes else range(len(firsts)))
    strides = structure.elements_of(steps) if steps else [x.graph.constant([1], I64)] * len(firsts)
    x.graph.checks.require(
        len(firsts) == len(lasts) == len(set(along)) == len(along) == len(strides),
        "each axis needs one start, end and step",
    )
    for cut in zip(along, firsts, lasts, strides, strict=True):
        x = sliced(x, *cut, start_on_axis=True)
    return x


@importer("Expand")
def expand(x: Value, shape: Value) -> Value:
    if x.graph.stretch:
        x, like = stretched([x, x.graph.constant(0).expand(structure.measure(shape))])
        return x.expand(x.graph.checks.broadcast(x.shape, like.shape))
    if structure.is_known(shape):
        return x.expand(x.graph.checks.broadcast(x.shape, structure.dims_of(shape)))
    parts = structure.elements_of(shape)
    x = x.with_rank(len(parts))
    target = list(x.shape)
    for axis, part in enumerate(parts, x.rank - len(parts)):
        if not structure.is_known(part) and target[axis] != 1:
            part = build.where(pointwise("equal", part, 1), x.graph.sizes([target[axis]], part.dtype), part)
        (target[axis],) = x.graph.checks.broadcast([target[axis]], structure.measure(part))
    return x.expand(target)


@importer("Tile", since=6)
def tile(x: Value, repeats: Value) -> Value:
    return build.tile(x, structure.measure(repeats))


@importer("DepthToSpace")
def depth_to_space(x: Value, *, node: Context, blocksize: USize, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    node.require(x.rank == 4 and blocksize > 0, f"cannot move blocks of {blocksize} in {x.type}")
    batch, depth, height, width = x.shape
    channels, block = depth // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        blocks = x.reshape((batch, *block, channels, height, width)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((batch, channels, *block, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((batch, channels, height * blocksize, width * blocksize))


@importer("SpaceToDepth")
def space_to_depth(x: Value, *, node: Context, blocksize: USize, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    node.require(x.rank == 4 and blocksize > 0, f"cannot move blocks of {blocksize} in {x.type}")
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape((batch, channels, rows, blocksize, columns, blocksize))
    moved = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return moved.reshape((batch, channels * blocksize**2, rows, columns))
