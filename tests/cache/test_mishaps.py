"""Whatever happens to the cache, the answer is right."""

import io
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lissom
from cache.layers import ANSWER, WIDTH, assert_right, entries, folder, kept, miss, python, save
from engine.systems import as_root, on_posix
from formats.onnx.models import model
from lissom.cache.folder import ABANDONED_SECONDS
from lissom.loading import progress

NOBODY = 65534


def spoil(file, change):
    content = change(file.read_bytes())
    file.chmod(0o600)
    file.write_bytes(content)


def flipped(position):
    return lambda data: data[:position] + bytes([data[position] ^ 1]) + data[position:][1:]


def test_eight_processes_race_for_one_model(path):
    with ThreadPoolExecutor(8) as pool:
        ended = list(pool.map(lambda _: python(ANSWER, path), range(8)))
    assert [(x.returncode, x.stdout, x.stderr) for x in ended] == [(0, f"{WIDTH}.0\n", "")] * 8
    assert (len(kept()), len(kept("source")), kept("partial")) == (1, 1, [])
    assert_right(lissom.load(path, cache="require"))


def test_a_kill_in_mid_write_leaves_no_entry(path, caplog):
    script = f"""
import os
from lissom.cache import weights
weights._FileWriter.seal = lambda _: os._exit(9)
{ANSWER}"""
    assert python(script, path).returncode == 9
    (partial,) = kept("partial")
    assert partial.stat().st_size > 1 << 20
    assert miss(caplog, path, threads=2) == "the model is new to the cache"
    assert partial.exists()  # Its writer might still be at work.
    os.utime(partial, (0, time.time() - 2 * ABANDONED_SECONDS))
    assert_right(lissom.load(path, threads=1))
    assert not partial.exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1],
        lambda data: data[4096:],
        lambda data: data.replace(b'"Step"', b'"Stop"'),
        lambda data: data.replace(b'"target"', b'"tarjet"'),
        flipped(1000),
        flipped(-1),
        flipped(-16),
    ],
    ids=["empty", "half", "last byte", "first page", "plan", "label", "code", "checksum", "length"],
)
def test_a_damaged_entry_is_compiled_again(path, caplog, change):
    lissom.load(path)
    spoil(kept()[0], change)
    assert "damaged" in miss(caplog, path)
    assert_right(lissom.load(path, cache="require"))


def test_an_entry_under_another_name_is_not_taken(path, tmp_path):
    lissom.load(path)
    (right,) = kept()
    lissom.load(save(tmp_path / "other.onnx", weight=2))
    (other,) = set(kept()) - {right}
    other.replace(right)
    assert_right(lissom.load(path))


@pytest.mark.parametrize("change", [lambda data: data[:-9], flipped(-9), flipped(3)])
@pytest.mark.parametrize("suffix", ["source", "locations"])
@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_damaged_copy_of_the_model_is_not_compiled(path, suffix, change, as_bytes):
    lissom.load(path)
    spoil(kept(suffix)[0], change)
    assert_right(lissom.load(path.read_bytes() if as_bytes else path), rows=1)


def test_a_damaged_copy_without_its_original_is_an_error(path):
    lissom.load(path)
    spoil(kept("source")[0], flipped(2 << 20))
    loaded = lissom.load(path)
    save(path, weight=2)
    with pytest.raises(lissom.LissomError, match="copy of the model is damaged"):
        assert_right(loaded, rows=1)
    assert_right(loaded)


@on_posix
def test_a_full_disk_costs_only_a_warning(path):
    ended = python(f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))\n{ANSWER}", path)
    assert (ended.returncode, ended.stdout) == (0, f"{WIDTH}.0\n")
    assert "cannot write to the cache" in ended.stderr
    assert kept() == kept("source") == kept("partial") == []


@on_posix
def test_the_default_folder_is_in_the_home_and_private(path, tmp_path, monkeypatch):
    monkeypatch.delenv("LISSOM_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    umask = os.umask(0)
    try:
        lissom.load(path)
    finally:
        os.umask(umask)
    assert_right(lissom.load(path, cache="require"))
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "home").rglob("*")} == {0o700, 0o400}


@pytest.mark.parametrize(
    ("where", "mode", "owner", "is_trusted"),
    [
        ("parent/cache", 0o755, -1, True),
        ("parent", 0o1777, -1, True),
        ("parent/cache", 0o770, -1, False),
        ("parent/cache", 0o702, -1, False),
        ("parent/cache", 0o1777, -1, False),
        ("parent", 0o777, -1, False),
        ("parent/cache/*.program", 0o666, -1, False),
        pytest.param("parent/cache", 0o700, NOBODY, False, marks=as_root),
        pytest.param("parent", 0o755, NOBODY, False, marks=as_root),
        pytest.param("parent/cache/*.program", 0o444, NOBODY, False, marks=as_root),
    ],
)
@on_posix
def test_what_others_can_write_is_ignored_with_a_warning(tmp_path, monkeypatch, caplog, where, mode, owner, is_trusted):
    # Through a link, since it is the real folder's parents that count.
    (tmp_path / "link").symlink_to("parent/cache")
    monkeypatch.setenv("LISSOM_CACHE_DIR", str(tmp_path / "link"))
    lissom.load(proto := model("y = Neg(x)", "float[2] x"), cache=True)
    (changed,) = tmp_path.glob(where)
    changed.chmod(mode)
    os.chown(changed, owner, -1)
    assert (miss(caplog, proto) is None) == is_trusted
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert ["other users can write" in warning for warning in warnings] == [True] * (not is_trusted)


def test_the_least_recently_used_goes_first(tmp_path, monkeypatch, caplog):
    def load(weight):
        # Each entry takes 0.4 MB.
        return miss(caplog, model("y = Add(x, w)", "float[100000] x", w=[weight] * 99_999 + [0.0]), cache=True)

    monkeypatch.setenv("LISSOM_CACHE_MB", "1")
    (stranger := folder() / "notes.program").write_bytes(bytes(2 << 20))
    load(1.0), load(2.0)
    for age, entry in enumerate(sorted(folder().iterdir(), key=os.path.getmtime)):
        os.utime(entry, (age, age))
    assert load(1.0) is None
    load(3.0)
    assert sum(file.stat().st_size for file in entries() if file != stranger) <= 10**6
    assert [load(weight) is None for weight in (1.0, 3.0, 2.0)] == [True, True, False]
    assert stranger.exists()


def test_a_model_larger_than_the_cap_is_not_kept(path, monkeypatch, caplog):
    monkeypatch.setenv("LISSOM_CACHE_MB", "1")
    assert_right(lissom.load(path))
    assert kept() == kept("source") == []
    assert "exceed LISSOM_CACHE_MB" in caplog.text
    monkeypatch.setenv("LISSOM_CACHE_MB", "1 GB")
    with pytest.raises(lissom.InputError, match="whole number of megabytes"):
        lissom.load(path)


@pytest.mark.parametrize("is_terminal", [True, False])
@on_posix
def test_only_a_compilation_on_a_terminal_shows_progress(tmp_path, monkeypatch, is_terminal):
    path, stream = save(tmp_path / "a\x1bb.onnx"), io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.001)
    lissom.load(path)
    shown = stream.getvalue()
    assert ("Compiling a\\x1bb.onnx" in shown and shown.endswith("\r\x1b[K")) if is_terminal else not shown
    lissom.load(path)
    assert stream.getvalue() == shown
