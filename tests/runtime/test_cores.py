"""How many threads a model gets, and the caches that its kernels are blocked for."""

import os

import pytest

from engine.systems import on_posix
from lissom import InputError, system
from lissom.cache.programs import file_name
from lissom.codegen import target
from lissom.runtime.cores import MOST_THREADS, thread_count
from lissom.system.linux import data_caches, usable_cores

CPUS = "sys/devices/system/cpu"


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.delenv("LISSOM_THREADS", raising=False)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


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
    "v1 listed in another order": ("3:cpuacct,cpu:/job\n", version_1("cpu,cpuacct/job", 300000), 3),
    "v1 unlimited": ("3:cpu:/\n", version_1("cpu", -1), 8),
    "v1 container that sees only its own group": ("3:cpu:/docker/1f\n", version_1("cpu", 200000), 2),
    "v1 other controller": ("3:cpuset:/\n", version_1("cpuset", 200000), 8),
    "unreadable limit": ("0::/\n", {"cpu.max": "lots"}, 8),
    "no period": ("0::/\n", {"cpu.max": "100000 0"}, 8),
    "unreadable membership": ("nonsense\n\n0::/\n", {"cpu.max": "200000 100000"}, 2),
}


@pytest.mark.parametrize(("membership", "limits", "cores"), GROUPS.values(), ids=GROUPS)
@on_posix
def test_control_groups(tmp_path, membership, limits, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    write(tmp_path, files | ({"proc/self/cgroup": membership} if membership else {}))
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("allowed", "quota", "cores"), [(range(8), 8, 4), ({0, 4}, 8, 1), ({4, 5, 6}, 8, 3), (range(8), 3, 3)]
)
def test_hardware_threads_of_one_core_count_once(tmp_path, monkeypatch, allowed, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(allowed))
    write(tmp_path / CPUS, {f"cpu{n}/topology/thread_siblings": f"{0x11 << n % 4:02x}\n" for n in range(8)})
    write(tmp_path, {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": f"{quota}00000 100000"})
    assert usable_cores(tmp_path) == cores


CACHES = {
    "two threads to a core": ("00000001,00000001", "48K", "2048K", "00000001,00000001", {1: 48 << 10, 2: 2 << 20}),
    "four cores to a cache": ("1", "32K", "4096K", "f", {1: 32 << 10, 2: 1 << 20}),
    "made up by a hypervisor": ("1", "32K", "4096K", "1", {1: 32 << 10}),
    "unreadable": ("1", "", "0K", "1", {}),
}


@pytest.mark.parametrize(("siblings", "first", "second", "sharers", "sizes"), CACHES.values(), ids=CACHES)
def test_cache_sizes(tmp_path, siblings, first, second, sharers, sizes):
    assert data_caches(tmp_path) == {}
    write(cpu := tmp_path / CPUS / "cpu0", {"topology/thread_siblings": f"{siblings}\n"})
    caches = [(1, "Data", first, siblings), (1, "Instruction", "64K", siblings), (2, "Unified", second, sharers)]
    for number, cache in enumerate(caches):
        fields = zip(("level", "type", "size", "shared_cpu_map"), cache, strict=True)
        write(cpu / f"cache/index{number}", {name: f"{value}\n" for name, value in fields})
    assert data_caches(tmp_path) == sizes


def test_only_the_host_has_its_caches_and_they_key_its_programs(monkeypatch):
    here = target.host()
    monkeypatch.setattr(target, "data_caches", lambda: {1: 80 << 10, 2: 768 << 10})
    other = target.host.__wrapped__()
    assert (other.l1_bytes, other.l2_bytes) == (80 << 10, 768 << 10)
    assert file_name("key", other, 2) != file_name("key", here, 2)
    assert target.named.__wrapped__(None).l2_bytes == 512 << 10


def test_the_argument_beats_the_environment_which_beats_the_default(monkeypatch):
    assert thread_count(None) == system.usable_cores()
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
