"""From functions to object code, and from object code to addresses in this process."""

from __future__ import annotations

import itertools
import os
import re
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from lissom.codegen.emitter import Emitter
from lissom.codegen.target import Target, host

# The pass managers and the JIT are shared by all threads, and a fork must not catch them in use.
_lock = threading.RLock()
_library_numbers = itertools.count()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._definitions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._private: dict[str, str] = {}

    def export(self, name: str, returns: str, parameters: str, k: Emitter) -> None:
        """Define a function. If its emitter has a lesser target than the module, it keeps to that one's features."""
        self._declarations.update(k.declarations)
        own = (
            "" if k.target == self.target else f'"target-cpu"="{k.target.cpu}" "target-features"="{k.target.features}" '
        )
        self._definitions.append(f"define {returns} @{name}({parameters}) #0 {own}{k.body()}")

    def hide(self) -> None:
        """Make the functions exported so far private to the object."""
        self._definitions = [re.sub("^define (?!internal)", "define internal ", text) for text in self._definitions]

    def define(self, text: str) -> None:
        self._definitions.append(text)

    def private(self, stem: str, returns: str, parameters: str, k: Emitter) -> str:
        """Define a function, unless an equal one is there already, and give its symbol."""
        text = f"({parameters}) #0 {k.body()}"
        if text not in self._private:
            self._private[text] = f"@{stem}.{len(self._private)}"
            self._declarations.update(k.declarations)
            self._definitions.append(f"define internal {returns} {self._private[text]}{text}")
        return self._private[text]

    def table(self, name: str, kind: str, elements: Sequence[object]) -> str:
        items = ", ".join(f"{kind} {element}" for element in elements)
        self._definitions.append(f"@{name} = internal constant [{len(elements)} x {kind}] [{items}], align 8")
        return f"@{name}"

    def __str__(self) -> str:
        bits = 8 * self.target.vector_bytes
        attributes = f'nounwind "no-builtins" "no-stack-arg-probe" "prefer-vector-width"="{bits}"'
        header = f'target triple = "{self.target.triple}"\nattributes #0 = {{ {attributes} }}'
        return "\n".join([header, *self._declarations.values(), *self._definitions, ""])

    def object_code(self) -> bytes:
        with _lock:
            machine, module = self._optimised()
            return bytes(machine.emit_object(module))

    def assembly(self) -> str:
        with _lock:
            machine, module = self._optimised()
            return str(machine.emit_assembly(module))

    def _optimised(self) -> tuple[Any, Any]:
        llvm, machine = _llvm(), _machine(self.target)
        module = llvm.parse_assembly(str(self))
        module.data_layout = str(machine.target_data)
        module.verify()
        # Kernels are written as they should run, so they need only their variables turned into registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return machine, module


class Library:
    """Object code loaded into this process. It is unloaded when this object goes."""

    def __init__(self, object_code: bytes, symbols: Sequence[str]) -> None:
        with _lock:
            builder = _llvm().JITLibraryBuilder().add_object_img(object_code)
            for symbol in symbols:
                builder.export_symbol(symbol)
            self._tracker = builder.link(_jit(), f"lissom{next(_library_numbers)}")

    def address(self, symbol: str) -> int:
        return int(self._tracker[symbol])


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def _machine(target: Target) -> Any:
    # The other back ends would take up memory for nothing.
    if target.triple != host().triple:
        _llvm().initialize_all_targets()
        _llvm().initialize_all_asmprinters()
    return (
        _llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")
    )


@cache
def _jit() -> Any:
    return _llvm().create_lljit_compiler(use_jit_link=not host().is_x86)
