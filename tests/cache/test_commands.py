"""`lissom cache`, and caches that are filled on one machine and used on another."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import lissom
from cache.layers import ANSWER, WIDTH, assert_right, entries, folder, kept, miss, python, save
from engine.systems import as_root, on_posix
from formats.onnx.models import model
from lissom.cache import programs
from lissom.cli import main
from lissom.codegen.target import host, named

on_x86 = pytest.mark.skipif(host().arch.name != "x86_64", reason="names x86 processors")
# The interpreter itself may be out of another user's reach, so a first run as root imports what the second needs.
AS_NOBODY = f"""
import os, sys, tempfile, lissom, platformdirs
from lissom.cache import programs
programs._code_digest()
lissom.load(sys.argv[1], cache=False)
os.setgroups([]), os.setgid(54321), os.setuid(54321)
tempfile.tempdir = "/nonexistent"
import logging
logging.basicConfig(level=logging.INFO)
{ANSWER}"""


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, ["cache", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def listed():
    return json.loads(cli("list", "--json"))["programs"]


def taken(source, **options):
    """The processor and thread count of the entry that a load uses."""
    for entry in kept():
        os.utime(entry, (0, 0))
    assert_right(lissom.load(source, **options))
    return listed()[0]["cpu"], listed()[0]["threads"]


@pytest.fixture
def image():
    """A folder that every user can read."""
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o755)
        save(Path(root, "model.onnx")).chmod(0o644)
        yield Path(root)


def test_list_and_clear(path):
    assert listed() == []
    loaded = lissom.load(path, threads=3)
    assert [(x["model"], x["cpu"], x["threads"], x["state"]) for x in listed()] == [(str(path), host().cpu, 3, "local")]
    assert str(path) in cli("list")
    (stranger := folder() / "notes.txt").touch()
    assert "Removed 7." in cli("clear")
    assert entries() == [stranger] and (sys.platform == "win32" or not kept("partial"))
    assert_right(loaded, rows=1)


def test_list_shows_what_is_of_no_use(path, monkeypatch):
    lissom.load(path)
    (folder() / f"{'0' * 32}.program").touch(0o600)
    monkeypatch.setattr(programs, "_code_digest", lambda: "newer")
    assert sorted(x["state"] for x in listed()) == ["outdated", "unreadable"]


def test_a_warmed_entry_serves_any_thread_count_and_the_nearest_wins(path):
    cli("warm", path, "--threads", 1, "--threads", 4, "--threads", 16)
    assert [taken(path, threads=n)[1] for n in (1, 2, 6, 12)] == [1, 4, 4, 16]
    assert len(kept()) == 3


@on_x86
def test_the_best_processor_that_fits_is_taken(path, monkeypatch, caplog):
    cli("warm", path, "--cpu", "x86-64-v4")
    monkeypatch.setattr(programs, "host", lambda: named("x86-64-v2"))
    with pytest.raises(lissom.LissomError, match="x86-64-v4 needs features that this processor lacks"):
        lissom.load(path, cache="require")
    cli("warm", path, "--cpu", "x86-64,x86-64-v2,x86-64-v3")
    assert taken(path)[0] == "x86-64-v2"
    monkeypatch.undo()
    best = next(cpu for cpu in ("x86-64-v4", "x86-64-v3", "x86-64-v2") if named(cpu).runs_on(host()))
    assert taken(path)[0] == best


def test_warm_takes_the_options_of_load(tmp_path, caplog):
    onnx.save(model("h = Neg(x) y = Add(h, b)", "float[n] x, float b"), path := tmp_path / "model.onnx")
    cli("warm", path, "--shape", "x=3", "--value", "b=2", "--tensor", "h", "--exact", "--dense", "--no-fallback")
    options = {"shapes": {"x": [3]}, "values": {"b": 2}, "outputs": ["h"], "sparse": False, "fallback": False}
    assert miss(caplog, path, exact=True, **options) is None


def test_warm_specialises_for_sample_inputs(tmp_path):
    onnx.save(model("y = ReduceSum(x, axes)", "float[2, 2] x, int64[1] axes"), path := tmp_path / "model.onnx")
    assert "depends on the value of 'axes'; give a sample with -i" in cli("warm", path, status=1)
    np.save(tmp_path / "axes.npy", [1])
    cli("warm", path, "-i", f"axes={tmp_path / 'axes.npy'}")
    np.testing.assert_array_equal(lissom.load(path, cache="require")([[1, 2], [3, 4]], [1]), [[3], [7]])


@on_x86
@on_posix
def test_warm_fails_where_it_cannot_deliver(path, monkeypatch):
    assert "not a known CPU" in cli("warm", path, "--cpu", "x86-64-v9", status=1)
    monkeypatch.setenv("LISSOM_CACHE_MB", "3")
    assert "do not all fit" in cli("warm", path, "--cpu", "x86-64,x86-64-v3", status=1)
    monkeypatch.setenv("LISSOM_CACHE_MB", "1")
    assert "cannot write to the cache" in cli("warm", path, status=1)
    folder().chmod(0o777)
    assert "other users can write" in cli("warm", path, status=1)


@as_root
def test_another_user_starts_warm_from_roots_relocated_cache(path, image, monkeypatch):
    monkeypatch.setenv("LISSOM_CACHE_DIR", str(path.parent / "built"))
    umask = os.umask(0o077)
    try:
        cli(
            "warm",
            path,
            "--cpu",
            "x86-64,x86-64-v3,x86-64-v4" if host().arch.name == "x86_64" else "generic",
            "--threads",
            8,
        )
    finally:
        os.umask(umask)
    shutil.copytree(folder(), image / "cache")
    before = {file: file.stat().st_mtime_ns for file in image.rglob("*")}
    bare = {name: value for name, value in os.environ.items() if name not in ("HOME", "XDG_CACHE_HOME")}
    ended = python(AS_NOBODY, image / "model.onnx", env=bare | {"LISSOM_CACHE_DIR": str(image / "cache")})
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, f"{WIDTH}.0\n", "")
    assert {file: file.stat().st_mtime_ns for file in image.rglob("*")} == before


@as_root
@pytest.mark.parametrize(("has_home", "said"), [(True, "cannot write to the cache"), (False, "no home folder")])
def test_a_read_only_or_missing_home_costs_only_time(image, has_home, said):
    bare = {k: v for k, v in os.environ.items() if k not in ("HOME", "XDG_CACHE_HOME", "LISSOM_CACHE_DIR")}
    ended = python(AS_NOBODY, image / "model.onnx", env=bare | ({"HOME": str(image)} if has_home else {}))
    assert (ended.returncode, ended.stdout) == (0, f"{WIDTH}.0\n"), ended.stderr
    assert said in ended.stderr
