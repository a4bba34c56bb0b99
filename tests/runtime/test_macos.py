"""What is made of the answers of macOS, which a fake gives here."""

import ctypes
import sys
from types import SimpleNamespace

import pytest
from llvmlite import binding

from lissom.codegen import target
from lissom.codegen.arch.aarch64 import AArch64

if sys.platform == "win32":
    pytest.skip("needs a POSIX C library", allow_module_level=True)

from lissom.system import macos

# Six performance cores, three to a cache, and four efficiency cores, which the names without a level describe.
M2_PRO = {
    "hw.physicalcpu": 10,
    "hw.l1dcachesize": 64 << 10,
    "hw.l2cachesize": 4 << 20,
    "hw.perflevel0.physicalcpu": 6,
    "hw.perflevel0.l1dcachesize": 128 << 10,
    "hw.perflevel0.l2cachesize": 16 << 20,
    "hw.perflevel0.cpusperl2": 3,
}


@pytest.fixture
def answers(monkeypatch):
    known = {}

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_void_p] * 3, ctypes.c_size_t)
    def sysctlbyname(name, value, size, new, new_size):
        if name.decode() not in known:
            return -1
        # Counts and flags have four bytes, and sizes eight.
        kind = ctypes.c_int64 if name.endswith(b"size") else ctypes.c_int32
        kind.from_address(value).value = known[name.decode()]
        ctypes.c_size_t.from_address(size).value = ctypes.sizeof(kind)
        return 0

    monkeypatch.setattr(macos, "c_library", SimpleNamespace(sysctlbyname=sysctlbyname))
    return known


@pytest.mark.parametrize(
    ("known", "cores", "caches"),
    [
        (M2_PRO, 6, {1: 128 << 10, 2: 3 << 20}),
        (M2_PRO | {"hw.perflevel0.cpusperl2": 8}, 6, {1: 128 << 10, 2: 2 << 20}),
        ({name: value for name, value in M2_PRO.items() if "perflevel" not in name}, 10, {1: 64 << 10}),
        ({}, 1, {}),
    ],
    ids=["a large share", "a small share", "no levels", "no answers"],
)
def test_the_performance_cores_count(answers, known, cores, caches):
    answers.update(known)
    assert (macos.usable_cores(), macos.data_caches()) == (cores, caches)


def test_the_system_overrules_what_llvm_knows_by_the_name(answers, monkeypatch):
    answers.update({"hw.optional.arm.FEAT_I8MM": 1, "hw.optional.arm.FEAT_SHA3": 0})
    monkeypatch.setattr(binding, "get_process_triple", lambda: "arm64-apple-darwin23.1.0")
    monkeypatch.setattr(binding, "get_host_cpu_name", lambda: "apple-m1")
    monkeypatch.setattr(target, "arm_features", macos.arm_features)
    found = target.host.__wrapped__()
    assert [found.has(name) for name in ("neon", "i8mm", "sha3", "dotprod", "bf16")] == [True, True, False, True, False]
    assert macos.FEATURES.keys() <= set(AArch64.optional)
