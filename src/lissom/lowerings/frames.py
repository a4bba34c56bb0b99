"""From a camera's frame to a model's picture, and from that picture's pixels back to the frame's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from lissom.errors import InputError
from lissom.graph import Value, build, pointwise
from lissom.graph.grids import Encoding
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I8, U8, Array, DType
from lissom.ir.frames import Frames, scaled
from lissom.ir.pictures import MODES, Normalisation, no_scale, picture_axes
from lissom.ir.types import TensorType, replace_at
from lissom.lowerings import quantization
from lissom.lowerings.resizing import resized, rounded

# How much of red, green and blue is in grey, by ITU-R BT.601, as in Pillow and OpenCV.
LUMA = (0.299, 0.587, 0.114)
# A longer last axis, after a shorter one, counts anchors, as in Ultralytics' [1, 84, 8400].
LONGEST_ROW = 256


@dataclass(frozen=True)
class FrameInput:
    """A model's picture input, and the frames that are to feed it."""

    frames: Frames
    name: str
    dtype: DType
    # Such as "NCHW", and the lengths that the model fixes.
    axes: str
    lengths: Mapping[str, int]

    @classmethod
    def find(cls, frames: Frames, inputs: Mapping[str, TensorType], symbols: Mapping[str, str | None]) -> FrameInput:
        """The input that `frames` names, or else the only one that is a picture."""

        def described(name: str) -> FrameInput:
            kind = inputs[name]
            shape = [n if isinstance(n, int) else symbols[str(n)] or "?" for n in kind.shape]
            remedies = "fix its sizes first, with read or convert", "it cannot take frames"
            return cls(frames, name, kind.dtype, *picture_axes(name, kind.dtype, shape or None, *remedies))

        listed = ", ".join(map(repr, inputs)) or "none"
        if frames.input is not None and frames.input not in inputs:
            raise InputError(f"the model has no input {frames.input!r} for frames; its inputs are {listed}")
        if frames.input is not None or len(inputs) == 1:
            return described(next(iter(inputs)) if frames.input is None else frames.input)
        pictures = []
        for name in (name for name, kind in inputs.items() if kind.rank > 2):
            with contextlib.suppress(InputError):
                pictures.append(described(name))
        if len(pictures) != 1:
            raise InputError(f"say which input takes frames, with input=; the model has {listed}")
        return pictures[0]

    def __post_init__(self) -> None:
        self._normalisation.check_channels(self.name, len(self.channels))
        if "A" in self.channels and "A" not in self.order:
            raise InputError(f"input {self.name!r} has an alpha channel, which frames of {self.order} lack")

    @property
    def channels(self) -> str:
        """The model's, in its order."""
        return MODES[self.lengths["C"]].replace("RGB", self.frames.model_order)

    @property
    def order(self) -> str:
        """The frames' channels."""
        return self.frames.order or MODES[self.lengths["C"]]

    @property
    def frame_shape(self) -> list[int | str]:
        return ["height", "width", len(self.order)]

    @property
    def affine(self) -> tuple[Array, Array]:
        """For each of the model's channels: what to subtract from a pixel of 0 to 255, and what to multiply it by."""
        picks = [MODES[self.lengths["C"]].index(channel) for channel in self.channels]
        levels = self._normalisation.mean or 0, self._normalisation.std or 1
        mean, std = (255 * np.broadcast_to(x, len(picks))[picks] for x in levels)
        return mean, 1 / std

    def size(self, frame: Value) -> tuple[Dim, Dim]:
        """The picture's height and width. A side that the model leaves open keeps the frame's proportions."""
        (height, width, _), (rows, columns) = frame.shape, self.frames.size or map(self.lengths.get, "HW")
        if rows is None:
            return (height, width) if columns is None else (scaled(height, columns, width), columns)
        return rows, scaled(width, rows, height) if columns is None else columns

    def shape(self, frame: Value) -> list[Dim]:
        lengths = dict(zip("NCHW", (1, len(self.channels), *self.size(frame)), strict=True))
        return [lengths[axis] for axis in self.axes]

    def picture(self, frame: Value, affine: tuple[Array, Array], find_grid: Callable[[], Encoding | None]) -> Value:
        """The model's input. `find_grid` gives the scale and zero point of an 8-bit one."""
        graph, (height, width, depth), (rows, columns) = frame.graph, frame.shape, self.size(frame)
        graph.checks.equal(depth, len(self.order), f"frames have {{}} channels, but {self.order} has {{}}")
        graph.checks.at_least(dims.minimum(height, width), 1, "a frame has a side of {} pixels, and needs {}")
        region = self.frames.region((height, width), (rows, columns))
        pixels = self._pixels(frame.unsqueeze(0), {1: region.height, 2: region.width})
        fill = graph.constant([[[[255 if channel == "A" else self.frames.fill for channel in self.channels]]]], F32)
        image, fill = (self._encoded(x, affine, find_grid) for x in (pixels, fill))
        # Unlike a Pad, a Concat has the resize write straight into place.
        for axis, before, total in (2, region.left, columns), (1, region.top, rows):
            ahead, behind = (replace_at(image.shape, axis, n) for n in (before, total - before - image.shape[axis]))
            parts = fill.expand(ahead), image, fill.expand(behind)
            image = build.concat([part for part in parts if part.shape[axis] != 0], axis)
        moved = image.transpose((0, 3, 1, 2)) if self.axes.endswith("CHW") else image
        return moved.reshape(self.shape(frame))

    def boxes(self, rows: Value, frame: Value) -> Value:
        """The rows with their first four numbers, two corners in the picture, moved into the frame and cut to it."""
        graph, (height, width, _) = rows.graph, frame.shape
        if not dtypes.is_float(rows.dtype) or not rows.rank or dims.at_least(3, rows.shape[-1]):
            raise InputError(f"output {self.frames.boxes!r} is {rows.type}, but boxes are rows of 4 floats or more")
        if rows.rank > 1 and 4 <= dims.bounds(rows.shape[-2])[0] <= LONGEST_ROW < dims.bounds(rows.shape[-1])[0]:
            raise InputError(f"output {self.frames.boxes!r} is {rows.type}, with boxes in columns; decode them to rows")
        region = self.frames.region((height, width), self.size(frame))
        pairs = (region.left, region.top), (region.width, region.height), (width, height)
        corner, extent, whole = (graph.sizes(pair * 2).cast(rows.dtype) for pair in pairs)
        corners, rest = build.split(rows, -1, [4, rows.shape[-1] - 4])
        moved = pointwise("min", pointwise("relu", (corners - corner) * (whole / extent)), whole)
        return moved if rest.shape[-1] == 0 else build.concat([moved, rest], -1)

    @property
    def _normalisation(self) -> Normalisation:
        return Normalisation.of(self.frames.mean, self.frames.std)

    def _pixels(self, x: Value, sizes: Mapping[int, Dim]) -> Value:
        """Floats from 0 to 255, in the model's channels."""
        if self.frames.antialias:
            return self._recoloured(resized(x.cast(F32), sizes, "linear", antialias=True), self.order)
        # The kernel picks and orders channels for nothing.
        wanted = self.channels if set(self.channels) <= set(self.order) else self.order
        return self._recoloured(resized(_picked(x, self.order, wanted).cast(F32), sizes, "linear"), wanted)

    def _recoloured(self, x: Value, order: str) -> Value:
        if self.channels == "L" and order != "L":
            red, green, blue = (_picked(x, order, colour) * share for colour, share in zip("RGB", LUMA, strict=True))
            return red + green + blue
        return x.expand((*x.shape[:3], len(self.channels))) if order == "L" else _picked(x, order, self.channels)

    def _encoded(self, pixels: Value, affine: tuple[Array, Array], find_grid: Callable[[], Encoding | None]) -> Value:
        """Floats are normalised; integers are plain, unless the user gives their scale."""
        if not dtypes.is_float(self.dtype) and not self._normalisation:
            return rounded(pixels - 128 * (self.dtype == I8), self.dtype)
        real, constant = (pixels - affine[0]) * affine[1], pixels.graph.constant
        if dtypes.is_float(self.dtype):
            return real.cast(self.dtype)
        if self.dtype not in (I8, U8) or not (grid := find_grid()):
            raise no_scale(self.name, self.dtype)
        return quantization.quantize(real, constant(grid.scale, F32), constant(grid.zero, self.dtype), "half_even")


def _picked(x: Value, order: str, wanted: str) -> Value:
    """The `wanted` channels of pixels that have them in this `order`."""
    if order.startswith(wanted):
        return x.narrow(3, 0, len(wanted))
    if wanted in order[::-1]:
        return x.narrow(3, order.index(wanted[0]), len(wanted), -1)
    return build.gather(x, x.graph.constant([order.index(channel) for channel in wanted]), 3)
