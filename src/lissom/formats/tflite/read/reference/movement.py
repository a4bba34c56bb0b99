"""Joining and resizing."""

from __future__ import annotations

import itertools

import numpy as np

from lissom.formats.tflite.read import quantized
from lissom.formats.tflite.read.importers.resize import scales
from lissom.formats.tflite.read.reference.call import Call, if_int16, if_rescaled, spelling
from lissom.formats.tflite.read.reference.fixed_point import minimum, right, right_away, rounded
from lissom.graph import Value, build, pointwise
from lissom.ir.dims import Dim, Expr
from lissom.ir.dtypes import F32, I32, I64, U8


@spelling("CONCATENATION", by_default=if_int16)
def concatenation(call: Call) -> Value | None:
    """Concatenate. Parts with another scale are requantised in float32, but those of int16 are copied."""
    positions = range(len(call.operands))
    if quantized.are_alike(*map(call.input, positions), call.output()):
        return None

    def converted(i: int) -> Value:
        if if_int16(call) or quantized.are_alike(call.input(i), call.output()):
            return call.saturate(call.stored(i))
        ratio = np.float32(call.scale(i)) * np.float32(1 / call.output_scale)
        return call.finish(rounded(call.stored(i).cast(F32) * float(ratio) + float(-call.zero(i) * ratio)))

    return build.concat([converted(i).with_rank(1) for i in positions], call.options["axis"])


def _drifts(call: Call) -> bool:
    """Whether ten bits after the point fail to hold the positions, whose error then grows along the axis."""
    steps = scales(call.stored(0), call.stored(1), call.options["align_corners"])
    coarse = any(
        isinstance(rest := 512 * step % divisor, Expr) or rest for _, _, step, divisor in steps if divisor != 0
    )
    return if_rescaled(call) or (coarse and call.input(0).dtype != U8)


@spelling("RESIZE_BILINEAR", by_default=_drifts)
def resize_bilinear(call: Call) -> Value:
    x, half = call.stored(), call.options["half_pixel_centers"]
    call.require(not (half and call.options["align_corners"]), "align_corners excludes half_pixel_centers")
    rows, columns = (_taps(call, *axis) for axis in scales(x, call.stored(1), call.options["align_corners"]))
    terms = [
        build.gather(build.gather(x, row, 1), column, 2).cast(share.dtype) * share.unsqueeze(1, 2) * other.unsqueeze(1)
        for (column, other), (row, share) in itertools.product(columns, rows)
    ]
    total = terms[0] + terms[1] + terms[2] + terms[3]
    return ((total + 0.5).cast(I32) if x.dtype == U8 else right_away(total, 20)).cast(x.dtype)


def _taps(call: Call, axis: int, length: Dim, step: Dim, divisor: Dim) -> list[tuple[Value, Value]]:
    """The two cells around each position, with their shares: in float32 for uint8, and otherwise in 1024ths."""
    x, half, cells = call.stored(), call.options["half_pixel_centers"], build.arange(call.graph, length)
    above, below = (call.graph.sizes([size]) for size in (step, divisor))
    if x.dtype == U8:
        positions = (cells.cast(F32) + 0.5 * half) * (above.cast(F32) / below.cast(F32)) - 0.5 * half
        low, high = (pointwise("relu", pointwise(end, positions).cast(I64)) for end in ("floor", "ceil"))
        share, whole = positions - low.cast(F32), 1
    else:
        stride = (above * 1024 + below / 2) / below
        positions = cells * stride + (stride / 2 - 512) * int(half)
        low, high = pointwise("relu", right(positions, 10)), right(positions + 1023, 10)
        share, whole = positions - low * 1024, 1024
    last = x.shape[axis] - 1
    return [(minimum(low, last), whole - share), (minimum(high, last), share)]
