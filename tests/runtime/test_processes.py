"""Models that are pickled, and processes that fork at awkward moments."""

import multiprocessing
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import lissom
from cache.layers import PATIENCE, WIDTH, X, assert_right, folder, save
from engine.harness import graph_of
from engine.systems import on_posix
from formats.onnx.models import model
from lissom.loading import compiling
from lissom.model import programs

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def in_a_forked_child(work):
    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    process.join(PATIENCE)
    assert process.exitcode == 0


def test_a_pickle_needs_neither_the_files_nor_the_cache(tmp_path):
    data = pickle.dumps(lissom.load(save(tmp_path / "model.onnx", save_as_external_data=True), threads=3))
    shutil.rmtree(tmp_path)
    shutil.rmtree(folder())
    assert_right(twin := pickle.loads(data), rows=1)
    assert programs(twin)[0].threads == 3


def test_a_spawned_worker_finds_the_models_entry(tmp_path):
    lissom.load(path := save(tmp_path / "model.onnx"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(lissom.load(path, cache="require"), X, X).result(PATIENCE)
    np.testing.assert_array_equal(result, np.full(X.shape, WIDTH + 1))


def test_a_pickle_keeps_the_options_and_leaves_open_threads_to_its_receiver(monkeypatch):
    proto = model("h = Add(x, b) y = Neg(h)", "float[n] x, float b")
    data = pickle.dumps(loaded := lissom.load(proto, shapes={"x": [2]}, values={"b": 5}, outputs=["h"]))
    monkeypatch.setenv("LISSOM_THREADS", "7")
    twin = pickle.loads(data)
    assert (twin.inputs, twin.outputs, programs(twin)[0].threads) == (loaded.inputs, loaded.outputs, 7)
    np.testing.assert_array_equal(twin([1, 2]), [6, 7])


def test_a_long_graph_pickles():
    def chain(x):
        for _ in range(400):
            x = x.reshape((2, 3)).reshape((6,))
        return x + 1

    twin = pickle.loads(pickle.dumps(lissom.load(graph_of(chain, (6,)))))
    np.testing.assert_array_equal(twin(np.zeros(6, "f4")), np.ones(6))


def test_a_pickle_carries_the_state():
    graph = lissom.graph.Graph()
    total = graph.input("x", np.dtype("f4"), []) + graph.input("total", np.dtype("f4"), [])
    graph.output("y", total)
    graph.output("total", total)
    graph.state["total"] = np.zeros((), "f4")
    counter = lissom.load(graph)
    assert counter(5) == 5
    twin = pickle.loads(pickle.dumps(counter))
    assert (twin(1), counter(2)) == (6, 7)
    twin.reset()
    assert twin(1) == 1


@on_posix
def test_a_fork_waits_for_a_compilation_in_another_thread(tmp_path, monkeypatch):
    loaded, begun, compile_graph = (
        lissom.load(save(tmp_path / "model.onnx")),
        threading.Event(),
        compiling.compile_graph,
    )
    # Stands for any lock that a compilation holds, such as an import's.
    held = threading.Lock()

    def slowly(*arguments):
        with held:
            begun.set()
            threading.Event().wait(0.2)
            return compile_graph(*arguments)

    def child():
        assert not held.locked()
        assert_right(loaded, rows=1)

    monkeypatch.setattr(compiling, "compile_graph", slowly)
    (other := threading.Thread(target=assert_right, args=(loaded, 1, 1))).start()
    begun.wait(PATIENCE)
    in_a_forked_child(child)
    other.join()


@on_posix
def test_forks_while_other_threads_run_and_specialise(tmp_path):
    loaded, done = lissom.load(save(tmp_path / "model.onnx"), threads=2), threading.Event()

    def work():
        assert_right(loaded)
        assert_right(loaded, rows=1)
        loaded.reset()

    def keep_working():
        while not done.is_set():
            work()

    others = [threading.Thread(target=keep_working) for _ in range(2)]
    for other in others:
        other.start()
    try:
        for _ in range(8):
            in_a_forked_child(work)
    finally:
        done.set()
        for other in others:
            other.join()


@on_posix
def test_a_lock_that_another_thread_holds_is_free_in_the_child():
    loaded, held, done = lissom.load(model("y = Neg(x)", "float x")), threading.Event(), threading.Event()

    def hold():
        with loaded._lock:
            held.set()
            done.wait(PATIENCE)

    (other := threading.Thread(target=hold)).start()
    held.wait(PATIENCE)
    in_a_forked_child(loaded.reset)
    done.set()
    other.join()
