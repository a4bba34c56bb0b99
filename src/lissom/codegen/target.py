"""The processor that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from lissom.codegen.arch import ARCHITECTURES, architecture_of
from lissom.codegen.arch.base import Architecture
from lissom.codegen.arch.features import of_cpu
from lissom.errors import InputError, UnsupportedError
from lissom.ir.dtypes import DType
from lissom.system import arm_features, data_caches

CACHE_LINE = 64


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
    def system(self) -> str:
        """A key of the architecture's `systems`."""
        return _system(self.triple)

    @property
    def needs(self) -> list[str]:
        """The optional features that code for this target may use."""
        return [feature for feature in self.arch.optional if self.has(feature)]

    def runs_on(self, other: Target) -> bool:
        """Whether code for this target can run on the other."""
        return (self.arch.name, self.system) == (other.arch.name, other.system) and all(map(other.has, self.needs))

    @property
    def loads(self) -> int:
        """The vectors that can be loaded in one cycle: two beside two pipes, and three beside four."""
        return self.pipes // 2 + 1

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

    triple, cpu = binding.get_process_triple().replace("-msvc", "-gnu"), binding.get_host_cpu_name()
    if not (arch := architecture_of(triple)).hwcaps:
        return describe(triple, cpu, binding.get_host_cpu_features().flatten())
    # LLVM asks the system about only a few features, and not the dot product. It knows the rest by the name.
    told = arm_features(arch.hwcaps)
    by_name = () if told.keys() >= set(arch.optional) else of_cpu(arch, triple, cpu) or ()
    features = dict.fromkeys((*arch.required, *by_name), True) | told
    return describe(triple, cpu, ",".join("-+"[has] + name for name, has in features.items()))


@cache
def named(cpu: str | None, triple: str | None = None) -> Target:
    """A processor by LLVM's name for it, or the architecture's baseline.

    The triple defaults to this machine's system, on the first architecture that has such a processor.
    """
    if triple is None:
        others = (f"{x.name}-{x.systems[system]}" for x in ARCHITECTURES if (system := host().system) in x.systems)
        triples = [host().triple, *others]
    else:
        triples = [_checked_triple(triple)]
    for triple in triples:
        arch = architecture_of(triple)
        if features := of_cpu(arch, triple, name := arch.baseline if cpu is None else cpu):
            return describe(triple, name, ",".join(f"+{feature}" for feature in features))
    examples = architecture_of(triples[0]).examples
    raise InputError(f"{cpu!r} is not a known CPU for {triples[0]}; use one of LLVM's names, such as {examples}")


def _checked_triple(triple: str) -> str:
    arch = architecture_of(triple)
    if not (system := _system(triple)):
        example = f"{arch.name}-{next(iter(arch.systems.values()))}"
        raise UnsupportedError(f"the target {triple} must name a system, as {example} does: {', '.join(arch.systems)}")
    return f"{arch.name}-{arch.systems[system]}"


def _system(triple: str) -> str:
    spelled = triple.replace("-macos", "-darwin") if "-" in triple else f"{triple}-unknown"
    return next((system for system in architecture_of(triple).systems if f"-{system}" in spelled), "")
