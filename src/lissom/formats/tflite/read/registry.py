"""Which function imports which TFLite operator.

An importer is one function. Its positional parameters are the operator's inputs, its keyword-only parameters are
the fields of its options table, and it returns the outputs:

    @importer("BATCH_MATMUL")
    def batch_matmul(a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value: ...

An input annotated `| None` may be left out, and an option with a default. A keyword-only parameter annotated
`Context` is no option: it receives the operator's surroundings.

Two things happen around an importer. It works on real numbers: quantised inputs are dequantised and results are
quantised, unless it asks for tensors as they are `stored`. And a fused activation is applied to its result, unless
it takes that option itself.
"""

from __future__ import annotations

import enum
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from types import NoneType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, get_args

from lissom.errors import UnsupportedError
from lissom.formats.tflite.options import HINTS, Activation
from lissom.formats.tflite.read import importers
from lissom.formats.tflite.schema import Operator, TensorRecord
from lissom.graph import Graph, Value
from lissom.ir.guards import OpError

if TYPE_CHECKING:
    from lissom.formats.tflite.read.scope import Scope

F = TypeVar("F", bound=Callable[..., Any])

_FUSED = "fused_activation_function"


@dataclass(frozen=True)
class Context:
    """What an importer may need besides inputs and options."""

    graph: Graph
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

    def require(self, condition: bool, complaint: str) -> None:
        """Refuse an operator that breaks the format's rules."""
        self.graph.checks.require(condition, complaint)

    def refuse(self, what: str) -> NoReturn:
        """Refuse an operator that is valid."""
        raise UnsupportedError(f"{self.graph.checks.origin}: {what} is not supported")


@dataclass(frozen=True)
class Importer:
    function: Callable[..., Any]
    stored: bool
    # Reads a custom operator's options from its bytes.
    custom: Callable[[bytes], Mapping[str, Any]] | None

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, eval_str=True).parameters.values())

    def __call__(self, context: Context, inputs: Sequence[Value | None]) -> Sequence[Value]:
        arguments, keywords, activation = self.bind(context, inputs)
        results = self.function(*arguments, **keywords)
        return [activation.apply(results)] if isinstance(results, Value) else results or []

    def bind(
        self, context: Context, inputs: Sequence[Value | None]
    ) -> tuple[list[Value | None], dict[str, Any], Activation]:
        """The function's checked arguments, and the activation that is left to apply."""
        unread = dict(self.custom(context.operator.custom_options) if self.custom else context.operator.options)
        keywords = {
            p.name: context if p.annotation is Context else _option(p, unread.pop(p.name, p.default))
            for p in self.parameters
            if p.kind is p.KEYWORD_ONLY
        }
        activation = _member(Activation, _FUSED, unread.pop(_FUSED, Activation.NONE))
        for name, value in unread.items():
            if value and name not in HINTS:
                context.refuse(f"the option {name} = {value!r}")
        return self._arguments(inputs), keywords, activation

    def _arguments(self, inputs: Sequence[Value | None]) -> list[Value | None]:
        slots = [p for p in self.parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        slots += [p for p in self.parameters if p.kind is p.VAR_POSITIONAL] * (len(inputs) - len(slots))
        if any(extra is not None for extra in inputs[len(slots) :]):
            raise OpError(f"expected at most {len(slots)} inputs, not {len(inputs)}")
        arguments = [*inputs, *[None] * len(slots)][: len(slots)]
        for position, (slot, argument) in enumerate(zip(slots, arguments, strict=True)):
            if argument is None and NoneType not in get_args(slot.annotation):
                raise OpError(f"input {position} ({slot.name}) is required")
        return arguments


def _option(parameter: inspect.Parameter, value: Any) -> Any:
    name, kind = parameter.name, parameter.annotation
    if value is parameter.empty:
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


_IMPORTERS: dict[str, Importer] = {}


def importer(
    *operators: str, stored: bool = False, custom: Callable[[bytes], Mapping[str, Any]] | None = None
) -> Callable[[F], F]:
    """Register a function for some builtin operators, or for a custom one whose options `custom` reads."""

    def register(function: F) -> F:
        for operator in operators:
            assert operator not in _IMPORTERS, f"{operator} has two importers"
            _IMPORTERS[operator] = Importer(function, stored, custom)
        return function

    return register


@cache
def all_importers() -> Mapping[str, Importer]:
    """The importer of each operator, builtin or custom."""
    for module in pkgutil.iter_modules(importers.__path__):
        importlib.import_module(f"{importers.__name__}.{module.name}")
    return dict(sorted(_IMPORTERS.items()))


def find_importer(operator: Operator) -> Importer | None:
    found = all_importers().get(operator.kind)
    return found if found and bool(found.custom) == operator.is_custom else None
