"""Squared distances and pairwise coupling: their kernels, and how TFLite spells them."""

import numpy as np
import pytest

from engine.harness import Compiled, Free, Machine, check, noise, weights
from formats.tflite.written import assert_writes
from lissom import ops
from lissom.ir.dtypes import F32, F64


def distances(a, b):
    return a.graph.add(ops.SquaredDistances(), a, b)


def coupling(classes):
    return lambda wins: wins.graph.add(ops.PairwiseCoupling(classes), wins)


def chances(samples, classes):
    return np.random.default_rng(samples).random((samples, classes * (classes - 1) // 2), F32)


@pytest.mark.parametrize(("target", "dtype"), [("tiny caches", F32), ("wide", F32), ("narrow", F64)])
def test_distances_at_every_remainder_of_rows(target, dtype):
    machine = Machine(target, threads=2, eager=True)
    compiled = Compiled(lambda a: distances(a, weights(a, 7, 139)) * 2, (None, 7), dtype=dtype, machine=machine)
    for rows in range(15):
        compiled.check((rows, 7), peer=False)


def test_distances_between_inputs():
    check(lambda a, b: distances(a, b.transpose((1, 0))), (Free(9), Free(5)), (Free(21), Free(5)), peer=False)


def test_distances_to_many_points_that_float16_would_hold():
    points = noise((40, 999)).round()
    machine = Machine("tiny caches")
    check(lambda a: distances(a, a.graph.constant(points)), (30, 40), machine=machine, peer=False)


@pytest.mark.parametrize(("target", "classes"), [("host", 2), ("wide", 3), ("narrow", 7), ("baseline", 4)])
def test_a_sample_is_coupled_alike_in_any_company(target, classes):
    wins = chances(35, classes)
    wins[4, 0] = np.nan
    compiled = Compiled(coupling(classes), (None, wins.shape[1]), machine=Machine(target, threads=2, eager=True))
    compiled.check(wins, peer=False)
    (together,) = compiled.run(wins)
    for count in range(18):
        np.testing.assert_array_equal(compiled.run(wins[count : 2 * count])[0], together[count : 2 * count])


@pytest.mark.parametrize("classes", [2, 4])
def test_tflite_spellings(classes):
    assert_writes(coupling(classes), wins=chances(9, classes))
    assert_writes(lambda a: distances(a, weights(a, 3, classes)), a=noise((9, 3)))
