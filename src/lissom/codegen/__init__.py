"""How to say things to LLVM. Nothing here knows an operator."""

from lissom.codegen.emitter import Emitter, Variable
from lissom.codegen.memory import Pointer, Span
from lissom.codegen.target import Target
from lissom.codegen.values import Flag, Index, Val

__all__ = ["Emitter", "Flag", "Index", "Pointer", "Span", "Target", "Val", "Variable"]
