"""Errors across selections and random draws, and the samples that are made up without calibration data."""

import numpy as np
import pytest

import lissom
from calibration.test_samples import graph_of
from decoding import decoders
from lissom.builder.graph import unwrap
from lissom.calibration.changes import changed
from lissom.calibration.judge import Judge
from lissom.calibration.layers import find_layers
from lissom.calibration.made_up import MadeUpSamples
from lissom.calibration.samples import Samples
from pruning.networks import weights


def errors_with(graph, *gains):
    """The judge's errors if each layer's weights are multiplied by a gain."""
    judge, layers = Judge(graph, MadeUpSamples(graph)), find_layers(graph)
    changes = {x.weights: x.weights.constant * np.float32(gain) for x, gain in zip(layers, gains, strict=True)}
    return judge.errors(changed(graph, changes))


@pytest.mark.parametrize(
    "selection", ["best, kept = TopK<axis = 0>(s, k)", "fires = Greater(s, zero) kept = NonZero(fires)"]
)
def test_layers_on_both_sides_of_a_selection_are_judged(selection):
    text = f"""(float[40, 8] x) => (float[] y) {{
        a = MatMul(x, u) s = Reshape(a, flat) {selection} rows = Gather(x, kept) y = MatMul(rows, v)
    }}"""
    u, constants = np.float32([[1], [-1]] * 4), {"k": np.int64([9]), "flat": np.int64([-1]), "zero": np.float32(0)}
    # The first layer now selects the very opposite rows.
    errors = errors_with(graph_of(text, u=u, v=weights(8, 4), **constants), -1, 1.25)
    assert errors == pytest.approx({"tensor s": 2, "y (with the original's selections)": 0.25})


def test_both_models_get_the_same_random_numbers():
    text = "(float[4, 8] x) => (float[] y) { noise = RandomNormalLike(x) y = MatMul(noise, w) }"
    assert list(errors_with(graph_of(text, w=weights(8, 8)), 1.1).values()) == pytest.approx([0.1], rel=1e-4)


def test_a_logit_near_zero_is_measured_against_1():
    text = "(float[1, 8] x) => (float[] y) { logit = MatMul(x, w) y = Sigmoid(logit) }"
    assert 0 < errors_with(graph_of(text, w=0.01 * weights(8, 1)), -1)["tensor logit"] < 0.1


def test_a_decoder_is_judged_by_its_logits_alone():
    """At 4 bits, a good model's cached values can be off by half."""
    graph = unwrap(lissom.read(decoders.optimum()))
    samples = Samples(graph, {"input_ids": np.ones((8, 5), np.int64)})
    assert len(graph.outputs) > 1 and Judge(graph, samples).errors(graph) == {"logits": 0}


def test_made_up_tokens_cover_the_vocabulary():
    graph = graph_of("(int64[batch, n] ids) => (float[] y) { y = Gather(table, ids) }", table=weights(500, 2))
    ids = np.concatenate([feeds["ids"] for feeds in MadeUpSamples(graph).held_out])
    assert ids.shape == (4, 128) and 480 < ids.max() < 500


@pytest.mark.parametrize("white", [1, 255])
def test_made_up_pictures_have_a_size_and_a_range_that_suit_the_model(white):
    text = """(float[batch, 3, h, w] x) => (float[] y) {
        a = Conv(x, filters, bias) b = SpaceToDepth<blocksize = 64>(a) y = Relu(b)
    }"""
    graph = graph_of(text, filters=weights(4, 3, 1, 1) / white, bias=np.float32([1, -1, 0, 2]))
    x = next(iter(MadeUpSamples(graph).held_out))["x"]
    assert x.shape == (1, 3, 256, 256) and x.max() == pytest.approx(white, rel=0.01)
