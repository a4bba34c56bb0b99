"""How many threads a model gets."""

import os

import pytest

from lissom import InputError
from lissom.runtime.cores import MOST_THREADS, thread_count, usable_cores


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.delenv("LISSOM_THREADS", raising=False)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


GROUPS = {
    "no control groups": (None, {}, 8),
    "v2 unlimited": ("0::/\n", {"cpu.max": "max 100000\n"}, 8),
    "v2 rounds down": ("0::/\n", {"cpu.max": "250000 100000\n"}, 2),
    "v2 below one core": ("0::/\n", {"cpu.max": "5000 100000\n"}, 1),
    "v2 above the affinity": ("0::/\n", {"cpu.max": "6400000 100000\n"}, 8),
    "v2 tighter parent": ("0::/a/b\n", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "500000 100000"}, 3),
    "v2 sibling": ("0::/a\n", {"b/cpu.max": "100000 100000"}, 8),
    "v2 colon in the name": ("0::/a:b\n", {"a:b/cpu.max": "400000 100000"}, 4),
    "v1": ("4:memory:/m\n3:cpu,cpuacct:/job\n", version_1("cpu,cpuacct/job", 300000), 3),
    "v1 unlimited": ("3:cpu:/\n", version_1("cpu", -1), 8),
    "v1 container that sees only its own group": ("3:cpu:/docker/1f\n", version_1("cpu", 200000), 2),
    "v1 other controller": ("3:cpuset:/\n", version_1("cpuset", 200000), 8),
    "unreadable limit": ("0::/\n", {"cpu.max": "lots"}, 8),
    "no period": ("0::/\n", {"cpu.max": "100000 0"}, 8),
    "unreadable membership": ("nonsense\n\n0::/\n", {"cpu.max": "200000 100000"}, 2),
}


@pytest.mark.parametrize(("membership", "limits", "cores"), GROUPS.values(), ids=GROUPS)
def test_control_groups(tmp_path, membership, limits, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


def test_the_argument_beats_the_environment_which_beats_the_default(monkeypatch):
    assert thread_count(None) == usable_cores()
    monkeypatch.setenv("LISSOM_THREADS", " 13 ")
    assert (thread_count(None), thread_count(3), thread_count(10**6)) == (13, 3, MOST_THREADS)


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5"])
def test_a_bad_setting(monkeypatch, setting):
    monkeypatch.setenv("LISSOM_THREADS", setting)
    with pytest.raises(InputError, match=f"LISSOM_THREADS must be a positive integer, not '{setting}'"):
        thread_count(None)


@pytest.mark.parametrize("threads", [0, -1, 1.0, True, "2"])
def test_a_bad_argument(threads):
    with pytest.raises(InputError, match="threads must be an integer of at least 1"):
        thread_count(threads)
