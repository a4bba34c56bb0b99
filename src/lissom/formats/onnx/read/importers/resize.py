"""Resize and Upsample. Every coordinate rule becomes an exact fraction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from lissom import ops
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, structure
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32
from lissom.ir.guards import OpError

Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

ROUNDINGS: dict[Rounding, Literal["floor", "ceil", "half_up", "half_down"]] = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}
# Positions are computed in int64, so no fraction may be finer than this.
_FINEST = 1 << 24


class Stretch(NamedTuple):
    """One axis goes from `length` to `size` cells, at a scale of `up / down`."""

    length: Dim
    size: Dim
    up: Dim
    down: Dim


@importer("Upsample", since=7)
def upsample_7(
    x: Value, *, node: Context, scales: Sequence[float], mode: Literal["nearest", "linear"] = "nearest"
) -> Value:
    return resize_10(x, node.graph.constant(scales, F32), node=node, mode=mode)


@importer("Upsample", since=9)
@importer("Resize", since=10)
def resize_10(x: Value, scales: Value, *, node: Context, mode: Literal["nearest", "linear"] = "nearest") -> Value:
    stretches = _from_scales(x, range(x.rank), scales)
    samplings = [sampling_for(axis, stretch, "asymmetric") for axis, stretch in enumerate(stretches)]
    if mode == "nearest":
        # The text is silent on rounding. ONNX Runtime, which these models were made for, rounds up when shrinking.
        samplings = [s.rounded("ceil") if dims.at_least(s.step, s.divisor + 1) else s for s in samplings]
    return _resampled(x, ops.Resize(mode, tuple(samplings)))


@importer("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    *,
    node: Context,
    antialias: bool = False,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Value:
    along = x.axes(range(x.rank) if axes is None else axes)
    if sizes and sizes.type.size != 0:
        stretches = _from_sizes(x, along, sizes, keep_aspect_ratio_policy)
    elif scales:
        stretches = _from_scales(x, along, scales)
    else:
        raise OpError("either scales or sizes are needed")

    is_cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    if is_cropping:
        box = [simplest_fraction(end) for end in structure.constant_of(roi).flat] if roi else []
        node.require(len(box) == 2 * len(along), f"{len(box)} roi values for {len(along)} axes")
        exact = list(map(_crop_sampling, along, stretches, box, box[len(along) :]))
    else:
        exact = [sampling_for(*pair, coordinate_transformation_mode) for pair in zip(along, stretches, strict=True)]

    if mode == "nearest":
        y = _resampled(x, ops.Resize(mode, tuple(sampling.rounded(ROUNDINGS[nearest_mode]) for sampling in exact)))
    else:
        y = _resampled(x, ops.Resize(mode, tuple(exact), cubic_coeff_a, exclude_outside, antialias))
    for sampling in exact if is_cropping else ():
        position = build.iota(y, sampling.axis) * sampling.step + sampling.offset
        is_inside = (position >= 0) & (position <= (x.shape[sampling.axis] - 1) * sampling.divisor)
        if is_inside.constant is None or not is_inside.constant.all():
            y = build.where(is_inside, y, extrapolation_value)
    return y


def simplest_fraction(number: np.floating) -> Fraction:
    """The fraction that a file's author meant: the first convergent that rounds to this float."""
    if not abs(float(number)) < _FINEST:
        raise OpError(f"cannot resize by {number}")
    rest, earlier, latest = Fraction(float(number)), (0, 1), (1, 0)
    while True:
        whole = math.floor(rest)
        earlier, latest = latest, (whole * latest[0] + earlier[0], whole * latest[1] + earlier[1])
        if latest[1] > _FINEST:
            return Fraction(*earlier)
        if type(number)(latest[0] / latest[1]) == number:
            return Fraction(*latest)
        rest = 1 / (rest - whole)


def _from_scales(x: Value, axes: Sequence[int], scales: Value) -> list[Stretch]:
    factors = [simplest_fraction(scale) for scale in structure.constant_of(scales).flat]
    x.graph.checks.require(len(factors) == len(axes), f"{len(factors)} scales for {len(axes)} axes")
    x.graph.checks.require(all(factor > 0 for factor in factors), "scales must be positive")
    return [
        Stretch(x.shape[axis], x.shape[axis] * factor.numerator // factor.denominator, *factor.as_integer_ratio())
        for axis, factor in zip(axes, factors, strict=True)
    ]


def _from_sizes(x: Value, axes: Sequence[int], sizes: Value, policy: str) -> list[Stretch]:
    lengths = [x.shape[axis] for axis in axes]
    targets = structure.shape_from(sizes) if policy == "stretch" else structure.ints_of(sizes)
    x.graph.checks.require(len(targets) == len(axes), f"{len(targets)} sizes for {len(axes)} axes")
    if policy == "stretch":
        return [Stretch(length, size, *size_ratio(size, length)) for length, size in zip(lengths, targets, strict=True)]
    known = structure.ints_of(x.graph.sizes(lengths))
    scale = (min if policy == "not_larger" else max)(map(Fraction, dims.static_shape(targets), known))
    return [Stretch(n, math.floor(n * scale + Fraction(1, 2)), *scale.as_integer_ratio()) for n in known]


def size_ratio(size: Dim, length: Dim) -> tuple[Dim, Dim]:
    """`size / length`, in numbers if one is a multiple of the other."""
    if isinstance(up := dims.floordiv(size, length), int) and up and up * length == size:
        return up, 1
    if isinstance(down := dims.floordiv(length, size), int) and down and down * size == length:
        return 1, down
    return size, length


def sampling_for(axis: int, stretch: Stretch, coordinates: Coordinates) -> ops.Sampling:
    length, size, up, down = stretch
    if size == length and up == down and coordinates != "tf_half_pixel_for_nn":
        return ops.Sampling(axis, size, 1, 0, 1)
    match coordinates:
        case "asymmetric":
            return ops.Sampling(axis, size, down, 0, up)
        case "align_corners":
            return ops.Sampling(axis, size, length - 1, 0, dims.maximum(size - 1, 1))
        case "tf_half_pixel_for_nn":
            return ops.Sampling(axis, size, 2 * down, down, 2 * up)
        case "half_pixel_symmetric":
            return ops.Sampling(axis, size, 2 * down, down - up + length * up - size * down, 2 * up)
        case "pytorch_half_pixel":
            # A lone output reads cell 0.
            return ops.Sampling(axis, size, 2 * down, (down - up) * dims.minimum(size - 1, 1), 2 * up)
    return ops.Sampling(axis, size, 2 * down, down - up, 2 * up)


def _crop_sampling(axis: int, stretch: Stretch, start: Fraction, end: Fraction) -> ops.Sampling:
    unit = min(math.lcm(start.denominator, end.denominator), _FINEST)
    first, last = (round(bound * unit) * (stretch.length - 1) for bound in (start, end))
    gaps = stretch.size - 1
    if gaps == 0:
        return ops.Sampling(axis, 1, 0, first + last, 2 * unit)
    return ops.Sampling(axis, stretch.size, last - first, first * gaps, unit * gaps)


def _resampled(x: Value, op: ops.Resize) -> Value:
    def is_identity(s: ops.Sampling) -> bool:
        is_on_cell = dims.floordiv(s.offset, s.divisor) == 0 if op.kind == "nearest" else s.offset == 0
        return s.size == x.shape[s.axis] and s.step == s.divisor and is_on_cell

    samplings = sorted((_in_lowest_terms(s) for s in op.samplings if not is_identity(s)), key=lambda s: s.axis)
    return x.graph.add(replace(op, samplings=tuple(samplings)), x) if samplings else x


def _in_lowest_terms(s: ops.Sampling) -> ops.Sampling:
    terms = (s.step, s.offset, s.divisor)
    common = math.gcd(*dims.static_shape(terms)) if dims.is_static(terms) else 1
    return ops.Sampling(s.axis, s.size, *(term // max(common, 1) for term in terms))
