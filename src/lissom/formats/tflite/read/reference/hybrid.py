"""Products of floats and integer weights. LiteRT rounds each row or image to 8 bits, at a scale of its own."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from lissom.formats.tflite.read.reference.call import Call
from lissom.formats.tflite.read.reference.fixed_point import rounded
from lissom.graph import Value, build, pointwise
from lissom.ir.dtypes import F32, F64, I8, Array, is_signed
from lissom.lowerings import quantization


def convolution(call: Call, scales: Array) -> Value:
    is_depthwise = call.operator.kind == "DEPTHWISE_CONV_2D"
    per_channel = is_depthwise or bool(np.ptp(scales))
    x, step = _rounded(call, call.stored(0), range(1, call.stored(0).rank), asymmetric=per_channel)
    sums = call.imported(x, _weights(call), None).cast(F32)
    return _finished(call, sums * scales * step if per_channel and not is_depthwise else sums * (step * scales))


def fully_connected(call: Call) -> Value:
    x, weights = call.stored(0), _weights(call)
    rows = x if call.options["keep_num_dims"] else x.reshape((-1, weights.shape[weights.axis(1)]))
    x, step = _rounded(call, rows, [-1], _is_asymmetric(call))
    return _finished(call, call.imported(x, weights, None).cast(F32) * (step * call.channel_scales(1, 0)))


def batch_matmul(call: Call) -> Value:
    x, step = _rounded(call, call.stored(0), [-2 if call.options["adj_x"] else -1], _is_asymmetric(call))
    sums = call.imported(x, _weights(call)).cast(F32)
    scales = call.channel_scales(1, -2 if call.options["adj_y"] else -1)
    return sums * ((step.move_axis(-1, -2) if call.options["adj_x"] else step) * scales)


def _rounded(call: Call, x: Value, axes: Iterable[int], asymmetric: bool) -> tuple[Value, Value]:
    """Quantise x dynamically. Returns the integers less their zero point, and the scale."""
    if not asymmetric:
        reach = build.reduce("max", pointwise("abs", x), axes)
        reach = build.where(reach > 0, reach, 127)
        return quantization.centred(pointwise("clip", rounded(x * (127 / reach)), -127, 127).cast(I8)), reach / 127
    low, high = (pointwise(end, build.reduce(end, x, axes), 0) for end in ("min", "max"))
    step = build.where(low < high, (high - low).cast(F64) / 255, 1)
    below, above = low.cast(F64) / step, high.cast(F64) / step
    zero = rounded(build.where(128 - below < 127 + above, -128 - below, 127 - above))
    zero, step = pointwise("clip", zero, -128, 127).cast(F32), step.cast(F32)
    stored = pointwise("clip", rounded(x * (1 / step)) + zero, -128, 127).cast(I8)
    return quantization.centred(stored, zero.cast(I8)), step


def _is_asymmetric(call: Call) -> bool:
    return bool(call.operator.options.get("asymmetric_quantize_inputs"))


def _weights(call: Call) -> Value:
    dtype = call.input(1).dtype
    if dtype.itemsize > 1 or not is_signed(dtype):
        call.refuse(f"with exact=True, a product of floats and {dtype}")
    return call.centred(1)


def _finished(call: Call, y: Value) -> Value:
    return call.activation.apply(y + build.per_channel(call.stored(2), y, channels_last=True) if call.has(2) else y)
