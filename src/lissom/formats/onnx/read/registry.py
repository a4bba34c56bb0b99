"""Which function imports which ONNX operator.

An importer is one function. Its positional parameters are the node's inputs, its keyword-only parameters are the
attributes (see `attributes` for their annotations), and it returns the outputs:

    @importer("Gemm")
    def gemm(a: Value, b: Value, c: Value | None, *, alpha: float = 1.0, trans_a: bool = False) -> Value: ...

An input annotated `| None` may be left out, and an attribute with a default. A keyword-only parameter annotated
`Context` is no attribute: it receives the node's surroundings. An importer that returns `NotImplemented` leaves the
node to the standard's function body, or else to the fallback.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from types import NoneType, NotImplementedType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeAlias, TypeVar, Union, get_args, get_origin

from lissom.errors import UnsupportedError
from lissom.formats.onnx.attributes import Attributes
from lissom.formats.onnx.read import importers
from lissom.graph import Graph, Value
from lissom.ir.guards import OpError
from lissom.ir.types import ContainerType

if TYPE_CHECKING:
    from lissom.formats.onnx.read.scope import Scope

F = TypeVar("F", bound=Callable[..., Any])

# An input annotated `Value` is a tensor; this one may also be a sequence or an optional.
AnyValue: TypeAlias = Annotated[Value, "or a container"]
Results: TypeAlias = Value | Sequence[Value | None]


@dataclass(frozen=True)
class Context:
    """What an importer may need besides inputs and attributes."""

    graph: Graph
    operator: str
    opset: int
    # For each output that the node lists, whether it has a name. One without need not be computed.
    outputs: tuple[bool, ...]
    scope: Scope

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and self.outputs[output]

    def require(self, condition: bool, complaint: str) -> None:
        """Refuse a node that breaks the specification."""
        self.graph.checks.require(condition, complaint)

    def refuse(self, what: str) -> NoReturn:
        """Refuse a node that is valid."""
        raise UnsupportedError(f"{self.graph.checks.origin}: {what} is not supported")


@dataclass(frozen=True)
class Importer:
    function: Callable[..., Results | NotImplementedType]
    since: int

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, eval_str=True).parameters.values())

    def __call__(
        self, context: Context, inputs: Sequence[Value | None], attributes: Attributes
    ) -> Results | NotImplementedType:
        keywords = {
            p.name: context if p.annotation is Context else attributes.read(p.name, p.annotation, p.default)
            for p in self.parameters
            if p.kind is p.KEYWORD_ONLY
        }
        if context.opset < 6:
            # A hint about reusing buffers, which many operators once had.
            attributes.read("consumed_inputs", Sequence[int], ())
        attributes.check_all_read(context.graph.checks.origin)
        return self.function(*self._arguments(inputs), **keywords)

    def _arguments(self, inputs: Sequence[Value | None]) -> list[Value | None]:
        slots = [p for p in self.parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        slots += [p for p in self.parameters if p.kind is p.VAR_POSITIONAL] * (len(inputs) - len(slots))
        if any(extra is not None for extra in inputs[len(slots) :]):
            raise OpError(f"expected at most {len(slots)} inputs, not {len(inputs)}")
        arguments = [*inputs, *[None] * len(slots)][: len(slots)]
        for position, (slot, argument) in enumerate(zip(slots, arguments, strict=True)):
            accepted = (
                get_args(slot.annotation) if get_origin(slot.annotation) in (Union, UnionType) else (slot.annotation,)
            )
            if argument is None and NoneType not in accepted:
                raise OpError(f"input {position} ({slot.name}) is required")
            if argument and isinstance(argument.type, ContainerType) and AnyValue not in accepted:
                raise OpError(f"input {position} ({slot.name}) must be a tensor, not {argument.type}")
        return arguments


_IMPORTERS: dict[tuple[str, str], list[Importer]] = defaultdict(list)


def importer(*operators: str, domain: str = "", since: int = 1) -> Callable[[F], F]:
    """Register a function for some operators, from opset `since` until a later importer takes over."""

    def register(function: F) -> F:
        for operator in operators:
            versions = _IMPORTERS[domain, operator]
            assert all(other.since != since for other in versions), f"{operator}-{since} has two importers"
            versions.append(Importer(function, since))
            versions.sort(key=lambda version: version.since)
        return function

    return register


@cache
def all_importers() -> Mapping[tuple[str, str], Sequence[Importer]]:
    """The importers of each domain and operator, oldest first."""
    for module in pkgutil.iter_modules(importers.__path__):
        importlib.import_module(f"{importers.__name__}.{module.name}")
    return dict(_IMPORTERS)


def find_importer(domain: str, operator: str, opset: int) -> Importer | None:
    versions = all_importers().get((domain, operator), ())
    return next((version for version in reversed(versions) if version.since <= opset), None)
