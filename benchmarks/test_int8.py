"""Quantised models from end to end, on real inputs: make zoo. Prints each output's distance from the reference."""

import numpy as np
import pytest

import lissom
from benchmarks import real_inputs, zoo
from benchmarks.race import quantized_steps
from lissom.checking.agreement import mean_distance, peer_gaps
from lissom.checking.peers import plain_for, reference_for

# How much farther from the float model Lissom may be than ONNX Runtime is. Chance moves the ratio by about 0.1%.
MOST_EXCESS = 1.01


@pytest.mark.parametrize("name", zoo.names("int8", "pruned_int8"))
def test_is_about_as_near_the_reference_as_the_peers_fast_path(name, capsys):
    path, inputs = zoo.path(name), real_inputs.of(name)
    peers = (peer.load(path, inputs[0], threads=1) for peer in (reference_for(path), plain_for(path)))
    ours, fast, reference = (list(map(run, inputs)) for run in (lissom.load(path, fallback=False).run, *peers))
    steps = quantized_steps(path, inputs[0])
    for output, gap in peer_gaps(ours, fast, reference, steps).items():
        peer, unrelated = mean_distance(fast, reference, output), mean_distance(reference[1:], reference[:-1], output)
        with capsys.disabled():
            print(
                f"\n{name}, {output}: Lissom {gap.distance:.3g}, fast path {peer:.3g},"
                f" step {steps[output]:.3g}, allowed {gap.allowed:.3g}, another input's answer {unrelated:.3g}"
            )
        assert ours[0][output].dtype == reference[0][output].dtype
        assert gap.distance <= gap.allowed
        # Among a thousand classes nearly every probability is 0, so any answer at all is within a step on average.
        assert gap.distance < unrelated / 2


def test_dynamic_quantisation_of_padded_text_is_as_near_the_float_model_as_the_peers(capsys):
    """A float's last bit can change a step of the next layer, so no engine's result is the one right answer."""
    inputs, quantised, floats = real_inputs.passages(sentences=3), zoo.path("minilm_int8"), zoo.path("minilm")
    is_text = np.concatenate([feeds["attention_mask"] for feeds in inputs]) == 1
    assert is_text.mean() < 0.5

    def states(run):
        return np.concatenate([run(feeds)["last_hidden_state"] for feeds in inputs])

    truth = states(plain_for(floats).load(floats, inputs[0], threads=1))
    ours = np.abs(states(lissom.load(quantised, fallback=False).run) - truth)
    theirs = np.abs(states(plain_for(quantised).load(quantised, inputs[0], threads=1)) - truth)
    for part, tokens in ("text", is_text), ("padding", ~is_text):
        distance, peer = ours[tokens].mean(), theirs[tokens].mean()
        with capsys.disabled():
            print(f"\nminilm_int8 from minilm, {part}: Lissom {distance:.4g}, ONNX Runtime {peer:.4g}")
        assert distance <= MOST_EXCESS * peer
