"""The heat example and the padding benchmark run."""

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from benchmarks import padding
from examples import heat
from lissom import PaddingMode


def test_heat_is_drawn(tmp_path):
    heat.main(tmp_path / "heat.png")
    pixels = np.asarray(Image.open(tmp_path / "heat.png"), int)
    # Only the anti-periodic plate, in the middle row, ever falls below zero.
    rows, _ = np.nonzero(pixels[..., 2] > pixels[..., 0] + 20)
    assert len(pixels) / 3 < rows.min() < rows.max() < len(pixels) * 0.7


def test_a_clamped_border_loses_no_heat():
    first, *_, last = heat.simulate(PaddingMode.CLAMP_TO_EDGE)
    assert last.sum() == pytest.approx(first.sum(), rel=1e-4)


def test_the_padding_benchmark(monkeypatch):
    monkeypatch.setattr(padding, "ARRAY_SHAPE", (1, 2, 8, 8))
    monkeypatch.setattr(padding, "IMAGE_SHAPE", (1, 2, 8, 8))
    result = CliRunner().invoke(padding.main, ["--rounds", "1", "--seconds", "0"], catch_exceptions=False)
    assert all(f"| {mode} |" in result.output for mode in (*padding.NUMPY_MODES, *padding.CONV_MODES))
