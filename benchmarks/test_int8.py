"""Quantised models from end to end, on real inputs: make zoo. Prints each output's distance from the reference."""

import pytest

import lissom
from benchmarks import real_inputs, zoo
from benchmarks.race import quantized_steps
from lissom.cli.agreement import gaps, mean_distance
from lissom.cli.peers import plain_for, reference_for


@pytest.mark.parametrize("name", zoo.names("int8", "pruned_int8"))
def test_is_about_as_near_the_reference_as_the_peers_fast_path(name, capsys):
    check(name, real_inputs.of(name), capsys)


@pytest.mark.xfail(reason="the fast path shares its float kernels with the reference, so fewer of its ties flip")
def test_minilm_int8_on_text_that_is_mostly_padding(capsys):
    check("minilm_int8", real_inputs.passages(sentences=3), capsys)


def check(name, inputs, capsys):
    path = zoo.path(name)
    peers = (peer.load(path, inputs[0], threads=1) for peer in (reference_for(path), plain_for(path)))
    ours, fast, reference = (list(map(run, inputs)) for run in (lissom.load(path, fallback=False).run, *peers))
    steps = quantized_steps(path, inputs[0])
    for output, gap in gaps(ours, fast, reference, steps).items():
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
