import tracemalloc

import numpy as np
import pytest

import lissom
from lissom.model import programs
from lissom.pruning.gain import Gains
from pruning.networks import TOKENS, WIDTH, correlated, error, feed_forward, matrices, model, tokens, weights, zeros

UNSEEN = tokens(4, seed=1)


@pytest.fixture(scope="module")
def dense():
    return lissom.read(feed_forward())


@pytest.fixture(scope="module")
def pruned(dense):
    return lissom.prune(dense, 0.7, tokens(32))


@pytest.fixture
def _zeros_always_pay(monkeypatch):
    """For tests of the fit that lie near the point where the cost model sees a gain."""
    monkeypatch.setattr(Gains, "saved", lambda gains, layer, sparsity: gains.dense(layer) * sparsity)


def by_magnitude(graph, *arguments, **options):
    with pytest.warns(UserWarning, match="by magnitude"):
        return lissom.prune(graph, *arguments, **options)


def is_sparse(graph):
    return ["(sparse" in step.detail for step in programs(lissom.load(graph))[0].steps if "matmul" in step.kernel]


def test_calibration_beats_magnitude(dense, pruned):
    assert error(pruned, dense, UNSEEN) < error(by_magnitude(dense, 0.7), dense, UNSEEN) / 3


def test_prunes_just_the_layers_that_the_compiler_then_runs_as_sparse(dense, pruned):
    assert zeros(pruned)[:2] == [0.7, 0.7]
    assert [share > 0 for share in zeros(pruned)] == is_sparse(pruned)
    np.testing.assert_array_equal(matrices(pruned)[-1], matrices(dense)[-1])


def test_leaves_its_argument_alone(dense, pruned):
    assert str(dense) == str(lissom.read(feed_forward()))
    np.testing.assert_equal(matrices(dense), matrices(lissom.read(feed_forward())))


def test_magnitude_keeps_the_largest_weights_as_they_are(dense):
    before, after = matrices(dense)[0], matrices(by_magnitude(dense, 0.75))[0]
    np.testing.assert_array_equal(after, np.where(abs(before) > np.quantile(abs(before), 0.75), before, 0))


def test_a_one_shot_iterable_gives_the_same_weights(dense, pruned):
    once = ({"x": x[None]} for x in tokens(32)["x"])
    np.testing.assert_equal(matrices(lissom.prune(dense, 0.7, once)), matrices(pruned))


def test_held_out_samples_take_no_part_in_the_fit(dense, pruned):
    data = tokens(32)
    data["x"][[0, 9, 18, 27]] *= -3
    np.testing.assert_equal(matrices(lissom.prune(dense, 0.7, data)), matrices(pruned))


@pytest.mark.parametrize("calibration", [None, tokens(16)], ids=["magnitude", "calibrated"])
@pytest.mark.filterwarnings("ignore:without calibration")
def test_blocks_are_outputs_by_inputs(dense, calibration):
    kept = matrices(lissom.prune(dense, 0.75, calibration, (4, 2)))[0] != 0
    counts = kept.reshape(WIDTH // 2, 2, -1, 4).sum((1, 3))
    assert set(counts.flat) == {0, 8}
    assert kept.mean() == 0.25


def test_blocks_need_not_tile_the_matrix(dense):
    assert zeros(by_magnitude(dense, 0.75, block=(5, 7)))[0] == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("skip", ["down", ["d?wn"]])
def test_skips_layers_by_name(dense, skip):
    assert zeros(by_magnitude(dense, 0.7, skip=skip))[:2] == [0.7, 0]


def test_zeros_stay_zeros(pruned):
    again = lissom.prune(pruned, 0.8, tokens(16))
    assert zeros(again)[:2] == [0.8, 0.8]
    assert not matrices(again)[0][matrices(pruned)[0] == 0].any()
    with pytest.warns(UserWarning, match="no layer is pruned"):
        np.testing.assert_equal(matrices(lissom.prune(again, 0.5, tokens(8))), matrices(again))


@pytest.mark.usefixtures("_zeros_always_pay")
def test_max_error_is_kept_and_more_of_it_buys_more_zeros(dense):
    data, shares = tokens(32), []
    for limit in (0.03, 0.15):
        result = lissom.prune(dense, calibration=data, max_error=limit)
        assert all(error(result, dense, {"x": data["x"][[0, 9, 18, 27]]}, name) <= limit for name in "yz")
        shares.append(sum(zeros(result)[:2]))
    assert 0 < shares[0] < shares[1]


def test_max_error_does_not_count_swaps_in_a_ranking():
    text = f"""(float[{TOKENS}, {WIDTH}] x) => (float[] y) {{
        a = MatMul(x, u) scores = ReduceSumSquare<keepdims = 0>(a, axes) best, order = TopK(scores, k)
        y = Gather(a, order)
    }}"""
    dense = lissom.read(model(text, u=weights(WIDTH, WIDTH), axes=np.int64([1]), k=np.int64([TOKENS])))
    result, x = lissom.prune(dense, calibration=tokens(16), max_error=0.1), UNSEEN["x"][0]
    assert list(lissom.load(result).run({"x": x})) == ["y"] and zeros(result)[0] >= 0.7
    (pruned,), (original,) = matrices(result), matrices(dense)
    assert np.linalg.norm(x @ (pruned - original)) < 0.11 * np.linalg.norm(x @ original)


def test_an_error_that_nothing_meets_leaves_the_model_dense(dense):
    with pytest.warns(UserWarning, match="every attempt had an error above"):
        np.testing.assert_equal(matrices(lissom.prune(dense, None, tokens(8), max_error=1e-7)), matrices(dense))


def test_float16_does_as_well(dense, pruned):
    short, half = lissom.read(feed_forward("float16")), lambda feeds: {"x": feeds["x"].astype("float16")}
    result = lissom.prune(short, 0.7, half(tokens(32)))
    assert is_sparse(result)[:2] == [True, True]
    assert error(result, short, half(UNSEEN)) < 1.1 * error(pruned, dense, UNSEEN)


def test_a_layer_whose_time_is_negligible_stays_dense():
    g = lissom.Graph()
    g.output("head", g.input("few", [TOKENS, WIDTH]) @ weights(WIDTH, WIDTH))
    assert zeros(by_magnitude(g, 0.8)) == [0.8]
    g.output("body", g.input("many", [1000 * TOKENS, WIDTH]) @ weights(WIDTH, WIDTH, seed=1))
    assert zeros(by_magnitude(g, 0.8)) == [0, 0.8]


def test_weights_that_were_not_learned_are_left_alone():
    graph = lissom.Graph()
    x, levels = graph.input("x", (128, 256)), np.resize(np.arange(15, dtype="f4"), (256, 256))
    graph.output("y", x @ levels)
    with pytest.warns(UserWarning, match="no layer is pruned$"):
        kept = lissom.prune(graph, 0.9)
    np.testing.assert_array_equal(lissom.load(kept)(np.eye(128, 256, dtype="f4")), levels[:128])


def test_float64_gains_nothing():
    with pytest.warns(UserWarning, match="would run none faster"):
        assert not any(zeros(lissom.prune(lissom.read(feed_forward("float64")), 0.9)))


def test_shared_weights_are_fitted_for_each_use_and_other_readers_keep_the_original():
    text = f"""(float[batch, {TOKENS}, {WIDTH}] x, int64[batch] i) => (float[] y, float[] row) {{
        a = MatMul(x, w) b = Add(a, bias) c = Tanh(b) d = MatMul(c, w) y = Add(d, bias) row = Gather(w, i)
    }}"""
    dense = lissom.read(model(text, w=(w := weights(WIDTH, WIDTH)), bias=w[0]))
    result, unseen = lissom.prune(dense, 0.7, tokens(32) | {"i": np.arange(32)}), UNSEEN | {"i": np.arange(4)}
    assert zeros(result) == [0.7, 0.7]
    assert error(result, dense, unseen) < 0.2
    np.testing.assert_array_equal(lissom.load(result).run(unseen)["row"], w[:4])


def test_quantised_weights_are_refused():
    text = f"(float[{TOKENS}, {WIDTH}] x) => (float[] y) {{ w = DequantizeLinear(q, scale) y = MatMul(x, w) }}"
    graph = lissom.read(model(text, q=np.ones((WIDTH, WIDTH), "int8"), scale=np.float32(0.1)))
    with pytest.raises(lissom.UnsupportedError, match="quantised"):
        lissom.prune(graph, 0.7)


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    "options", [{"padding": "same", "stride": 2}, {"padding": 2, "dilation": 2, "mode": "reflect"}], ids=str
)
@pytest.mark.usefixtures("_zeros_always_pay")
def test_convolutions_with_open_sizes(data_format, options):
    def in_order(array):
        return array if data_format == "NHWC" else np.moveaxis(array, -1, 1)

    g, size = lissom.Graph(), ["height", "width"]
    x = g.input("x", [1, *size, 32] if data_format == "NHWC" else [1, 32, *size])
    kernel, bias = in_order(weights(48, 3, 2, 32)), weights(1, 48)[0]
    g.output("y", g.conv2d(x, kernel, bias, data_format=data_format, **options))
    data = [{"x": in_order(correlated(1, 20 + i, 31 - i, 32, seed=i))} for i in range(9)]
    result = lissom.prune(g, 0.6, data[1:])
    assert zeros(result) == [0.6]
    assert error(result, g, data[0]) < 0.12 < 0.25 < error(by_magnitude(g, 0.6), g, data[0])


def test_a_convolution_must_beat_winograd():
    g = lissom.Graph()
    g.output("y", g.conv2d(g.input("x", [1, 64, 56, 56]), weights(64, 64, 3, 3), padding=1))
    with pytest.warns(UserWarning, match="would run none faster"):
        assert zeros(lissom.prune(g, 0.4)) == [0]
    assert any("(sparse" in step.detail for step in programs(lissom.load(by_magnitude(g, 0.95)))[0].steps)


@pytest.mark.parametrize("length", [TOKENS, "length"])
def test_padded_tokens_take_no_part(length):
    g = lissom.Graph()
    x, _ = g.input("x", ["batch", length, WIDTH]), g.input("attention_mask", ["batch", length], "int64")
    g.output("y", x @ weights(WIDTH, WIDTH))
    data = tokens(16) | {"attention_mask": np.tile(np.arange(TOKENS) < 40, (16, 1)).astype("int64")}
    expected = matrices(lissom.prune(g, 0.7, data))
    data["x"][:, 40:] = 1000
    np.testing.assert_equal(matrices(lissom.prune(g, 0.7, data)), expected)


def test_layers_behind_a_size_that_is_data():
    text = f"""(float[batch, {TOKENS}, {WIDTH}] x) => (float[] y) <int64[2] flat = {{-1, {WIDTH}}}> {{
        a = MatMul(x, u) rows = Reshape(a, flat) first = Gather<axis = 1>(rows, i) wanted = Greater(first, zero)
        b = Compress<axis = 0>(rows, wanted) c = MatMul(b, v) d = Relu(c) e = Gemm<transB = 1>(d, w)
        y = ReduceMean<keepdims = 0>(e, axes)
    }}"""
    arrays = {name: weights(WIDTH, WIDTH, seed=ord(name)) for name in "uvw"}
    dense = lissom.read(model(text, i=np.int64(0), zero=np.float32(0), axes=np.int64([0]), **arrays))
    result = lissom.prune(dense, 0.7, tokens(32))
    assert zeros(result) == [0.7] * 3
    assert error(result, dense, UNSEEN) < 0.1


def test_layers_behind_a_ranking_that_pruning_disturbs():
    text = f"""(float[{TOKENS}, {WIDTH}] x) => (float[] y) {{
        a = MatMul(x, u) scores = ReduceSum<keepdims = 0>(a, axes) best, order = TopK(scores, k)
        ranked = Gather(x, order) y = MatMul(ranked, v)
    }}"""
    u, v, x = weights(WIDTH, WIDTH), weights(WIDTH, WIDTH, seed=1), UNSEEN["x"]
    dense = lissom.read(model(text, u=u, v=v, axes=np.int64([1]), k=np.int64([TOKENS])))
    fitted = matrices(lissom.prune(dense, 0.7, tokens(32)))[1]
    assert np.linalg.norm(x @ (fitted - v)) < 0.1 * np.linalg.norm(x @ v)


def test_inputs_that_never_vary_are_no_obstacle(dense):
    still = {"x": np.zeros((8, TOKENS, WIDTH), "float32")}
    result = lissom.prune(dense, 0.7, still)
    assert zeros(result)[:2] == [0.7, 0.7]
    assert all(np.isfinite(matrix).all() for matrix in matrices(result))


def test_infinite_activations_are_refused(dense):
    data = tokens(8)
    data["x"][3, 0, 0] = np.inf
    with pytest.raises(lissom.InputError, match="infinities or NaN to MatMul"):
        lissom.prune(dense, 0.7, data)


def test_memory_does_not_grow_with_the_samples(tmp_path):
    g, peaks = lissom.Graph(), []
    g.output("y", g.relu(g.input("x", ["batch", TOKENS, WIDTH]) @ weights(WIDTH, WIDTH)))
    for count in (64, 1024):
        np.savez(tmp_path / "samples.npz", **tokens(count))
        tracemalloc.start()
        lissom.prune(g, 0.7, tmp_path / "samples.npz")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < (tmp_path / "samples.npz").stat().st_size / 10


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "either a sparsity or"),
        ({"sparsity": 0.5, "max_error": 0.1}, "either a sparsity or"),
        *(({"sparsity": bad}, "at least 0 and below 1") for bad in (1, 50, -0.1, np.nan, "0.5")),
        ({"max_error": 0.1}, "needs calibration"),
        ({"max_error": 0, "calibration": []}, "positive number"),
        *(({"sparsity": 0.5, "block": bad}, "two positive integers") for bad in (4, (4,), (0, 1), "41")),
        ({"sparsity": 0.5, "skip": ["missing"]}, "no layer to skip matches 'missing'"),
        ({"sparsity": 0.5, "skip": 3}, "patterns of names"),
    ],
    ids=str,
)
def test_bad_arguments(dense, options, complaint):
    with pytest.raises(lissom.InputError, match=complaint):
        lissom.prune(dense, **options)
