"""Finding out at run time whether the processor has what the code was compiled for."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.codegen import Target, Val
from lissom.codegen.arch.features import CPUID, EAX, ECX, HWCAPS, SAVED_STATE
from lissom.codegen.module import Module
from lissom.export.context import Status
from lissom.export.writer import Function
from lissom.ir.dtypes import I64, U32

# LLVM has no intrinsic for CPUID, and llvmlite no assembler for an architecture other than its own. So these two
# are machine code, each for `void f(leaf, subleaf, uint32_t registers[4])`.
_ENTER = "4989d0 4989d9 89f8 89f1"  # mov r8, rdx; mov r9, rbx; mov eax, edi; mov ecx, esi
_LEAVE = "418900 41895804 41894808 4189500c 4c89cb c3"  # store eax, ebx, ecx and edx at r8; mov rbx, r9; ret
_INSTRUCTIONS = {"cpuid": "0fa2", "xgetbv": "0f01d0"}
# Of CPUID's leaf 1: the system has enabled XGETBV.
OSXSAVE = 27
EXTENDED_LEAVES = 0x80000000


def needs_hwcaps(target: Target) -> bool:
    """Whether the header must ask the system on the object's behalf."""
    return not target.is_x86 and target.system == "linux" and bool(target.needs)


def add_instructions(module: Module) -> None:
    for name, instruction in _INSTRUCTIONS.items() if module.target.is_x86 else ():
        code = bytes.fromhex(_ENTER + instruction + _LEAVE)
        prologue = f"[{len(code)} x i8] [{', '.join(f'i8 {byte}' for byte in code)}]"
        signature = f"x86_64_sysvcc void @{name}(i32, i32, ptr)"
        module.define(f"define internal {signature} naked nounwind prologue {prologue} {{ unreachable }}")


def check(k: Function, target: Target) -> None:
    """Emit code that returns an error status if a CPU feature is missing."""
    reports = _x86_reports(k, target) if target.is_x86 else _arm_reports(k) if needs_hwcaps(target) else ()
    for feature, is_there in reports:
        if target.has(feature):
            message = f"the model was compiled for {target.cpu}, but this CPU or system lacks {feature}"
            k.fail_if(~is_there, Status.UNSUPPORTED_CPU, message)


def _x86_reports(k: Function, target: Target) -> Iterator[tuple[str, Val]]:
    registers = k.local(U32, 4)

    def ask(instruction: str, leaf: int, subleaf: int, register: int) -> Val:
        k.emit(f"call x86_64_sysvcc void @{instruction}(i32 {leaf}, i32 {subleaf}, {registers})")
        return registers[register]

    for (leaf, subleaf, register), bits in CPUID.items():
        if any(map(target.has, bits)):
            # Beyond its last leaf, a processor may answer as for another.
            exists = ask("cpuid", leaf & EXTENDED_LEAVES, 0, EAX) >= leaf
            if subleaf:
                exists &= ask("cpuid", leaf, 0, EAX) >= subleaf
            word = k.select(exists, ask("cpuid", leaf, subleaf, register), 0)
            yield from ((feature, _bit(word, bit)) for feature, bit in bits.items())
    saved = k.variable(k.constant(0, U32))
    with k.when(_bit(ask("cpuid", 1, 0, ECX), OSXSAVE)):
        saved.value = ask("xgetbv", 0, 0, EAX)
    yield from ((feature, (saved.value & mask).equals(mask)) for feature, mask in SAVED_STATE.items())


def _arm_reports(k: Function) -> Iterator[tuple[str, Val]]:
    for parameter, bits in zip(("%hwcap", "%hwcap2"), HWCAPS.values(), strict=True):
        yield from ((feature, _bit(Val(k, I64, None, parameter), bit)) for feature, bit in bits.items())


def _bit(word: Val, number: int) -> Val:
    return (word >> number & 1).differs(0)
