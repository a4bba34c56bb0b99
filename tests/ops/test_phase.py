"""atan2 as PyTorch exports it, which gives -pi for an imaginary part of exactly 0."""

import numpy as np
import pytest

import lissom
from formats.onnx.models import model, noise, onnx_runtime

ATAN2 = """
    re = Gather<axis = -1>(z, first) im = Gather<axis = -1>(z, second)
    slope = Div(im, re) angle = Atan(slope) above = Greater(im, zero) left = Less(re, zero)
    plus = Add(angle, pi) minus = Sub(angle, pi) turned = Where(above, plus, minus) y = Where(left, turned, angle)
"""
CONSTANTS = {"first": 0, "second": 1, "zero": 0.0, "pi": np.pi}


@pytest.mark.parametrize("points", [20, 521, 600])
@pytest.mark.parametrize(
    "transform", ["z = DFT<onesided = 1>(x)", "s = STFT(x, n, , n) t = Squeeze(s, one) z = Div(t, pi)"]
)
def test_the_phase_of_a_negative_real_bin_is_plus_pi(transform, points):
    x = noise(16, points, 1)
    x[0] = 0
    proto = model(transform + ATAN2, f"float{list(x.shape)} x", outputs="y, above", n=points, one=[1], **CONSTANTS)
    phase, above = lissom.load(proto)(x)
    real_bins = [0, points // 2][: 2 - points % 2]
    is_negative = np.fft.rfft(x[..., 0])[:, real_bins].real < 0
    np.testing.assert_allclose(phase[:, real_bins], np.pi * is_negative, 1e-6)
    assert np.isfinite(phase).all()
    assert not above[:, real_bins].any()


def test_any_other_zero_gives_what_the_file_says():
    z = np.float32([[-1, 0], [-1, 1], [1, 0]])
    proto = model(ATAN2, "float[3, 2] z", **CONSTANTS)
    np.testing.assert_allclose(lissom.load(proto)(z), onnx_runtime(proto, z=z)[0], 1e-6)
