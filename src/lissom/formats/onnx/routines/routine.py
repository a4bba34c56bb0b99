"""What a routine is, and which one runs which operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import ClassVar, Self, TypeVar, get_type_hints

from lissom.formats.onnx.attributes import REQUIRED, Attributes
from lissom.ir.dtypes import Array
from lissom.ir.guards import OpError
from lissom.ir.types import Outline


@dataclass(kw_only=True)
class Routine:
    """An operator in NumPy. Its fields are the node's attributes, annotated as for an importer.

    A subclass defines `results(*types)`, which checks the operands and gives the results' types, and `__call__`.
    A size that is None is read off the result.
    """

    results: ClassVar[Callable[..., Sequence[Outline]]]
    __call__: ClassVar[Callable[..., Sequence[Array]]]

    @classmethod
    def of(cls, attributes: Attributes) -> Self:
        kinds = get_type_hints(cls, include_extras=True)
        defaults = {each.name: REQUIRED if each.default is MISSING else each.default for each in fields(cls)}
        return cls(**{name: attributes.read(name, kinds[name], default) for name, default in defaults.items()})


R = TypeVar("R", bound=type[Routine])
_ROUTINES: dict[str, type[Routine]] = {}


def routine(operator: str) -> Callable[[R], R]:
    """Register a routine for every version of an operator."""

    def register(kind: R) -> R:
        _ROUTINES[operator] = kind
        return kind

    return register


def find_routine(domain: str, operator: str) -> type[Routine] | None:
    return None if domain else _ROUTINES.get(operator)


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise OpError(complaint)


def open_shape(rank: int) -> tuple[None, ...]:
    return (None,) * rank
