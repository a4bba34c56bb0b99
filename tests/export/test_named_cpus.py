"""Processors by name."""

import pytest

from lissom import InputError, UnsupportedError
from lissom.codegen.target import host, named

X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"


@pytest.mark.parametrize(
    ("cpu", "triple", "has", "lacks", "lanes"),
    [
        (None, X86, "sse2", "sse3 ssse3 avx", 4),
        ("x86-64-v2", X86, "ssse3 sse4.1 popcnt", "avx", 4),
        ("x86-64-v3", X86, "avx2 fma f16c bmi2", "avx512f avxvnni", 8),
        ("x86-64-v4", X86, "avx2 avx512bw avx512vl", "avx512vnni", 16),
        ("cascadelake", X86, "avx512vnni", "avxvnni avx512vbmi", 16),
        ("alderlake", X86, "avxvnni", "avx512f", 8),
        (None, ARM, "neon", "dotprod lse", 4),
        ("cortex-a72", ARM, "neon crc", "dotprod", 4),
        ("neoverse-n1", ARM, "dotprod lse", "i8mm sve", 4),
        ("apple-m2", "arm64-apple-macos", "dotprod i8mm", "sve", 4),
    ],
)
def test_features_follow_from_the_name(cpu, triple, has, lacks, lanes):
    target = named(cpu, triple)
    assert all(map(target.has, has.split()))
    assert not any(map(target.has, lacks.split()))
    assert target.lanes == lanes


@pytest.mark.parametrize(
    ("cpu", "triple"),
    [("skylak", X86), ("i386", X86), ("neoverse-n1", X86), ("znver3", ARM), ("", X86), ("help", ARM), ('"', X86)],
)
def test_an_unknown_cpu_is_refused_and_llvm_keeps_quiet(cpu, triple, capfd):
    with pytest.raises(InputError, match="is not a known CPU"):
        named(cpu, triple)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "triple", ["riscv64-linux-gnu", "aarch64_be-linux-gnu", "x86_64-linux-gnux32", "x86_64-ibm-aix", ""]
)
def test_other_targets_are_refused(triple):
    with pytest.raises(UnsupportedError):
        named(None, triple)


def test_which_code_runs_where():
    v2, v3, zen = (named(cpu, X86) for cpu in ("x86-64-v2", "x86-64-v3", "znver3"))
    assert v2.runs_on(v3) and v3.runs_on(v3) and v3.runs_on(zen)
    assert not v3.runs_on(v2) and not zen.runs_on(named("x86-64-v4", X86))
    assert not named(None, ARM).runs_on(v3) and not v2.runs_on(named("x86-64-v3", "x86_64-apple-darwin"))
    assert named(None).runs_on(host())
