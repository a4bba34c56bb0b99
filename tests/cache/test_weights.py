"""A model's programs share one copy of its packed weights, in memory and on disk."""

import gc
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import lissom
from cache.layers import assert_right, folder, kept, miss, python, remove, save
from cache.test_commands import cli
from cache.test_mishaps import flipped, spoil
from engine.systems import on_linux, on_posix
from formats.onnx.models import model, noise
from lissom import system
from lissom.ir.mapping import HUGE_PAGE
from lissom.model import programs
from lissom.runtime.weights import PackWriter

W = noise(1024, 1024) / 32
# The arms give different shapes, so each needs a program of its own.
ARMS = "<then_branch = t () => (a) { a = ReduceSum<keepdims = 0>(h) }, else_branch = e () => (b) { b = Neg(h) }>"
BODIES = "<then_branch = t () => (a) { a = MatMul(x, w) }, else_branch = e () => (b) { n = Neg(x) b = MatMul(n, w) }>"


def saved(tmp_path, *arguments, **options):
    onnx.save(model(*arguments, **options), path := tmp_path / "model.onnx")
    return path


def held_bytes(loaded):
    return sum(pack.data.nbytes for pack in {x.pack for program in programs(loaded) for x in program.plan.weights})


def stored_bytes():
    return sum(file.stat().st_size for file in (*kept(), *kept("weights")))


def test_a_pack_holds_each_tensor_once():
    writer, tensors = PackWriter(), [noise(n) + n for n in (3, HUGE_PAGE // 2, 1000, HUGE_PAGE // 4)]
    order = [0, 1, 1, 2, 0, 1, 3, 2, 3]
    weights = [writer.add(np.array_split(tensors[n], 1 + turn % 3)) for turn, n in enumerate(order)]
    writer.seal()
    assert [x.data.tobytes() for x in weights] == [tensors[n].tobytes() for n in order]
    assert writer.pack.data.nbytes < sum(x.nbytes for x in tensors) + 4 * 64
    assert all(x.data.ctypes.data % 64 == 0 for x in weights)


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize(
    "text", [f"h = MatMul(x, w) y = If{ARMS}(c)", f"y = If{BODIES}(c)"], ids=["programs", "bodies"]
)
def test_branches_share_their_weights(tmp_path, text, cache):
    loaded, x = lissom.load(saved(tmp_path, text, "float[n, 1024] x, bool c", w=W), cache=cache), noise(2, 1024)
    np.testing.assert_allclose(loaded(x, True).sum(), (x @ W).sum(), 1e-3)
    np.testing.assert_allclose(loaded(x, False), -x @ W, atol=1e-4)
    assert W.nbytes <= held_bytes(loaded) < 1.1 * W.nbytes
    assert stored_bytes() < 1.1 * W.nbytes * cache + 1


def test_other_loads_add_only_their_code(tmp_path):
    path = saved(tmp_path, "y = MatMul(x, w)", "float[n, 1024] x", w=W)
    for rows, options in (5, {"threads": 1}), (5, {"threads": 2}), (1, {"shapes": {"x": (1, 1024)}}):
        for cache in (True, "require"):
            x = noise(rows, 1024)
            np.testing.assert_allclose(lissom.load(path, cache=cache, **options)(x), x @ W, atol=1e-4)
    assert len(kept()) == 3 and stored_bytes() < 1.1 * W.nbytes


def test_the_operands_of_host_steps_are_stored_once(tmp_path):
    path = saved(tmp_path, "y = Compress<axis = 0>(w, c)", "bool[1024] c", w=W)
    chosen = noise(1024) > 0
    for threads in (1, 2):
        np.testing.assert_array_equal(lissom.load(path, threads=threads)(chosen), W[chosen])
    np.testing.assert_array_equal(lissom.load(path, threads=1, cache="require")(chosen), W[chosen])
    assert stored_bytes() < 1.1 * W.nbytes


@on_linux
@pytest.mark.parametrize("is_warm", [False, True])
def test_weights_are_a_shared_mapping_that_goes_with_the_model(path, is_warm):
    def mappings():
        gc.collect()
        return [line.split() for line in Path("/proc/self/maps").read_text().splitlines() if str(pack) in line]

    for _ in range(1 + is_warm):
        loaded = lissom.load(path)
    (pack,) = kept("weights")
    ((span, permissions, *_),) = mappings()
    assert (int(span.split("-")[0], 16), permissions) == (programs(loaded)[0].plan.weights[0].data.ctypes.data, "r--s")
    del loaded
    assert mappings() == []


def test_packing_makes_no_copy_of_a_tensor(tmp_path):
    w = noise(2048, 4099)
    onnx.save(
        model("y = MatMul(x, w)", "float[n, 2048] x", w=w), path := tmp_path / "a.onnx", save_as_external_data=True
    )
    lissom.load(save(tmp_path / "imports.onnx"))
    tracemalloc.start()
    try:
        loaded = lissom.load(path)
        assert tracemalloc.get_traced_memory()[1] < w.nbytes / 2
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(loaded(x := noise(3, 2048)), x @ w, atol=1e-3)


@pytest.mark.parametrize(
    "change", [lambda data: b"", lambda data: data[: len(data) // 2], flipped(0), flipped(1 << 21)]
)
@pytest.mark.parametrize("threads", [1, 2], ids=["its program", "a new program"])
def test_damaged_weights_are_packed_again(path, change, threads):
    lissom.load(path, threads=1)
    spoil(kept("weights")[0], change)
    assert_right(lissom.load(path, threads=threads))
    assert_right(lissom.load(path, threads=threads, cache="require"))


@pytest.mark.parametrize("position", [-1, -8, -12, -30])
def test_a_damaged_index_is_not_believed(path, position):
    lissom.load(path, threads=1)
    spoil(kept("weights")[0], flipped(position))
    assert_right(lissom.load(path, threads=2))


def test_a_program_without_its_weights_is_a_miss(path, caplog):
    loaded = lissom.load(path)
    remove(kept("weights")[0])
    assert_right(loaded, rows=1)
    remove(kept("weights")[0])
    assert "cannot be read" in miss(caplog, path)
    assert_right(lissom.load(path, cache="require"), rows=1)


@on_posix
def test_a_disk_that_fills_up_under_the_weights_costs_only_a_warning(tmp_path):
    path = saved(tmp_path, "a = MatMul(x, w) y = MatMul(a, v)", "float[n, 1024] x", w=W, v=-W)
    lissom.load(path, threads=1)
    for file in (*kept(), *kept("weights")):
        file.unlink()
    script = """
import resource, sys, numpy as np, lissom
resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, 3 << 20))
print(lissom.load(sys.argv[1])(np.ones((1, 1024), "f4"))[0, 0])"""
    ended = python(script, path, check=True)
    assert float(ended.stdout) == pytest.approx((W.sum(0) @ -W)[0], abs=1e-3)
    assert ended.stderr.count("cannot write to the cache") == 1
    assert kept() == kept("weights") == kept("partial") == []


def test_weights_made_of_a_calls_data_stay_off_the_disk(tmp_path):
    text = "s = Cast<to = 1>(a) v = Mul(w, s) h = MatMul(x, v) y = ReduceSum<keepdims = 0>(h, a)"
    loaded = lissom.load(saved(tmp_path, text, "float[2, 1024] x, int64[1] a", w=W))
    np.testing.assert_allclose(loaded(x := noise(2, 1024), [-1]), -(x @ W).sum(1), 1e-3)
    assert kept("weights") == [] and stored_bytes() < W.nbytes / 100


def test_a_public_entry_shows_no_private_pack(tmp_path):
    path = saved(tmp_path, "h = MatMul(x, w) y = Add(h, b)", "float[2, 1024] x, float[1024] b", w=W)
    secret = noise(1024)
    lissom.load(path, values={"b": secret})
    cli("warm", path)
    public = [file.read_bytes() for file in folder().iterdir() if system.files.is_public(file)]
    assert sum(map(len, public)) > W.nbytes and not any(secret.tobytes() in content for content in public)
