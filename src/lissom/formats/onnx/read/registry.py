"""Which function imports which ONNX operator.

`formats.registry` says how an importer's signature is read, and `attributes` how to annotate an attribute. An importer
that returns `NotImplemented` leaves the node to the standard's function body, or else to the fallback.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import NotImplementedType
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from lissom.formats.onnx.attributes import Attributes
from lissom.formats.onnx.read import importers
from lissom.formats.registry import BaseContext, BaseImporter, F, Registry
from lissom.graph import Value
from lissom.ir.types import ContainerType

if TYPE_CHECKING:
    from onnx import StringStringEntryProto

    from lissom.formats.onnx.read.scope import Scope

# An input annotated `Value` is a tensor; this one may also be a sequence or an optional.
AnyValue: TypeAlias = Annotated[Value, "or a container"]
Results: TypeAlias = Value | Sequence[Value | None]


@dataclass(frozen=True)
class Context(BaseContext):
    operator: str
    opset: int
    # For each output that the node lists, whether it has a name. One without need not be computed.
    outputs: tuple[bool, ...]
    scope: Scope
    metadata: Sequence[StringStringEntryProto]

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and self.outputs[output]


@dataclass(frozen=True)
class Importer(BaseImporter):
    function: Callable[..., Results | NotImplementedType]

    def __call__(
        self, context: Context, inputs: Sequence[Value | None], attributes: Attributes
    ) -> Results | NotImplementedType:
        keywords = self.keywords(context, attributes.read)
        if context.opset < 6:
            # A hint about reusing buffers, which many operators once had.
            attributes.read("consumed_inputs", Sequence[int], ())
        attributes.check_all_read(context.graph.checks.origin)
        return self.function(*self.operands(inputs), **keywords)

    def complaint(self, operand: Value | None, accepted: tuple[Any, ...]) -> str | None:
        if operand and isinstance(operand.type, ContainerType) and AnyValue not in accepted:
            return f"must be a tensor, not {operand.type}"
        return super().complaint(operand, accepted)


REGISTRY: Registry[tuple[str, str, int], Importer] = Registry(importers)


def importer(*operators: str, domain: str = "", since: int = 1) -> Callable[[F], F]:
    """Register a function for some operators, from opset `since` until a later importer takes over."""
    return REGISTRY.register([(domain, operator, since) for operator in operators], Importer)


@lru_cache(maxsize=1024)
def find_importer(domain: str, operator: str, opset: int) -> Importer | None:
    versions = [x for key, x in REGISTRY.importers.items() if key[:2] == (domain, operator) and key[2] <= opset]
    return versions[-1] if versions else None
