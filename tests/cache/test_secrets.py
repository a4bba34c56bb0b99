"""What must stay off the disk: a model that came from memory, and the data of a call."""

import os
import pickle

import numpy as np
import onnx
import pytest

import lissom
from cache.layers import X, assert_right, folder, kept, miss, remove, save
from formats.onnx.models import assert_same, model, noise, onnx_runtime
from formats.tflite.builder import Model, Subgraph, Tensor, fed, op
from lissom.compat import litert, onnx_backend
from lissom.compat import onnxruntime as ort
from lissom.model import programs


@pytest.fixture
def no_temporary_files(monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", pytest.fail)


@pytest.mark.usefixtures("no_temporary_files")
@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, onnx.load_from_string])
def test_a_model_from_memory_leaves_nothing(path, form):
    assert_right(lissom.load(form(path.read_bytes())), rows=1)
    assert not any(folder().iterdir())


@pytest.mark.usefixtures("no_temporary_files")
@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs memfd_create")
def test_a_file_that_is_only_memory_leaves_nothing(path):
    with open(os.memfd_create("model"), "wb", buffering=0) as file:
        file.write(path.read_bytes())
        assert_right(lissom.load(f"/proc/self/fd/{file.fileno()}"))
    assert not any(folder().iterdir())


def test_a_pickle_is_served_by_the_cache_but_adds_nothing(tmp_path, caplog):
    path = save(tmp_path / "model.onnx", save_as_external_data=True)
    data, before = pickle.dumps(lissom.load(path)), set(folder().iterdir())
    with caplog.at_level("INFO", "lissom"):
        twin = pickle.loads(data)
    assert "compiled" not in caplog.text
    assert_right(twin, rows=1)
    assert set(folder().iterdir()) == before
    remove(*before)
    left = set(folder().iterdir())
    assert_right(pickle.loads(data))
    assert set(folder().iterdir()) <= left


def test_a_model_from_memory_is_cached_when_that_is_asked_for(path, caplog):
    lissom.load(path.read_bytes(), cache=True)
    assert len(kept()) == len(kept("source")) == 1
    assert miss(caplog, path.read_bytes(), cache="require") is None


def test_the_drop_ins_cache_files_and_not_bytes(path, tmp_path):
    (lite := tmp_path / "model.tflite").write_bytes(Model(op("NEG", fed(2))).data)
    ort.InferenceSession(path.read_bytes()).run(None, {"x": X, "b": X})
    onnx_backend.prepare(onnx.load(path))
    litert.Interpreter(model_content=lite.read_bytes()).allocate_tensors()
    assert not any(folder().iterdir())
    ort.InferenceSession(path)
    litert.Interpreter(model_path=str(lite)).allocate_tensors()
    assert len(kept()) == 2


def if_(yes, no):
    return f"y = If<then_branch = yes () => (a) {{ {yes} }}, else_branch = no () => (b) {{ {no} }}>(c)"


def loop(step):
    return f'y = Loop<body = b (int64 i, bool go) => (more, r) {{ more = Identity(go) {step} }}>(two, "")'


CONSTANTS = {"zero": 0, "two": 2, "one": [1], "limit": 5000}
TOP = "top = ReduceMax<keepdims=0>(ids) "
IS_LARGE = TOP + "c = Greater(top, limit) "
AXES = TOP + "odd = Mod(top, two) axes = Reshape(odd, one) "
SUM = "ReduceSum<keepdims=0>(x, axes)"
# The first two have one structure, and the third has another.
SECRETS = [np.array(ids) for ids in ([4821, 1377, 2903], [1999, 4243, 3571], [7310, 1231, 2777])]


def stored():
    return {file.name: file.read_bytes() for file in folder().iterdir()}


def assert_runs(loaded, proto, **feeds):
    # A call that is repeated takes a shorter way, which the next must leave again.
    for _ in range(3):
        assert_same(list(loaded.run(feeds).values()), onnx_runtime(proto, **feeds))


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (IS_LARGE + if_("a = Min(ids, limit)", "b = Identity(ids)"), 1),
        (IS_LARGE + if_("a = Neg(top)", "b = Neg(ids)"), 2),
        (AXES + f"y = {SUM}", 2),
        (AXES + f"s = {SUM} f = Cast<to=1>(ids) y = Concat<axis=0>(s, f)", 2),
        (AXES + "rows = Add(axes, one) rest = Neg(one) s = Concat<axis=0>(rows, rest) y = Reshape(x, s)", 1),
        (
            AXES
            + "step = Add(axes, one) start = Sub(one, one) end = Shape(ids) y = Slice(ids, start, end, start, step)",
            1,
        ),
        (loop(AXES + f"r = {SUM}"), 2),
        (AXES + loop(f"r = {SUM}"), 2),
        (IS_LARGE + if_("a = Neg(one)", "b = Sub(one, one)").replace("y =", "axes =") + f" y = {SUM}", 2),
    ],
    ids=["if", "ranks", "axes", "also data", "shape", "step", "in a loop", "into a loop", "after an if"],
)
@pytest.mark.parametrize("length", ["3", "n"])
def test_only_what_follows_from_data_is_fixed(body, count, length):
    proto = model(body, f"float[2, m] x, int64[{length}] ids", **CONSTANTS)
    loaded = lissom.load(proto, threads=1, cache=True)
    assert_runs(loaded, proto, x=noise(2, 4), ids=SECRETS[0])
    before = stored()
    assert_runs(loaded, proto, x=noise(2, 4), ids=SECRETS[1])
    assert stored() == before
    assert_runs(loaded, proto, x=noise(2, 4), ids=SECRETS[2])
    assert len(programs(loaded)) == count
    assert not any(ids.tobytes() in content for ids in SECRETS for content in stored().values())


def test_a_switch_on_a_number_is_native_and_cached_by_its_outcome():
    body = "c = Greater(pin, limit) " + if_("a = Neg(pin)", "b = Expand(pin, one)")
    proto = model(body, "int64 pin", **CONSTANTS)
    for cache, pins in (True, [4821, 7310]), ("require", [1377, 9999, 2903]):
        loaded = lissom.load(proto, threads=1, cache=cache)
        for pin in pins:
            assert_runs(loaded, proto, pin=np.array(pin))
        assert [all(step.native for step in program.steps) for program in programs(loaded)] == [True, True]


def test_a_tflite_if_on_data_runs_as_a_branch():
    ids = fed(3, dtype="int32")
    condition = op("GREATER", op("REDUCE_MAX", ids, [0]), 5000, out="bool")
    arms = {f"{arm}_subgraph_index": Tensor("int32", (3,)) for arm in ("then", "else")}
    arms = {name: Subgraph([op(kind, x)], [x]) for kind, (name, x) in zip(("NEG", "ABS"), arms.items(), strict=True)}
    loaded = lissom.load(Model(op("IF", condition, ids, out=["int32"], **arms)).data, threads=1)
    for secret, sign in zip(SECRETS, (1, 1, -1), strict=True):
        np.testing.assert_array_equal(loaded(secret.astype(np.int32)), sign * secret)
    assert len(programs(loaded)) == 1


@pytest.mark.parametrize(
    ("body", "declared", "value"),
    [
        ("s = ReduceSum(x, k) f = Cast<to=1>(k) y = Mul(s, f)", "int64[1] k", np.array([1])),
        ("s = ReduceSum(x, k) " + loop("f = Cast<to=1>(k) r = Mul(s, f)"), "int64[1] k", np.array([1])),
        ("n = Constant<value_int=8>() e = Constant<value_float=4.0>() y = MelWeightMatrix(n, n, n, k, e)",
         "float k", np.array(0.5, "f4")),
        ("s = ReduceMin(k) y = ReduceSum(x, s)", "int64[2] k", np.array([1, 4821])),
    ],
    ids=["also data", "data in a loop", "floats", "derived numbers"],
)  # fmt: skip
def test_a_program_that_may_hold_data_is_not_stored(body, declared, value):
    proto = model(body, f"float[2, 4] x, {declared}", **CONSTANTS)
    loaded, before = lissom.load(proto, threads=1, cache=True), stored()
    assert not programs(loaded)
    assert_runs(loaded, proto, x=noise(2, 4), k=value)
    assert stored() == before


def test_a_call_that_fails_leaves_nothing():
    proto = model("y = ReduceSum(x, k)", "float[2, 4] x, int64[1] k")
    loaded, before = lissom.load(proto, threads=1, cache=True), stored()
    with pytest.raises(lissom.InputError, match="4821"):
        loaded(noise(2, 4), [4821])
    assert stored() == before


def test_a_probe_fails_only_the_calls_that_need_it():
    body = "c = Less(at, two) " + if_(f"k = Gather(ids, at) axes = Reshape(k, one) a = {SUM}", "b = Neg(x)")
    proto = model(body, "float[2, 4] x, int64[2] ids, int64 at", **CONSTANTS)
    loaded, feeds = lissom.load(proto, threads=1), {"x": noise(2, 4), "ids": np.array([1, 0])}
    for at in (0, 5, 1):
        assert_runs(loaded, proto, **feeds, at=np.array(at))
    with pytest.raises(lissom.InputError, match="Gather 'k'"):
        loaded.run(feeds | {"at": -7})


@pytest.mark.parametrize("use", [lissom.load, lissom.read])
def test_a_link_cannot_make_weights_of_a_file_elsewhere(tmp_path, use):
    (unpacked := tmp_path / "repo/snapshot").mkdir(parents=True)
    proto = model("y = Add(x, w)", "float[999] x", w=noise(999))
    onnx.save(proto, path := unpacked / "model.onnx", save_as_external_data=True, location="data")
    (link := unpacked / "data").symlink_to(private := link.rename(tmp_path / "private"))
    with pytest.raises(lissom.ModelError, match="'data' is a link out of the model's folder"):
        use(path)
    (tmp_path / "blobs/ab").mkdir(parents=True)
    link.unlink()
    link.symlink_to(private.rename(tmp_path / "blobs/ab/cdef"))
    use(path)
