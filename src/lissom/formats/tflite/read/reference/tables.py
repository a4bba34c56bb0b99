"""Functions of one input, as tables that hold the result for every stored number."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from lissom import system
from lissom.formats.tflite.read import quantized
from lissom.formats.tflite.read.reference import functions
from lissom.formats.tflite.read.reference.arithmetic import exponent_of
from lissom.formats.tflite.read.reference.call import Call, always, if_int16, spelling
from lissom.formats.tflite.read.reference.fixed_point import (
    left,
    minimum,
    right,
    right_away,
    right_nearest,
    round_away,
    saturated,
    times,
)
from lissom.graph import Graph, Value, build, pointwise
from lissom.ir.dtypes import F32, I16, I64, Array, DType

Function: TypeAlias = Callable[[Array], Any]

# LiteRT's samples of the logistic function are rounded to nearest, but for these, which are one higher.
_RAISED = [4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41, 43, 44, 45]
_RAISED += [46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255]


def every(graph: Graph, dtype: DType) -> Value:
    """All the numbers of a type, as int64, in the order in which a table holds their results."""
    return graph.constant(np.arange(1 << 8 * dtype.itemsize).astype(dtype), I64)


def interpolated(x: Value, function: Function, given: tuple[Any, int], wanted: Any) -> Value:
    """Interpolate linearly in 512 pieces over int16, each moved by half its error. Works in the scales' dtype."""
    real, (scale, zero) = type(wanted), given
    first, last = scale * real(-32768 - zero), scale * real(32767 - zero)
    width, per_unit = (last - first) / 512, 65536 / (wanted * 32767 + wanted * 32768)
    knots = first + np.arange(513, dtype=real) * width
    samples = round_away(function(knots[:-1]) * per_unit)
    middles = round_away((function(knots[1:]) * per_unit + samples) / 2)
    samples -= round_away(np.nan_to_num(middles - round_away(function(knots[:-1] + width / 2) * per_unit)) / 2)
    samples = np.append(samples, round_away(function(np.array([last])) * per_unit))
    table, chord = x.graph.constant(np.clip(np.nan_to_num(samples), -32768, 32767), I64), right(x, 7) + 256
    start, end = (build.gather(table, index, 0) for index in (chord, chord + 1))
    return start + right_nearest((end - start).cast(I16).cast(I64) * (x & 127), 7)


@spelling("EXP", by_default=if_int16)
def exp(call: Call) -> Value:
    return _sampled(call, _from_c("expf"))


@spelling("LOG", by_default=always)
def log(call: Call) -> Value:
    least = (call.limits()[0] - quantized.stored_zero(call.output())) * call.output_scale
    return _sampled(call, lambda x: np.where(x > 0, _from_c("logf")(x), np.float32(least)))


@spelling("ELU")
def elu(call: Call) -> Value:
    return _sampled(call, lambda x: np.where(x < 0, _from_c("expm1f")(x), x))


@spelling("GELU", by_default=if_int16)
def gelu(call: Call) -> Value:
    if call.options["approximate"]:
        slope = math.sqrt(2 / math.pi)
        return _sampled(call, lambda x: 0.5 * x * (1 + _from_c("tanhf")(slope * (x + 0.044715 * x * x * x))))
    return _sampled(call, lambda x: 0.5 * x * _from_c("erfcf")(x * -math.sqrt(0.5)))


@spelling("LOGISTIC", by_default=if_int16)
def logistic(call: Call) -> Value:
    if not if_int16(call):
        return _sampled(call, lambda x: 1 / (1 + _from_c("expf")(-x)))
    x, upper = _logistic_chords(call, 9, 0x7FFF << 10, plain_exponents=[-12])
    return _looked_up(call, right_nearest(build.where(x < 0, (1 << 25) - 1 - upper, upper), 10))


@spelling("TANH", by_default=if_int16)
def tanh(call: Call) -> Value:
    if not if_int16(call):
        return _sampled(call, _from_c("tanhf"))
    x, upper = _logistic_chords(call, 8, 0xFFFF << 8, plain_exponents=[-12, -11])
    return _looked_up(call, right_nearest(build.where(x < 0, (1 << 23) - 1 - upper, upper - (1 << 23)), 8))


def _logistic_chords(call: Call, bits: int, beyond: int, plain_exponents: list[int]) -> tuple[Value, Value]:
    """Every int16 in 12288ths, and the logistic function of its size, from samples that lie 2 ** bits apart."""
    exponent = exponent_of(call.scale())
    factor, shift = 12288 * (2.0**exponent if exponent in plain_exponents else float(call.scale())), 0
    call.require(factor < 1 << 16, f"an input scale of {call.scale():g} is too large")
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    x = right_nearest(_inputs(call) * int(factor), shift)
    samples = np.rint(65536 / (1 + np.exp(-np.arange(256) / 24))) + np.isin(np.arange(256), _RAISED)
    size = pointwise("abs", x)
    chord = right(size, bits)
    start, end = (build.gather(call.graph.constant(samples, I64), minimum(chord + i, 255), 0) for i in (0, 1))
    return x, build.where(chord < 255, left(start, bits) + (end - start) * (size & (1 << bits) - 1), beyond)


@spelling("SQRT")
def sqrt(call: Call) -> Value:
    """The square root, which this kernel rounds down."""
    real = pointwise("relu", _inputs(call)).cast(F32) * float(call.scale())
    return _looked_up(call, minimum(pointwise("sqrt", real) / float(call.output_scale), 1 << 16).cast(I64))


@spelling("RSQRT", by_default=if_int16)
def rsqrt(call: Call) -> Value:
    if if_int16(call):
        return _sampled(call, lambda x: np.where(x > 0, 1 / np.sqrt(x), np.float32(32767 * call.output_scale)))
    x = pointwise("relu", _inputs(call))
    root = functions.inverse_sqrt(x).shifted(20)(call.graph.constant(1, I64))
    multiplier = call.multiplier(1 / (np.sqrt(call.scale()) * call.output_scale)).shifted(-20)
    return _looked_up(call, build.where(x > 0, multiplier(root), 255))


def _magnifies(call: Call) -> bool:
    """Whether the output's scale is fine enough to show errors in the 7 bits that the input gains."""
    return not if_int16(call) and bool(call.scale() > 16 * call.output_scale)


@spelling("HARD_SWISH", by_default=_magnifies)
def hard_swish(call: Call) -> Value:
    """Hard-swish in 16 bits: the input, times a gate that rises from 0 to 1."""
    if if_int16(call):
        call.refuse("with exact=True, a HARD_SWISH of int16")
    x, step = left(_inputs(call), 7), call.scale() / 128
    output, slope = (call.multiplier(np.float32(step / unit)) for unit in (call.output_scale, 3 / 32768))
    scaling, rising = (minimum(right_nearest(each.fraction, 16), 0x7FFF) for each in (output, slope))
    up = pointwise("relu", slope.shift)
    gate = times(saturated(left(x, pointwise("relu", up - 1)), 16), rising, 16)
    gate = right_away(saturated(left(gate, minimum(up, 1)), 16), up - slope.shift)
    product = right(gate + (1 << 15), 1) * times(x, scaling, 16) / (1 << 15)
    return _looked_up(call, right_away(left(product, pointwise("relu", output.shift)), -minimum(output.shift, 0)))


def _sampled(call: Call, function: Function) -> Value:
    """Look the input up in a table of `function`, worked out in float32."""
    given, wanted = np.float32(call.scale()), np.float32(call.output_scale)
    if if_int16(call):
        return _looked_up(call, interpolated(every(call.graph, I16), function, (given, call.zero()), wanted))
    steps = _inputs(call).constant
    assert steps is not None
    results = round_away(function(steps.astype(F32) * given) * (1 / wanted))
    return _looked_up(call, call.graph.constant(np.clip(np.nan_to_num(results), -(1 << 16), 1 << 16), I64))


def _inputs(call: Call) -> Value:
    """Every input, less the zero point."""
    dtype = call.input(0).dtype
    call.require(dtype.kind in "iu" and dtype.itemsize <= 2, f"an input of 8 or 16 bits is needed, not {dtype}")
    return every(call.graph, dtype) - call.zero()


def _looked_up(call: Call, steps: Value) -> Value:
    """Look the input up in a table of results. A negative index counts from the end, where its bits put it."""
    return build.gather(call.finish(steps), call.stored(), 0)


def _from_c(name: str) -> Function:
    """The C library's function. LiteRT fills its tables with it, and its last bit may differ from NumPy's."""
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, system.c_library))
    return np.vectorize(function, otypes=[F32])
