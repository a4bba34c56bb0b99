"""`lissom.load` in a real Python under Wine and QEMU, against what ONNX Runtime and LiteRT give here."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from engine.toolchain import ARM, OTHER
from export.programs import assert_same_bits
from formats.onnx.models import assert_same, model, noise, onnx_runtime
from formats.tflite.builder import Model
from formats.tflite.compare import REFERENCE, litert
from formats.tflite.drawn import CASES, Draw
from platforms import errands

X = {"x": noise(2, 16, 24, 24)}
NETWORK = model(
    "c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, k) r = Relu(c) f = Flatten(r) h = MatMul(f, w) y = Softmax(h)",
    "float[n, 16, 24, 24] x",
    k=noise(32, 16, 3, 3) / 12,
    # Large enough that the cache keeps a copy of the file, and a pack.
    w=noise(32 * 12 * 12, 256) / 48,
)


@pytest.fixture(scope="module", params=["wine", "qemu"])
def guest(request):
    machine = request.getfixturevalue(request.param)
    with machine.process() as run:
        cache = run(errands.use_cache)
        yield SimpleNamespace(name=request.param, run=run, process=machine.process, cache=cache)
        run(errands.remove_cache)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    onnx.save(NETWORK, path := tmp_path_factory.mktemp("guest") / "réseau 网络.onnx")
    return str(path)


def test_the_guest_is_what_it_should_be(guest):
    system, machine, features = guest.run(errands.identity)
    assert (system, machine) == (("win32", "AMD64") if guest.name == "wine" else ("linux", OTHER.name))
    if machine == ARM.name:
        assert "dotprod" in features and "sve" not in features


def test_threads_give_the_right_answer(guest, network):
    outputs, _ = guest.run(errands.run, network, X, threads=2)
    assert_same(outputs, onnx_runtime(NETWORK, **X))
    assert guest.run(errands.pool_state) == (1, True)


def test_another_process_starts_warm(guest, network):
    cold, _ = guest.run(errands.run, network, X, threads=2)
    with guest.process() as run:
        run(errands.use_cache, guest.cache)
        warm, _ = run(errands.run, network, X, threads=2, cache="require")
        assert not run(errands.has_imported, "lissom.compiler")
    assert_same_bits(warm, cold)


def test_a_sparse_model(guest):
    w, x = noise(256, 256) * (np.random.default_rng(0).random((256, 256)) < 0.05), noise(64, 256)
    proto = model("y = MatMul(x, w)", "float[64, 256] x", w=w)
    outputs, details = guest.run(errands.run, proto.SerializeToString(), {"x": x}, threads=2)
    assert_same(outputs, onnx_runtime(proto, x=x))
    assert any("(sparse;" in detail for detail in details)


def test_a_quantised_model(guest):
    rng = np.random.default_rng(0)
    w, x = rng.integers(-128, 128, (96, 40), np.int8), rng.integers(0, 256, (9, 96), np.uint8)
    proto = model("y = MatMulInteger(x, w)", "uint8[9, 96] x", w=w)
    outputs, details = guest.run(errands.run, proto.SerializeToString(), {"x": x}, threads=1)
    assert_same(outputs, [x.astype(np.int32) @ w])
    assert any("-bit" in detail for detail in details)


def test_exact_tflite(guest):
    """All but the first are tables, which between them take each function that comes from the C library."""
    names = "CONV_2D", "EXP", "LOG", "ELU", "GELU", "GELU-tanh"
    lite = Model([CASES[name][0](Draw("int8", seed)) for seed, name in enumerate(names)])
    outputs, _ = guest.run(errands.run, lite.data, feeds := lite.feeds(), threads=1, exact=True)
    assert_same(outputs, list(litert(lite.data, REFERENCE)(feeds).values()))
