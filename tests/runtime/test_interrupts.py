"""Ctrl-C at any moment of a compilation or a loop leaves the model, the pool and the cache usable."""

import os
import signal
import threading
from subprocess import Popen

import numpy as np
import pytest

import lissom
from cache.layers import assert_right, kept, python, save
from engine.systems import on_posix
from formats.onnx.models import model, noise
from formats.tflite.builder import Model, Subgraph, Tensor, fed, op
from lissom.codegen import workers
from lissom.runtime import watch
from lissom.runtime.pool import pool
from lissom.runtime.team import Team


@pytest.fixture
def interrupt():
    """Call a function, and interrupt it after some seconds."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)

    def call(seconds, function, *arguments):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            function(*arguments)

    yield call
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


@on_posix
def test_an_endless_loop_on_several_threads(interrupt, monkeypatch):
    body = "b (int64 n, bool go, float[64, 256] a) => (bool on, z) { on = Identity(go) z = Softmax(a) }"
    loaded = lissom.load(model(f'y = Loop<body = {body}>(turns, "", x)', "int64 turns, float[64, 256] x"), threads=2)
    expected = loaded(3, x := noise(64, 256))
    monkeypatch.setattr(watch, "SLICE_SECONDS", 1e-4)
    for seconds in np.linspace(1e-4, 2e-3, 200):
        interrupt(seconds, loaded, 2**62, x)
        assert not pool._calls and not any(team.words[Team.BUSY] for team in pool._teams)
    np.testing.assert_array_equal(loaded(3, x), expected)


@on_posix
def test_an_endless_while(interrupt):
    tested, stepped = fed(1), fed(1)
    positive = Subgraph([op("GREATER", tested, 0.0, out="bool")], [tested])
    less_one = Subgraph([op("SUB", stepped, 1.0)], [stepped])
    loop = op(
        "WHILE", fed(1), out=[Tensor("float32", (1,))], cond_subgraph_index=positive, body_subgraph_index=less_one
    )
    loaded = lissom.load(Model(loop).data)
    interrupt(0.05, loaded, [np.inf])
    assert loaded([2.5]) == -0.5


@on_posix
def test_nobody_waits_for_llvm(tmp_path, monkeypatch):
    path, entries, started = save(tmp_path / "model.onnx", weight=11), kept(), []

    def stalled(*arguments, **options):
        started.append(process := Popen(*arguments, **options))
        process.send_signal(signal.SIGSTOP)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        return process

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workers, "WORTH_A_WORKER", 0)
        patch.setattr(workers.subprocess, "Popen", stalled)
        lissom.load(path, threads=1)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert [process.returncode for process in started] == [-signal.SIGKILL]
    assert kept() == entries and not kept("partial")
    assert_right(lissom.load(path), weight=11)
    assert_right(lissom.load(path, cache="require"), weight=11)


def test_an_interrupted_import_does_not_spoil_later_loads(tmp_path):
    script = """
import signal, sys, numpy as np, lissom

class Interrupter:
    def find_spec(self, name, *_):
        if name == "onnx.helper":
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
try:
    lissom.load(sys.argv[1], cache=False)
except KeyboardInterrupt:
    del sys.meta_path[0]
    print(lissom.load(sys.argv[1], cache=False)(2))
"""
    (path := tmp_path / "model.onnx").write_bytes(model("y = Neg(x)", "float x").SerializeToString())
    ended = python(script, path)
    assert (ended.stdout, ended.stderr) == ("-2.0\n", "")
