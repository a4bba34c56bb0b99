"""ONNX's sparse constants as weights, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import lissom
from engine.harness import ROUNDING, assert_close, noise
from formats.onnx.models import model, onnx_runtime
from sparse.matrices import pruned


@pytest.mark.parametrize("place", ["initializer", "sparse_value"])
@pytest.mark.parametrize("positions", [np.flatnonzero, np.argwhere])
@pytest.mark.parametrize(
    ("operator", "x_shape", "w_shape"), [("MatMul", (5, 12), (12, 18)), ("Conv", (1, 4, 7, 7), (6, 4, 3, 3))]
)
def test_sparse_weights(place, positions, operator, x_shape, w_shape):
    w, x = pruned(w_shape), noise(x_shape)
    values, indices = numpy_helper.from_array(w[w != 0], "w"), numpy_helper.from_array(positions(w))
    weights = helper.make_sparse_tensor(values, indices, w.shape)
    proto = model(f"y = {operator}(x, w)", f"float{list(x_shape)} x")
    if place == "initializer":
        proto.graph.sparse_initializer.append(weights)
    else:
        proto.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=weights))
    assert_close(lissom.load(proto, threads=1)(x), *onnx_runtime(proto, x=x), ROUNDING)
