"""Quantised operators. The QLinear ones become float operators between Dequantize and Quantize."""

from __future__ import annotations

from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers.casts import cast
from lissom.formats.onnx.read.importers.convolution import AutoPad, Ints, conv
from lissom.formats.onnx.read.importers.microsoft_fused import MICROSOFT
from lissom.formats.onnx.read.registry import Context, importer
from lissom.formats.onnx.tensors import dtype_of
from lissom.formats.storage import ALLOWS_ROUNDING
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, U8
from lissom.lowerings.quantization import centred, dequantize, quantize, spread


@importer("QuantizeLinear")
@importer("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    x: Value,
    scale: Value,
    zero: Value | None,
    *,
    node: Context,
    axis: int = 1,
    block_size: USize = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Value:
    stored = dtype_of(output_dtype) if output_dtype else zero.dtype if zero else U8
    node.require(not zero or zero.dtype == stored, f"the zero point must be {stored}, like the output")
    working = dtype_of(precision) if precision else scale.dtype
    if not dtypes.is_float(working) or working.itemsize < 2:
        working = F32
    x, scale, axis = x.cast(working), scale.cast(working), _axis(x, axis)
    if dtypes.is_integer(stored):
        return quantize(x, scale, zero or build.full(node.graph, (), 0, stored), "half_even", axis, block_size)
    ratio = x / spread(scale, x, axis, block_size)
    return cast(
        ratio + spread(zero, x, axis, block_size).cast(working) if zero else ratio, to=stored, saturate=saturate
    )


@importer("DequantizeLinear")
@importer("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    x: Value,
    scale: Value,
    zero: Value | None,
    *,
    node: Context,
    axis: int = 1,
    block_size: USize = 0,
    output_dtype: int = 0,
) -> Value:
    real = dtype_of(output_dtype) if output_dtype else scale.dtype
    allows_rounding = block_size > 0 and any(entry.key == ALLOWS_ROUNDING for entry in node.metadata)
    return dequantize(x, scale.cast(real), zero, _axis(x, axis), block_size, allows_rounding=allows_rounding)


@importer("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    low = pointwise("min", build.reduce("min", x, range(x.rank), keep_axes=False), 0)
    high = pointwise("max", build.reduce("max", x, range(x.rank), keep_axes=False), 0)
    scale = build.where(low < high, (high - low) / 255, 1)
    zero = quantize(-low, scale, x.graph.constant(0, U8), "half_even")
    return quantize(x, scale, zero, "half_even"), scale, zero


@importer("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    return centred(a, a_zero, -2) @ centred(b, b_zero, -1)


@importer("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Value, b: Value, a_scale: Value, b_scale: Value, a_zero: Value | None, b_zero: Value | None, bias: Value | None
) -> Value:
    product = (matmul_integer(a, b, a_zero, b_zero).cast(F32) * (a_scale * b_scale).cast(F32)).cast(a_scale.dtype)
    return product + bias if bias else product


@importer("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None) -> Value:
    stored, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(stored, b, scale, b_scale, zero, b_zero, bias)


@importer("QLinearMatMul")
def qlinear_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Value:
    product = dequantize(a, a_scale.cast(F32), a_zero, -2) @ dequantize(b, b_scale.cast(F32), b_zero, -1)
    return quantize(product, scale.cast(F32), zero, "half_even", -2)


@importer("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero: Value | None,
    w_zero: Value | None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: USize = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    x, w = centred(x, x_zero, 1), centred(w, w_zero, 0)
    return conv(
        x,
        w,
        None,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@importer("QLinearConv")
@importer("QLinearConv", domain=MICROSOFT)
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None,
    *,
    auto_pad: AutoPad = "NOTSET",
    channels_last: bool = False,
    dilations: Ints = (),
    group: USize = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    x = x.move_axis(-1, 1) if channels_last else x
    x, w = dequantize(x, x_scale, x_zero, 1), dequantize(w, w_scale, w_zero, 0)
    bias = bias and dequantize(bias, x_scale * w_scale)
    y = conv(
        x,
        w,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    y = quantize(y, scale, zero, "half_even", 1)
    return y.move_axis(1, -1) if channels_last else y


def _axis(x: Value, axis: int) -> int:
    """The quantisation axis. For a vector it is 0, though files leave it at the default of 1."""
    return 0 if x.rank == 1 else axis
