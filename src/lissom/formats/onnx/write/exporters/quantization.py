"""Quantize and Dequantize. QuantizeLinear rounds every tie to even."""

from __future__ import annotations

from typing import Any

import numpy as np

from lissom import ops
from lissom.formats.onnx.opsets import element_code
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter, fusion
from lissom.formats.onnx.write.exporters.patterns import operands_of, parameter, unshaped, unshared
from lissom.formats.storage import ALLOWS_ROUNDING
from lissom.graph import Value, pointwise
from lissom.graph.weights import narrowest_float
from lissom.ir import dims, dtypes
from lissom.ir.dims import Shape
from lissom.ir.dtypes import F16, F32, F64, I32, I64, U8
from lissom.ir.types import replace_at
from lissom.lowerings.quantization import spread
from lissom.ops.quantize import Affine, integer_range


@exporter(ops.Quantize)
def quantize(out: OnnxEmitter, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> Tensor:
    if x.dtype in (F16, F32) and zero.dtype.itemsize <= 2 and (linear := _linear(op, x, scale, zero)):
        return out.emit("QuantizeLinear", x, *linear[0], **linear[1])
    steps = pointwise("round", (x / _spread(op, scale, x)).cast(F64)) + _spread(op, zero, x).cast(F64)
    return pointwise("clip", steps, *integer_range(zero.dtype)).cast(I64).cast(zero.dtype)


@exporter(ops.Dequantize)
def dequantize(out: OnnxEmitter, op: ops.Dequantize, x: Value, scale: Value, zero: Value) -> Tensor:
    is_centred = zero.constant is not None and not zero.constant.astype(F32).any()
    is_integer = dtypes.is_integer(x.dtype)
    # An int32 or a narrow float cannot have a zero point.
    fits = (is_integer and x.dtype.itemsize <= 2) or (is_centred and (x.dtype == I32 or x.dtype.itemsize == 1))
    if fits and scale.dtype in (F16, F32) and (linear := _linear(op, x, scale, zero)):
        (step, offset), form = linear
        if not op.blocks:
            zeros = offset if x.constant is None else unshared(out, offset)
            return out.emit("DequantizeLinear", unshared(out, x), step, zeros, **form)
        # Parameters for each block are a good part of the file.
        zeros = "" if is_centred else unshared(out, offset)
        result = out.emit("DequantizeLinear", unshared(out, x), _halved(out, step), zeros, **form)
        if op.allows_rounding:
            out.nodes[-1].metadata_props.add(key=ALLOWS_ROUNDING, value="true")
        return result
    exact = (I32 if x.dtype.itemsize <= 2 else I64) if is_integer else F32
    steps = x.cast(exact) if is_centred else x.cast(exact) - _spread(op, zero, x).cast(exact)
    return steps.cast(scale.dtype) * _spread(op, scale, x)


@fusion("where")
def dynamic_scale(out: OnnxEmitter, op: ops.Pointwise, *operands: Value) -> Tensor | None:
    found = _own_range(out.node.output)
    return out.emit_once("DynamicQuantizeLinear", 3, found[0])[1] if found and out.node.output.rank == 0 else None


@fusion(ops.Quantize)
def dynamic_quantize(out: OnnxEmitter, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> Tensor | None:
    if not (found := _own_range(unshaped(scale))) or zero.dtype != U8:
        return None
    source, low = found

    def is_zero_point(y: Value) -> bool:
        if not isinstance(y.op, ops.Quantize):
            return False
        depth, step, offset = y.operands
        return operands_of(depth, "neg") == (low,) and unshaped(step) is unshaped(scale) and offset.scalar == 0

    if x.rank == 0 and is_zero_point(out.node.output):
        return out.emit_once("DynamicQuantizeLinear", 3, source)[2]
    if x is source and is_zero_point(unshaped(zero)):
        return out.emit_once("DynamicQuantizeLinear", 3, source)[0]
    return None


def _own_range(scale: Value) -> tuple[Value, Value] | None:
    """The tensor that a dynamic scale was computed from, as range / 255 with 0 included, and that range's minimum."""
    if scale.dtype != F32 or not (choice := operands_of(scale, "where")) or choice[2].scalar != 1:
        return None
    ends, quotient = operands_of(choice[0], "less"), operands_of(choice[1], "div")
    if not ends or not quotient or quotient[1].scalar != 255 or operands_of(quotient[0], "sub") != ends[::-1]:
        return None
    sources = set()
    for end, kind in zip(ends, ("min", "max"), strict=True):
        if not (pair := operands_of(end, kind)) or pair[1].scalar != 0:
            return None
        extreme = unshaped(pair[0])
        if extreme.op != ops.Reduce(kind, tuple(range(extreme.rank))):  # type: ignore[arg-type]
            return None
        sources.add(extreme.operands[0])
    return (sources.pop(), ends[0]) if len(sources) == 1 else None


def _linear(op: Affine, x: Value, scale: Value, zero: Value) -> tuple[list[Value], dict[str, Any]] | None:
    """The scale and zero point in one of ONNX's three forms, with the attributes that name the form."""
    if op.blocks:
        axis, size = op.blocks.axis, op.blocks.size
        shape = replace_at(x.shape, axis, dims.ceildiv(x.shape[axis], size))
        return [_filled(scale, shape), _filled(zero, shape)], {"axis": axis, "block_size": size}
    match [axis for axis in range(x.rank) if (scale.shape[axis], zero.shape[axis]) != (1, 1)]:
        case []:
            return [parameter(scale), parameter(zero)], {}
        case [axis]:
            return [parameter(given).expand([x.shape[axis]]) for given in (scale, zero)], {"axis": axis}
    return None


def _halved(out: OnnxEmitter, scales: Value) -> Tensor:
    """Float32 scales as a Cast of 16-bit ones, if that is exact."""
    if scales.constant is None or scales.dtype != F32 or (narrow := narrowest_float(scales.constant)) == F32:
        return scales
    return out.emit("Cast", scales.constant.astype(narrow), to=element_code(F32))


def _filled(given: Value, shape: Shape) -> Value:
    """Broadcast a parameter. Expand takes no type narrower than a byte, so a constant is filled, however large."""
    if given.constant is None or not dims.is_static(shape):
        return given.expand(shape)
    return given.graph.constant(np.broadcast_to(given.constant, dims.static_shape(shape)))


def _spread(op: Affine, given: Value, x: Value) -> Value:
    return spread(given, x, op.blocks.axis, op.blocks.size) if op.blocks else given
