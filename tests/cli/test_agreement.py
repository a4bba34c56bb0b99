"""How quantised models are compared."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from formats.onnx.models import model
from lissom.checking.agreement import Gap, Judge, is_quantized, mean_distance, output_steps, peer_gaps
from lissom.checking.peers import PEERS, VARIANTS, plain_for
from lissom.formats import read
from ops.single_node import Fixed, single_node

ROUND_TRIP = "q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = Transpose(d) e = Exp(d) i = ArgMax(q)"


def samples(*rows):
    return [{"y": np.array(row)} for row in rows]


@pytest.mark.parametrize(
    ("actual", "distance"),
    [
        (samples(np.uint8([0, 9]), np.uint8([5, 5])), 1),
        (samples([1, 9], [2, np.nan]), np.inf),
        (samples([1, 9], [2]), np.inf),
        ([{}, {}], np.inf),
    ],
)
def test_mean_distance(actual, distance):
    assert mean_distance(actual, samples(np.uint8([1, 9]), np.uint8([2, 5])), "y") == distance


@pytest.mark.parametrize(("peer", "step", "allowed"), [(4, 1, 6), (0.5, 1, 1), (0, 0, 0)])
def test_the_allowance_follows_the_peer_but_is_at_least_a_step(peer, step, allowed):
    (gap,) = peer_gaps(samples([2]), samples([peer]), samples([0]), {"y": step}).values()
    assert gap == Gap(2, allowed)
    assert (gap.share <= 1) == (allowed >= 2)


def test_steps_are_found_behind_movements():
    graph = read(model(ROUND_TRIP, "float[2, 3] x", outputs="q, y, e, i", s=0.25))
    assert is_quantized(graph)
    assert output_steps(graph) == {"q": 1, "y": 0.25, "e": 0, "i": 0}
    assert not is_quantized(read(model("y = Exp(x)", "float[2] x")))


@pytest.mark.parametrize(("steps", "is_conversion", "verdict"), [(1, True, True), (1, False, False), (2, True, False)])
def test_only_a_conversion_may_be_a_step_off_throughout(steps, is_conversion, verdict):
    graph = read(model(ROUND_TRIP, "float[8, 8] x", s=0.25))
    x = np.arange(64, dtype=np.float32).reshape(8, 8) / 4 + 0.02
    expected = np.rint(x.T * 4) / 4
    assert Judge(graph, {"x": x}, {}, is_conversion)("y", expected + steps / 4, expected).agrees == verdict


BYTES, WEIGHTS = np.full((4, 2), 255, np.uint8), np.full((2, 16), 127, np.int8)
UNSIGNED, SIGNED = (Fixed(1.0), Fixed(np.uint8(0))), (Fixed(1.0), Fixed(np.int8(0)))


@pytest.mark.parametrize(
    ("operator", "operands", "total"),
    [
        ("MatMulInteger", (BYTES, Fixed(WEIGHTS)), 64770),
        ("MatMulInteger", (BYTES, Fixed(WEIGHTS), None, Fixed(np.int8(-3))), 66300),
        ("ConvInteger", (BYTES.reshape(1, 2, 2, 2), Fixed(WEIGHTS.reshape(16, 2, 1, 1))), 64770),
        ("QLinearMatMul", (BYTES, *UNSIGNED, Fixed(WEIGHTS), *SIGNED, Fixed(510.0), UNSIGNED[1]), 127),
        ("QGemm", (BYTES, *UNSIGNED, Fixed(WEIGHTS), *SIGNED), 64770),
        ("MatMulIntegerToFloat", (BYTES, Fixed(WEIGHTS), Fixed(1.0), Fixed(1.0)), 64770),
        ("DynamicQuantizeMatMul", (np.float32(BYTES), Fixed(WEIGHTS), Fixed(1.0)), 64770),
    ],
)
def test_the_reference_does_not_saturate(operator, operands, total, tmp_path):
    proto, feeds = single_node(operator, *operands, domain="" if onnx.defs.has(operator) else "com.microsoft")
    onnx.save(proto, path := tmp_path / "product.onnx")
    np.testing.assert_array_equal(plain_for(path).load(path, feeds, threads=1)(feeds)["y0"], total)


def test_bench_measures_each_engine_against_the_reference(cli, report, tmp_path, monkeypatch):
    path = tmp_path / "quantised.onnx"
    onnx.save(model(ROUND_TRIP, "float[2, 3] x", s=0.25), path)

    def shift(peers, name, amount):
        def adapter(*arguments, honest=peers[name].adapter):
            run = honest(*arguments)
            return lambda feeds: {"y": run(feeds)["y"] + amount}

        monkeypatch.setitem(peers, name, replace(peers[name], adapter=adapter))

    shift(PEERS, "onnxruntime", 2)
    own, peer = report("bench", path, "--against", "onnxruntime")["engines"]
    assert (own["distance"], peer["distance"], peer["agrees"]) == (0, 2, True)
    shift(VARIANTS, "onnxruntime-plain", 2)
    shown = cli("bench", path, "--against", "onnxruntime").stdout
    assert "From reference" in shown
    assert "differ by" in shown
