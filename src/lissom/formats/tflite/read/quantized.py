"""Quantised tensors, as Dequantize and Quantize nodes around float arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lissom import ops
from lissom.formats.tflite.schema import Quantization, TensorRecord
from lissom.graph import Value
from lissom.ir import dtypes
from lissom.ir.dims import Dim
from lissom.ir.guards import OpError
from lissom.lowerings import quantization
from lissom.ops.quantize import integer_range


def is_quantized(tensor: TensorRecord) -> bool:
    return tensor.quantization is not None and dtypes.is_integer(tensor.dtype)


def is_blockwise(tensor: TensorRecord | None) -> bool:
    return bool(tensor and tensor.quantization and tensor.quantization.block)


def are_alike(*tensors: TensorRecord) -> bool:
    """Whether a stored number means the same in each of these tensors."""
    given = [tensor.quantization for tensor in tensors if tensor.quantization and tensor.dtype.itemsize <= 2]
    return len({(each.scale.tobytes(), each.zero_point.tobytes()) for each in given}) <= 1


def stored_zero(tensor: TensorRecord) -> int:
    """The stored number that stands for 0."""
    return int(checked_quantization(tensor).zero_point[0]) if is_quantized(tensor) else 0


def dequantize(x: Value, tensor: TensorRecord) -> Value:
    if (given := tensor.quantization) and given.block:
        scale = x.graph.constant(given.scale, dtypes.F32)
        return quantization.dequantize(x, scale, None, given.axis, given.block, allows_rounding=given.allows_rounding)
    return quantization.dequantize(x, *_parameters(x, tensor))


def quantize(x: Value, tensor: TensorRecord) -> Value:
    scale, zero, axis = _parameters(x, tensor)
    return quantization.quantize(x, scale, zero, "half_away", axis)


def transposed(weights: Value, perm: Sequence[int]) -> Value:
    """Transpose what is stored, so that a Dequantize stays next to the operator that uses it."""
    if len(perm) != weights.rank:
        raise OpError(f"weights of rank {len(perm)} are needed, not {weights.type}")
    if isinstance(weights.op, ops.Dequantize):
        op = weights.op.permuted(weights.axes(perm))
        return weights.graph.add(op, *(operand.transpose(perm) for operand in weights.operands))
    return weights.transpose(perm)


def reshaped(x: Value, shape: Sequence[Dim]) -> Value:
    """Reshape what is stored, so that a Dequantize stays next to the operator that uses it."""
    if isinstance(x.op, ops.Dequantize) and all(parameter.type.size == 1 for parameter in x.operands[1:]):
        stored, *parameters = x.operands
        return x.graph.add(x.op, stored.reshape(shape), *(each.reshape([1] * len(shape)) for each in parameters))
    return x.reshape(shape)


def real_bias(bias: Value, x: Value, weights: Value) -> Value:
    """Dequantise a bias by the input's scale times the weights', whatever scale the file gives it."""
    if dtypes.is_float(bias.dtype):
        return bias
    if not (isinstance(x.op, ops.Dequantize) and isinstance(weights.op, ops.Dequantize)):
        raise OpError(f"a bias of {bias.dtype} needs a quantised input and quantised weights")
    x_scale, weight_scale = (operand.operands[1].reshape([-1]) for operand in (x, weights))
    return quantization.dequantize(bias.reshape([-1]), x_scale * weight_scale)


def _parameters(x: Value, tensor: TensorRecord) -> tuple[Value, Value, int]:
    given = checked_quantization(tensor)
    return x.graph.constant(given.scale), x.graph.constant(given.zero_point.astype(tensor.dtype)), given.axis


def checked_quantization(tensor: TensorRecord) -> Quantization:
    given, (lowest, highest) = tensor.quantization, integer_range(tensor.dtype)
    assert given
    if not (np.isfinite(given.scale).all() and given.scale.min() >= 0):
        raise OpError(f"tensor {tensor.name!r} has a scale that is negative or not finite")
    if int(given.zero_point.min()) < lowest or int(given.zero_point.max()) > highest:
        raise OpError(f"tensor {tensor.name!r} has a zero point that {tensor.dtype} cannot hold")
    return given
