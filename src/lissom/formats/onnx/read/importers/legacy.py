"""Operators as they were before opset 7, each restated as its successor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from onnx import TensorProto

from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers import (
    activations,
    arithmetic,
    casts,
    matmul,
    movement,
    normalization,
    padding,
    pooling,
    resize,
)
from lissom.formats.onnx.read.importers.convolution import AutoPad, Ints
from lissom.formats.onnx.read.registry import Context, importer
from lissom.formats.onnx.tensors import dtype_of
from lissom.graph import Value, build, structure
from lissom.ir.dtypes import I64
from lissom.ir.types import replace_at


@importer("Add", "Sub", "Mul", "Div", "Pow", "Equal", "Less", "Greater", "And", "Or", "Xor")
def binary_1(a: Value, b: Value, *, node: Context, broadcast: bool = False, axis: int | None = None) -> Value:
    if broadcast and axis is not None and b.type.size != 1:
        b = _aligned(b, a, axis)
    if node.operator == "Pow":
        return arithmetic.pow_(a, b)
    return a > b if node.operator == "Greater" else arithmetic.binary(a, b, node=node)


@importer("PRelu")
def prelu_1(x: Value, slope: Value) -> Value:
    """PRelu, where a vector of slopes lies along the channel axis."""
    return activations.prelu(x, _aligned(slope, x, 1) if slope.rank == 1 < x.rank else slope)


@importer("Selu")
def selu_1(x: Value, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Value:
    return activations.selu(x, alpha=alpha, gamma=gamma)


@importer("Gemm")
def gemm_1(
    a: Value,
    b: Value,
    c: Value | None,
    *,
    node: Context,
    alpha: float = 1.0,
    beta: float = 1.0,
    broadcast: bool = False,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    return matmul.gemm(a, b, c, node=node, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)


@importer("BatchNormalization")
def batch_normalization_1(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    node: Context,
    epsilon: float = 1e-5,
    is_test: bool = False,
    momentum: float = 0.9,
    spatial: bool = True,
) -> list[Value]:
    """Batch normalisation. A node with one output is in test mode, whatever `is_test` says."""
    per_channel = spatial or scale.rank == 1
    return normalization.batch_normalization(
        x, scale, bias, mean, variance, node=node, epsilon=epsilon, spatial=per_channel
    )


@importer("Dropout")
def dropout_1(x: Value, *, node: Context, is_test: bool = False, ratio: float = 0.5) -> list[Value]:
    results = normalization.dropout(x, node.graph.constant(ratio), node.graph.constant(not is_test), node=node)
    return [result.cast(x.dtype) for result in results]


@importer("LpPool")
def lp_pool_1(
    x: Value, *, kernel_shape: Ints, auto_pad: AutoPad = "NOTSET", p: float = 2.0, pads: Ints = (), strides: Ints = ()
) -> Value:
    return pooling.lp_norms(x, pooling.pool_window(x, kernel_shape, strides, (), pads, auto_pad), p)


@importer("GlobalLpPool")
def global_lp_pool_1(x: Value, *, p: float = 2.0) -> Value:
    return pooling.global_lp_norms(x, p)


@importer("Cast")
def cast_1(x: Value, *, node: Context, to: str) -> Value:
    node.require(to in TensorProto.DataType.keys(), f"{to!r} is not an element type")  # noqa: SIM118
    return casts.cast(x, to=dtype_of(TensorProto.DataType.Value(to)))


@importer("Concat")
def concat_1(first: Value, *others: Value, axis: int = 1) -> Value:
    return build.concat([first, *others], axis)


@importer("Reshape")
def reshape_1(x: Value, *, shape: Sequence[int]) -> Value:
    return movement.reshape(x, x.graph.constant(shape, I64))


@importer("Split")
def split_1(
    x: Value, lengths: Value | None, *, node: Context, axis: int = 0, split: Sequence[USize] = ()
) -> list[Value]:
    if lengths and lengths.type.size != 0:
        return movement.split(x, lengths, node=node, axis=axis)
    return movement.split_2(x, node=node, axis=axis, split=split)


@importer("Tile")
def tile_1(x: Value, tiles: Value, axis: Value) -> Value:
    (count,), (along,) = structure.measure(tiles), structure.ints_of(axis)
    return build.tile(x, replace_at([1] * x.rank, x.axis(along), count))


@importer("Pad")
def pad_1(x: Value, *, paddings: Sequence[int], mode: padding.Mode = "constant", value: float = 0.0) -> Value:
    return padding.pad_2(x, pads=paddings, mode=mode, value=value)


@importer("Upsample")
def upsample_1(
    x: Value,
    *,
    node: Context,
    height_scale: float,
    width_scale: float,
    mode: Literal["nearest", "bilinear"] = "nearest",
) -> Value:
    scales = (1, 1, height_scale, width_scale)
    return resize.upsample_7(x, node=node, scales=scales, mode="linear" if mode == "bilinear" else mode)


def _aligned(x: Value, other: Value, axis: int) -> Value:
    """`x` in a shape that broadcasts against the axes of `other` from `axis` on."""
    trailing = other.rank - other.axis(axis) - x.rank
    x.graph.checks.require(trailing >= 0, f"{x.type} does not fit {other.type} from axis {axis} on")
    return x.reshape((*x.shape, *[1] * trailing))
