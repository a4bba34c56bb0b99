"""Pictures as inputs, for calibration and for `-i`. Pillow decodes and resizes them."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from lissom.errors import InputError
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F32, I8, U8, Array
from lissom.ir.pictures import MODES, Normalisation, no_scale, picture_axes
from lissom.model import TensorInfo

if TYPE_CHECKING:
    from PIL.Image import Image

    from lissom.graph.grids import Encoding

# Pillow knows more, and hands some of those to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
# Modes that Pillow converts to just one other.
PLAIN_MODES = {"La": "LA", "LAB": "RGB"}
# The byte of a PNG that holds the bits of a sample.
PNG_BIT_DEPTH = 24

# Where a model leaves both sides open, a larger picture is shrunk to this side for calibration.
LONGEST_SIDE = 640
# What a network that halves its images may need their sides to be multiples of, and the commonest side of all.
STRIDES, USUAL_SIDE = (32, 64, 128), 224

Notice: TypeAlias = Callable[[str], None]


def open_picture(data: bytes, notice: Notice) -> Picture | None:
    """The decoded picture, or None if the data are no picture."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError

        from lissom.calibration import tiff
    except ImportError:
        raise InputError("it is not an array or JSON, and pictures need Pillow: pip install pillow") from None
    try:
        if (tags := tiff.tags_of(data)) is not None:
            tiff.check(tags)
        try:
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        except UnidentifiedImageError:
            if tags is None:
                return None
            raise tiff.unsupported(tags) from None
        if getattr(image, "is_animated", False) and image.format != "MPO":
            notice("The picture has several frames, and only the first is used.")
        if image.mode == "F":
            raise ValueError("its pixels are floats; save them as .npy")
        if image.format == "PNG" and "transparency" in image.info:
            _rescale_colour_key(image, bits=data[PNG_BIT_DEPTH])
        image.load()
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):
            return Picture(_deep_grey(upright, *(tiff.black_and_white(tags) if tags else (0, 65535))))
        return Picture(upright.convert(PLAIN_MODES[upright.mode]) if upright.mode in PLAIN_MODES else upright)
    except Exception as error:  # Each decoder has errors of its own.
        raise InputError(f"cannot decode the picture: {error}") from None


def _rescale_colour_key(image: Image, bits: int) -> None:
    """Rescale a PNG's transparent colour to 8 bits, as Pillow does only for its pixels."""
    if image.mode == "RGB" and bits == 16:
        raise ValueError("Pillow cannot match a transparent colour of 16 bits; save it with an alpha channel")
    if image.mode == "L" and image.info["transparency"] < 1 << bits:
        image.info["transparency"] *= 255 // ((1 << bits) - 1)


def _deep_grey(image: Image, black: int, white: int) -> Image:
    """More than 8 bits of grey as floats from 0 to 1. Pillow's own conversions would clip them to 8."""
    from PIL import Image

    samples = np.asarray(image).astype(F32)
    grey = np.abs(samples - black) / abs(white - black)
    if "transparency" not in image.info:
        return Image.fromarray(grey)
    return Image.fromarray(np.rint(np.dstack([grey, samples != image.info["transparency"]]) * 255).astype(U8))


@dataclass(frozen=True)
class Picture:
    image: Image

    def feed(
        self,
        x: TensorInfo,
        normalisation: Normalisation,
        find_grid: Callable[[], Encoding | None],
        notice: Notice,
        size: tuple[int, int] | None = None,
    ) -> Array:
        """The picture as input `x`, at a width and height if those are given. `find_grid` gives an 8-bit input's."""
        order, sizes = _axes(x)
        channels = sizes["C"]
        width, height = size or self._size(sizes.get("W"), sizes.get("H"))
        normalisation.check_channels(x.name, channels)
        try:
            pixels = _encoded(self._pixels(channels, width, height), x, normalisation, find_grid, notice)
        except (MemoryError, OverflowError):
            raise InputError(f"a picture of {width} x {height} needs more memory than there is") from None
        arranged = np.einsum(f"HWC->{order.removeprefix('N')}", pixels) if "C" in order else pixels[..., 0]
        array = np.ascontiguousarray(arranged[None] if "N" in order else arranged)
        notice(
            f"Input {x.name!r}: a picture of {self.image.width} x {self.image.height} as {MODES[channels]} in {order}, "
            f"{array.dtype}{dims.show(array.shape)} from {float(array.min()):.3g} to {float(array.max()):.3g}."
        )
        return array

    def frame(self, order: str) -> Array:
        """The picture as a camera would give it: bytes [height, width, channels], with channels such as "BGR"."""
        pixels: Array = np.rint(self._pixels(len(order), *self.image.size) * 255).astype(U8)
        return pixels.take([MODES[len(order)].index(channel) for channel in order], -1)

    def sample_sizes(self, x: TensorInfo) -> Iterator[tuple[int, int]]:
        """Widths and heights for a calibration sample, best first. A model need not take all that it leaves open."""
        sizes = _axes(x)[1]
        fixed_width, fixed_height = sizes.get("W"), sizes.get("H")
        width, height = self._size(fixed_width, fixed_height)
        scale = 1 if fixed_width or fixed_height else min(LONGEST_SIDE / max(width, height), 1)
        for stride in (1, *STRIDES):
            across, down = (max(round(side * scale / stride), 1) * stride for side in (width, height))
            yield fixed_width or across, fixed_height or down
        yield fixed_width or fixed_height or USUAL_SIDE, fixed_height or fixed_width or USUAL_SIDE

    def _size(self, width: int | None, height: int | None) -> tuple[int, int]:
        """The size to resize to. A side that the model leaves open keeps the picture's proportions."""
        scale = width / self.image.width if width else height / self.image.height if height else 1
        return width or max(round(self.image.width * scale), 1), height or max(round(self.image.height * scale), 1)

    def _pixels(self, channels: int, width: int, height: int) -> Array:
        """[height, width, channels], from 0 to 1."""
        from PIL import Image

        image, size = self.image, (width, height)
        if image.mode == "F":
            grey = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
            planes: list[Array] = [grey] * min(channels, 3) + [np.ones_like(grey)] * (channels == 4)
            return np.stack(planes, axis=-1)
        if image.has_transparency_data and channels < 4:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        resized = image.convert(MODES[channels]).resize(size, Image.Resampling.BILINEAR)
        pixels: Array = np.asarray(resized, F32).reshape(height, width, channels) / 255
        return pixels


def _axes(x: TensorInfo) -> tuple[str, dict[str, int]]:
    assert x.dtype is not None
    return picture_axes(x.name, x.dtype, x.shape, "fix its sizes with --shape", "give it an array instead")


def _encoded(
    pixels: Array, x: TensorInfo, normalisation: Normalisation, find_grid: Callable[[], Encoding | None], notice: Notice
) -> Array:
    """Pixels in the input's dtype. Floats are normalised; integers are plain, unless the user gives their scale."""
    assert x.dtype is not None
    real: Array = (pixels - np.array(normalisation.mean or 0, F32)) / np.array(normalisation.std or 1, F32)
    if dtypes.is_float(x.dtype):
        return real.astype(x.dtype)
    if not normalisation:
        stored: Array = np.rint(pixels * 255) - 128 * (x.dtype == I8)
        return stored.astype(x.dtype)
    if x.dtype not in (I8, U8) or not (grid := find_grid()):
        raise no_scale(x.name, x.dtype)
    steps = np.rint(real / grid.scale) + grid.zero
    kept: Array = np.clip(steps, *dtypes.limits(x.dtype))
    if clipped := np.count_nonzero(np.abs(steps - kept) > 1):
        notice(f"With this --mean and --std, {clipped:,} values exceed the range of input {x.name!r}.")
    return kept.astype(x.dtype)
