"""Operators that slide a window over an image with any number of spatial axes.

Images are [batch, channels, *space], or [batch, *space, channels] if `channels_last`. Weights follow suit:
[outputs, inputs per group, *kernel] or [outputs, *kernel, inputs per group]. A bias is a separate addition.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Literal

import numpy as np

from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import Array, DType, widened
from lissom.ir.guards import WINDOW_TOO_LARGE, Checks
from lissom.ir.limits import MOST_WINDOW_CELLS
from lissom.ir.padding import Padding, Widths, grown, no_widths, show_widths
from lissom.ir.types import Perm, T, TensorType, replace_at, to_channels_first, to_channels_last
from lissom.ops.axis_map import AxisMap, Link
from lissom.ops.base import Op, check_numbers, check_same_dtype


@dataclass(frozen=True)
class Window:
    """Where a window stands, on each spatial axis.

    The image is first extended by `border`, whose cells count like its own, and then by `pads`, whose cells
    add nothing: they are zeros to a sum and absent to a maximum.
    """

    kernel: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Widths
    border: Padding | None = None

    @classmethod
    def plain(cls, kernel: Sequence[Dim]) -> Window:
        ones = (1,) * len(kernel)
        return cls(tuple(kernel), ones, ones, no_widths(len(kernel)))

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> Shape:
        return tuple((taps - 1) * dilation + 1 for taps, dilation in zip(self.kernel, self.dilations, strict=True))

    def without(self, axis: int) -> Window:
        border = self.border and replace(self.border, widths=replace_at(self.border.widths, axis))
        kernel, pads = replace_at(self.kernel, axis), replace_at(self.pads, axis)
        return Window(kernel, replace_at(self.strides, axis), replace_at(self.dilations, axis), pads, border)

    def validate(self, checks: Checks) -> None:
        lengths = {len(self.strides), len(self.dilations), len(self.pads)}
        checks.require(lengths == {self.rank}, f"strides, dilations and pads must cover {self.rank} spatial axes")
        checks.require(min((*self.strides, *self.dilations, 1)) == 1, "strides and dilations must be positive")
        reaches = (*self.strides, *self.dilations, *(pad for pair in self.pads for pad in pair if isinstance(pad, int)))
        if (reach := max(map(abs, reaches), default=0)) > MOST_WINDOW_CELLS:
            checks.require(False, f"a stride, dilation or pad of {reach} is above the limit of {MOST_WINDOW_CELLS}")
        for taps in self.kernel:
            checks.at_least(taps, 1, "a kernel size of {} is below {}")

    def output_size(self, checks: Checks, dtype: DType, size: Shape) -> Shape:
        self.validate(checks)
        if self.border:
            size = self.border.padded_shape(checks, dtype, size)
        padded = Padding(self.pads).padded_shape(checks, dtype, size)
        for length, span in zip(padded, self.spans, strict=True):
            checks.at_least(length, span, WINDOW_TOO_LARGE)
        return tuple((n - span) // stride + 1 for n, span, stride in zip(padded, self.spans, self.strides, strict=True))

    def taps(self, image: Array, neutral: float) -> Iterator[tuple[Any, Array]]:
        """Each position in the kernel, with the cells of a channels-last image that it meets."""
        space = range(1, self.rank + 1)
        if self.border:
            image = self.border.apply(image, space)
        image = Padding(self.pads, value=neutral).apply(image, space)
        reach = [image.shape[axis] - span + 1 for axis, span in zip(space, dims.static_shape(self.spans), strict=True)]
        for tap in np.ndindex(dims.static_shape(self.kernel)):
            cuts = zip(tap, self.dilations, reach, self.strides, strict=True)
            yield tap, image[:, *(slice(i * d, i * d + n, stride) for i, d, n, stride in cuts)]

    def __str__(self) -> str:
        parts = {"kernel": self.kernel, "strides": self.strides}
        if set(self.dilations) != {1}:
            parts["dilations"] = self.dilations
        text = " ".join(f"{name}={'x'.join(map(str, sizes))}" for name, sizes in parts.items())
        return f"{text} padding={show_widths(self.pads)}" + (f" border={self.border}" if self.border else "")


class OnImages(Op):
    """An operator on images, which takes them and gives them in one format."""

    channels_last: bool

    def is_channels_last(self, rank: int) -> bool | None:
        return self.channels_last

    def permuted(self, perm: Perm) -> Op | None:
        flip = to_channels_first if self.channels_last else to_channels_last
        flipped = replace(self, channels_last=not self.channels_last)  # type: ignore[call-arg]
        return flipped if perm == flip(len(perm)) else None

    def split(self, checks: Checks, x: TensorType) -> tuple[Dim, Shape, Dim]:
        """The first axis, the spatial axes and the channel axis of an image or of weights."""
        checks.require(x.rank > 2, f"{x} is not an image")
        return (x.shape[0], x.shape[1:-1], x.shape[-1]) if self.channels_last else (x.shape[0], x.shape[2:], x.shape[1])

    def join(self, batch: Dim, space: Shape, channels: Dim) -> Shape:
        return (batch, *space, channels) if self.channels_last else (batch, channels, *space)

    def to_last(self, x: Array) -> Array:
        return x if self.channels_last else np.moveaxis(x, 1, -1)

    def from_last(self, x: Array) -> Array:
        return x if self.channels_last else np.moveaxis(x, -1, 1)

    def describe(self) -> str:
        text = super().describe().removeprefix("window=")
        return text.replace(
            f"channels_last={self.channels_last}", "channels_" + ("last" if self.channels_last else "first")
        )


@dataclass(frozen=True)
class Windowed(OnImages):
    window: Window
    channels_last: bool = field(kw_only=True)

    def effort(self, *operands: TensorType) -> int:
        window, (batch, size, channels) = self.window, self.split(Checks(), operands[0])
        size = grown(size, window.border.widths) if window.border else size
        margins = (sum(map(abs, dims.static_shape(pair))) for pair in window.pads)
        axes = zip(size, window.strides, window.spans, margins, strict=True)
        padded = (length * stride + span + margin for length, stride, span, margin in axes)
        return dims.static(dims.product((batch, channels, *padded, *window.kernel)))

    def split(self, checks: Checks, x: TensorType) -> tuple[Dim, Shape, Dim]:
        checks.require(x.rank == self.window.rank + 2 > 2, f"{x} does not fit a {self.window.rank}-D window")
        return super().split(checks, x)


@dataclass(frozen=True)
class Convolution(Windowed):
    groups: int = 1

    def check_weights(self, checks: Checks, x: TensorType, w: TensorType) -> Dim:
        """Give the number of output channels."""
        check_same_dtype(checks, x, w)
        check_numbers(checks, x)
        checks.require(self.groups >= 1, f"there cannot be {self.groups} groups")
        outputs, kernel, inputs = self.split(checks, w)
        checks.equal(self.split(checks, x)[2], inputs * self.groups, "the input has {} channels, the weights need {}")
        checks.equal(outputs % self.groups, 0, f"{outputs} outputs in {self.groups} groups leave {{}}, not {{}}")
        for given, declared in zip(kernel, self.window.kernel, strict=True):
            checks.equal(given, declared, "the weights have a kernel size of {}, the window of {}")
        return outputs

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return {0: Link((0, None))}

    def mix(self, pixels: Array, weights: Array) -> Array:
        """Pixels [..., inputs] times one tap's weights [outputs, inputs per group]."""
        outputs, inputs = weights.shape
        rows = pixels.reshape(math.prod(pixels.shape[:-1]), self.groups, inputs).swapaxes(0, 1)
        mixed: Array = rows @ weights.reshape(self.groups, outputs // self.groups, inputs).swapaxes(1, 2)
        return mixed.swapaxes(0, 1).reshape(*pixels.shape[:-1], outputs)


@dataclass(frozen=True)
class Conv(Convolution):
    def is_depthwise(self, weights: Shape) -> bool:
        """Whether there are several channels, each with one filter of its own."""
        return self.groups == weights[0] != 1 and weights[-1 if self.channels_last else 1] == 1

    def infer(self, checks: Checks, x: TensorType, w: TensorType) -> TensorType:
        batch, size, _ = self.split(checks, x)
        outputs = self.check_weights(checks, x, w)
        return x.with_shape(self.join(batch, self.window.output_size(checks, x.dtype, size), outputs))

    def evaluate(self, x: Array, w: Array) -> Array:
        image, weights = self.to_last(widened(x)), self.to_last(widened(w))
        total = reduce(np.add, (self.mix(cells, weights[:, *tap]) for tap, cells in self.window.taps(image, 0)))
        return self.from_last(total).astype(x.dtype, copy=False)


@dataclass(frozen=True)
class ConvTranspose(Convolution):
    """Each input cell adds a copy of the kernel to the output, which loses `window.pads` (gains, if negative)."""

    def infer(self, checks: Checks, x: TensorType, w: TensorType) -> TensorType:
        batch, size, _ = self.split(checks, x)
        self.window.validate(checks)
        checks.require(self.window.border is None, "a transposed convolution takes no border")
        outputs = self.check_weights(checks, x, w)
        cropped = grown(self._full_size(size), tuple((-before, -after) for before, after in self.window.pads))
        for length in (*size, *cropped):
            checks.at_least(length, 1, "a spatial size of {} is below {}")
        return x.with_shape(self.join(batch, cropped, outputs))

    def evaluate(self, x: Array, w: Array) -> Array:
        image, weights, window = self.to_last(widened(x)), self.to_last(widened(w)), self.window
        size = image.shape[1:-1]
        full = np.zeros((len(image), *dims.static_shape(self._full_size(size)), len(weights)), image.dtype)
        for tap in np.ndindex(weights.shape[1:-1]):
            cuts = zip(tap, window.dilations, size, window.strides, strict=True)
            full[:, *(slice(i * d, i * d + (n - 1) * s + 1, s) for i, d, n, s in cuts)] += self.mix(
                image, weights[:, *tap]
            )
        pads = [dims.static_shape(pair) for pair in window.pads]
        full = np.pad(full, [(0, 0), *((max(-a, 0), max(-b, 0)) for a, b in pads), (0, 0)])
        kept = (slice(max(a, 0), n - max(b, 0)) for n, (a, b) in zip(full.shape[1:-1], pads, strict=True))
        return self.from_last(full[:, *kept]).astype(x.dtype, copy=False)

    def _full_size(self, size: Shape) -> Shape:
        return tuple(
            (n - 1) * s + span for n, s, span in zip(size, self.window.strides, self.window.spans, strict=True)
        )


@dataclass(frozen=True)
class Pool(Windowed):
    """The maximum or mean of each window. A mean also divides by the cells of `window.pads` that are `counted`."""

    kind: Literal["max", "mean"]
    counted: Widths | None = None

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        batch, size, channels = self.split(checks, x)
        checks.require(self.kind == "max" or dtypes.is_float(x.dtype), f"cannot average {x.dtype}")
        return x.with_shape(self.join(batch, self.window.output_size(checks, x.dtype, size), channels))

    def evaluate(self, x: Array) -> Array:
        image = self.to_last(widened(x))
        if self.kind == "max":
            pooled = reduce(np.maximum, (cells for _, cells in self.window.taps(image, dtypes.limits(x.dtype)[0])))
        else:
            total = reduce(np.add, (cells.astype(np.float64) for _, cells in self.window.taps(image, 0)))
            pooled = total / np.maximum(self._divisors(image.shape[1:-1]), 1)
        return self.from_last(pooled).astype(x.dtype, copy=False)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        rank = operands[0].rank
        return {axis: Link((axis,)) for axis in (0, rank - 1 if self.channels_last else 1)}

    def picks_from(self, operands: tuple[T, ...]) -> tuple[T, ...]:
        return operands if self.kind == "max" and not self.window.border else ()

    def _divisors(self, size: Shape) -> Array:
        window, counted = self.window, self.counted or no_widths(self.window.rank)
        present = grown(grown(size, window.border.widths) if window.border else size, counted)
        absent = tuple((a - c, b - d) for (a, b), (c, d) in zip(window.pads, counted, strict=True))
        ones = np.ones((1, *dims.static_shape(present), 1))
        return reduce(np.add, (cells for _, cells in replace(window, pads=absent, border=None).taps(ones, 0)))
