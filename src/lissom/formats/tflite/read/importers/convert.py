"""Changing how numbers are stored."""

from __future__ import annotations

import math

import numpy as np

from lissom import ops
from lissom.formats.tflite.read.registry import Context, importer
from lissom.formats.tflite.schema import COMPLEX64
from lissom.graph import Value, build, pointwise
from lissom.graph.folding import as_sizes
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, F64, I32, I64, DType
from lissom.lowerings import quantization
from lissom.ops.quantize import integer_range


@importer("CAST", stored=True)
def cast(x: Value, *, node: Context) -> Value:
    if x.dtype == COMPLEX64 != node.output().dtype:
        x = complex_parts(x)[0]
    if x.dtype != COMPLEX64 == node.output().dtype:
        return reinterpreted(build.stack([x.cast(F32), build.full(node.graph, x.shape, 0, F32)], -1), COMPLEX64)
    dtype = node.output().dtype
    # Sizes that pass through floats are in range, and only a plain cast keeps them symbolic.
    are_sizes = x.constant is None and as_sizes(x) is not None and dtype in (I32, I64)
    saturates = dtypes.is_float(x.dtype) and dtypes.is_integer(dtype) and not are_sizes
    return _saturated(x, dtype) if saturates else x.cast(dtype)


def _saturated(x: Value, dtype: DType) -> Value:
    """Floats as integers, cut towards zero and held to the type's range. NaN gives the greatest integer."""
    x, (low, high) = x if x.dtype == F64 else x.cast(F32), integer_range(dtype)
    # Unlike `high`, these bounds are 0 or powers of two, so floats hold them exactly.
    return build.where(x < float(high + 1), pointwise("max", x, float(low)).cast(dtype), high)


@importer("BITCAST", stored=True)
def bitcast(x: Value, *, node: Context) -> Value:
    return reinterpreted(x, node.output().dtype)


@importer("DENSIFY", stored=True)
def densify(x: Value) -> Value:
    """Sparse constants are already dense in the graph."""
    return x


@importer("DEQUANTIZE", "QUANTIZE", stored=True)
def requantize(x: Value, *, node: Context) -> Value:
    """QUANTIZE. It gives real numbers, which the scope quantises by the output's type and scale."""
    real = node.scope.real(node.input(0), wide=True)
    node.require(dtypes.is_float(real.dtype), f"an input of {x.dtype} needs a scale")
    return real.cast(F32)


@importer("FAKE_QUANT")
def fake_quant(x: Value, *, node: Context, min: float, max: float, num_bits: int) -> Value:
    node.require(2 <= num_bits <= 16 and 0 < max - min < math.inf, f"cannot cut [{min}, {max}] into {num_bits} bits")
    steps = (1 << num_bits) - 1
    scale = np.float32(max - min) / np.float32(steps)
    # The range is nudged until zero is one of its steps.
    below = int(np.clip(np.floor(np.float32(-min) / scale + 0.5), 0, steps))
    low, high = float(-below * scale), float((steps - below) * scale)
    step, zero = node.graph.constant(scale), node.graph.constant(0, I32)
    stored = quantization.quantize(pointwise("clip", x, low, high) - low, step, zero, "half_away")
    return quantization.dequantize(stored, step) + low


def reinterpreted(x: Value, dtype: DType) -> Value:
    """The same bytes as another type. The narrower type has one more axis, least significant part first."""
    old, new = x.dtype.itemsize, dtype.itemsize
    if old == new:
        return x if x.dtype == dtype else x.graph.add(ops.Pointwise("bitcast", dtype), x)
    narrow, wide = sorted((old, new))
    word, shifts = reinterpreted(x, _unsigned(old)), np.arange(0, 8 * wide, 8 * narrow)
    if old > new:
        return reinterpreted(pointwise("shift_right", word.unsqueeze(-1), shifts).cast(_unsigned(new)), dtype)
    x.graph.checks.equal(x.shape[x.axis(-1)], len(shifts), f"{{}} elements do not make one {dtype}: it takes {{}}")
    parts = pointwise("shift_left", word.cast(_unsigned(new)), shifts)
    return reinterpreted(build.reduce("sum", parts, [-1], keep_axes=False), dtype)


def complex_parts(x: Value) -> list[Value]:
    x.graph.checks.require(x.dtype == COMPLEX64, f"complex numbers are needed, not {x.dtype}")
    return build.unstack(reinterpreted(x, F32), -1, 2)


def _unsigned(size: int) -> DType:
    return np.dtype(f"u{size}")
