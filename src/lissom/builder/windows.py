"""Convolutions, pools and resizes from the arguments that users give them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

from lissom import ops
from lissom.graph import Value, build
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.guards import OpError
from lissom.ir.padding import (
    IntOrPair,
    Mode,
    Padding,
    Padding2D,
    Widths,
    fill_value,
    int_pair,
    no_widths,
    padding_mode,
    same_widths,
    whole_number,
)
from lissom.lowerings import resizing

ImagePadding: TypeAlias = Padding2D | IntOrPair | str


@dataclass(frozen=True)
class Sliding:
    """How a window is to move over an image."""

    stride: IntOrPair
    dilation: IntOrPair
    padding: ImagePadding
    # None for cells that count for nothing.
    mode: Mode | None
    value: float
    channels_last: bool

    def window(self, x: Value, kernel: Sequence[Dim]) -> ops.Window:
        strides, dilations = int_pair(self.stride, "stride"), int_pair(self.dilation, "dilation")
        widths = self._widths(build.spatial_size(x, self.channels_last), kernel, strides, dilations)
        window = ops.Window(tuple(kernel), strides, dilations, widths)
        if self.mode is None:
            return window
        border = Padding(widths, padding_mode(self.mode), fill_value(self.value, x.dtype).item())
        return window if widths == no_widths(2) else replace(window, pads=no_widths(2), border=border)

    def _widths(
        self, size: Sequence[Dim], kernel: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]
    ) -> Widths:
        if isinstance(self.padding, Padding2D):
            return (self.padding.top, self.padding.bottom), (self.padding.left, self.padding.right)
        if not isinstance(self.padding, str):
            return tuple((cells, cells) for cells in int_pair(self.padding, "padding", 0))
        match self.padding.lower():
            case "valid":
                return no_widths(2)
            case "same" | "same_upper" | "same_lower" as rule:
                return same_widths(size, kernel, strides, dilations, lower=rule == "same_lower")
        raise OpError(f"padding is a Padding2D, an integer, a pair, 'same' or 'valid', not {self.padding!r}")


def is_channels_last(data_format: str) -> bool:
    formats = {"NCHW": False, "CHANNELS_FIRST": False, "NHWC": True, "CHANNELS_LAST": True}
    if str(data_format).upper() not in formats:
        raise OpError(f"data_format is 'NCHW' or 'NHWC', not {data_format!r}")
    return formats[data_format.upper()]


def convolve(sliding: Sliding, groups: int, x: Value, weights: Value, bias: Value | None = None) -> Value:
    last = sliding.channels_last
    _require_four_axes(x, "an image")
    _require_four_axes(weights, "the weights")
    window = sliding.window(x, build.spatial_size(weights, last))
    if window.border and window.border.is_zero:
        window = replace(window, pads=window.border.widths, border=None)
    y = x.graph.add(ops.Conv(window, whole_number(groups, "groups", 1), channels_last=last), x, weights)
    return y if bias is None else y + build.per_channel(bias, y, last)


def depthwise(sliding: Sliding, x: Value, weights: Value, bias: Value | None = None) -> Value:
    _require_four_axes(x, "an image")
    axis = 3 if sliding.channels_last else 1
    x.graph.checks.require(isinstance(x.shape[axis], int), f"the channels of {x.type} must be a number")
    return convolve(
        sliding, dims.static(x.shape[axis]), x, weights.unsqueeze(axis) if weights.rank == 3 else weights, bias
    )


def pool(sliding: Sliding, kind: Literal["max", "mean"], x: Value, kernel: IntOrPair) -> Value:
    _require_four_axes(x, "an image")
    window = sliding.window(x, int_pair(kernel, "kernel"))
    return x.graph.add(ops.Pool(window, kind, channels_last=sliding.channels_last), x)


def resize(x: Value, size: Sequence[Dim], mode: resizing.Mode, antialias: bool, channels_last: bool) -> Value:
    checks = x.graph.checks
    checks.require(x.rank in (3, 4), f"an image must have three or four axes, not be {x.type}")
    checks.require(len(size) == 2, f"size is a height and a width, not {dims.show(size)}")
    checks.require(mode in get_args(resizing.Mode), f"mode is 'nearest', 'linear' or 'cubic', not {mode!r}")
    checks.require(mode != "nearest" or not antialias, "antialias needs the mode 'linear' or 'cubic'")
    checks.require(mode == "nearest" or x.dtype != bool, "bools can only be resized in the mode 'nearest'")
    y = resizing.resized(x.with_rank(4), dict(enumerate(size, 1 if channels_last else 2)), mode, antialias)
    return y if x.rank == 4 else y.squeeze(0)


def _require_four_axes(x: Value, what: str) -> None:
    x.graph.checks.require(x.rank == 4, f"{what} must have four axes, not be {x.type}")
