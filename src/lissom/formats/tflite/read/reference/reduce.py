"""Pools, reductions and norms."""

from __future__ import annotations

from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.reference import functions
from lissom.formats.tflite.read.reference.call import Call, always, if_rescaled, spelling
from lissom.formats.tflite.read.reference.fixed_point import Multiplier, bit_length, left, minimum
from lissom.graph import Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dtypes import F64, I32, I64, U8

# A product is rounded after each factor, so each has nodes of its own.
_MOST_FACTORS = 1024


@spelling("MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", by_default=always)
def extreme(call: Call) -> Value:
    return call.saturate(call.imported(*call.operands))


@spelling("AVERAGE_POOL_2D", by_default=if_rescaled)
def average_pool(call: Call) -> Value:
    """The mean, with ties away from the stored 0. Any other mean is too far from a tie for float64 to misround."""
    means = call.imported(call.stored().cast(F64))
    half = 0.5 + 0.25 / (call.options["filter_height"] * call.options["filter_width"])
    return call.saturate((means + pointwise("sign", means) * half).cast(I32))


@spelling("MEAN", "SUM")
def total(call: Call) -> Value:
    x, axes = call.stored(), _axes(call)
    count = call.graph.sizes([dims.product(x.shape[axis] for axis in axes)]).reshape([])
    sums = build.reduce("sum", x.cast(I32), axes, call.options["keep_dims"]).cast(I64) - count * call.zero()
    multiplier = call.multiplier(call.scale() / call.output_scale)
    if call.operator.kind == "MEAN":
        count = pointwise("max", count, 1)
        bits = minimum(minimum(bit_length(count) - 1, 32), multiplier.shift + 31)
        multiplier = Multiplier(left(multiplier.fraction, bits) / count, multiplier.shift - bits)
    return call.finish(multiplier(sums))


@spelling("REDUCE_PROD", by_default=always)
def product(call: Call) -> Value:
    x, axes = call.steps(), _axes(call)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    count = operands.static(x, dims.product(x.shape[axis] for axis in axes))
    if not 0 < count <= _MOST_FACTORS:
        call.refuse(f"a quantised product of {count} factors")
    shape = build.reduce("prod", x, axes, call.options["keep_dims"]).shape
    result, *factors = build.unstack(x.transpose([*axes, *kept]).reshape((count, *shape)), 0, count)
    multiplier = call.multiplier(call.scale() / call.output_scale ** (1 / count))
    for factor in factors:
        result = multiplier.coarse(result * factor).cast(I32).cast(I64)
    return call.finish(multiplier.coarse(result))


def _axes(call: Call) -> list[int]:
    x = call.stored()
    return sorted(set(x.axes(operands.integers(call.stored(1))))) if x.rank else []


@spelling("L2_NORMALIZATION")
def l2_normalization(call: Call) -> Value:
    x = call.steps()
    if call.input(0).dtype.itemsize > 1:
        call.refuse("with exact=True, an L2_NORMALIZATION of int16")
    inverse = functions.inverse_sqrt(build.reduce("sum", x * x, [-1]))
    return call.saturate(inverse(x * 128) + 128 if call.input(0).dtype == U8 else inverse.shifted(7)(x))
