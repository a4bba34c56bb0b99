"""Group and instance normalisation, as exporters spell them."""

import numpy as np
import pytest

import lissom
from engine.harness import Compiled, Free, Machine
from formats.onnx.models import assert_same, model, noise, onnx_runtime
from lissom import ops

AFFINE = "s = Mul(n, gain3) y = Add(s, shift3)"
# Each has its opset. Both of PyTorch's exporters go through InstanceNormalization.
SPELLINGS = {
    "pytorch": (
        17,
        f"g = Reshape(c, flat) i = InstanceNormalization(g, ones, zeros) d = Shape(c) n = Reshape(i, d) {AFFINE}",
    ),
    "by channel": (21, "y = GroupNormalization<num_groups=4>(c, gain, shift)"),
    "by group": (18, "y = GroupNormalization<num_groups=4>(c, four, four)"),
    "instance": (17, "y = InstanceNormalization(c, gain, shift)"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_norm_between_convolutions_moves_nothing(spelling):
    opset, norm = SPELLINGS[spelling]
    body = f"c = Conv(x, w) {norm} p = Sigmoid(y) q = Mul(y, p) r = Conv(q, v) z = GlobalMaxPool(r)"
    vectors = {"gain": noise(12), "shift": noise(12) ** 2, "four": noise(4), "ones": [1.0] * 4, "zeros": [0.0] * 4}
    vectors |= {f"{name}3": vectors[name].reshape(12, 1, 1) for name in ("gain", "shift")}
    weights = {"w": noise(12, 1, 1, 1), "v": noise(5, 12, 1, 1), "flat": [0, 4, -1]}
    proto = model(body, "float[n, 1, h, w] x", outputs="z", opset=opset, **vectors, **weights)
    loaded = lissom.load(proto)
    for x in noise(2, 1, 13, 21), noise(3, 1, 2, 3):
        assert_same(loaded(x), *onnx_runtime(proto, x=x))
    assert not {step.kernel for step in loaded.profile({"x": x})} & {"transpose", "copy", "pointwise"}


def grouped(x, axis, groups):
    split = x.reshape((*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))
    axes = tuple(other for other in range(1, split.rank) if other != axis)
    return x.graph.add(ops.Norm(axes, 1e-5), split).reshape(x.shape)


@pytest.mark.parametrize(
    ("shape", "axis", "groups", "machine"),
    [
        ((2, 12, 5, 7), 1, 3, Machine()),
        ((2, 131, 90), 2, 18, Machine(threads=3, eager=True)),
        ((Free(2), Free(3), Free(50), 6), 3, 1, Machine("narrow")),
        ((1, 3, 3, 40), 3, 20, Machine("wide")),
    ],
)
def test_either_order_of_axes(shape, axis, groups, machine):
    Compiled(lambda x: grouped(x, axis, groups), shape, machine=machine).check(shape)


def test_offsets_outliers_and_flat_groups():
    x = noise(1, 700, 16)
    x[..., 0:2] += 30
    x[:, ::128, 2:4] = 1e3
    x[..., 4:6] = 12345.678
    x[0, 300, 6], x[0, 0, 8] = np.inf, np.nan
    compiled = Compiled(lambda x: grouped(x, 2, 8), x)
    assert "norm sums" in [step.kernel for step in compiled.plan.steps]
    compiled.check(x, peer=False)
    assert not compiled.run(x)[0][..., 4:6].any()
