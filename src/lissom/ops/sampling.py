"""Operators that read an image where a grid or an offset points."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.guards import Checks
from lissom.ir.types import Perm, TensorType, is_identity
from lissom.ops.axis_map import AxisMap, Link
from lissom.ops.base import Op, check_same_dtype
from lissom.ops.conv import Convolution, OnImages
from lissom.ops.taps import (
    TAPS,
    Apply,
    Floats,
    Interpolation,
    Tap,
    check_sampling,
    clamp,
    confined,
    in_numpy,
    interpolate,
    taps,
)

GridPadding: TypeAlias = Literal["zeros", "border", "reflection"]


@dataclass(frozen=True)
class GridSample(OnImages):
    """Sample each image at the points of its grid.

    The grid is an image too. Its channels are a point's coordinates, last axis first, which run from -1 to 1 between
    the centres of the end cells if `aligned`, and otherwise between their outer edges.
    """

    interpolation: Interpolation = "linear"
    padding: GridPadding = "zeros"
    aligned: bool = False
    channels_last: bool = field(kw_only=True)

    def infer(self, checks: Checks, x: TensorType, grid: TensorType) -> TensorType:
        (batch, size, channels), (grids, points, coordinates) = self.split(checks, x), self.split(checks, grid)
        checks.require(x.rank == grid.rank, f"a grid {grid} does not fit {x}")
        check_sampling(checks, size, self.interpolation, x, grid)
        checks.equal(coordinates, len(size), "the grid has {} coordinates for {} axes")
        return x.with_shape(self.join(checks.equal(grids, batch, "there are {} grids for {} images"), points, channels))

    def taps(self, f: Apply, coordinate: Floats, length: Floats) -> list[Tap]:
        """The confined taps on one axis. They lie within as many neighbouring cells as there are taps."""
        position = (coordinate + 1) * 0.5 * (length - 1) if self.aligned else ((coordinate + 1) * length - 1) * 0.5
        if self.interpolation == "cubic":
            found = [Tap(self._padded(f, cell, length), weight) for cell, weight in taps(f, position, "cubic")]
        else:
            found = taps(f, self._padded(f, position, length), self.interpolation)
        return confined(f, found, length)

    def evaluate(self, x: Array, grid: Array) -> Array:
        images, coordinates = self.to_last(x), np.moveaxis(self.to_last(grid), -1, 0)[::-1]
        lengths = np.array(images.shape[1:-1], grid.dtype)
        axes = [self.taps(in_numpy, *axis) for axis in zip(coordinates, lengths, strict=True)]
        return self.from_last(interpolate(images, axes))

    def effort(self, *operands: TensorType) -> int:
        result = self.infer(Checks(), *operands)
        return dims.static(result.size) * int(TAPS[self.interpolation] ** (result.rank - 2))

    def axis_map(self, *operands: TensorType) -> AxisMap:
        channels = operands[0].rank - 1 if self.channels_last else 1
        return {0: Link((0, 0)), channels: Link((channels, None))}

    def is_channels_last(self, rank: int) -> None:
        """Either format suits the kernel, so this operator takes that of its neighbours."""

    def permuted(self, perm: Perm) -> Op | None:
        return self if is_identity(perm) else super().permuted(perm)

    def _padded(self, f: Apply, position: Floats, length: Floats) -> Floats:
        if self.padding == "reflection":
            # The mirrors stand `margin` beyond the centres of the end cells.
            margin, span = (0, length - 1) if self.aligned else (0.5, length)
            distance, period = f("abs", position + margin), f("max", span * 2, 1)
            phase = distance - f("floor", distance / period) * period
            position = f("min", phase, period - phase) - margin
        return position if self.padding == "zeros" else clamp(f, position, length)


@dataclass(frozen=True)
class DeformConv(Convolution):
    """A convolution whose taps are moved by offsets, read by linear interpolation, and scaled by a mask.

    Operands: images, weights, offsets, and perhaps a mask. The last two are images of the result's size, whose
    channels are [offset groups, taps, axes] and [offset groups, taps].
    """

    offset_groups: int = 1

    def infer(self, checks: Checks, x: TensorType, w: TensorType, offsets: TensorType, *mask: TensorType) -> TensorType:
        (batch, size, channels), window, groups = self.split(checks, x), self.window, self.offset_groups
        checks.require(window.border is None, "a deformable convolution takes no border")
        checks.require(groups >= 1, f"there cannot be {groups} offset groups")
        checks.equal(channels % groups, 0, f"{channels} channels in {groups} offset groups leave {{}}, not {{}}")
        check_sampling(checks, size, "linear", x, offsets)
        check_same_dtype(checks, x, *mask)
        outputs, space = self.check_weights(checks, x, w), window.output_size(checks, x.dtype, size)
        for name, given, each in zip(("offsets", "mask"), (offsets, *mask), (window.rank, 1), strict=False):
            self.split(checks, given)
            needed = self.join(batch, space, groups * dims.product(window.kernel) * each)
            for lengths in zip(given.shape, needed, strict=True):
                checks.equal(*lengths, f"an axis of the {name} has length {{}}, but needs {{}}")
        return x.with_shape(self.join(batch, space, outputs))

    @staticmethod
    def taps(f: Apply, position: Floats, length: Floats) -> list[Tap]:
        """The confined taps on one axis."""
        return confined(f, taps(f, position, "linear"), length)

    def evaluate(self, x: Array, w: Array, offsets: Array, *mask: Array) -> Array:
        window, kernel, groups = self.window, dims.static_shape(self.window.kernel), self.offset_groups
        images, weights, offsets = map(self.to_last, (x, w, offsets))
        lengths, places = np.array(images.shape[1:-1], offsets.dtype), offsets.shape[:-1]
        shifts = np.moveaxis(offsets, -1, 0).reshape(groups, *kernel, window.rank, *places)
        scales = [np.moveaxis(self.to_last(m), -1, 0).reshape(groups, *kernel, *places, 1) for m in mask]
        starts = [
            place * stride - dims.static(before)
            for place, stride, (before, _) in zip(np.indices(places[1:]), window.strides, window.pads, strict=True)
        ]
        total: Any = 0
        for tap in np.ndindex(kernel):
            cells = np.array([s + i * d for s, i, d in zip(starts, tap, window.dilations, strict=True)], offsets.dtype)
            samples = []
            for group, part in enumerate(np.split(images, groups, -1)):
                positions = cells[:, None] + shifts[group, *tap]
                sampled = interpolate(
                    part, [self.taps(in_numpy, *axis) for axis in zip(positions, lengths, strict=True)]
                )
                samples.append(sampled * scales[0][group, *tap] if mask else sampled)
            total = total + self.mix(np.concatenate(samples, -1), weights[:, *tap])
        return self.from_last(total)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return {0: Link((0, None, 0, 0)[: len(operands)])}
