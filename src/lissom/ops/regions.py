"""Pooling regions of interest: each box is cut into a grid of bins, and each bin gives one pixel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64, Array, is_integer
from lissom.ir.guards import Checks
from lissom.ir.limits import MOST_SAMPLING_RATIO
from lissom.ir.types import TensorType
from lissom.ops.axis_map import AxisMap, Link
from lissom.ops.conv import OnImages
from lissom.ops.indexing import Gather
from lissom.ops.taps import Apply, Floats, Tap, check_sampling, clamp, confined, in_numpy, taps, whole

# How many samples to look at beyond those that should fall on the image, in case of rounding.
_MARGIN = 4
# What NumPy's overhead for each bin is worth, in elements.
_BIN_EFFORT = 10_000


class Bin(NamedTuple):
    """The samples of a bin along one axis. They are numbered from 0, and those before `first` miss the image."""

    samples: Floats
    first: Floats
    # Gives the confined taps of the sample with this number.
    taps: Callable[[Floats], list[Tap]]


@dataclass(frozen=True)
class Regional(OnImages):
    """Operands: images, boxes [count, 4] as left, top, right and bottom, and the number of each box's image.

    A bin gives the mean of its samples, or the largest product of a tap's weight and its cell. With no sample it is 0.
    """

    bins: tuple[int, ...]
    # From the boxes' units to cells.
    scale: float = 1.0
    kind: Literal["mean", "max"] = "max"
    channels_last: bool = field(kw_only=True)

    taps_per_sample: ClassVar[int]

    def bin(self, f: Apply, axis: int, low: Floats, high: Floats, number: Floats, length: Floats) -> Bin:
        """One of the bins between two edges of a box."""
        raise NotImplementedError

    def most_samples(self, length: Dim) -> Dim:
        """A bound on the samples of one bin, from its `first` on, that fall on an axis. It holds for any box."""
        raise NotImplementedError

    def infer(self, checks: Checks, x: TensorType, boxes: TensorType, images: TensorType) -> TensorType:
        checks.require((x.rank, boxes.rank, images.rank) == (4, 2, 1), f"boxes {boxes} and {images} do not fit {x}")
        checks.require(len(self.bins) == 2 and min(self.bins) > 0, f"cannot cut a box into {list(self.bins)} bins")
        checks.require(is_integer(images.dtype), f"indices must be integers, not {images.dtype}")
        _, size, channels = self.split(checks, x)
        check_sampling(checks, size, "linear", x, boxes)
        checks.equal(boxes.shape[1], 4, "a box has {} edges, not {}")
        count = checks.equal(boxes.shape[0], images.shape[0], "there are {} boxes for {} indices")
        return x.with_shape(self.join(count, self.bins, channels))

    def evaluate(self, x: Array, boxes: Array, images: Array) -> Array:
        pixels = self.to_last(x)
        result = np.zeros((len(boxes), *self.bins, pixels.shape[-1]), x.dtype)
        for out, box, image in zip(result, boxes, Gather(0).evaluate(np.arange(len(x)), images), strict=True):
            rows, columns = (self._listed(axis, box, pixels.shape[1 + axis]) for axis in (0, 1))
            for i, j in np.ndindex(self.bins):
                (down, row_weights, height), (across, column_weights, width) = rows[i], columns[j]
                weights = np.outer(row_weights, column_weights)[..., None].astype(x.dtype)
                products = pixels[image][np.ix_(down, across)] * weights
                if self.kind == "mean" and weights.size:
                    out[i, j] = products.sum((0, 1), np.float64) / height / width
                elif weights.size:
                    has_zero = weights.size < height * width * self.taps_per_sample**2
                    out[i, j] = products.max((0, 1), initial=0 if has_zero else -np.inf)
        return self.from_last(result)

    def effort(self, *operands: TensorType) -> int:
        x, boxes, _ = operands
        _, size, channels = self.split(Checks(), x)
        per_bin = dims.product(self.most_samples(length) * self.taps_per_sample for length in size) * channels
        return dims.static(dims.product((boxes.shape[0], *self.bins, per_bin + _BIN_EFFORT)))

    def axis_map(self, *operands: TensorType) -> AxisMap:
        # Boxes pass through too, but a program that took a few at a time would prepare the images again each time.
        channels = 3 if self.channels_last else 1
        return {channels: Link((channels, None, None))}

    def _listed(self, axis: int, box: Array, length: int) -> list[tuple[Array, Array, float]]:
        """For each bin along an axis: the cells and weights of the taps that count, and the number of samples."""
        listed, steps = [], np.arange(dims.static(self.most_samples(length)), dtype=box.dtype)
        for number in np.arange(self.bins[axis], dtype=box.dtype):
            found = self.bin(in_numpy, axis, box[1 - axis], box[3 - axis], number, box.dtype.type(length))
            cells, weights = np.concatenate(found.taps(found.first + steps[steps < found.samples - found.first]), 1)
            listed.append((cells[weights != 0].astype(I64), weights[weights != 0], float(found.samples)))
        return listed


@dataclass(frozen=True)
class RoiAlign(Regional):
    """Sample each bin evenly, by linear interpolation. A sample more than a cell outside the image is 0."""

    kind: Literal["mean", "max"] = "mean"
    # The samples in a bin along each axis, or 0 for one in every cell.
    ratio: int = 0
    # Whether cell i lies at i + 1/2 in a box's terms. If not it lies at i, and a box is at least one cell wide.
    centred: bool = True

    taps_per_sample = 2

    def infer(self, checks: Checks, x: TensorType, boxes: TensorType, images: TensorType) -> TensorType:
        complaint = f"a sampling ratio of {self.ratio} is above the limit of {MOST_SAMPLING_RATIO}"
        checks.require(0 <= self.ratio <= MOST_SAMPLING_RATIO, complaint)
        return super().infer(checks, x, boxes, images)

    def bin(self, f: Apply, axis: int, low: Floats, high: Floats, number: Floats, length: Floats) -> Bin:
        start, end = (edge * self.scale - (0.5 if self.centred else 0) for edge in (low, high))
        size = (end - start if self.centred else f("max", end - start, 1)) / self.bins[axis]
        start = start + number * size
        if self.ratio:
            samples, first = number * 0 + self.ratio, number * 0
        else:
            samples = f("ceil", size)
            first = f("floor", (-1 - start) * samples / size) - _MARGIN
            first = f("where", first > 0, first, 0)

        def taps_of(step: Floats) -> list[Tap]:
            position = start + (step + 0.5) * size / samples
            is_near, found = (position >= -1) & (position <= length), taps(f, clamp(f, position, length), "linear")
            return confined(f, [Tap(cell, f("where", is_near, weight, 0)) for cell, weight in found], length)

        return Bin(samples, first, taps_of)

    def most_samples(self, length: Dim) -> Dim:
        # Two or more adaptive samples are over half a cell apart.
        return self.ratio or 2 * (length + 1 + _MARGIN)


@dataclass(frozen=True)
class RoiPool(Regional):
    """Round each box and its bins to whole cells, and take the cells that are on the image as the samples."""

    taps_per_sample = 1

    def bin(self, f: Apply, axis: int, low: Floats, high: Floats, number: Floats, length: Floats) -> Bin:
        start, end = (f("trunc", edge * self.scale + f("sign", edge * self.scale) * 0.5) for edge in (low, high))
        size = f("max", end - start + 1, 1) / self.bins[axis]
        first = f("clip", start + f("floor", number * size), 0, length)
        stop = f("clip", start + f("ceil", (number + 1) * size), 0, length)
        return Bin(stop - first, number * 0, lambda step: confined(f, [whole(first + step)], length))

    def most_samples(self, length: Dim) -> Dim:
        return length
