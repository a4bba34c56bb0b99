"""Callers, workers, forks, and the floating-point mode of each."""

import contextlib
import ctypes
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
from engine.harness import graph_of, noise, weights
from engine.systems import on_posix
from lissom import ops
from lissom.codegen import Emitter
from lissom.codegen.llvm import Library
from lissom.codegen.module import Module
from lissom.codegen.target import host
from lissom.graph import build
from lissom.model import programs
from lissom.runtime.pool import pool

# Only a hang takes this long.
PATIENCE = 120
DENORMAL = np.float32(1e-40)


def layers(x):
    return x.graph.add(ops.Softmax(1), x @ weights(x, 64, 96)) @ weights(x, 96, 8)


@pytest.fixture(scope="module")
def model():
    model = lissom.load(graph_of(layers, (None, 64)), threads=3)
    assert programs(model)[0].plan.is_parallel
    return model


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("lissom-")]


@pytest.mark.parametrize("rows", [(5,), (1, 1, 1, 300, 33, 0, 128, 33)], ids=["one shape", "many shapes"])
def test_eight_callers_get_the_same_bits_as_one(model, rows):
    inputs = [noise((n, 64), seed=seed) for seed in range(8) for n in rows]
    expected = [model(x).tobytes() for x in inputs]

    def mistakes(caller):
        turns = (turn % len(inputs) for turn in range(caller, caller + 1250))
        return sum(model(inputs[turn]).tobytes() != expected[turn] for turn in turns)

    with ThreadPoolExecutor(8) as callers:
        assert sum(callers.map(mistakes, range(8))) == 0


def test_calls_to_a_stateful_model_take_turns_and_a_failed_one_leaves_no_trace():
    graph = lissom.graph.Graph()
    step = build.gather(graph.constant(np.array([1])), graph.input("i", np.dtype("i8"), []), 0)
    total = step + graph.input("total", np.dtype("i8"), [])
    graph.output("y", total)
    graph.output("total", total)
    graph.state["total"] = np.array(0)
    counter = lissom.load(graph)
    with ThreadPoolExecutor(8) as callers:
        assert sorted(callers.map(counter, [0] * 1000)) == list(range(1, 1001))
    with pytest.raises(lissom.InputError, match="out of range"):
        counter(1)
    assert counter(0) == 1001


def test_concurrent_loading():
    with ThreadPoolExecutor(3) as loaders:
        models = loaders.map(lambda n: lissom.load(graph_of(lambda x: x + n, ()), threads=2), range(2, 8))
    assert [model(np.float32(1)) for model in models] == [3, 4, 5, 6, 7, 8]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@on_posix
def test_a_forked_child_gets_workers_of_its_own(model):
    x = noise((2000, 64))
    expected = model(x)

    def child():
        assert workers() == []
        np.testing.assert_array_equal(model(x), expected)
        assert len(workers()) == 2
        assert lissom.load(graph_of(lambda x: x + 1, ()))(np.float32(1)) == 2

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(PATIENCE)
    assert process.exitcode == 0
    np.testing.assert_array_equal(model(x), expected)


def test_idle_workers_go_to_sleep(model):
    for _ in range(2):
        model(noise((2000, 64)))
        deadline = time.monotonic() + PATIENCE
        while len(pool._asleep) < len(workers()) and time.monotonic() < deadline:
            time.sleep(0.005)
        assert len(pool._asleep) == len(workers()) >= 2


def test_a_process_can_end_while_its_workers_spin():
    script = """
import numpy as np, lissom.graph
graph = lissom.graph.Graph()
graph.output("y", graph.input("x", np.dtype("f4"), [1 << 20]) + 1)
print(lissom.load(graph, threads=4)(np.zeros(1 << 20, "f4")).sum(dtype=int))
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "1048576\n", "")


@pytest.mark.parametrize("threads", [1, 3])
def test_denormals_count_in_every_thread_though_the_caller_flushes_them(threads):
    x = np.full(1 << 21, DENORMAL)
    double = lissom.load(graph_of(lambda x: x * 2, x), threads=threads)
    with flushing():
        result = double(x)
    assert (result.view("u4") == 2 * DENORMAL.view("u4")).all()


def test_the_callers_mode_comes_back_even_after_an_error():
    lookup = lissom.load(graph_of(lambda x, i: build.gather(x, i, 0), (3,), np.array([0])))
    with flushing():
        lookup(noise((3,)), np.array([2]))
        assert (DENORMAL + DENORMAL).view("u4") == 0
        with pytest.raises(lissom.InputError, match="index 3 is out of range"):
            lookup(noise((3,)), np.array([3]))
        assert (DENORMAL + DENORMAL).view("u4") == 0


@contextlib.contextmanager
def flushing():
    """Flush denormals in this thread, as loading a library built with -ffast-math does."""
    module, k = Module(host()), Emitter(host())
    mode = k.arch.float_mode(k)
    k.arch.set_float_mode(mode ^ k.arch.flush_bits)
    k.leave()
    module.export("toggle", "void", "", k)
    library = Library(module.objects(), ["toggle"])
    (toggle := ctypes.CFUNCTYPE(None)(library.address("toggle")))()
    try:
        yield
    finally:
        toggle()
