"""What a second load finds, and what it does not."""

import logging
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import lissom
from cache.layers import ANSWER, WIDTH, X, assert_right, entries, folder, miss, python, remove, save
from formats.onnx.models import assert_same, model, noise, onnx_runtime
from lissom.cache import programs as stored
from lissom.model import programs

BRANCH = """s = Shape(x) n = Gather(s, first) c = Equal(n, one)
    y = If<then_branch = yes () => (a) { a = Squeeze(x, first) }, else_branch = no () => (b) { b = Neg(x) }>(c)"""
DATA_BRANCH = "y = If<then_branch = yes () => (a) { a = Abs(x) }, else_branch = no () => (b) { b = Add(x, z) }>(c)"
LOOP = 'y = Loop<body = b (int64 i, bool go, s) => (more, t) { more = Identity(go) t = Mul(s, x) }>(turns, "", x)'
WORDS = np.array(["Lithe", "Supple"], object)


def test_a_warm_load_is_the_same_model(path):
    cold, warm = lissom.load(path), lissom.load(path, cache="require")
    assert (warm.inputs, warm.outputs) == (cold.inputs, cold.outputs)
    assert warm.inputs[0].shape == ("n", WIDTH)
    assert warm.metadata == cold.metadata == {"author": "nobody"}
    x = noise(2, WIDTH)
    np.testing.assert_array_equal(warm(x, X), cold(x, X), strict=True)
    assert [step.detail for step in warm.profile({"x": x, "b": X})] == [x.detail for x in programs(cold)[0].steps]


@pytest.mark.parametrize("external", [False, True])
def test_a_warm_process_imports_no_parser_and_compiles_nothing(tmp_path, external):
    path = save(tmp_path / "model.onnx", save_as_external_data=external)
    lissom.load(path, threads=2)
    script = f"""
from lissom.codegen.module import Module
del Module.object_code, Module.objects
{ANSWER}
import threading
print(threading.active_count(), *sys.modules)"""
    answer, threads, *modules = python(script, path, check=True).stdout.split()
    assert (float(answer), threads) == (WIDTH, "2")
    heavy = ("onnx", "scipy", "google", "rich", *(f"lissom.{x}" for x in ("compiler", "passes", "kernels", "ops")))
    assert [name for name in modules if name.startswith(heavy)] == []


def test_importing_lissom_imports_nothing_more():
    script = "import sys, numpy; before = set(sys.modules); import lissom; print(*sorted(set(sys.modules) - before))"
    assert python(script, check=True).stdout.split() == ["lissom", "lissom.errors"]


@pytest.mark.parametrize(
    ("proto", "calls"),
    [
        (model(BRANCH, "float[n, m] x", first=[0], one=[1]), [{"x": noise(n, 3)} for n in (2, 1, 3, 4)]),
        (model("y = ReduceSum(x, a)", "float[2, 3] x, int64[1] a"), [{"x": noise(2, 3), "a": [a]} for a in (0, 1)]),
        (model(DATA_BRANCH, "float[2] x, float[2] z, bool c"), [{"x": noise(2), "z": X[0, :2], "c": False}]),
        (model(LOOP, "float[n] x, int64 turns"), [{"x": noise(3), "turns": 2}]),
        (model("i = NonZero(x) y = Neg(i)", "float[n] x"), [{"x": np.float32([0, 1, 2])}]),
        (model("y = StringConcat(x, end)", "string[2] x", end=WORDS), [{"x": WORDS}]),
        (model("y = Add(x, b)", "float[2] x, float[2] b", b=[1.0, 2.0]), [{"x": noise(2), "b": noise(2)}]),
    ],
    ids=["shapes", "values", "if", "loop", "sizes from data", "fallback", "initializer"],
)
def test_every_specialisation_and_host_step_starts_warm(proto, calls):
    proto.metadata_props.add(key="k", value="v")
    for cache in (True, "require"):
        loaded = lissom.load(proto, cache=cache)
        assert loaded.metadata == {"k": "v"}
        for feeds in calls:
            feeds = {name: np.asarray(x) for name, x in feeds.items()}
            assert_same(list(loaded.run(feeds).values()), onnx_runtime(proto, **feeds))


def test_a_model_is_known_by_its_content_alone(path, tmp_path, caplog):
    assert miss(caplog, path) == "the model is new to the cache"
    assert miss(caplog, shutil.copy(path, tmp_path / "twin")) is None
    assert miss(caplog, path.read_bytes()) is None


@pytest.mark.parametrize(
    "options",
    [
        {"exact": True},
        {"sparse": False},
        {"precision": "half"},
        {"skip_padding": True},
        {"fallback": False},
        {"layout": 1},
        {"outputs": ["h"]},
        {"shapes": {"x": [3]}},
        {"values": {"b": [2.0]}},
    ],
)
def test_each_option_is_part_of_the_key(options, caplog):
    proto, base = model("h = Neg(x) y = Add(h, b)", "float[n] x, float[1] b"), {"values": {"b": [1.0]}, "cache": True}
    lissom.load(proto, **base)
    assert "other options" in miss(caplog, proto, **base | options)
    assert miss(caplog, proto, **base | options) is None


def test_a_request_that_is_wrong_does_not_find_a_right_one():
    proto = model("y = Neg(x)", "float[n] x")
    lissom.load(proto, shapes={"x": (3,)}, cache=True)
    lissom.load(proto, shapes={"x": np.array([3])}, cache="require")
    with pytest.raises(lissom.InputError, match="does not fit"):
        lissom.load(proto, shapes={"x": (3.0,)})


def test_an_edit_to_lissom_is_a_miss(path, tmp_path, caplog, monkeypatch):
    package = Path(shutil.copytree(Path(lissom.__file__).parent, tmp_path / "lissom"))
    lissom.load(path)
    monkeypatch.setattr(stored, "__file__", str(package / "cache/programs.py"))
    monkeypatch.setattr(stored, "_code_digest", stored._code_digest.__wrapped__)
    assert miss(caplog, path) is None
    with (package / "kernels/products/tile.py").open("a") as file:
        file.write("\n")
    assert "another version" in miss(caplog, path)


def test_another_thread_count_gets_a_program_of_its_own_unless_one_is_required(path, caplog):
    lissom.load(path, threads=1)
    assert_right(lissom.load(path, threads=3, cache="require"))
    assert "threads=1" in miss(caplog, path, threads=3)


@pytest.mark.parametrize("external", [False, True])
def test_an_overwrite_is_seen_though_size_and_time_stay(tmp_path, external):
    options = {"save_as_external_data": True, "location": "data"} if external else {}
    path, changed = save(tmp_path / "model.onnx", **options), "data" if external else "model.onnx"
    (tmp_path / "new").mkdir()
    save(tmp_path / "new/model.onnx", weight=2, **options)
    assert_right(lissom.load(path))
    before = (tmp_path / changed).stat()
    (tmp_path / changed).write_bytes((tmp_path / "new" / changed).read_bytes())
    os.utime(tmp_path / changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_right(lissom.load(path), weight=2)


def test_a_write_through_an_open_mapping_is_seen(tmp_path, monkeypatch):
    path = save(tmp_path / "model.onnx", save_as_external_data=True, location="data")
    weights = np.memmap(tmp_path / "data", np.float32, "r+")
    # As if the file had last changed long ago. Only the first write to a page changes its times.
    monkeypatch.setattr("time.time", lambda now=time.time: now() + 60)
    for weight in (2, 3):
        weights[:] = weight
        assert_right(lissom.load(path), weight)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("how", ["cold", "warm", "uncached", "no temporary folder"])
def test_a_loaded_model_outlives_its_files_and_the_cache(tmp_path, monkeypatch, external, how):
    path = save(tmp_path / "model.onnx", save_as_external_data=external)
    if how == "warm":
        lissom.load(path)
    if how == "no temporary folder":
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    loaded = lissom.load(path, cache=how in ("cold", "warm"))
    for file in tmp_path.iterdir():
        file.write_bytes(b"overwritten")
    remove(*entries())
    shutil.rmtree(folder(), ignore_errors=True)
    assert_right(loaded)
    assert_right(loaded, rows=1)
    assert len(programs(loaded)) == 2


def test_a_loaded_model_outlives_changes_to_its_proto():
    loaded = lissom.load(proto := model("y = Add(x, b)", "float[n] x, float[m] b"))
    proto.graph.node[0].op_type = "Sub"
    np.testing.assert_array_equal(loaded([1, 2], [1]), [2, 3])


def test_require_raises_on_a_miss_at_load_or_later(path):
    with pytest.raises(lissom.LissomError, match=r"no entry for .*model\.onnx: the model is new"):
        lissom.load(path, cache="require")
    lissom.load(path)
    loaded = lissom.load(path, cache="require")
    with pytest.raises(lissom.LissomError, match="other options, shapes or values"):
        loaded(X, X[:1])
    assert_right(loaded)


def test_what_bypasses_the_cache(path, caplog, monkeypatch):
    assert_right(lissom.load(path, cache=False))
    assert "only files" in miss(caplog, lissom.read(path))
    assert not any(folder().iterdir())
    lissom.load(path)
    with caplog.at_level(logging.INFO, "lissom"):
        caplog.clear()
        lissom.load(path, cache=False)
    assert "compiled" in caplog.text
    monkeypatch.setenv("LISSOM_DEBUG", "plan")
    assert miss(caplog, path) == "LISSOM_DEBUG is set"


@pytest.mark.parametrize("cache", ["required", 0, 1, "/tmp"])
def test_a_wrong_choice_of_cache_is_refused(path, cache):
    with pytest.raises(lissom.InputError, match="cache must be"):
        lissom.load(path, cache=cache)
