"""Which tokens are skipped, and that no output shows it. The kernels are tested in kernels/test_ragged.py."""

from functools import partial

import numpy as np
import pytest

from engine.encoders import (
    LOWEST,
    Encoder,
    additive,
    batch,
    clear_nan,
    every_token,
    filled,
    last_real_token,
    linear,
    mean,
    within,
)
from engine.harness import assert_close, graph_of, weights
from lissom import ops
from lissom.compiler.pipeline import Options, apply, pipeline
from lissom.graph import Graph, build
from lissom.graph.interpreter import interpret
from lissom.graph.value import pointwise
from lissom.ir.dtypes import BOOL, F32, I64
from lissom.ops.ragged import LiveRanges

X, MASK = batch()
LENGTH = MASK.shape[1]
WHOLE = (0, LENGTH)
# The ranges of `batch` for a classifier on the first token, and where only real tokens are read.
WITH_FIRST = [WHOLE, (0, 7), WHOLE, (0, 20), (0, 1), WHOLE]
REAL = [WHOLE, (0, 7), (10, 11), (2, 18), (0, 1), (0, 0)]


def compiled(function, is_open, texts=slice(None), **options):
    """The outputs before and after the passes, and the live ranges, if padding is skipped."""
    feeds = {"x0": X[texts], "x1": MASK[texts]}
    graph = Graph()
    sizes = [None, None] if is_open else feeds["x1"].shape
    x, mask = graph.input("x0", F32, [*sizes, X.shape[2]]), graph.input("x1", I64, sizes)
    results = function(x, mask)
    for number, result in enumerate(results if isinstance(results, tuple) else [results]):
        graph.output(f"y{number}", result)
    before, ranges = interpret(graph, feeds), []
    apply(pipeline(Options(**options)), graph)

    def observe(node, results):
        if isinstance(node.op, LiveRanges):
            ranges.extend(map(tuple, results[0][:, :2].tolist()))

    return before, interpret(graph, feeds, observe), ranges


def live_ranges(function, is_open=False, texts=slice(None), **options):
    before, after, ranges = compiled(function, is_open, texts, **options)
    for name, expected in before.items():
        assert_close(after[name], expected, 1e-5)
    return ranges


def masked_max(x, mask):
    return build.reduce("max", build.where(mask.cast(BOOL).unsqueeze(2), x, -1e9), [1])


def lowered_max(x, mask):
    return build.reduce("max", x + (1 - mask.cast(F32).unsqueeze(2)) * LOWEST, [1])


def with_bias(scores, mask):
    return additive(LOWEST)(scores + weights(scores, 2, 1, 1) * build.iota(scores, 3).cast(F32) * 0.1, mask)


SKIPPED = {
    "additive": (Encoder(), WITH_FIRST),
    "filled": (Encoder(filled(LOWEST)), WITH_FIRST),
    "infinite": (Encoder(filled(-np.inf)), WITH_FIRST),
    "infinite, then cleared": (Encoder(filled(-np.inf), after=clear_nan), WITH_FIRST),
    "10000, on bounded scores": (Encoder(additive(-1e4)), WITH_FIRST),
    "scaled after masking": (Encoder(lambda *args: filled(LOWEST)(*args) * 0.5), WITH_FIRST),
    "position bias": (Encoder(with_bias), WITH_FIRST),
    "rounded weights": (Encoder(after=lambda x: pointwise("round", x * 4096) / 4096), WITH_FIRST),
    "rounded scores": (Encoder(lambda x, mask: filled(LOWEST)(pointwise("round", clear_nan(x)), mask)), WITH_FIRST),
    "one layer": (Encoder(depth=1), [*REAL[:5], WHOLE]),
    "tokens first": (Encoder(layout="tokens"), WITH_FIRST),
    "flat": (Encoder(layout="flat"), WITH_FIRST),
    "merged heads": (Encoder(layout="merged"), WITH_FIRST),
    "mean": (Encoder(pool=mean), REAL),
    "mean, infinite": (Encoder(filled(-np.inf), mean), [*REAL[:5], WHOLE]),
    "mean, infinite, then cleared": (Encoder(filled(-np.inf), mean, after=clear_nan), REAL),
    "mean, tokens first": (Encoder(pool=mean, layout="tokens"), REAL),
    "sum as a product": (Encoder(pool=lambda x, mask: mask.cast(F32).unsqueeze(1) @ x), REAL),
    "masked maximum": (Encoder(pool=masked_max), REAL),
    "lowered maximum": (Encoder(pool=lowered_max), REAL),
    "last real token": (Encoder(pool=last_real_token), [*REAL[:5], WHOLE]),
    "last position": (
        Encoder(pool=lambda x, _: x.narrow(1, x.shape[1] - 1, 1)),
        [WHOLE, WHOLE, (10, 11), (2, 19), WHOLE, WHOLE],
    ),
    "causal": (Encoder(within(0, 99), last_real_token), [*REAL[:5], WHOLE]),
    "causal, with a blind first token": (Encoder(within(0, 99)), [(0, 1), (0, 1), WHOLE, WHOLE, (0, 1), WHOLE]),
    "window": (Encoder(within(2, 2), mean), REAL),
    "window that reaches on": (Encoder(within(2, 2)), [WHOLE, WHOLE, WHOLE, (0, 4), (0, 1), WHOLE]),
    "causal alone": (
        Encoder(lambda s, mask: within(0, 99)(s, build.full(s.graph, mask.shape, 1, I64)), last_real_token),
        [WHOLE, (0, 7), WHOLE, (0, 20), (0, 1), WHOLE],
    ),
}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("case", SKIPPED)
def test_padding_that_reaches_no_output_is_skipped(case, is_open):
    encoder, expected = SKIPPED[case]
    assert live_ranges(encoder, is_open) == expected


@pytest.mark.parametrize("layout", ["texts", "tokens", "flat", "merged"])
def test_one_text(layout):
    assert live_ranges(Encoder(pool=mean, layout=layout), texts=slice(2, 3)) == [REAL[2]]


def convolved(x, mask):
    return mean(x + x.narrow(1, x.shape[1] - 1, x.shape[1], -1), mask)


def unmasked_at_last():
    hides = iter([additive(LOWEST), lambda scores, _: scores])
    return Encoder(lambda *args: next(hides)(*args), mean)


KEPT = {
    "every token": lambda: Encoder(pool=every_token),
    "plain mean": lambda: Encoder(pool=lambda x, _: build.reduce("mean", x, [1])),
    "tokens mix": lambda: Encoder(pool=convolved),
    "tokens too": lambda: Encoder(pool=lambda x, mask: (mean(x, mask), x)),
    "weak mask": lambda: Encoder(additive(-5)),
    "10000, on large scores": lambda: Encoder(additive(-1e4), project=partial(linear, gain=100)),
    "capped after masking": lambda: Encoder(lambda *args: pointwise("tanh", additive(LOWEST)(*args))),
    "smoothed weights": lambda: Encoder(after=lambda x: x + 0.01),
    "last layer unmasked": unmasked_at_last,
    "token chosen by the result": lambda: Encoder(pool=lambda x, _: last_real_token(x, x.narrow(2, 0, 1).squeeze(2))),
    "gated by the result": lambda: Encoder(pool=lambda x, _: build.reduce("sum", x * x.narrow(2, 0, 1), [1])),
    "scaled by the largest": lambda: Encoder(project=lambda x: linear(x / build.reduce("max", x, range(3)))),
}


@pytest.mark.parametrize("case", KEPT)
def test_padding_that_may_reach_an_output_is_computed(case):
    graph = graph_of(KEPT[case](), X, MASK)
    apply(pipeline(Options()), graph)
    assert not any(isinstance(node.op, LiveRanges) for node in graph.nodes)


def test_exact_skips_nothing():
    assert live_ranges(Encoder(), exact=True) == []


def test_two_batches_have_their_own_ranges():
    def both(x, mask):
        short, short_mask = (y.narrow(1, 0, 9) for y in (x, mask))
        return Encoder(pool=mean)(x, mask) * Encoder(pool=mean)(short, short_mask)

    assert sorted(live_ranges(both)) == sorted([*REAL, (0, 9), (0, 7), (0, 0), (2, 7), (0, 1), (0, 0)])


def labels(x, mask):
    return x.graph.add(ops.ArgReduce("max", 2), x) + 1


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("encoder", "options", "expected"),
    [
        (Encoder(pool=every_token), {}, REAL),
        (Encoder(filled(-np.inf), every_token, "tokens"), {}, REAL),
        (Encoder(within(0, 99), labels, "merged"), {}, REAL),
        (Encoder(additive(-1e4), every_token, project=lambda x: linear(pointwise("tanh", x))), {}, REAL),
        (Encoder(pool=every_token), {"exact": True}, []),
    ],
)
def test_skip_padding_gives_zeros_at_masked_positions(encoder, options, expected, is_open):
    before, after, ranges = compiled(encoder, is_open, skip_padding=True, **options)
    assert ranges == expected
    assert_close(after["y0"], np.where(MASK[..., None], before["y0"], 0).astype(before["y0"].dtype), 1e-5)
    assert not after["y0"][MASK == 0].any()


def test_zeros_behind_a_layer_that_mixes_tokens():
    encoder = Encoder(pool=lambda x, _: x.graph.add(ops.Cumulative("sum", 1, reverse=True), x))
    before, after, ranges = compiled(encoder, True, skip_padding=True)
    assert ranges == []
    assert_close(after["y0"], np.where(MASK[..., None], before["y0"], 0), 1e-5)


def test_skip_padding_leaves_other_outputs():
    encoder = Encoder(pool=lambda x, mask: (x.narrow(1, 0, 1), build.reduce("mean", x, [1]), 1 - mask))
    assert live_ranges(encoder, skip_padding=True) == []
