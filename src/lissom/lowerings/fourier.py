"""Discrete Fourier transforms as matrix products.

A signal is [..., length, parts], where parts is 1 for real numbers and 2 for complex ones.
"""

from __future__ import annotations

import math

import numpy as np

from lissom.graph import build
from lissom.graph.value import Value
from lissom.ir import dims, limits
from lissom.ir.dtypes import Array
from lissom.ir.padding import no_widths
from lissom.ir.types import replace_at

# Up to this length one product beats the two smaller ones, and the transposes, that it could be split into.
_LONGEST_DIRECT = 512


def dft(x: Value, length: int, bins: int | None = None) -> Value:
    """The first `bins` frequencies of a signal that is cut, or padded with zeros, to `length`."""
    limits.check_table(length)
    x, bins = _fitted(x, length), bins or length
    if length <= _LONGEST_DIRECT:
        return _mapped(x, _roots(np.outer(np.arange(length), np.arange(bins)), length))
    factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    spectrum = (_split(x, factor, length // factor) if factor > 1 else _chirp(x, length)).narrow(-2, 0, bins)
    if x.shape[-1] == 2:
        return spectrum
    # A real signal's first and Nyquist bins are real. Rounding noise there would give their phase either sign.
    is_zero = np.stack([np.zeros(bins, bool), 2 * np.arange(bins) % length == 0], -1)
    return build.where(x.graph.constant(is_zero), 0, spectrum)


def inverse_dft(spectrum: Value, length: int) -> Value:
    conjugate = spectrum if spectrum.shape[-1] == 1 else spectrum * np.array([1, -1])
    return dft(conjugate, length) / np.array([length, -length])


def inverse_real_dft(half: Value, length: int) -> Value:
    """The real signal of which this is the spectrum up to the Nyquist frequency."""
    limits.check_table(length)
    bins = np.arange(length // 2 + 1)
    # Each frequency also stands for its mirror image, unless it is that image.
    copies = np.where(2 * bins % length, 2, 1)[:, None]
    return inverse_dft(_fitted(half, len(bins)) * copies, length).narrow(-1, 0, 1)


def _fitted(x: Value, length: int) -> Value:
    return build.pad(x, replace_at(no_widths(x.rank), x.rank - 2, (0, length - x.shape[-2])))


def _roots(powers: Array, length: int) -> Array:
    """Powers of exp(-2 pi i / length). Rounding makes those that lie on an axis exact."""
    return np.asarray(np.exp(-2j * np.pi * (powers % length) / length).round(15))


def _pairs(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], -1)


def _mapped(x: Value, matrix: Array) -> Value:
    """A signal times a complex matrix."""
    (length, bins), parts = matrix.shape, dims.static(x.shape[-1])
    real = np.stack([_pairs(matrix), _pairs(matrix * 1j)][:parts], 1).reshape(length * parts, bins * 2)
    rows = x.reshape((dims.product(x.shape[:-2]), length * parts))
    return (rows @ x.graph.constant(real, x.dtype)).reshape((*x.shape[:-2], bins, 2))


def _scaled(x: Value, factors: Array) -> Value:
    """A signal times complex numbers, element by element."""
    product = x.narrow(-1, 0, 1) * _pairs(factors)
    return product if x.shape[-1] == 1 else product + x.narrow(-1, 1, 1) * _pairs(factors * 1j)


def _split(x: Value, rows: int, columns: int) -> Value:
    """Cooley and Tukey's step: fold the signal into a grid, and transform along each of its sides."""
    grid = x.reshape((*x.shape[:-2], rows, columns, x.shape[-1]))
    twiddles = _roots(np.outer(np.arange(columns), np.arange(rows)), rows * columns)
    halfway = _scaled(dft(grid.move_axis(-3, -2), rows), twiddles)
    return dft(halfway.move_axis(-3, -2), columns).move_axis(-3, -2).reshape((*x.shape[:-1], 2))


def _chirp(x: Value, length: int) -> Value:
    """Bluestein's way for a prime length: a convolution, done by transforms whose length is a power of two."""
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    convolved = inverse_dft(_scaled(dft(_scaled(x, chirp), padded), np.fft.fft(kernel)), padded)
    return _scaled(convolved.narrow(-2, 0, length), chirp)
