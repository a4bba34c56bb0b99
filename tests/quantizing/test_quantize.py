"""`lissom.quantize` in its static and dynamic modes, with its files run by ONNX Runtime and LiteRT."""

import numpy as np
import onnx
import pytest

import lissom
from formats.onnx.models import model
from lissom import ops
from lissom.builder.graph import unwrap
from lissom.checking.peers import PEERS, first_call
from lissom.quantizing import job, smoothing
from pruning.networks import correlated, feed_forward, tokens, weights

LOUD = np.float32([60] + [1] * 31)
IMAGES = [{"x": np.moveaxis(correlated(1, 8, 8, 16, seed=seed), -1, 1).copy()} for seed in range(17)]
ROWS = [{"x": correlated(1, 24, 32, seed=seed)} for seed in range(17)]


@pytest.fixture(autouse=True)
def without_weighing(monkeypatch):
    monkeypatch.setattr(job, "SMALL_ERROR", job.RUINED)


def detector(ending="y = Concat<axis=1>(boxes, scores)"):
    """A skip connection, a pool, a join, a split and SiLU, which end in large coordinates and small scores."""
    return model(
        f"""["stem"] a = Conv<pads=[1, 1, 1, 1]>(x, w1, b1)  b = Relu(a)
        ["inner"] c = Conv(b, w2)  d = Add(c, b)  e = Relu(d)
        f = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(e)  g = Concat<axis=1>(f, e)
        ["neck"] h = Conv(g, w3)  i = Sigmoid(h)  j = Mul(h, i)  k, l = Split<axis=1, num_outputs=2>(j)
        ["box"] m = Conv(k, w4)  boxes = Mul(m, far)
        ["class"] n = Conv(l, w5, b5)  scores = Sigmoid(n)
        {ending}""",
        "float[1, 16, 8, 8] x",
        w1=weights(16, 16, 3, 3),
        b1=weights(1, 16)[0],
        w2=weights(16, 16, 1, 1, seed=1),
        w3=weights(32, 32, 1, 1, seed=2),
        w4=weights(16, 16, 1, 1, seed=3),
        w5=weights(16, 16, 1, 1, seed=4),
        b5=np.full(16, -3, np.float32),
        far=300.0,
    )


def text_layers(up=None, down=None):
    """The hidden layer has an outlier channel, which the next layer hardly uses."""
    return model(
        """["up"] a = MatMul(x, up)  b = Add(a, bias)  c = Gelu(b)  ["down"] y = MatMul(c, down)""",
        "float[batch, 24, 32] x",
        up=weights(32, 32) * LOUD if up is None else up,
        bias=weights(1, 32, seed=1)[0],
        down=weights(32, 32, seed=2) / LOUD[:, None] if down is None else down,
    )


def result(graph, feeds):
    (y,) = lissom.load(graph, threads=1).run(feeds).values()
    return y


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def integer_weights(graph):
    products = (node for node in unwrap(graph).nodes if isinstance(node.op, ops.Conv | ops.MatMul))
    return [x.operands[0].constant for node in products if isinstance((x := node.inputs[1]).op, ops.Dequantize)]


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_files_are_right_in_every_engine_and_keep_small_scores(mode, tmp_path):
    feeds, original = IMAGES[-1], lissom.read(detector())
    graph = lissom.quantize(original, IMAGES[:-1] if mode == "static" else None)
    assert len(integer_weights(graph)) == (5 if mode == "static" else 1) and not integer_weights(original)
    expected, results = result(original, feeds), [result(graph, feeds)]
    for suffix, engine in (("onnx", "onnxruntime"), ("tflite", "litert")):
        lissom.write(graph, path := tmp_path / f"model.{suffix}")
        results += PEERS[engine].load(path, feeds, 1)(feeds).values()
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    for y in results:
        assert error(y[:, :16], expected[:, :16]) < 0.05 and error(y[:, 16:], expected[:, 16:]) < 0.05


def test_static_layers_run_on_integers():
    steps = lissom.load(lissom.quantize(lissom.read(detector()), IMAGES), threads=1).profile(IMAGES[0])
    layers = [step.detail for step in steps if step.kernel.startswith(("conv", "winograd")) and step.flops]
    assert len(layers) >= 5 and all("-bit" in detail for detail in layers)


def test_smoothing_saves_the_channels_beside_an_outlier(monkeypatch):
    original, errors = lissom.read(text_layers()), []
    for worth_it in (smoothing.WORTH_IT, 0):
        monkeypatch.setattr(smoothing, "WORTH_IT", worth_it)
        errors.append(error(result(lissom.quantize(original, ROWS[:-1]), ROWS[-1]), result(original, ROWS[-1])))
    assert errors[0] < 0.04 < 0.1 < errors[1]


def test_the_bias_corrects_the_mean_error():
    original = lissom.read(model("y = MatMul(x, w)", "float[batch, 24, 32] x", w=weights(32, 32)))
    samples = [{"x": feeds["x"] + 20} for feeds in ROWS]
    batch = {"x": np.concatenate([feeds["x"] for feeds in samples])}
    difference = result(lissom.quantize(original, samples), batch) - result(original, batch)
    assert np.abs(difference.mean((0, 1))).mean() < 0.1 * difference.std()


@pytest.mark.parametrize("calibration", [ROWS, None])
def test_zeros_stay_zeros(calibration):
    up = np.where(weights(32, 32, seed=7) > 0, weights(32, 32), 0)
    stored, _ = integer_weights(lissom.quantize(lissom.read(text_layers(up, weights(32, 32))), calibration))
    assert not stored[up == 0].any() and np.count_nonzero(stored) > 0.9 * np.count_nonzero(up)


def test_dynamic_rows_do_not_depend_on_each_other():
    quantised = lissom.load(lissom.quantize(lissom.read(text_layers(weights(32, 32), weights(32, 32)))), threads=1)
    x = np.concatenate([ROWS[0]["x"], 1e6 * ROWS[1]["x"], 0 * ROWS[2]["x"]])
    together, alone = (quantised.run({"x": rows})["y"] for rows in (x, x[:1]))
    assert np.isfinite(together).all() and np.array_equal(together[:1], alone)


def cancelling(ending="y = Identity(logits)"):
    """The second layer needs the small differences between its large inputs, which rounding wipes out."""
    return model(
        f"""["mild"] a = MatMul(x, w1)  b = Tanh(a)  level = Slice(x, zero, one, two)  far = Mul(level, large)
        c = Add(b, far)  ["fragile"] logits = MatMul(c, w2)  {ending}""",
        "float[batch, 24, 32] x",
        w1=weights(32, 32),
        w2=(w := weights(32, 32, seed=1)) - w.mean(0),
        zero=[0],
        one=[1],
        two=[2],
        large=300.0,
    )


def test_a_maximum_error_keeps_the_most_sensitive_layer_in_float():
    original = lissom.read(cancelling())
    graph = lissom.quantize(original, ROWS[:-1], max_error=0.05)
    assert len(integer_weights(graph)) == 1
    assert 0 < error(result(graph, ROWS[-1]), result(original, ROWS[-1])) < 0.05
    with pytest.warns(UserWarning, match="no layer is quantised: too sensitive"):
        assert not integer_weights(lissom.quantize(original, ROWS, max_error=1e-5))


def test_a_layer_that_would_ruin_the_model_stays_in_float():
    assert len(integer_weights(lissom.quantize(lissom.read(cancelling()), ROWS))) == 1


def test_a_ruined_result_is_refused():
    with pytest.raises(lissom.ModelError, match=r"ruins this model: it has an error of .* in 'y'"):
        lissom.quantize(lissom.read(cancelling()), ROWS, io="int8")


@pytest.mark.parametrize(("ending", "culprit"), [("Identity", "y"), ("Sigmoid", "tensor logits")])
def test_a_ruined_result_is_refused_without_samples_too(ending, culprit):
    with pytest.raises(lissom.ModelError, match=f"ruins this model: .* in '{culprit}' on random inputs"):
        lissom.quantize(lissom.read(cancelling(f"y = {ending}(logits)")))


def test_a_sigmoid_that_noise_leaves_near_zero_is_no_reason_to_refuse():
    text = "a = MatMul(x, w)  b = Add(a, bias)  y = Sigmoid(b)"
    original = lissom.read(model(text, "float[24, 32] x", w=20 * weights(32, 32), bias=np.full(32, -60, "f")))
    graph, noise = lissom.quantize(original, bits=4), {"x": np.random.default_rng(0).random((24, 32), "f")}
    assert list(unwrap(graph).outputs) == ["y"]
    assert error(*(result(each, noise).astype(float) for each in (graph, original))) > job.RUINED


def test_a_result_that_cannot_be_judged_is_refused():
    proto = model("a = Gather(table, ids)  y = MatMul(a, w)", "int64[9] ids", table=weights(2, 32), w=weights(32, 32))
    with pytest.raises(lissom.InputError, match=r"give calibration data, since .* random inputs: Gather"):
        lissom.quantize(lissom.read(proto))


@pytest.mark.parametrize(("calibration", "suffix"), [(True, "onnx"), (False, "tflite")])
def test_a_float16_model_keeps_its_interface(calibration, suffix, tmp_path):
    original, samples = lissom.read(feed_forward("float16")), {"x": tokens(8)["x"].astype("float16")}
    graph, feeds = lissom.quantize(original, samples if calibration else None), {"x": samples["x"][:1]}
    assert len(integer_weights(graph)) >= 2
    lissom.write(graph, path := tmp_path / f"model.{suffix}")
    actual, expected = first_call(path, feeds)["y"], lissom.load(original).run(feeds)["y"]
    assert actual.dtype == np.float16 and error(actual.astype("f"), expected.astype("f")) < 0.03


def test_the_order_of_a_selection_is_not_held_against_it():
    ending = "flat = Flatten(scores)  best, where = TopK(flat, many)  y = Gather<axis=1>(coordinates, where)"
    proto = detector(f"coordinates = Flatten(boxes)  {ending}")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([200]), "many"))
    graph = lissom.quantize(lissom.read(proto), IMAGES)
    assert len(integer_weights(graph)) == 5 and list(unwrap(graph).outputs) == ["y"]


def test_tables_become_bytes_unless_skipped():
    proto = model('["words"] y = Gather(table, ids)', "int64[n] ids", table=weights(2048, 32) * LOUD)
    original, feeds = lissom.read(proto), {"ids": np.array([0, -1, 77])}
    graph = lissom.quantize(original)
    assert (
        max(x.constant.nbytes for node in unwrap(graph).nodes for x in node.inputs[:1] if x.constant is not None)
        == 65536
    )
    assert 0 < error(result(graph, feeds), result(original, feeds)) < 0.02
    with pytest.warns(UserWarning, match="no layer is quantised: skipped"):
        lissom.quantize(original, skip="words")


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_a_wholly_integer_model(io, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    original = lissom.read(detector("y = Add(scores, n)"))
    lissom.write(lissom.quantize(original, IMAGES[:-1], io=io), path := tmp_path / "model.tflite")
    (interpreter := Interpreter(str(path))).allocate_tensors()
    assert not any(x["dtype"] == np.float32 for x in interpreter.get_tensor_details())
    (entering,), (leaving,) = interpreter.get_input_details(), interpreter.get_output_details()
    (scale, zero), limits = entering["quantization"], np.iinfo(io)
    interpreter.set_tensor(
        entering["index"], np.clip(np.rint(IMAGES[-1]["x"] / scale) + zero, limits.min, limits.max).astype(io)
    )
    interpreter.invoke()
    scale, zero = leaving["quantization"]
    assert (
        error((interpreter.get_tensor(leaving["index"]) - np.float32(zero)) * scale, result(original, IMAGES[-1]))
        < 0.03
    )


def test_a_tensor_that_prevents_a_wholly_integer_model_is_named():
    with pytest.raises(lissom.UnsupportedError, match="tensor 'y' joins values that span"):
        lissom.quantize(lissom.read(detector()), IMAGES, io="int8")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"mode": "static"}, "needs calibration data"),
        ({"io": "int8"}, "needs calibration data"),
        ({"max_error": 0.1}, "needs calibration data"),
        ({"mode": "fast"}, "mode must be one of"),
        ({"bits": 2}, "bits must be one of 8, 4"),
        ({"bits": 4, "mode": "dynamic"}, "only the mode 'weights' has 4 bits"),
        ({"calibration": ROWS, "io": "int8", "mode": "weights"}, "needs the mode 'static'"),
        ({"calibration": ROWS, "io": "int8", "skip": "up"}, "cannot skip"),
        ({"calibration": ROWS, "max_error": -1}, "must be a positive number"),
        ({"calibration": IMAGES}, "calibration item 0"),
        ({"skip": "nowhere"}, "no layer to skip matches"),
    ],
)
def test_bad_arguments(options, complaint):
    with pytest.raises(lissom.InputError, match=complaint):
        lissom.quantize(lissom.read(text_layers()), **options)


def test_a_quantised_model_is_refused():
    with pytest.raises(lissom.UnsupportedError, match="quantised already"):
        lissom.quantize(lissom.quantize(lissom.read(text_layers())))
