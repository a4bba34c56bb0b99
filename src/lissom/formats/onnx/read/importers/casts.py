"""Conversions between element types."""

from __future__ import annotations

from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from lissom import ops
from lissom.formats.onnx.read.registry import importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes
from lissom.ir.dtypes import BOOL, F32, F64, I32, U8, DType

RoundMode: TypeAlias = Literal["up", "down", "nearest"]

_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)


@importer("Cast", since=6)
def cast(x: Value, *, to: DType, saturate: bool = True, round_mode: RoundMode = "up") -> Value:
    if to == x.dtype:
        return x
    if to.hasobject or x.dtype.hasobject:
        return NotImplemented  # type: ignore[no-any-return]
    if to == _POWERS_OF_TWO:
        return _to_power_of_two(x.cast(F32), saturate, round_mode)
    if dtypes.is_float(to) and to.itemsize == 1:
        x = x if x.dtype == F64 else x.cast(F32)
        if saturate:
            largest = float(ml_dtypes.finfo(to).max)  # type: ignore[no-untyped-call]
            x = pointwise("clip", x, -largest, largest)
    return x.cast(to)


@importer("CastLike")
def cast_like(x: Value, like: Value, *, saturate: bool = True, round_mode: RoundMode = "up") -> Value:
    return cast(x, to=like.dtype, saturate=saturate, round_mode=round_mode)


@importer("BitCast")
def bit_cast(x: Value, *, to: DType) -> Value:
    x.graph.checks.require(not (to.hasobject or x.dtype.hasobject), "strings have no bit pattern")
    # Generated code holds a bool as one bit, so it passes through a byte.
    stored = x.cast(U8) if x.dtype == BOOL else x
    return _reinterpreted(stored, U8 if to == BOOL else to).cast(to)


def _reinterpreted(x: Value, to: DType) -> Value:
    return x.graph.add(ops.Pointwise("bitcast", to), x)


def _to_power_of_two(x: Value, saturate: bool, round_mode: RoundMode) -> Value:
    """Round to float8e8m0. It is the exponent field of a float32, so rounding is a carry out of the mantissa."""
    smallest, largest, nan = 2.0**-127, 2.0**127, 255
    magnitude = pointwise("abs", x)
    bits = _reinterpreted(pointwise("min", magnitude, largest), I32)
    carry = {"down": 0, "nearest": 1 << 22, "up": (1 << 23) - 1}[round_mode]
    # The smallest value is subnormal as a float32, where the mantissa counts differently.
    last_to_round_down = {"down": (1 << 23) - 1, "nearest": (3 << 21) - 1, "up": 1 << 22}[round_mode]
    exponent = build.where(bits <= last_to_round_down, 0, pointwise("shift_right", bits + carry, 23))
    is_valid = ~pointwise("is_nan", x) if saturate else (magnitude >= smallest) & (magnitude <= largest)
    return _reinterpreted(build.where(is_valid, exponent, nan).cast(U8), _POWERS_OF_TWO)
