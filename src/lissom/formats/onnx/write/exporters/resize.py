"""Resampling: a Resize if one of its coordinate rules is exactly this one, and else Gathers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from lissom import ops
from lissom.formats.onnx.opsets import InexpressibleError
from lissom.formats.onnx.read.importers.resize import ROUNDINGS, Coordinates, Stretch, sampling_for, size_ratio
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.graph import Value
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I64
from lissom.lowerings.gathers import resized_axis
from lissom.lowerings.resizing import in_floats

_COORDINATES: tuple[Coordinates, ...] = ("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel")


@exporter(ops.Resize)
def resize(out: OnnxEmitter, op: ops.Resize, x: Value) -> Tensor:
    if op.kind != "nearest" and dtypes.is_integer(x.dtype):
        # Engines differ in how they round.
        return in_floats(op, x)
    if _has_kernel(op, x) and (not op.antialias or out.opset >= 18):
        for stretches, scales in _stretches(op, x):
            if attributes := _rule(op, stretches):
                sizes = out.extents.vector(out.node.output.shape) if scales is None else ""
                return out.emit("Resize", x, "", "" if scales is None else np.array(scales, F32), sizes, **attributes)
    for sampling in op.samplings:
        if op.kind != "nearest" and op.antialias and not dims.is_static((sampling.step, sampling.divisor)):
            raise InexpressibleError("this antialiased resize needs a fixed scale")
        x = resized_axis(op, x, sampling, I64)
    return x


def _has_kernel(op: ops.Resize, x: Value) -> bool:
    """Whether ONNX Runtime can run this Resize: it interpolates only matrices and the spatial axes of images."""
    if x.dtype not in (dtypes.F16, F32, dtypes.I8, dtypes.U8, dtypes.I32):
        return False
    # Its optimiser moves a transpose through a Resize, and then cannot shrink by cubics.
    is_enlarging = all(dims.at_least(sampling.divisor, sampling.step) for sampling in op.samplings)
    if op.kind == "cubic" and not is_enlarging and any(isinstance(node.op, ops.Transpose) for node in x.graph.nodes):
        return False
    is_spatial = all(sampling.axis >= 2 for sampling in op.samplings)
    ranks = (4, 5) if op.kind == "linear" else (4,)
    is_volume = op.kind == "linear" and x.rank == 3 and not op.antialias
    return op.kind == "nearest" or x.rank == 2 or is_volume or (is_spatial and x.rank in ranks)


def _stretches(op: ops.Resize, x: Value) -> Iterator[tuple[list[Stretch], list[float] | None]]:
    """Candidate Resize arguments: the stretches for constant scales, with those scales, then those for sizes."""
    stretches, scales = [], [1.0] * x.rank
    for s in op.samplings:
        if isinstance(s.step, int) and isinstance(s.divisor, int) and s.step > 0:
            scale, length = Fraction(s.divisor, s.step), x.shape[s.axis]
            if Fraction(float(np.float32(scale))) == scale and s.size == length * scale.numerator // scale.denominator:
                stretches.append(Stretch(length, s.size, *scale.as_integer_ratio()))
                scales[s.axis] = float(scale)
    if len(stretches) == len(op.samplings):
        yield stretches, scales
    yield [Stretch(x.shape[s.axis], s.size, *size_ratio(s.size, x.shape[s.axis])) for s in op.samplings], None


def _rule(op: ops.Resize, stretches: list[Stretch]) -> dict[str, Any] | None:
    for coordinates, rounding in product(_COORDINATES, ("floor", *ROUNDINGS) if op.kind == "nearest" else [None]):
        made = [sampling_for(s.axis, each, coordinates) for s, each in zip(op.samplings, stretches, strict=True)]
        made = [s.rounded(ROUNDINGS[rounding]) if rounding else s for s in made]
        if all(_are_alike(a, b, op.kind == "nearest") for a, b in zip(made, op.samplings, strict=True)):
            return {
                "mode": op.kind,
                "coordinate_transformation_mode": coordinates,
                "nearest_mode": rounding,
                "cubic_coeff_a": float(op.cubic_coefficient) if op.kind == "cubic" else None,
                "exclude_outside": 1 if op.exclude_outside and (op.kind == "cubic" or op.antialias) else None,
                "antialias": 1 if op.antialias else None,
            }
    return None


def _are_alike(a: ops.Sampling, b: ops.Sampling, floored: bool) -> bool:
    if a.step * b.divisor != b.step * a.divisor:
        return False
    if floored and dims.is_static((a.step, a.divisor, b.step, b.divisor)):
        return _phase(a) == _phase(b)
    return a.offset * b.divisor == b.offset * a.divisor


def _phase(s: ops.Sampling) -> Dim:
    """The part of a sampling's offset that affects the floor of a position."""
    step, divisor = dims.static_shape((s.step, s.divisor))
    return s.offset // math.gcd(step, divisor)
