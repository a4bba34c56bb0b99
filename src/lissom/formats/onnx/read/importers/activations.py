"""Activation functions."""

from __future__ import annotations

from typing import Literal

from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes
from lissom.ir.dtypes import F64


@importer("Relu", "Sigmoid", "Softplus")
def activation(x: Value, *, node: Context) -> Value:
    return pointwise(node.operator.lower(), x)


@importer("HardSwish")
def hard_swish(x: Value) -> Value:
    return pointwise("hard_swish", x)


@importer("Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return pointwise("gelu" if approximate == "none" else "gelu_tanh", x)


@importer("PRelu", since=7)
def prelu(x: Value, slope: Value) -> Value:
    return pointwise("prelu", x, slope)


@importer("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return pointwise("prelu", x, alpha)


@importer("Clip")
def clip_1(x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    return clip(x, *(None if bound is None else x.graph.constant(bound, F64).cast(x.dtype) for bound in (min, max)))


@importer("Clip", since=11)
def clip(x: Value, low: Value | None, high: Value | None) -> Value:
    if low and high:
        return pointwise("clip", x, low.reshape(()), high.reshape(()))
    if low:
        return pointwise("max", x, low.reshape(()))
    return pointwise("min", x, high.reshape(())) if high else x


@importer("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return pointwise("clip", x * alpha + beta, 0, 1)


@importer("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return build.where(x < 0, (pointwise("exp", x) - 1) * alpha, x)


@importer("Selu", since=6)
def selu(x: Value, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Value:
    return elu(x, alpha=alpha) * gamma


@importer("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return build.where(x < 0, (pointwise("exp", x / alpha) - 1) * alpha, x)


@importer("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return build.where(x > alpha, x, 0)


@importer("Softsign")
def softsign(x: Value) -> Value:
    return x / (pointwise("abs", x) + 1)


@importer("Mish")
def mish(x: Value) -> Value:
    return x * pointwise("tanh", pointwise("softplus", x))


@importer("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return x * pointwise("sigmoid", x if alpha == 1 else x * alpha)


@importer("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if dtypes.is_float(x.dtype) else x.cast(F64)
    return build.where(real < -lambd, real + bias, build.where(real > lambd, real - bias, 0)).cast(x.dtype)
