"""The optional instruction sets that generated code may use, who has them, and where a processor reports them."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Collection, Iterator

EAX, EBX, ECX, EDX = range(4)
# By CPUID's leaf, subleaf and register: each feature's bit. Sets that only an intrinsic of no use to us can reach,
# such as AES, are left out, so code does not insist on them.
CPUID = {
    (1, 0, ECX): {
        "sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29,
    },
    (7, 0, EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512ifma": 21, "avx512cd": 28,
        "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, ECX): {
        "avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11, "avx512bitalg": 12, "avx512vpopcntdq": 14,
    },
    (7, 0, EDX): {"avx512fp16": 23},
    (7, 1, EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "avx10.1": 19, "egpr": 21},
    (0x80000001, 0, ECX): {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}  # fmt: skip
# The registers that the system must save for a feature to be usable, as bits of XCR0.
SAVED_STATE = {"avx": 0x6, "avx512f": 0xE0, "egpr": 1 << 19}

AT_HWCAP, AT_HWCAP2 = 16, 26
# By entry of Linux's auxiliary vector: each feature's bit.
HWCAPS = {
    AT_HWCAP: {
        "crc": 7, "lse": 8, "fullfp16": 10, "rdm": 12, "complxnum": 14, "rcpc": 15, "sha3": 17, "dotprod": 20,
        "sve": 22, "fp16fml": 23, "rcpc-immo": 26,
    },
    AT_HWCAP2: {"sve2": 1, "fptoint": 8, "i8mm": 13, "bf16": 14, "cssc": 34, "mops": 43, "rcpc3": 46},
}  # fmt: skip

X86 = tuple(name for bits in CPUID.values() for name in bits)
ARM = tuple(name for bits in HWCAPS.values() for name in bits)


def of_cpu(triple: str, cpu: str) -> list[str] | None:
    """The features of a processor that LLVM knows by this name, or else None."""
    is_x86 = triple.startswith("x86_64")
    # An unknown processor has no features at all, and every known one of 64 bits has the first of these.
    basics, optional = (["cx8", "sse", "sse2"], X86) if is_x86 else (["neon"], ARM)
    # Given a processor without 64-bit mode, LLVM would end the process.
    given = ["64bit"] if is_x86 else []
    found = _implied(triple, cpu, given, [*basics, *optional])
    return given + found if basics[0] in found else None


def of_arm_linux() -> dict[str, bool]:
    """The features that this process may use. LLVM asks the system about only a few, and not the dot product."""
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return {name: bool(getauxval(entry) >> bit & 1) for entry, bits in HWCAPS.items() for name, bit in bits.items()}


def _implied(triple: str, cpu: str, given: list[str], candidates: Collection[str]) -> list[str]:
    """The candidates that a processor has. LLVM lists none, but inlines a function only if its features are there."""
    from llvmlite import binding

    def function(name: str, features: list[str], body: str) -> str:
        attributes = f'"target-cpu"="{cpu}" "target-features"="{",".join(f"+{x}" for x in features)}"'
        return f"define void @{name}(ptr %p) {attributes} {{\n{body}\nret void\n}}\n"

    needs = (function(f"needs.{x}", [*given, x], "store volatile i8 0, ptr %p") for x in candidates)
    caller = function("caller", given, "\n".join(f"call void @needs.{x}(ptr %p)" for x in candidates))
    binding.initialize_all_targets()
    module = binding.parse_assembly(f'target triple = "{triple}"\n{"".join(needs)}{caller}', binding.create_context())
    machine = binding.Target.from_triple(triple).create_target_machine()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
    with _without_warnings():
        builder.getModulePassManager().run(module, builder)
    left = str(module.get_function("caller"))
    return [x for x in candidates if f"@needs.{x}(" not in left]


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Hide LLVM's warning that it ignores an unknown processor, which we refuse instead."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.callback(os.close, saved := os.dup(2))
            stack.callback(os.dup2, saved, 2)
            os.dup2(stack.enter_context(open(os.devnull, "w")).fileno(), 2)
        yield
