"""`lissom.Frames`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, get_args

from lissom.errors import InputError
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.padding import int_pair, whole_number
from lissom.ir.pictures import Levels, Normalisation

Fit = Literal["stretch", "letterbox", "top-left"]
Order = Literal["RGB", "BGR", "RGBA", "BGRA", "L"]


class Region(NamedTuple):
    top: Dim
    left: Dim
    height: Dim
    width: Dim


@dataclass(frozen=True)
class Frames:
    """Says that a model's picture input takes uint8 frames [height, width, channels] of any size.

    `fit` stretches a frame to the model's size, or keeps its proportions and pads it with `fill`: centred for
    "letterbox", as Ultralytics does, or at the "top-left", as YOLOX does. `order` names the frames' channels, and
    `model_order` the model's. `mean` and `std` are as for `quantize`: for R, G and B, from 0 to 1. Resizing is OpenCV's
    INTER_LINEAR, or with `antialias` Pillow's BILINEAR. `size` is the picture's height and width, if not the model's
    own, and `input` picks one of several pictures. `boxes` names an output whose rows begin with x0, y0, x1 and y1 in
    the model's pixels; they are given in the frame's.
    """

    fit: Fit = "stretch"
    _: KW_ONLY
    order: Order | None = None
    model_order: Literal["RGB", "BGR"] = "RGB"
    mean: Levels = None
    std: Levels = None
    fill: int = 114
    antialias: bool = False
    size: tuple[int, int] | None = None
    input: str | None = None
    boxes: str | None = None

    def __post_init__(self) -> None:
        _check_choice("fit", self.fit, *get_args(Fit))
        _check_choice("order", self.order, None, *get_args(Order))
        _check_choice("model_order", self.model_order, "RGB", "BGR")
        if (fill := whole_number(self.fill, "fill", 0)) > 255:
            raise InputError(f"fill is a pixel's value, from 0 to 255, not {fill}")
        for role, name in ("input", self.input), ("boxes", self.boxes):
            if not isinstance(name, str | None):
                raise InputError(f"{role} must be a name, not {name!r}")
        size = None if self.size is None else int_pair(self.size, "size")
        # One spelling for each value, since this is part of the cache's key.
        vars(self).update(vars(Normalisation.of(self.mean, self.std)), fill=fill, size=size)
        vars(self).update(antialias=bool(self.antialias))

    def region(self, frame: tuple[Dim, Dim], model: tuple[Dim, Dim]) -> Region:
        """The top, left, height and width that a frame takes in the model's picture. Sizes are (height, width)."""
        (height, width), (rows, columns) = frame, model
        if self.fit == "stretch":
            return Region(0, 0, rows, columns)
        is_centred = self.fit == "letterbox"
        down = dims.minimum(scaled(height, columns, width, is_centred), rows)
        across = dims.minimum(scaled(width, rows, height, is_centred), columns)
        corner = ((rows - down) // 2, (columns - across) // 2) if is_centred else (0, 0)
        return Region(*corner, down, across)


def checked_frames(frames: Any) -> Frames | None:
    if not isinstance(frames, Frames | None):
        raise InputError(f"frames must be a lissom.Frames, such as Frames('letterbox'), not {frames!r}")
    return frames


def scaled(length: Dim, up: Dim, down: Dim, to_nearest: bool = True) -> Dim:
    """`length * up / down`, rounded as by Python's `round` or else down, and at least 1."""
    # A divisor that is plainly positive keeps this a formula of sizes when a written file is read again.
    a, b = length * up, dims.maximum(down, 1)
    if to_nearest:
        a, b = 2 * a + b - 1 + dims.floordiv(a, b) % 2, 2 * b
    return dims.maximum(dims.floordiv(a, b), 1)


def _check_choice(name: str, given: object, *choices: str | None) -> None:
    if not isinstance(given, str | None) or given not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {given!r}")
