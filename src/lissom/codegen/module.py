"""The functions and tables that become one object."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lissom.codegen import llvm
from lissom.codegen.emitter import Emitter
from lissom.codegen.target import Target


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
        return llvm.object_code(str(self), self.target)

    def assembly(self) -> str:
        return llvm.assembly(str(self), self.target)
