"""The processor that code is generated for."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cache

from lissom.codegen.arch import features as known
from lissom.codegen.arch.caches import data_caches
from lissom.errors import InputError, UnsupportedError
from lissom.ir.dtypes import DType

CACHE_LINE = 64
# What follows the architecture in a triple, by the word that names the system. LLVM ends the process on some others.
SYSTEMS = {
    "linux": "unknown-linux-gnu",
    "freebsd": "unknown-freebsd",
    "darwin": "apple-macosx11.0",
    "windows": "pc-windows-msvc",
    "none": "unknown-none-elf",
}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    # For each core. Where they are not known, the smaller ones in common use stand in: larger ones lose little by it.
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def has_fast_gathers(self) -> bool:
        """Whether a gather beats separate loads. On AMD, and on Intel before Sapphire Rapids, it may be far slower."""
        return self.has("avx512fp16")

    @property
    def prefers_one_stream(self) -> bool:
        """Whether a core reads main memory fastest in one run of addresses. Intel's needs several runs at once."""
        return self.cpu in ("znver1", "znver2", "znver3")

    @property
    def system(self) -> str | None:
        """A key of SYSTEMS."""
        return _system(self.triple)

    @property
    def needs(self) -> list[str]:
        """The optional features that code for this target may use."""
        return [feature for feature in (known.X86 if self.is_x86 else known.ARM) if self.has(feature)]

    def runs_on(self, other: Target) -> bool:
        """Whether code for this target can run on the other."""
        return (self.is_x86, self.system) == (other.is_x86, other.system) and all(map(other.has, self.needs))

    @property
    def lanes(self) -> int:
        """The float32 elements in a vector."""
        return self.vector_bytes // 4

    def lanes_of(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


def describe(triple: str, cpu: str, features: str) -> Target:
    enabled = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if triple.startswith(("aarch64", "arm64")):
        return Target(triple, cpu, features, vector_bytes=16, registers=32)
    if not triple.startswith("x86_64"):
        raise UnsupportedError(f"Lissom generates code for x86-64 and AArch64, not for {triple}")
    if "avx512f" in enabled:
        return Target(triple, cpu, features, vector_bytes=64, registers=32, l2_bytes=1 << 20)
    return Target(triple, cpu, features, vector_bytes=32 if "avx" in enabled else 16, registers=16)


@cache
def host() -> Target:
    target, caches = _host_processor(), data_caches()
    return replace(target, l1_bytes=caches.get(1, target.l1_bytes), l2_bytes=caches.get(2, target.l2_bytes))


def _host_processor() -> Target:
    from llvmlite import binding

    triple, cpu = binding.get_process_triple(), binding.get_host_cpu_name()
    if triple.startswith("x86_64"):
        return describe(triple, cpu, binding.get_host_cpu_features().flatten())
    features = known.of_arm_linux() if "linux" in triple else dict.fromkeys(known.of_cpu(triple, cpu) or (), True)
    return describe(triple, cpu, ",".join("-+"[has] + name for name, has in {"neon": True, **features}.items()))


@cache
def named(cpu: str | None, triple: str | None = None) -> Target:
    """A processor by LLVM's name for it, or the architecture's baseline. The triple defaults to this machine's."""
    triple = host().triple if triple is None else _checked_triple(triple)
    is_x86 = triple.startswith("x86_64")
    cpu = ("x86-64" if is_x86 else "generic") if cpu is None else cpu
    features = known.of_cpu(triple, cpu) if re.fullmatch(r"[a-z0-9][a-z0-9._-]*", cpu) and cpu != "help" else None
    if features is None:
        examples = "x86-64, x86-64-v3, x86-64-v4 or znver4" if is_x86 else "generic, cortex-a76 or neoverse-n1"
        raise InputError(f"{cpu!r} is not a known CPU for {triple}; use one of LLVM's names, such as {examples}")
    return describe(triple, cpu, ",".join(f"+{feature}" for feature in features))


def _checked_triple(triple: str) -> str:
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(word := triple.partition("-")[0], word)
    if architecture not in ("x86_64", "aarch64") or re.search("x32|ilp32", triple):
        raise UnsupportedError(f"Lissom generates code for x86-64 and AArch64, not for {triple}")
    if (system := _system(triple)) is None:
        example = f"{architecture}-linux-gnu"
        raise UnsupportedError(f"the target {triple} must name a system, as {example} does: {', '.join(SYSTEMS)}")
    return f"{architecture}-{SYSTEMS[system]}"


def _system(triple: str) -> str | None:
    return next((system for system in SYSTEMS if f"-{system}" in triple.replace("-macos", "-darwin")), None)
