"""Compiling in worker processes, and without them where none can start."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import lissom
from cache.layers import PATIENCE, python
from engine.systems import on_linux, on_posix
from formats.onnx.models import model, noise
from lissom.codegen import llvm, module, workers
from lissom.model import programs

LAYERS = " ".join(f"h{n} = MatMul(x{n}, w{n}) x{n + 1} = Tanh(h{n})" for n in range(5))
PROTO = model(LAYERS, "float[n, 8] x0", outputs="x5", **{f"w{n}": noise(8 + n, 9 + n) for n in range(5)})
X = noise(7, 8)


@pytest.fixture
def started(monkeypatch):
    """The workers that get started, with each kernel a unit of its own."""
    processes, popen = [], subprocess.Popen
    monkeypatch.setattr(module, "UNIT_CHARACTERS", 1)
    monkeypatch.setattr(workers, "WORTH_A_WORKER", 1)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(popen(*a, **k)) or processes[-1])
    return processes


@pytest.fixture(scope="module")
def expected():
    return lissom.load(PROTO, threads=1)(X)


@pytest.mark.parametrize(("threads", "cores", "count"), [(1, 8, 1), (2, 8, 2), (8, 2, 2), (64, 64, 4)])
def test_workers_give_the_same_bits_and_end_with_the_load(expected, started, monkeypatch, threads, cores, count):
    monkeypatch.setattr("lissom.system.usable_cores", lambda: cores)
    monkeypatch.setattr("lissom.loading.compiling.worker_code", lambda target: b"")
    with monkeypatch.context() as patch:
        patch.setattr(llvm, "object_code", pytest.fail)
        loaded = lissom.load(PROTO, threads=threads)
    np.testing.assert_array_equal(loaded(X), expected)
    assert len(programs(loaded)[0].plan.objects) == 7
    assert len(started) == count and None not in [process.returncode for process in started]
    assert "lissom-llvm" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("script", ["exit 1", "echo not a worker", "head -c 100 >/dev/null", None])
@on_posix
def test_what_workers_fail_to_compile_is_compiled_here(expected, started, monkeypatch, tmp_path, script):
    monkeypatch.setattr(sys, "executable", str(impostor := tmp_path / "python"))
    if script:
        impostor.write_text(f"#!/bin/sh\n{script}\n")
        impostor.chmod(0o755)
    np.testing.assert_array_equal(lissom.load(PROTO, threads=2)(X), expected)
    assert bool(started) == bool(script)


@on_posix
def test_a_broken_pipe_is_not_fatal(tmp_path):
    (impostor := tmp_path / "python").write_text("#!/bin/sh\n")
    impostor.chmod(0o755)
    script = """
import signal, sys
from lissom.codegen.target import host
from lissom.codegen.workers import Workers
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
sys.executable = sys.argv[1]
with Workers(host(), 1) as workers:
    print(len(workers.collect([workers.submit("define void @f() { ret void }" + " " * 10**6)])))"""
    assert python(script, impostor).stdout == "1\n"


@on_posix
def test_no_thread_can_be_had(expected, started, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    np.testing.assert_array_equal(lissom.load(PROTO, threads=1)(X), expected)
    assert [process.returncode for process in started] == [-signal.SIGKILL]


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", "/usr/bin/uwsgi"), ("executable", None)])
def test_an_application_is_not_started_again(expected, started, monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    np.testing.assert_array_equal(lissom.load(PROTO, threads=2)(X), expected)
    assert started == []


@on_linux
def test_workers_need_only_llvmlite_and_die_with_their_parent():
    script = """
import os
from lissom.codegen.target import host
from lissom.codegen.workers import Workers
workers = Workers(host(), 1)
workers.start()
workers.collect([workers.submit("define void @f() { ret void }")])
(worker,) = workers._processes
maps = open(f"/proc/{worker.pid}/maps").read()
print(worker.pid, "llvmlite" in maps, "numpy" in maps, flush=True)
os.kill(os.getpid(), 9)"""
    pid, *loaded = python(script).stdout.split()
    assert loaded == ["True", "False"]
    deadline = time.monotonic() + PATIENCE
    # A process that has ended has no program, even before it is reaped.
    while os.path.exists(f"/proc/{pid}/exe"):
        assert time.monotonic() < deadline
        time.sleep(0.01)
