"""The processor that code is generated for."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cache

from lissom.codegen.arch import architecture_of
from lissom.codegen.arch.base import Architecture
from lissom.codegen.arch.features import of_cpu
from lissom.errors import InputError, UnsupportedError
from lissom.ir.dtypes import DType
from lissom.system import arm_features, data_caches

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
    pipes: int
    # For each core. Where they are not known, the smaller ones in common use stand in: larger ones lose little by it.
    l2_bytes: int
    l1_bytes: int = 32 << 10

    @property
    def arch(self) -> Architecture:
        return _architecture(self.triple, self.cpu, self.features)

    def has(self, feature: str) -> bool:
        return feature in self.arch.features

    @property
    def can_permute(self) -> bool:
        return self.arch.can_permute(self.vector_bytes)

    @property
    def system(self) -> str | None:
        """A key of SYSTEMS."""
        return _system(self.triple)

    @property
    def needs(self) -> list[str]:
        """The optional features that code for this target may use."""
        return [feature for feature in self.arch.optional if self.has(feature)]

    def runs_on(self, other: Target) -> bool:
        """Whether code for this target can run on the other."""
        return (self.arch.name, self.system) == (other.arch.name, other.system) and all(map(other.has, self.needs))

    @property
    def lanes(self) -> int:
        """The float32 elements in a vector."""
        return self.vector_bytes // 4

    def lanes_of(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


def describe(triple: str, cpu: str, features: str) -> Target:
    arch = _architecture(triple, cpu, features)
    return Target(triple, cpu, features, arch.vector_bytes, arch.registers, arch.pipes, arch.l2_bytes)


@cache
def _architecture(triple: str, cpu: str, features: str) -> Architecture:
    return architecture_of(triple)(cpu, frozenset(x[1:] for x in features.split(",") if x.startswith("+")))


@cache
def host() -> Target:
    target, caches = _host_processor(), data_caches()
    return replace(target, l1_bytes=caches.get(1, target.l1_bytes), l2_bytes=caches.get(2, target.l2_bytes))


def _host_processor() -> Target:
    from llvmlite import binding

    triple, cpu = binding.get_process_triple(), binding.get_host_cpu_name()
    if not (arch := architecture_of(triple)).hwcaps:
        return describe(triple, cpu, binding.get_host_cpu_features().flatten())
    # LLVM asks the system about only a few features, and not the dot product. It knows the rest by the name.
    told = arm_features(arch.hwcaps)
    by_name = () if told.keys() >= set(arch.optional) else of_cpu(arch, triple, cpu) or ()
    features = dict.fromkeys((*arch.required, *by_name), True) | told
    return describe(triple, cpu, ",".join("-+"[has] + name for name, has in features.items()))


@cache
def named(cpu: str | None, triple: str | None = None) -> Target:
    """A processor by LLVM's name for it, or the architecture's baseline. The triple defaults to this machine's."""
    triple = host().triple if triple is None else _checked_triple(triple)
    arch = architecture_of(triple)
    cpu = arch.baseline if cpu is None else cpu
    features = of_cpu(arch, triple, cpu) if re.fullmatch(r"[a-z0-9][a-z0-9._-]*", cpu) and cpu != "help" else None
    if features is None:
        raise InputError(f"{cpu!r} is not a known CPU for {triple}; use one of LLVM's names, such as {arch.examples}")
    return describe(triple, cpu, ",".join(f"+{feature}" for feature in features))


def _checked_triple(triple: str) -> str:
    name = architecture_of(triple).name
    if (system := _system(triple)) is None:
        example = f"{name}-linux-gnu"
        raise UnsupportedError(f"the target {triple} must name a system, as {example} does: {', '.join(SYSTEMS)}")
    return f"{name}-{SYSTEMS[system]}"


def _system(triple: str) -> str | None:
    return next((system for system in SYSTEMS if f"-{system}" in triple.replace("-macos", "-darwin")), None)
