"""Activation functions. Where an opset lacks one, it is spelled as engines recognise it."""

from __future__ import annotations

import math

from lissom import ops
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter, fusion
from lissom.formats.onnx.write.exporters.arithmetic import without_leading_ones
from lissom.formats.onnx.write.exporters.patterns import either_way, is_private, operands_of, parameter, varies_along
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes
from lissom.ir.dtypes import F16, F32, F64


@exporter("relu")
def relu(out: OnnxEmitter, op: ops.Pointwise, x: Value) -> Tensor:
    return out.emit("Relu", x) if dtypes.is_float(x.dtype) else pointwise("max", x, 0)


@exporter("prelu")
def prelu(out: OnnxEmitter, op: ops.Pointwise, x: Value, slope: Value) -> Tensor:
    if x.dtype not in (F16, F32) or not varies_along(slope, x, range(x.rank)):
        return build.where(x < 0, x * slope, x)
    if slope.scalar is not None:
        return out.emit("LeakyRelu", x, alpha=slope.scalar)
    return out.emit("PRelu", x, without_leading_ones(slope))


@exporter("clip")
def clip(out: OnnxEmitter, op: ops.Pointwise, x: Value, low: Value, high: Value) -> Tensor:
    if low.type.size == high.type.size == 1:
        return out.emit("Clip", x, parameter(low), parameter(high))
    return pointwise("min", pointwise("max", x, low), high)


@fusion("clip")
def hard_sigmoid(out: OnnxEmitter, op: ops.Pointwise, line: Value, low: Value, high: Value) -> Tensor | None:
    if (low.scalar, high.scalar) == (0, 1) and line.dtype == F32 and is_private(line):
        for product, beta in either_way(*operands_of(line, "add")):
            factors = operands_of(product, "mul")
            for x, alpha in zip(factors, factors[::-1], strict=True):
                if alpha.scalar is not None and beta.scalar is not None:
                    return out.emit("HardSigmoid", x, alpha=alpha.scalar, beta=beta.scalar)
    return None


@exporter("hard_swish")
def hard_swish(out: OnnxEmitter, op: ops.Pointwise, x: Value) -> Tensor:
    if out.opset >= 14 and x.dtype in (F16, F32):
        return out.emit("HardSwish", x)
    return x * pointwise("clip", x * (1 / 6) + 0.5, 0, 1)


@exporter("gelu")
def gelu(out: OnnxEmitter, op: ops.Pointwise, x: Value) -> Tensor:
    return out.emit("Gelu", x) if out.opset >= 20 else x * (pointwise("erf", x / math.sqrt(2)) + 1) * 0.5


@exporter("gelu_tanh")
def gelu_tanh(out: OnnxEmitter, op: ops.Pointwise, x: Value) -> Tensor:
    if out.opset >= 20 and x.dtype != F64:
        return out.emit("Gelu", x, approximate="tanh")
    return x * 0.5 * (pointwise("tanh", (x + pointwise("pow", x, 3) * 0.044715) * math.sqrt(2 / math.pi)) + 1)
