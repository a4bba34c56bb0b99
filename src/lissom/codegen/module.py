"""The functions and tables of one program, as LLVM's text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lissom.codegen import llvm
from lissom.codegen.arch.base import routine
from lissom.codegen.emitter import Emitter
from lissom.codegen.target import Target

if TYPE_CHECKING:
    from lissom.codegen.workers import Unit, Workers


# Small enough that workers finish together, and large enough that handing it over costs little.
UNIT_CHARACTERS = 40_000
# Windows grows a stack by one page at a time, so a frame that could skip a page is probed, by a routine of our own.
# This leaves room for aligning the frame to a vector, which comes after LLVM's test of its size.
UNPROBED_BYTES = 4096 - 128


class Module:
    """An LLVM module. With `workers` it is compiled in units as it grows, and becomes several objects."""

    def __init__(self, target: Target, workers: Workers | None = None) -> None:
        self.target, self._workers = target, workers
        self._definitions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._symbols: dict[str, str] = {}
        # Each kernel's place among the definitions, and how a later unit declares it.
        self._kernels: dict[str, tuple[int, str]] = {}
        self._units: list[Unit] = []
        # Where the definitions start that are in no unit yet.
        self._pending = 0

    def export(self, name: str, returns: str, parameters: str, k: Emitter) -> None:
        """Define a function. If its emitter has a lesser target than the module, it keeps to that one's features."""
        self._declarations.update(k.declarations)
        own = (
            "" if k.target == self.target else f'"target-cpu"="{k.target.cpu}" "target-features"="{k.target.features}" '
        )
        self._definitions.append(f"define {returns} @{name}({parameters}) #0 {own}{k.body()}")

    def hide(self) -> None:
        """Make the functions defined so far private to the object."""
        self._definitions = [re.sub("^define (?!internal)", "define internal ", text) for text in self._definitions]

    def define(self, text: str) -> None:
        self._definitions.append(text)

    def kernel(self, stem: str, parameters: str, k: Emitter) -> str:
        """Define a function without a result, unless an equal one is there already, and give its symbol."""
        text = f"({parameters}) #0 {k.body()}"
        if text not in self._symbols:
            self._symbols[text] = symbol = f"@{stem}.{len(self._symbols)}"
            self._declarations.update(k.declarations)
            self._kernels[symbol] = len(self._definitions), f"declare void {symbol}({parameters})"
            self._definitions.append(f"define void {symbol}{text}")
            if self._workers and sum(map(len, self._definitions[self._pending :])) >= UNIT_CHARACTERS:
                self._submit(self._workers)
        return self._symbols[text]

    def table(self, name: str, kind: str, elements: Sequence[object]) -> str:
        items = ", ".join(f"{kind} {element}" for element in elements)
        self._definitions.append(f"@{name} = internal constant [{len(elements)} x {kind}] [{items}], align 8")
        return f"@{name}"

    def __str__(self) -> str:
        return self._text(self._definitions)

    def objects(self) -> tuple[bytes, ...]:
        if not self._workers:
            return (self.object_code(),)
        self._submit(self._workers)
        return self._workers.collect(self._units)

    def object_code(self) -> bytes:
        """The whole module as one object, compiled in this process."""
        return llvm.object_code(str(self), self.target)

    def assembly(self) -> str:
        return llvm.assembly(str(self), self.target)

    def _submit(self, workers: Workers) -> None:
        own = self._definitions[self._pending :]
        named = dict.fromkeys(re.findall(r"@\w+\.\d+\b", "".join(own)))
        declared = [text for start, text in filter(None, map(self._kernels.get, named)) if start < self._pending]
        self._units.append(workers.submit(self._text([*declared, *own])))
        self._pending = len(self._definitions)

    def _text(self, definitions: Sequence[str]) -> str:
        bits = 8 * self.target.vector_bytes
        attributes = f'nounwind "no-builtins" "prefer-vector-width"="{bits}"'
        if self.target.system == "windows":
            attributes += f' "probe-stack"="__chkstk" "stack-probe-size"="{UNPROBED_BYTES}"'
            definitions = [*definitions, routine("void @__chkstk()", self.target.arch.stack_probe)]
        header = f'target triple = "{self.target.triple}"\nattributes #0 = {{ {attributes} }}'
        return "\n".join([header, *self._declarations.values(), *definitions, ""])
