"""Slices whose bounds and steps lie far outside the axis, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import lissom
from formats.onnx.models import assert_agrees, assert_same, model, noise, onnx_runtime
from lissom.formats import read

MOST, LEAST = 2**63 - 1, -(2**63)


@pytest.mark.parametrize("length", ["3", "n"])
@pytest.mark.parametrize("step", [MOST, 2**31 - 1, -1, -(2**31), LEAST])
def test_extreme_bounds_and_steps(step, length):
    # Going backwards, ONNX Runtime reads an end of MOST as LEAST; the specification does not.
    for start, end in itertools.product([LEAST, -9, 1, MOST], [LEAST, 0, 2**62]):
        proto = model("y = Slice(x, s, e, a, k)", f"float[{length}, 2] x", s=[start], e=[end], a=[0], k=[step])
        assert_agrees(proto, x=noise(3, 2))


def test_a_bound_above_int32_counts_on_an_axis_that_long():
    proto = model("y = Slice(x, s, e)", "uint8[5000000000] x", s=[3 * 10**9], e=[4 * 10**9])
    assert read(proto).outputs["y"].shape == (10**9,)


@pytest.mark.parametrize(
    "body",
    [
        "y = Slice(x, zero, most, zero, most)",
        "y = Slice(x, most, least, zero, least)",
        "top = ArgMax(x) y = Slice(x, top, most, zero, most)",
        "m = Shape(z) start = Neg(m) y = Slice(x, start, least, zero, back)",
        "m = Shape(z) start = Add(least, m) y = Slice(x, start, most)",
        "m = Shape(z) n = Squeeze(m) first = Squeeze(zero) step = Squeeze(most) y = Range(first, n, step)",
    ],
)
def test_extremes_on_open_sizes_compile(body):
    proto = model(body, "float[n] x, float[m] z", zero=[0], back=[-1], most=[MOST], least=[LEAST])
    loaded, z = lissom.load(proto, threads=1), np.zeros(5, np.float32)
    for x in noise(3), noise(7):
        assert_same([loaded(x, z)], onnx_runtime(proto, x=x, z=z))
