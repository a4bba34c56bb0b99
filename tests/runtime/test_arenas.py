"""What a model keeps between calls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
from formats.onnx.models import model
from lissom.model import programs
from lissom.runtime import memory
from lissom.runtime.program import Program
from lissom.runtime.workspaces import LARGE_ARENA_BYTES, MODEST_CALLS, MOST_IDLE

OUTLIER = LARGE_ARENA_BYTES


@pytest.fixture
def loaded():
    return lissom.load(model("s = Softmax(x) t = Softmax(s) y = ReduceSum(t)", "float[n] x"), threads=1)


def call(loaded, length):
    np.testing.assert_allclose(loaded(np.zeros(length, "f4")), 1, rtol=1e-2)


def idle_bytes(loaded):
    return sum(len(workspace.arena) for workspace in programs(loaded)[0].idle)


def test_an_arena_shrinks_after_an_outlier(loaded):
    for length in (8, 8, 8, OUTLIER):
        call(loaded, length)
    assert idle_bytes(loaded) >= 4 * OUTLIER
    for _ in range(MODEST_CALLS + 2):
        call(loaded, 8)
    assert 0 < idle_bytes(loaded) < OUTLIER
    assert loaded._repeat


def test_an_arena_shrinks_after_an_outlier_that_failed():
    loaded = lissom.load(model("s = Softmax(x) t = Softmax(s) y = Gather(t, i)", "float[n] x, int64 i"), threads=1)
    small = np.zeros(8, "f4"), np.array(0)
    for _ in range(3):
        loaded(*small)
    with pytest.raises(lissom.InputError, match="out of range"):
        loaded(np.zeros(OUTLIER, "f4"), OUTLIER)
    assert idle_bytes(loaded) >= 4 * OUTLIER
    for _ in range(MODEST_CALLS + 2):
        loaded(*small)
    assert idle_bytes(loaded) < OUTLIER


def test_an_arena_shrinks_when_later_calls_go_to_another_program():
    loaded = lissom.load(model("h = Add(x, b) s = Softmax(h) y = ReduceSum(s)", "float[n] x, float[m] b"), threads=1)
    loaded(*[np.zeros(OUTLIER, "f4")] * 2)
    assert idle_bytes(loaded) >= 4 * OUTLIER
    for _ in range(MODEST_CALLS + 2):
        loaded(np.zeros(8, "f4"), np.zeros(1, "f4"))
    assert len(programs(loaded)) == 2 and idle_bytes(loaded) == 0


def test_an_arena_stays_while_large_calls_keep_coming(loaded):
    call(loaded, OUTLIER)
    (workspace,) = programs(loaded)[0].idle
    for length in [*[8] * (MODEST_CALLS - 1), OUTLIER] * 2:
        call(loaded, length)
    assert list(programs(loaded)[0].idle) == [workspace]


def test_a_burst_of_callers_leaves_few_arenas(loaded, monkeypatch):
    callers, execute = MOST_IDLE + 3, Program.execute
    together = threading.Barrier(callers)
    monkeypatch.setattr(Program, "execute", lambda *given: (together.wait(120), execute(*given))[1])
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(lambda length: call(loaded, length), range(1, callers + 1)))
    assert len(programs(loaded)[0].idle) == MOST_IDLE


def test_an_arena_that_could_not_grow_is_not_used(loaded, monkeypatch):
    for length in (800, 800):
        call(loaded, length)
    with monkeypatch.context() as patch:
        patch.setattr(memory, "allocate", lambda _: np.empty(1 << 60, "u1"))
        with pytest.raises(lissom.InputError, match="more memory than there is"):
            call(loaded, 8000)
    call(loaded, 800)
    assert idle_bytes(loaded) >= 4 * 800
