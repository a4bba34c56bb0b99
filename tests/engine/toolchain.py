"""C compilers and emulators. A test that lacks one is skipped, unless LISSOM_REQUIRE_TOOLS is set, as it is in CI."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest

from lissom.codegen.target import host, named


def tool(name, package, of="Debian"):
    if sys.platform != "linux" or not shutil.which(name):
        give_up = pytest.fail if os.environ.get("LISSOM_REQUIRE_TOOLS") else pytest.skip
        give_up(f"needs Linux with {name}, from {of}'s package {package}")
    return name


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, f"{command[0]} ended with {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


@dataclass(frozen=True)
class Architecture:
    name: str
    # A usual processor and the baseline, each by LLVM's name and by QEMU's.
    usual: tuple[str, str]
    oldest: tuple[str, str]
    # Debian's name for it.
    triple: str
    # One with instructions that the usual one lacks.
    newest: tuple[str, str] | None = None

    @property
    def is_foreign(self):
        return self is not OWN

    def target(self, cpu):
        return named(cpu, self.triple)

    def cc(self):
        return (
            tool(f"{self.triple}-gcc", f"gcc-{self.triple.replace('_', '-')}") if self.is_foreign else tool("cc", "gcc")
        )

    def qemu(self, cpu):
        """The start of a command that runs a program on this processor."""
        libraries = ["-L", f"/usr/{self.triple}"] if self.is_foreign else []
        return [tool(f"qemu-{self.triple.partition('-')[0]}", "qemu-user"), "-cpu", cpu, *libraries]


X86 = Architecture("x86_64", ("x86-64-v3", "max"), ("x86-64", "qemu64"), "x86_64-linux-gnu")
ARM = Architecture(
    "aarch64", ("neoverse-n1", "neoverse-n1"), ("generic", "cortex-a53"), "aarch64-linux-gnu", ("neoverse-v2", "max")
)
ARMV7 = Architecture("armv7", ("cortex-a7", "cortex-a7"), ("generic", "cortex-a8"), "arm-linux-gnueabihf")
WASM = Architecture("wasm32", ("mvp", ""), ("mvp", ""), "wasm32")
ARCHITECTURES = {architecture.name: architecture for architecture in (X86, ARM, ARMV7, WASM)}
OWN, OTHER = (X86, ARM) if host().arch.name == X86.name else (ARM, X86)
