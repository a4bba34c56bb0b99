"""What differs between processor architectures: a subclass of `Architecture` for each."""

from __future__ import annotations

import re

from lissom.codegen.arch.aarch64 import AArch64
from lissom.codegen.arch.base import Architecture
from lissom.codegen.arch.x86 import X86
from lissom.errors import UnsupportedError

ARCHITECTURES: tuple[type[Architecture], ...] = (X86, AArch64)


def architecture_of(triple: str) -> type[Architecture]:
    for architecture in ARCHITECTURES:
        if re.fullmatch(architecture.spellings, triple.partition("-")[0]) and not re.search("x32|ilp32", triple):
            return architecture
    known = ", ".join(architecture.name for architecture in ARCHITECTURES)
    raise UnsupportedError(f"Lissom generates code for {known}, and not for {triple}")
