"""Operators that look along whole axes: reductions and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from lissom import ops
from lissom.formats.onnx.read.importers.arithmetic import widened
from lissom.formats.onnx.read.importers.movement import flatten
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise, structure
from lissom.ir import dtypes
from lissom.ir.dtypes import F64


def _real(x: Value) -> Value:
    return widened(x) if dtypes.is_float(x.dtype) else x.cast(F64)


def _sum_square(x: Value, axes: Sequence[int]) -> Value:
    wide = widened(x)
    return build.reduce("sum", wide * wide, axes)


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    x = _real(x)
    peak = build.reduce("max", x, axes)
    shift = build.where(pointwise("abs", peak) < math.inf, peak, 0)
    return pointwise("log", build.reduce("sum", pointwise("exp", x - shift), axes)) + shift


_REDUCTIONS: dict[str, Callable[[Value, Sequence[int]], Value]] = {
    "ReduceSum": partial(build.reduce, "sum"),
    "ReduceMean": partial(build.reduce, "mean"),
    "ReduceProd": partial(build.reduce, "prod"),
    "ReduceMin": partial(build.reduce, "min"),
    "ReduceMax": partial(build.reduce, "max"),
    "ReduceL1": lambda x, axes: build.reduce("sum", pointwise("abs", x), axes),
    "ReduceL2": lambda x, axes: pointwise("sqrt", _sum_square(_real(x), axes)),
    "ReduceSumSquare": _sum_square,
    "ReduceLogSum": lambda x, axes: pointwise("log", build.reduce("sum", _real(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


@importer(*_REDUCTIONS)
def reduce_1(x: Value, *, node: Context, axes: Sequence[int] = (), keepdims: bool = True) -> Value:
    return _reduced(node.operator, x, axes or range(x.rank), keepdims)


@importer("ReduceSum", since=13)
@importer(*_REDUCTIONS.keys() - {"ReduceSum"}, since=18)
def reduce(
    x: Value, axes: Value | None, *, node: Context, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Value:
    given = structure.ints_of(axes) if axes and axes.type.size != 0 else ()
    return _reduced(node.operator, x, given if given or noop_with_empty_axes else range(x.rank), keepdims)


def _reduced(operator: str, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    result = _REDUCTIONS[operator](x, axes).cast(x.dtype)
    return result if keepdims else result.squeeze(*axes)


@importer("ArgMax", "ArgMin")
def arg_reduce(
    x: Value, *, node: Context, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
) -> Value:
    found = node.graph.add(
        ops.ArgReduce("max" if node.operator == "ArgMax" else "min", x.axis(axis), select_last_index), x
    )
    return found if keepdims else found.squeeze(axis)


@importer("Softmax", "LogSoftmax", "Hardmax")
def softmax_1(x: Value, *, node: Context, axis: int = 1) -> Value:
    """Softmax before opset 13, where all axes from `axis` on count as one."""
    if all(length == 1 for length in x.shape[x.axis(axis) + 1 :]):
        return softmax(x, node=node, axis=axis)
    return softmax(flatten(x, node=node, axis=axis), node=node).reshape(x.shape)


@importer("Softmax", "LogSoftmax", "Hardmax", since=13)
def softmax(x: Value, *, node: Context, axis: int = -1) -> Value:
    if node.operator == "Hardmax":
        winner = node.graph.add(ops.ArgReduce("max", x.axis(axis)), x)
        return pointwise("equal", build.iota(x, axis), winner).cast(x.dtype)
    return node.graph.add(ops.Softmax(x.axis(axis), log=node.operator == "LogSoftmax"), x)
