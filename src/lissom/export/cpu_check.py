"""Finding out at run time whether the processor has what the code was compiled for."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.codegen import Target, Val
from lissom.export.context import Status
from lissom.export.writer import Function

HWCAP_PARAMETERS = ("%hwcap", "%hwcap2")


def needs_hwcaps(target: Target) -> bool:
    """Whether the header must ask the system on the object's behalf."""
    return bool(target.arch.hwcaps and target.system == "linux" and target.needs)


def check(k: Function, target: Target) -> None:
    """Emit code that returns an error status if a CPU feature is missing."""
    for feature, is_there in _by_hwcaps(k) if needs_hwcaps(target) else target.arch.reports(k):
        if target.has(feature):
            message = f"the model was compiled for {target.cpu}, but this CPU or system lacks {feature}"
            k.fail_if(~is_there, Status.UNSUPPORTED_CPU, message)


def _by_hwcaps(k: Function) -> Iterator[tuple[str, Val]]:
    for parameter, bits in zip(HWCAP_PARAMETERS, k.arch.hwcaps.values(), strict=True):
        word = Val(k, k.arch.index, None, parameter)
        yield from ((feature, (word >> bit & 1).differs(0)) for feature, bit in bits.items())
