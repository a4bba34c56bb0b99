"""Folding constant scales and shifts, batch norm among them, into the weights and bias of the learned layer before."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.graph import Graph, Value
from lissom.graph.weights import are_written, narrowest_float
from lissom.ir.dtypes import F32, F64
from lissom.passes.rules import Rules, is_private, split_constant

LARGE_BYTES = 1 << 17

rules = Rules()


def fold_affine(graph: Graph) -> None:
    rules.apply(graph)


@rules.on("sub")
def subtraction_as_shift(result: Value, x: Value, shift: Value) -> Value | None:
    layer = layer_of(x)
    return x + -shift if layer and _is_per_channel(shift, layer[0]) else None


@rules.on("div")
def division_as_scale(result: Value, x: Value, divisor: Value) -> Value | None:
    if not (layer := layer_of(x)) or not _is_per_channel(divisor, layer[0]) or not is_learned(layer[0]):
        return None
    return x * inverse if _is_finite(inverse := 1 / divisor) else None


@rules.on("add")
def merge_shifts(result: Value, *_: Value) -> Value | None:
    if (parts := split_constant(result, "add")) and (layer := layer_of(parts[0])):
        product, bias = layer
        if bias is not None and _is_per_channel(parts[1], product) and is_learned(product):
            return product + (bias + parts[1])
    return None


@rules.on("mul")
def scale_weights(result: Value, *_: Value) -> Value | None:
    if not (parts := split_constant(result, "mul")) or not (layer := layer_of(parts[0])):
        return None
    (product, bias), scale = layer, parts[1]
    if not _is_per_channel(scale, product) or not is_learned(product) or product.op is None:
        return None
    x, weights = product.operands
    if _would_stay_narrow(weights):
        return None
    weights *= scale.reshape([-1]).with_rank(weights.rank).move_axis(-1, _outputs_axis(product))
    if not _is_finite(weights):
        return None
    scaled = result.graph.add(product.op, x, weights)
    return scaled if bias is None else scaled + bias * scale


def layer_of(value: Value) -> tuple[Value, Value | None] | None:
    """The product with constant weights, and the bias, that make up a value which nothing else needs."""
    product, bias = split_constant(value, "add") or (value, None)
    if not isinstance(product.op, ops.Conv | ops.ConvTranspose | ops.MatMul) or product.dtype not in (F32, F64):
        return None
    weights = product.operands[1]
    if not is_private(value) or not is_private(product) or weights.constant is None or weights.dtype != product.dtype:
        return None
    return (product, bias) if bias is None or _is_per_channel(bias, product) else None


def is_learned(product: Value) -> bool:
    """Whether a product's weights are constant and were learned, so that its arithmetic may be rearranged."""
    weights = product.operands[1].constant
    return weights is not None and not are_written(weights, _outputs_axis(product))


def _would_stay_narrow(weights: Value) -> bool:
    """Whether large weights fit 16 bits. With a scale folded in, they would take twice the memory."""
    array = weights.constant
    return array is not None and array.dtype == F32 and array.nbytes > LARGE_BYTES and narrowest_float(array) != F32


def _outputs_axis(product: Value) -> int:
    return -1 if isinstance(product.op, ops.MatMul) else 0


def _is_per_channel(factor: Value, product: Value) -> bool:
    assert product.op is not None
    channels = 1 if product.op.is_channels_last(product.rank) is False else product.rank - 1
    fits = all(n == 1 or (axis == channels and n == product.shape[axis]) for axis, n in enumerate(factor.shape))
    return fits and _is_finite(factor)


def _is_finite(value: Value) -> bool:
    return value.constant is not None and bool(np.isfinite(value.constant).all())
