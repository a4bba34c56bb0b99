"""Einstein sums, determinants and Fourier transforms against NumPy."""

import numpy as np
import pytest

from formats.onnx.models import noise
from lissom import ModelError
from ops.single_node import Fixed, agrees, compiled, interpreted


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(3, 1, 2, 4), (5, 4, 3)]),
        ("iji,jk,kl->l", [(3, 2, 3), (2, 4), (4, 5)]),
        ("ij,kj->ik", [(2, 1), (3, 4)]),
        ("ij,kj->ik", [(2, 4), (3, 1)]),
        ("a, B", [(2,), (3,)]),
        ("ii", [(3, 3)]),
        ("i...->...", [(3, 2, 4)]),
        (",ab->ba", [(), (2, 3)]),
        ("ab,ab,ab->b", [(2, 3), (2, 1), (2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [np.asarray(noise(*shape)) if shape else np.float32(3) for shape in shapes]
    np.testing.assert_allclose(
        *interpreted("Einsum", *operands, equation=equation), np.einsum(equation, *operands), 1e-4, 1e-5
    )


@pytest.mark.parametrize("equation", ["ij->k", "ij->ii", "i", "ijk...", "ij,jk", "i.j"])
def test_a_wrong_equation_is_refused(equation):
    with pytest.raises(ModelError, match="Einsum"):
        interpreted("Einsum", noise(2, 2), equation=equation)


@pytest.mark.parametrize("order", [1, 2, 5])
def test_determinant(order):
    matrices = np.stack([*noise(3, order, order), np.eye(order)[::-1], np.zeros((order, order))]).astype(np.float32)
    np.testing.assert_allclose(*compiled("Det", matrices), np.linalg.det(matrices), 1e-4, 1e-6)


def pairs(numbers):
    return np.stack([numbers.real, numbers.imag], -1)


# Short ones are one product, 1200 is split, 521 is a prime and 1042 holds one.
@pytest.mark.parametrize("length", [1, 7, 12, 521, 1042, 1200])
def test_fourier_transforms(length):
    parts = noise(2, 600, 2)
    signal, operands = parts[..., 0] + 1j * parts[..., 1], (Fixed(length), Fixed(1))
    for x, attributes, expected in [
        (parts, {}, pairs(np.fft.fft(signal, length))),
        (parts, {"inverse": 1}, pairs(np.fft.ifft(signal, length))),
        (parts[..., :1], {"onesided": 1}, pairs(np.fft.rfft(signal.real, length))),
        (parts, {"inverse": 1, "onesided": 1}, np.fft.irfft(signal, length)[..., None]),
    ]:
        (result,) = interpreted("DFT", x, *operands, **attributes)
        np.testing.assert_allclose(result, expected, 0, 1e-5 * abs(expected).max(), strict=True)


def test_short_time_transform():
    agrees("STFT", noise(2, 70, 1), Fixed(6), Fixed(noise(16)), by=compiled)


def test_mel_filters():
    agrees("MelWeightMatrix", *map(Fixed, (20, 256, 16000, 80.0, 7600.0)))
