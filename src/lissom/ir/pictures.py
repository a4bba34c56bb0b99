"""What it means for an input to be a picture: its order of axes, and how its pixels are normalised."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lissom.errors import InputError
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import DType

# Pillow's names for the channels, by their count.
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# By rank, the orders in which a model may have batch, channels, height and width.
ORDERS = {4: ("NCHW", "NHWC"), 3: ("CHW", "HWC"), 2: ("HW",)}

Levels: TypeAlias = float | Sequence[float] | None


@dataclass(frozen=True)
class Normalisation:
    """What is subtracted from pixels that run from 0 to 1, and what they are then divided by."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    @classmethod
    def of(cls, mean: Levels, std: Levels) -> Normalisation:
        return cls(checked_levels("mean", mean), checked_levels("std", std))

    def __bool__(self) -> bool:
        return bool(self.mean or self.std)

    def check_channels(self, name: str, channels: int) -> None:
        for option, levels in ("--mean", self.mean), ("--std", self.std):
            if levels and len(levels) not in (1, channels):
                raise InputError(f"{option} has {len(levels)} numbers, but input {name!r} has {channels} channels")


def checked_levels(name: str, given: Any) -> tuple[float, ...] | None:
    """A user's `mean` or `std`: one number, or one for each channel."""
    if given is None:
        return None
    try:
        levels = tuple(np.asarray(given, float).ravel().tolist())
    except (TypeError, ValueError):
        levels = ()
    if not levels or not all(map(math.isfinite, levels)):
        raise InputError(f"{name} must be something like 0.5 or 0.485,0.456,0.406, not {given!r}")
    if (largest := max(levels)) > 1:
        raise InputError(f"pixels run from 0 to 1 here; if {largest:g} is out of 255, write {largest:g}/255")
    if name == "std" and min(levels) <= 0:
        raise InputError("std must be above 0")
    return levels


def picture_axes(
    name: str, dtype: DType, shape: Sequence[int | str] | None, if_open: str, otherwise: str
) -> tuple[str, dict[str, int]]:
    """An input's order of axes, and the sizes that it fixes, which always include the channels.

    An error ends in one of the two remedies: `if_open` where fixing sizes would help.
    """
    if shape is None or len(shape) not in ORDERS or not (dtypes.is_float(dtype) or dtype.kind in "iu") or 0 in shape:
        kind = "of no known rank" if shape is None else f"{dtype}{dims.show(shape)}"
        raise InputError(f"input {name!r} is {kind}, which is not a picture")

    def likelihood(order: str) -> int:
        channels = shape[order.index("C")] if "C" in order else 1
        return 2 * (channels in MODES) if isinstance(channels, int) else int("channel" in channels.lower())

    best, *others = sorted(ORDERS[len(shape)], key=likelihood, reverse=True)
    if not likelihood(best) or any(likelihood(other) == likelihood(best) for other in others):
        remedy = otherwise if all(isinstance(n, int) for n in shape) else if_open
        raise InputError(f"no one axis of input {name!r} {dims.show(shape)} has 1, 3 or 4 channels: {remedy}")
    sizes = {axis: size for axis, size in zip(best, shape, strict=True) if isinstance(size, int)}
    if sizes.get("N", 1) != 1:
        raise InputError(f"input {name!r} takes {sizes['N']} pictures at once: {otherwise}")
    if best == "HW" and sizes.get("H", 1) == 1:
        raise InputError(f"input {name!r} {dims.show(shape)} looks like a batch of rows, and not like a picture")
    return best, {"C": 3 if "C" in best else 1} | sizes


def no_scale(name: str, dtype: DType) -> InputError:
    return InputError(f"input {name!r} is {dtype} with no scale, so it takes plain pixels: drop --mean and --std")
