"""What a TIFF's tags say about its samples. Pillow passes over some of them, and then decodes the file wrongly."""

from __future__ import annotations

import io
from typing import TypeAlias

from PIL import TiffImagePlugin, TiffTags
from PIL.ExifTags import Base as Tag

Tags: TypeAlias = TiffImagePlugin.ImageFileDirectory_v2

_WHITE_IS_ZERO, _RGB, _INKS, _YCBCR = 0, 2, 5, 6
_SIGNED_OR_FLOAT = {2, 3}
_IN_PLANES, _UNCOMPRESSED, _PREMULTIPLIED = 2, 1, 1


def tags_of(data: bytes) -> Tags | None:
    """The tags of the first frame, or None if the data are no TIFF."""
    if not data.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return None
    is_big = data[2:3] == b"+"
    tags, file = Tags(data[: 16 if is_big else 8]), io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    return tags


def check(tags: Tags) -> None:
    """Raise ValueError for a form that Pillow would decode wrongly."""
    photometric, bits = tags.get(Tag.PhotometricInterpretation), _bits(tags)
    if bits > 16 or _SIGNED_OR_FLOAT & set(tags.get(Tag.SampleFormat, ())):
        raise ValueError("its pixels are floats, signed numbers or wider than 16 bits; save them as .npy")
    if photometric is None and bits > 1:
        raise ValueError("it has no PhotometricInterpretation to say what its samples mean")
    if tags.get(Tag.InkSet, 1) != 1:
        raise ValueError("its inks are not CMYK")
    if 0 < max(tags.get(Tag.ColorMap, (0,))) < 256:
        raise ValueError("its palette has entries of 8 bits, where TIFF needs 16")
    if _has_planes(tags) and not _planes_are_decoded(tags):
        raise unsupported(tags)


def black_and_white(tags: Tags) -> tuple[int, int]:
    """The sample values of black and of white in a grey picture."""
    top = (1 << _bits(tags)) - 1
    return (top, 0) if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO else (0, top)


def unsupported(tags: Tags) -> ValueError:
    if Tag.PhotometricInterpretation not in tags:
        return ValueError("it is a damaged TIFF, or a big-endian BigTIFF")
    names = {number: name for name, number in TiffTags.lookup(Tag.PhotometricInterpretation).enum.items()}
    kind, order = tags[Tag.PhotometricInterpretation], "big" if tags.prefix == b"MM" else "little"
    samples = f"{tags.get(Tag.SamplesPerPixel, 1)} x {_bits(tags)} bits{' in separate planes' * _has_planes(tags)}"
    return ValueError(
        f"Pillow cannot read this {order}-endian {names.get(kind, kind)} TIFF of {samples}; save it as PNG"
    )


def _bits(tags: Tags) -> int:
    return int(max(tags.get(Tag.BitsPerSample, (1,))))


def _planes_are_decoded(tags: Tags) -> bool:
    """Whether Pillow decodes this planar form. It hands compressed files to libtiff, and knows fewer itself."""
    photometric = tags.get(Tag.PhotometricInterpretation)
    if tags.get(Tag.Compression, _UNCOMPRESSED) != _UNCOMPRESSED:
        return photometric in (_RGB, _INKS, _YCBCR)
    return photometric in (_RGB, _INKS) and _bits(tags) == 8 and _PREMULTIPLIED not in tags.get(Tag.ExtraSamples, ())


def _has_planes(tags: Tags) -> bool:
    return bool(tags.get(Tag.PlanarConfiguration) == _IN_PLANES and tags.get(Tag.SamplesPerPixel, 1) > 1)
