"""Resize and Upsample. Every coordinate rule becomes an exact fraction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from lissom import ops
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, structure
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32
from lissom.ir.guards import OpError
from lissom.ops.fractions import FINEST, simplest_fraction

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
Ratio: TypeAlias = tuple[Dim, Dim]

ROUNDINGS: dict[Rounding, Literal["floor", "ceil", "half_up", "half_down"]] = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}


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
        shrinks = [dims.minimum(dims.maximum(s.step - s.divisor, 0), 1) for s in samplings]
        samplings = [replace(s, offset=flag * (s.divisor - 1)) for s, flag in zip(samplings, shrinks, strict=True)]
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
        box = _ratios(roi) if roi else []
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


def _ratios(numbers: Value) -> list[Ratio]:
    """The simplest fraction of each float. No file could spell how those of data are found, so there they are fixed."""
    graph, parts = numbers.graph, structure.elements_of(numbers)
    if numbers.constant is not None or numbers.dtype != F32 or graph.checks.general:
        return list(map(_ratio, structure.constant_of(numbers).flat))
    above, below = graph.add_many(ops.SimplestFraction(), numbers.reshape([len(parts)]))
    ratios = zip(structure.measure_signed(above), structure.measure(below), strict=True)
    found = [ratio if x.constant is None else _ratio(x.constant[0]) for x, ratio in zip(parts, ratios, strict=True)]
    for _, down in found:
        graph.checks.at_least(down, 1, f"cannot resize by NaN, or by {FINEST} or more")
    return found


def _ratio(number: np.floating) -> Ratio:
    if not abs(float(number)) < FINEST:
        raise OpError(f"cannot resize by {number}")
    return simplest_fraction(number).as_integer_ratio()


def _from_scales(x: Value, axes: Sequence[int], scales: Value) -> list[Stretch]:
    checks, ratios = x.graph.checks, _ratios(scales)
    checks.require(len(ratios) == len(axes), f"{len(ratios)} scales for {len(axes)} axes")
    for up, _ in ratios:
        checks.at_least(up, 1, "scales must be positive")
    return [
        Stretch(x.shape[axis], dims.maximum(x.shape[axis] * up, 0) // down, up, down)
        for axis, (up, down) in zip(axes, ratios, strict=True)
    ]


def _from_sizes(x: Value, axes: Sequence[int], sizes: Value, policy: str) -> list[Stretch]:
    graph, lengths, targets = x.graph, [x.shape[axis] for axis in axes], structure.measure(sizes)
    graph.checks.require(len(targets) == len(axes), f"{len(targets)} sizes for {len(axes)} axes")
    if policy == "stretch" or not axes:
        return [Stretch(length, size, *size_ratio(size, length)) for length, size in zip(lengths, targets, strict=True)]
    best, *others = (graph.sizes(pair) for pair in zip(targets, lengths, strict=True))
    for other in others:
        (a, b), (c, d) = structure.elements_of(best), structure.elements_of(other)
        best = build.where(c * b < a * d if policy == "not_larger" else c * b > a * d, other, best)
    up, down = structure.measure(best)
    graph.checks.at_least(down, 1, "cannot resize an axis of {} cells: it needs {}")
    return [Stretch(n, (2 * n * up + down) // (2 * down), up, down) for n in lengths]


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


def _crop_sampling(axis: int, stretch: Stretch, start: Ratio, end: Ratio) -> ops.Sampling:
    downs = start[1], end[1]
    unit = dims.minimum(math.lcm(*dims.static_shape(downs)) if dims.is_static(downs) else dims.product(downs), FINEST)
    first, last = ((2 * up * unit + down) // (2 * down) * (stretch.length - 1) for up, down in (start, end))
    # A lone output stands in the middle.
    gaps, is_lone = dims.maximum(stretch.size - 1, 1), 1 - dims.differ(stretch.size, 1)
    offset = 2 * first * gaps + is_lone * (last - first)
    return ops.Sampling(axis, stretch.size, 2 * (last - first), offset, 2 * unit * gaps)


def _resampled(x: Value, op: ops.Resize) -> Value:
    def departures(s: ops.Sampling) -> tuple[Dim, Dim, Dim]:
        """All 0 if the sampling leaves its axis alone."""
        shift = dims.floordiv(s.offset, s.divisor) if op.kind == "nearest" else s.offset
        return s.size - x.shape[s.axis], s.step - s.divisor, shift

    def guess_unchanged(axis: int) -> bool:
        growth, drift, shift = (dims.differ(departure, 0) for departure in departures(changed[axis]))
        change = growth + shift + drift * dims.minimum(dims.maximum(changed[axis].size - 1, 0), 1)
        if is_unchanged := structure.guess(x.graph, 0, change, f"axis {axis} was taken to stay as it is"):
            del changed[axis]
        return is_unchanged

    changed = {s.axis: _in_lowest_terms(s) for s in op.samplings if departures(s) != (0, 0, 0)}
    shape = [changed[axis].size if axis in changed else length for axis, length in enumerate(x.shape)]
    from_data = {axis for axis, s in changed.items() if x.graph.checks.is_data(s.size, s.step, s.offset)}
    # Data that covers the batch and the channels too most likely leaves them alone. Channels come first, or else last.
    if x.rank > 2 and from_data.issuperset(range(1, x.rank)):
        if 0 in from_data:
            guess_unchanged(0)
        if not guess_unchanged(1):
            guess_unchanged(x.rank - 1)
    samplings = tuple(changed[axis] for axis in sorted(changed))
    # The lengths are spelled as they were asked for, so that no later node can refuse the model for a wrong guess.
    return (x.graph.add(replace(op, samplings=samplings), x) if samplings else x).expand(shape)


def _in_lowest_terms(s: ops.Sampling) -> ops.Sampling:
    terms = (s.step, s.offset, s.divisor)
    common = math.gcd(*dims.static_shape(terms)) if dims.is_static(terms) else 1
    return ops.Sampling(s.axis, s.size, *(term // max(common, 1) for term in terms))
