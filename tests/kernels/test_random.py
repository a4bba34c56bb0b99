"""Random numbers."""

import math

import numpy as np
import pytest

import lissom
from engine.fences import Fence
from engine.harness import EMULATED, HOST, Machine, graph_of, noise
from lissom import ops
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import F16, F32, F64, U32

sets_the_state = pytest.mark.skipif(bool(EMULATED), reason="an exported model does not ask the system for its state")


def drawing(distribution, dtype, seed=None):
    return lambda x: x.graph.add(ops.Random(distribution, dtype, seed), x)


def draw(function, x, machine=HOST):
    program = machine.program(graph_of(function, (None,) * x.ndim, dtype=x.dtype))
    assert all(step.native for step in program.plan.steps)
    return program.run([x], Fence.AFTER)


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
@pytest.mark.parametrize(("dtype", "target"), [(F32, "host"), (F64, "baseline"), (F16, "host")], ids=str)
def test_a_seed_gives_numpys_sequence(distribution, dtype, target):
    function, x = drawing(distribution, dtype, 5.0), np.zeros((7, 1001), F32)
    (result,), (answer,) = draw(function, x, Machine(target)), interpret(graph_of(function, x), {"x0": x}).values()
    np.testing.assert_allclose(result, answer, 1e-15 * (distribution == "normal"), strict=True)


def test_a_sequence_goes_on_from_wherever_a_call_left_it():
    model, lengths = lissom.load(graph_of(drawing("normal", F64, 5.0), (None,))), (1, 0, 15, 233, 1, 700, 2)
    drawn = np.concatenate([model(np.zeros(length, F32)) for length in lengths])
    np.testing.assert_allclose(drawn, np.random.RandomState(5).standard_normal(sum(lengths)), 1e-15)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_unseeded_numbers_have_their_distributions(dtype, monkeypatch):
    monkeypatch.setattr("os.urandom", np.random.default_rng(0).bytes)
    x = np.zeros((301, 333), F32)
    uniform, normal = draw(lambda x: (drawing("uniform", dtype)(x), drawing("normal", dtype)(x)), x)
    assert 0 <= uniform.min() <= uniform.max() < 1
    shares = [x.ravel() for x in (uniform, (1 + np.vectorize(math.erf)(normal / math.sqrt(2))) / 2)]
    for share in shares:
        # The Kolmogorov-Smirnov test, at a level of 0.001.
        assert abs(np.sort(share) - np.linspace(0, 1, x.size)).max() < 1.95 / math.sqrt(x.size)
    shifted = [np.roll(share, lag) for share in shares for lag in (0, 1, 16, 32, 333)]
    assert abs(np.corrcoef(shifted) - np.eye(len(shifted))).max() < 4.5 / math.sqrt(x.size)


@sets_the_state
@pytest.mark.parametrize("target", ["host", "baseline"])
@pytest.mark.parametrize(
    ("key", "counter", "words"),
    # Random123's known answers.
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
    ],
)
def test_the_generator_is_threefry(key, counter, words, target, monkeypatch):
    earlier = np.array(counter, U32).view("i8") - 3
    monkeypatch.setattr("os.urandom", lambda _: np.array(key, U32).tobytes() + earlier.tobytes())
    (numbers,) = draw(drawing("uniform", F64), np.zeros(5, F32), Machine(target))
    assert numbers[3] * 2**53 == (words[0] >> 5 << 26) + (words[1] >> 6)


@sets_the_state
def test_neither_threads_nor_an_epilogue_change_the_numbers(monkeypatch):
    monkeypatch.setattr("os.urandom", bytes)
    x = noise((3, 2000))
    (plain,) = draw(drawing("normal", F32), x)
    (shifted,) = draw(lambda x: drawing("normal", F32)(x) + x.narrow(0, 0, 1), x, Machine(threads=3, eager=True))
    np.testing.assert_array_equal(shifted, plain + x[:1])
