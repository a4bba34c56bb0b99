"""Which function imports which TFLite operator.

`formats.registry` says how an importer's signature is read. The attributes are the fields of the options table.

Two things happen around an importer. It works on real numbers: quantised inputs are dequantised and results are
quantised, unless it asks for tensors as they are `stored`. And a fused activation is applied to its result, unless
it takes that option itself.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lissom.formats.registry import BaseContext, BaseImporter, F, Registry
from lissom.formats.tflite.options import HINTS, Activation
from lissom.formats.tflite.read import importers
from lissom.formats.tflite.schema import Operator, TensorRecord
from lissom.graph import Value
from lissom.ir.guards import OpError

if TYPE_CHECKING:
    from lissom.formats.tflite.read.scope import Scope

_FUSED = "fused_activation_function"


@dataclass(frozen=True)
class Context(BaseContext):
    operator: Operator
    scope: Scope

    def input(self, position: int) -> TensorRecord:
        """An input as the file declares it."""
        tensor = self.operator.inputs[position] if position < len(self.operator.inputs) else None
        if tensor is None:
            raise OpError(f"input {position} is required")
        return tensor

    def output(self, position: int = 0) -> TensorRecord:
        """An output as the file declares it."""
        self.require(position < len(self.operator.outputs), f"output {position} is missing")
        return self.operator.outputs[position]


@dataclass(frozen=True)
class Importer(BaseImporter):
    stored: bool
    # Reads a custom operator's options from its bytes.
    custom: Callable[[bytes], Mapping[str, Any]] | None

    def __call__(self, context: Context, inputs: Sequence[Value | None]) -> Sequence[Value]:
        arguments, keywords, activation = self.bind(context, inputs)
        results = self.function(*arguments, **keywords)
        return [activation.apply(results)] if isinstance(results, Value) else results or []

    def bind(
        self, context: Context, inputs: Sequence[Value | None]
    ) -> tuple[list[Value | None], dict[str, Any], Activation]:
        """The function's checked arguments, and the activation that is left to apply."""
        unread = dict(self.custom(context.operator.custom_options) if self.custom else context.operator.options)
        keywords = self.keywords(context, lambda name, kind, default: _option(name, kind, unread.pop(name, default)))
        activation = _member(Activation, _FUSED, unread.pop(_FUSED, Activation.NONE))
        for name, value in unread.items():
            if value and name not in HINTS:
                context.refuse(f"the option {name} = {value!r}")
        return self.operands(inputs), keywords, activation


def _option(name: str, kind: Any, value: Any) -> Any:
    if value is inspect.Parameter.empty:
        raise OpError(f"the option {name} is required")
    if isinstance(kind, enum.EnumType):
        return _member(kind, name, value)
    if kind in (bool, int, float) and not isinstance(value, int | float if kind is float else int):
        raise OpError(f"the option {name} cannot be {value!r}")
    return value


def _member(kind: enum.EnumType, name: str, value: object) -> Any:
    try:
        return kind(value)
    except ValueError:
        raise OpError(f"the option {name} cannot be {value!r}") from None


REGISTRY: Registry[str, Importer] = Registry(importers)


def importer(
    *operators: str, stored: bool = False, custom: Callable[[bytes], Mapping[str, Any]] | None = None
) -> Callable[[F], F]:
    """Register a function for some builtin operators, or for a custom one whose options `custom` reads."""
    return REGISTRY.register(operators, Importer, stored, custom)


def find_importer(operator: Operator) -> Importer | None:
    found = REGISTRY.importers.get(operator.kind)
    return found if found and bool(found.custom) == operator.is_custom else None
