"""The processor, as macOS describes it. Level 0 is that of the fastest cores; before macOS 12 there are no levels."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping

assert sys.platform != "win32"

from lissom.system.caches import PLAUSIBLE, plausible
from lissom.system.posix import c_library

# Arm's name for each feature, by LLVM's.
FEATURES = {
    "crc": "CRC32", "lse": "LSE", "fullfp16": "FP16", "rdm": "RDM", "complxnum": "FCMA", "rcpc": "LRCPC",
    "sha3": "SHA3", "dotprod": "DotProd", "fp16fml": "FHM", "rcpc-immo": "LRCPC2", "fptoint": "FRINTTS",
    "i8mm": "I8MM", "bf16": "BF16", "cssc": "CSSC",
}  # fmt: skip


def usable_cores() -> int:
    """The performance cores. A step would wait for its task on an efficiency core."""
    return sysctl("hw.perflevel0.physicalcpu") or sysctl("hw.physicalcpu") or 1


def data_caches() -> dict[int, int]:
    first, second, sharers = (
        sysctl(f"hw.perflevel0.{name}") or sysctl(f"hw.{name}") or 0
        for name in ("l1dcachesize", "l2cachesize", "cpusperl2")
    )
    # Apple's second level is also the last, so a core's share may really be more than is plausible elsewhere.
    return plausible({1: first, 2: min(second // sharers, PLAUSIBLE[2][1]) if sharers else second})


def arm_features(hwcaps: Mapping[int, Mapping[str, int]]) -> dict[str, bool]:
    answers = {feature: sysctl(f"hw.optional.arm.FEAT_{name}") for feature, name in FEATURES.items()}
    return {feature: bool(answer) for feature, answer in answers.items() if answer is not None}


def sysctl(name: str) -> int | None:
    """A number that the kernel knows by this name, if it does. It may write four bytes or eight."""
    value, size = ctypes.c_int64(), ctypes.c_size_t(8)
    failed = c_library.sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return None if failed else value.value
