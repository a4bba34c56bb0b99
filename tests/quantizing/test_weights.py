"""Weights of 4 and 8 bits in blocks: their rounding, and their files in ONNX Runtime and LiteRT."""

import numpy as np
import onnx
import pytest

import lissom
from decoding import decoders
from lissom import ops
from lissom.builder.graph import unwrap, wrap
from lissom.calibration.flow import compiled
from lissom.calibration.layers import find_layers
from lissom.calibration.samples import Samples
from lissom.checking.peers import first_call
from lissom.decoding.conventions import Padding
from lissom.model import programs
from lissom.quantizing.gptq import Hessian, rounded
from lissom.quantizing.scheme import rewritten
from lissom.quantizing.weights import BlockWeights
from pruning.networks import correlated, feed_forward, model, stateful, tokens, weights


def quantised(source, bits=4, calibration=None):
    graph = unwrap(lissom.read(source))
    scheme = BlockWeights(graph, calibration and Samples(graph, calibration), bits)
    layers = [layer for layer in find_layers(graph, may_be_grouped=True) if not scheme.reason_to_leave(layer)]
    scheme.fit(layers, lambda *_: None)
    return rewritten(graph, scheme.rewriter(layers))


def error(actual, expected):
    return np.linalg.norm(actual - expected.astype(float)) / np.linalg.norm(expected.astype(float))


def hessian(x):
    return Hessian(x.T @ x / len(x), len(x))


def test_searched_scales_beat_those_that_cover_the_range():
    matrix = weights(64, 300)
    blocks = matrix.reshape(2, 32, -1)
    covering = np.maximum(blocks.max(1) / 7, blocks.min(1) / -8)[:, None]
    assert error(rounded(matrix, 4, 32).matrix, matrix) < 0.97 * error(np.rint(blocks / covering) * covering, blocks)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zeros", [0, 0.5])
def test_the_hessian_lowers_the_error_on_other_inputs_and_keeps_zeros(bits, zeros):
    matrix, x = weights(200, 24), correlated(500, 200, seed=1)
    matrix[np.abs(matrix) < np.quantile(np.abs(matrix), zeros)] = 0
    plain, fitted = (rounded(matrix, bits, 32, each).matrix for each in (None, hessian(correlated(2000, 200))))
    assert error(x @ fitted, x @ matrix) < 0.6 * error(x @ plain, x @ matrix)
    assert not fitted[matrix == 0].any()
    assert not plain[matrix == 0].any()


def test_rounding_is_that_of_the_optimal_brain_surgeon():
    matrix, x = weights(150, 8), correlated(1000, 150) + weights(150, 1000).T * 10
    result = rounded(matrix, 4, 32, given := hessian(x))
    # The damped Hessian, up to a scale for each turn, which changes no step.
    inverse = np.linalg.inv(given.feedback.T.astype(float) @ given.feedback)
    rest, steps = matrix[given.order].astype(float), np.zeros(matrix.shape)
    for turn, row in enumerate(given.order):
        scale = result.scales[row // 32]
        steps[row] = np.clip(np.rint(rest[turn] / scale), -8, 7)
        rest -= np.outer(inverse[turn] / inverse[turn, turn], rest[turn] - steps[row] * scale)
        inverse -= np.outer(inverse[turn], inverse[turn]) / inverse[turn, turn]
    assert np.mean(steps == result.steps) > 0.99


@pytest.mark.parametrize("size", [1e-30, 1e-6, 1e6, 1e30])
@pytest.mark.parametrize("inputs", [np.zeros((3, 64), "f"), np.ones((1, 64), "f"), correlated(5, 64)])
def test_extreme_weights_and_poor_samples(size, inputs):
    matrix = weights(64, 16) * np.float32(size)
    matrix[:, 0] = 0
    assert error(rounded(matrix, 4, 32, hessian(inputs)).matrix, matrix) < 0.12


def test_calibration_lowers_a_networks_error():
    source, feeds, calibration = feed_forward(), tokens(2, seed=1), tokens(16)
    graphs = unwrap(lissom.read(source)), quantised(source), quantised(source, calibration=calibration)
    truth, plain, fitted = (compiled(graph)(feeds)["y"] for graph in graphs)
    assert error(fitted, truth) < 0.5 * error(plain, truth) < 0.05


def test_a_stateful_model_is_fitted_on_its_states():
    graphs = unwrap(lissom.read(stateful())), quantised(stateful()), quantised(stateful(), calibration=tokens(16))
    feeds = {"x": tokens(1, seed=1)["x"][0]}
    truth, plain, fitted = ([run(feeds), run(feeds)][1]["y"] for run in map(compiled, graphs))
    assert error(fitted, truth) < 0.5 * error(plain, truth)


def test_a_quantised_decoder_still_steps_uneven_rows_together(tmp_path):
    ids = np.random.default_rng(0).integers(decoders.VOCABULARY, size=(8, 20))
    lissom.write(wrap(quantised(decoders.builder(), 8, {"input_ids": ids})), tmp_path / "model.onnx")
    decoder, rows = lissom.load_decoder(tmp_path, threads=1), [[5, 9, 1, 30], [3, 4]]
    (stream := decoder.stream(2)).feed(rows)
    assert error(stream.feed([[7], [8]]), decoders.expected("builder", [[*rows[0], 7], [*rows[1], 8]])) < 0.03
    assert decoder._network.roles.padding is Padding.RIGHT


def test_written_weights_and_shallow_layers_stay_in_float():
    text = "(float[3, 40] x) => (float[] y) { a = MatMul(x, counting) \n y = MatMul(a, shallow) }"
    graph = quantised(model(text, counting=np.tri(40, 8, dtype="f"), shallow=weights(8, 40)))
    assert [type(node.op) for node in graph.nodes] == [ops.MatMul] * 2


def dense(depth, rows="batch, 5", size=1):
    text = f"(float[{rows}, {depth}] x) => (float[] y) {{ a = MatMul(x, w) \n b = Add(a, bias) \n y = Relu(b) }}"
    return model(text, w=weights(depth, 200) * np.float32(size), bias=weights(1, 200)[0] * np.float32(size))


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize(("bits", "depth", "rows"), [(4, 256, "batch, 5"), (4, 250, "batch"), (8, 250, "batch, 5")])
def test_a_file_is_small_and_right_and_keeps_its_kernel(tmp_path, suffix, bits, depth, rows):
    graph, path = quantised(dense(depth, rows), bits), tmp_path / f"model.{suffix}"
    lissom.write(wrap(graph.copy()), path)
    feeds = {"x": correlated(*(3, 5)[: rows.count(",") + 1], depth)}
    exact = lissom.load(wrap(graph), exact=True).run(feeds)["y"]
    # Each engine rounds the input to 8 bits.
    assert error(first_call(path, feeds)["y"], exact) < 0.015
    assert error((loaded := lissom.load(path)).run(feeds)["y"], exact) < 0.015
    # TFLite has no blocks of int8, so each is a channel, with a zero point of 64 bits.
    is_by_channel = (suffix, bits) == ("tflite", 8)
    assert path.stat().st_size < 256 * 200 * (bits + (3 if is_by_channel else 0.5)) / 8 + 3000
    assert is_by_channel or any(step.kernel == "round" for step in programs(loaded)[0].steps)
    if suffix == "onnx":
        onnx.checker.check_model(path, full_check=True)
        assert {entry.domain for entry in onnx.load(path).opset_import} == {""}
        assert error(first_call(path, feeds, optimise=False)["y"], exact) < 1e-5


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_scales_beyond_float16_are_written_right(tmp_path, suffix):
    lissom.write(wrap(quantised(source := dense(64, size=1e-9))), path := tmp_path / f"model.{suffix}")
    feeds = {"x": correlated(3, 5, 64)}
    assert error(first_call(path, feeds)["y"], lissom.load(source).run(feeds)["y"]) < 0.12


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize("allows_rounding", [False, True])
def test_only_weights_that_allow_rounding_do_so_when_read_again(tmp_path, suffix, allows_rounding):
    graph = quantised(dense(64))
    (node,) = (node for node in graph.nodes if isinstance(node.op, ops.Dequantize))
    node.op = ops.Dequantize(blocks=node.op.blocks, allows_rounding=allows_rounding)
    lissom.write(wrap(graph), path := tmp_path / f"model.{suffix}")
    (op,) = (node.op for node in unwrap(lissom.read(path)).nodes if isinstance(node.op, ops.Dequantize))
    assert op.allows_rounding == allows_rounding


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_another_tools_blocks_with_signed_scales_and_zero_points_convert(tmp_path, suffix):
    random = np.random.default_rng(0)
    source = model(
        """(float[3, 40] x) => (float[] y) {
            y = com.microsoft.MatMulNBits<K = 40, N = 6, bits = 4, block_size = 16>(x, packed, scales, zeros)
        }""",
        packed=random.integers(256, size=(6, 3, 8), dtype="uint8"),
        scales=weights(6, 3) * np.float32([1, 0, 1]),
        zeros=random.integers(256, size=(6, 2), dtype="uint8"),
    )
    source.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(source, original := tmp_path / "source.onnx")
    lissom.write(lissom.read(original), path := tmp_path / f"model.{suffix}")
    feeds = {"x": correlated(3, 40)}
    assert error(first_call(path, feeds)["y"], first_call(original, feeds)["y"]) < 0.015


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_convolution_gets_int8_for_each_channel(tmp_path, suffix):
    filters = weights(32, 8, 3, 3) * np.geomspace(1e-3, 1e3, 32, dtype="f").reshape(-1, 1, 1, 1)
    source = model("(float[1, 16, 6, 6] x) => (float[] y) { y = Conv<group = 2>(x, w) }", w=filters)
    lissom.write(wrap(quantised(source)), path := tmp_path / f"model.{suffix}")
    feeds = {"x": correlated(1, 16, 6, 6)}
    actual, truth = first_call(path, feeds)["y"][0], lissom.load(source).run(feeds)["y"][0]
    assert max(map(error, actual, truth)) < 0.03
    assert path.stat().st_size < filters.nbytes / 2
