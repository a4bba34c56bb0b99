"""The processor that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from lissom.errors import UnsupportedError
from lissom.ir.dtypes import DType

CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    # Blocking is tuned to the smaller caches in common use; larger ones lose little by it.
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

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
    from llvmlite import binding

    return describe(
        binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    )
