"""Which features a processor has that LLVM knows by name."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence

from lissom.codegen.arch.base import Architecture


def of_cpu(architecture: type[Architecture], triple: str, cpu: str) -> list[str] | None:
    """The features of a processor, or None if it is unknown or lacks a required one."""
    if not architecture.can_be(cpu):
        return None
    found = _implied(triple, cpu, architecture.given, [*architecture.required, *architecture.optional])
    return found if set(architecture.required) <= set(found) else None


def _implied(triple: str, cpu: str, given: Sequence[str], candidates: Collection[str]) -> list[str]:
    """The candidates that a processor has. LLVM lists none, but inlines a function only if its features are there."""
    from llvmlite import binding

    def function(name: str, features: Sequence[str], body: str) -> str:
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
