"""Operators whose results have sizes that depend on the data, and random ones."""

import multiprocessing
import os

import numpy as np
import pytest

import lissom
from formats.onnx.models import assert_same, model, noise, onnx_runtime
from ops.single_node import Fixed, agrees, compiled, integers, interpreted, single_node


@pytest.mark.parametrize("x", [integers(0, 2, 3, 4, 2), np.zeros((2, 3), np.float32), np.array([np.nan, 0, -1], "f4")])
def test_non_zero(x):
    agrees("NonZero", x, by=compiled)


@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
@pytest.mark.parametrize("ascending", [0, 1])
def test_unique(axis, ascending):
    agrees("Unique", integers(-1, 1, 9, 2), outputs=4, sorted=ascending, **axis)


def test_compress():
    agrees("Compress", noise(3, 5), np.array([False, True, True]), axis=1, by=compiled)


def test_top_k_with_a_count_that_is_data():
    agrees("TopK", integers(0, 4, 3, 20), np.array([7]), outputs=2, by=compiled)


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    agrees("NonMaxSuppression", noise(2, 40, 4), noise(2, 3, 40), [30], [0.1], [-0.5], center_point_box=centred)


def test_every_box_is_a_candidate_without_a_score_threshold():
    agrees("NonMaxSuppression", noise(1, 4, 4), np.float32([[[-np.inf, 1, -3, -np.inf]]]), [4], [1.0], by=compiled)


@pytest.mark.parametrize("time_axis", [0, 1])
def test_reverse_sequence(time_axis):
    agrees("ReverseSequence", noise(3, 3, 2), np.array([3, 0, 2]), time_axis=time_axis, batch_axis=1 - time_axis)


def test_distributions():
    (normal,) = compiled("RandomNormal", shape=[100, 100], mean=3.0, scale=2.0, seed=1.0)
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.1)
    (uniform,) = compiled("RandomUniformLike", normal, low=-1.0, high=4.0, seed=-0.5)
    assert np.quantile(uniform, [0, 0.5, 1]) == pytest.approx([-1, 1.5, 4], abs=0.1)
    (flips,) = compiled("Bernoulli", np.tile(np.float32([0, 0.3, 1]), (5000, 1)), seed=2.0)
    assert flips.mean(0) == pytest.approx([0, 0.3, 1], abs=0.03)
    (draws,) = interpreted("Multinomial", Fixed([[0.0, -np.inf, np.log(3)]]), sample_size=5000, seed=3.0)
    assert np.bincount(draws[0]) / 5000 == pytest.approx([0.25, 0, 0.75], abs=0.03)


@pytest.mark.parametrize("seed", [{}, {"seed": 7.0}])
def test_every_call_is_fresh_and_a_seed_repeats_the_sequence(seed):
    proto, _ = single_node("RandomNormal", shape=[8], **seed)
    first, second = ([m(), m()] for m in (lissom.load(proto), lissom.load(proto)))
    assert not np.array_equal(*first)
    assert np.array_equal(first, second) == bool(seed)


def test_two_draws_are_not_merged():
    proto = model("a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b)", "float[8] x")
    assert lissom.load(proto)(noise(8)).any()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_draws_its_own_numbers():
    draw = lissom.load(single_node("RandomUniform", shape=[8])[0], threads=1)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    worker = context.Process(target=lambda: results.put(draw()))
    worker.start()
    assert not np.array_equal(results.get(timeout=30), draw())
    worker.join()


SELECTING_TWICE = """a = NonZero(x) b = NonZero(x) c = NonZero(a) d = NonZero(b) length = Size(d)
    sum = Add(c, d) z = Add(sum, length)"""


@pytest.mark.parametrize("looped", [False, True])
def test_equal_selections_are_merged(looped):
    body = f"step (int64 i, bool go, int64[2, ?] old) => (on, z) {{ on = Identity(go) {SELECTING_TWICE} }}"
    loop = f'y = Loop<body = {body}>(two, "", first)'
    proto = model(
        loop if looped else f"{SELECTING_TWICE} y = Identity(z)", "float[n] x", two=2, first=np.zeros((2, 0), np.int64)
    )
    loaded, x = lissom.load(proto), np.float32([1, 0, 2, 3])
    assert_same([loaded(x)], onnx_runtime(proto, x=x))
    assert [step.kernel for step in loaded.profile({"x": x})].count("non zero") == 2
