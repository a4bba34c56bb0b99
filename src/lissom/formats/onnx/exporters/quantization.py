"""Quantize and Dequantize. QuantizeLinear rounds every tie to even."""

from __future__ import annotations

from typing import Any

from lissom import ops
from lissom.formats.onnx.emitter import Emitter, Tensor, exporter
from lissom.formats.onnx.exporters.patterns import parameter
from lissom.graph import Value, pointwise
from lissom.graph.quantization import spread
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F32, F64, I32, I64
from lissom.ir.types import replace_at
from lissom.ops.quantize import Affine, integer_range


@exporter(ops.Quantize)
def quantize(out: Emitter, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> Tensor:
    if x.dtype != F64 and zero.dtype.itemsize <= 2 and (linear := _linear(op, x, scale, zero)):
        return out.emit("QuantizeLinear", x, *linear[0], **linear[1])
    steps = pointwise("round", (x / _spread(op, scale, x)).cast(F64)) + _spread(op, zero, x).cast(F64)
    return pointwise("clip", steps, *integer_range(zero.dtype)).cast(I64).cast(zero.dtype)


@exporter(ops.Dequantize)
def dequantize(out: Emitter, op: ops.Dequantize, x: Value, scale: Value, zero: Value) -> Tensor:
    is_centred = zero.constant is not None and not zero.constant.astype(F32).any()
    is_integer = dtypes.is_integer(x.dtype)
    # An int32 or a narrow float cannot have a zero point.
    fits = (is_integer and x.dtype.itemsize <= 2) or (is_centred and (x.dtype == I32 or x.dtype.itemsize == 1))
    if fits and scale.dtype not in (F64, I32) and (linear := _linear(op, x, scale, zero)):
        return out.emit("DequantizeLinear", x, *linear[0], **linear[1])
    exact = (I32 if x.dtype.itemsize <= 2 else I64) if is_integer else F32
    steps = x.cast(exact) if is_centred else x.cast(exact) - _spread(op, zero, x).cast(exact)
    return steps.cast(scale.dtype) * _spread(op, scale, x)


def _linear(op: Affine, x: Value, scale: Value, zero: Value) -> tuple[list[Value], dict[str, Any]] | None:
    """The scale and zero point in one of ONNX's three forms, with the attributes that name the form."""
    if op.blocks:
        axis, size = op.blocks.axis, op.blocks.size
        shape = replace_at(x.shape, axis, dims.ceildiv(x.shape[axis], size))
        return [scale.expand(shape), zero.expand(shape)], {"axis": axis, "block_size": size}
    match [axis for axis in range(x.rank) if (scale.shape[axis], zero.shape[axis]) != (1, 1)]:
        case []:
            return [parameter(scale), parameter(zero)], {}
        case [axis]:
            return [parameter(given).expand([x.shape[axis]]) for given in (scale, zero)], {"axis": axis}
    return None


def _spread(op: Affine, given: Value, x: Value) -> Value:
    return spread(given, x, op.blocks.axis, op.blocks.size) if op.blocks else given
