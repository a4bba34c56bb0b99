"""Operators that cut a tensor at positions, which may be data."""

from __future__ import annotations

from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.lowerings.reshaping import size_or
from lissom.lowerings.slicing import from_start, sliced


@importer("SLICE", stored=True)
def slice_(x: Value, begin: Value, size: Value) -> Value:
    for axis, (start, count) in enumerate(
        zip(operands.sizes(begin, x.rank), operands.bounds(size, x.rank), strict=True)
    ):
        x = x.narrow(axis, start, size_or(count, x.graph.sizes([x.shape[axis] - start])))
    return x


@importer("STRIDED_SLICE", stored=True)
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    node: Context,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """NumPy's indexing, where bit i of each mask applies to entry i between the brackets."""
    steps = operands.bounds(strides)
    entries = zip(operands.bounds(begin, len(steps)), operands.bounds(end, len(steps)), steps, strict=True)
    axis = 0
    for entry, (start, stop, step) in enumerate(entries):
        bit = 1 << entry
        if ellipsis_mask & bit:
            later_cuts = sum(not new_axis_mask >> later & 1 for later in range(entry + 1, len(steps)))
            node.require(axis <= x.rank - later_cuts, f"too many indices for {x.type}")
            axis = x.rank - later_cuts
        elif new_axis_mask & bit:
            x, axis = x.unsqueeze(axis), axis + 1
        elif shrink_axis_mask & bit:
            (position,) = (0,) if begin_mask & bit else operands.sizes(_from_start(x, axis, start))
            x = x.narrow(axis, position, 1).squeeze(axis)
        else:
            if offset and not begin_mask & bit:
                stop += _from_start(x, axis, start)
            first = None if begin_mask & bit else start
            last = None if end_mask & bit else stop
            x, axis = sliced(x, axis, first, last, step), axis + 1
    return x


@importer("SPLIT", stored=True)
def split(axis: Value, x: Value, *, node: Context, num_splits: int) -> list[Value]:
    _check_count(node, num_splits)
    along = x.axis(operands.integer(axis))
    return build.split(x, along, [x.shape[along] // num_splits] * num_splits)


@importer("SPLIT_V", stored=True)
def split_v(x: Value, size_splits: Value, axis: Value, *, node: Context, num_splits: int) -> list[Value]:
    _check_count(node, num_splits)
    along, sizes = x.axis(operands.integer(axis)), operands.bounds(size_splits, num_splits)
    rest = x.graph.sizes([x.shape[along]]) - sum(pointwise("relu", size) for size in sizes)
    return build.split(x, along, [size_or(size, rest) for size in sizes])


@importer("UNPACK", stored=True)
def unpack(x: Value, *, node: Context, num: int, axis: int) -> list[Value]:
    _check_count(node, num)
    return build.unstack(x, axis, num)


def _from_start(x: Value, axis: int, index: Value) -> Value:
    return from_start(index, x.graph.sizes([x.shape[x.axis(axis)]]))


def _check_count(node: Context, parts: int) -> None:
    node.require(0 < parts == len(node.operator.outputs), f"{parts} parts for {len(node.operator.outputs)} outputs")
