import numpy as np
import onnx
import pytest

import lissom


def footprints(text, feeds, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return [step._footprint for step in lissom.load(model, threads=1, exact=True).profile(feeds)]


@pytest.mark.parametrize("rows", [5, 300])
def test_zeros_and_live_bytes_of_a_chain(rows):
    widths = [8, 64, 32, 16, 4]
    weights = {name: np.tri(*widths[i : i + 2], dtype=np.float32) for i, name in enumerate("pqrs")}
    chain = "a = MatMul(x, p) b = MatMul(a, q) c = MatMul(b, r) y = MatMul(c, s)"
    steps = footprints(f"(float[n, 8] x) => (y) {{ {chain} }}", {"x": np.ones((rows, 8), np.float32)}, **weights)
    assert [(x.weights, x.zeros) for x in steps] == [(w.size, (w == 0).sum()) for w in weights.values()]
    # The input and the output are the caller's, and lie outside the arena.
    assert [x.live_bytes for x in steps] == [4 * rows * width for width in (64, 64 + 32, 32 + 16, 16)]
    assert all(x.live_bytes <= x.arena_bytes for x in steps)


def test_a_quantised_zero_is_the_zero_point():
    stored, zero = np.full((64, 16), 7, np.int8), np.repeat(np.int8([[7], [3]]), 16, axis=1)
    text = "(float[1, 64] x) => (y) { w = DequantizeLinear<axis = 0, block_size = 32>(q, s, z) y = MatMul(x, w) }"
    steps = footprints(text, {"x": np.ones((1, 64), np.float32)}, q=stored, s=np.ones((2, 16), np.float32), z=zero)
    assert [(x.weights, x.zeros) for x in steps if x.weights] == [(64 * 16, 32 * 16)]


def test_each_step_knows_whose_results_it_reads():
    """The first two are written straight into a concatenation, and one reads the other there."""
    text = """(float[4, 8] x) => (y, z) {
        a = MatMul(x, p) b = MatMul(a, q) c = MatMul(x, r) all = Concat<axis = 1>(a, b, c)
        y = MatMul(all, s) z = MatMul(y, p)
    }"""
    shapes = dict.fromkeys("pqr", (8, 8)) | {"s": (24, 8)}
    weights = {name: np.random.default_rng(ord(name)).random(shape, "f") for name, shape in shapes.items()}
    steps = footprints(text, {"x": np.ones((4, 8), np.float32)}, **weights)
    assert [x.sources for x in steps] == [(), (0,), (), (0, 1, 2), (3,)]
