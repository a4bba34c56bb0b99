"""The Fourier transform, and the complex numbers that come out of it."""

from __future__ import annotations

from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.importers.convert import complex_parts, reinterpreted
from lissom.formats.tflite.read.registry import Context, importer
from lissom.formats.tflite.schema import COMPLEX64
from lissom.graph import Value, build, pointwise
from lissom.ir.dtypes import F32
from lissom.lowerings import fourier

# The transform's constants grow with its length.
_LONGEST = 1 << 20


@importer("RFFT2D")
def rfft_2d(x: Value, fft_length: Value, *, node: Context) -> Value:
    lengths = operands.integers(fft_length)
    node.require(len(lengths) == 2 <= x.rank and min(lengths) > 0, f"no transform of {list(lengths)} fits {x.type}")
    node.require(x.dtype == F32, f"the signal must be float32, not {x.dtype}")
    if max(lengths) > _LONGEST:
        node.refuse(f"a transform of more than {_LONGEST} points")
    height, width = lengths
    spectrum = fourier.dft(x.unsqueeze(-1), width, bins=width // 2 + 1)
    if (height, x.shape[-2]) != (1, 1):
        spectrum = fourier.dft(spectrum.move_axis(-3, -2), height).move_axis(-3, -2)
    return reinterpreted(spectrum, COMPLEX64)


@importer("REAL", stored=True)
def real_part(x: Value) -> Value:
    return complex_parts(x)[0]


@importer("IMAG", stored=True)
def imaginary_part(x: Value) -> Value:
    return complex_parts(x)[1]


@importer("COMPLEX_ABS", stored=True)
def complex_abs(x: Value) -> Value:
    """The magnitude, computed relative to the larger part so that the squares neither overflow nor vanish."""
    real, imaginary = (pointwise("abs", part) for part in complex_parts(x))
    larger, smaller = pointwise("max", real, imaginary), pointwise("min", real, imaginary)
    ratio = build.where(smaller < larger, smaller / larger, 1)
    return larger * pointwise("sqrt", ratio * ratio + 1)
