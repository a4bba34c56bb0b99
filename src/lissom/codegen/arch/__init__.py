"""What differs between processor architectures: a subclass of `Architecture` for each."""

from __future__ import annotations

import re

from lissom.codegen.arch.aarch64 import AArch64
from lissom.codegen.arch.armv7 import Armv7
from lissom.codegen.arch.base import Architecture
from lissom.codegen.arch.wasm32 import Wasm32
from lissom.codegen.arch.x86 import X86
from lissom.errors import UnsupportedError

ARCHITECTURES: tuple[type[Architecture], ...] = (X86, AArch64, Armv7, Wasm32)
# Short pointers on 64-bit processors, and floats in integer registers.
_OTHER_ABIS = re.compile("x32|ilp32|eabi$")


def architecture_of(triple: str) -> type[Architecture]:
    for architecture in ARCHITECTURES:
        if re.fullmatch(architecture.spellings, triple.partition("-")[0]) and not _OTHER_ABIS.search(triple):
            return architecture
    known = ", ".join(architecture.name for architecture in ARCHITECTURES)
    raise UnsupportedError(f"Lissom generates code for {known}, and not for {triple}")
