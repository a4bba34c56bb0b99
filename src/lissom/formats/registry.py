"""Binding a node of any format to the function that imports it.

An importer is one function. Its positional parameters are the node's inputs, its keyword-only parameters are the
attributes, and it returns the outputs:

    @importer("Gemm")
    def gemm(a: Value, b: Value, c: Value | None, *, alpha: float = 1.0, trans_a: bool = False) -> Value: ...

An input annotated `| None` may be left out, and so may an attribute with a default. A keyword-only parameter annotated
`Context` is no attribute: it receives the node's surroundings.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType, NoneType, UnionType
from typing import Any, Generic, NoReturn, TypeVar, Union, get_args, get_origin

from lissom.errors import ModelError, UnsupportedError
from lissom.graph import Graph, Value
from lissom.ir.guards import OpError

F = TypeVar("F", bound=Callable[..., Any])
K = TypeVar("K", str, tuple[str, str, int])
T = TypeVar("T", bound="BaseImporter")


@dataclass(frozen=True)
class BaseContext:
    """What an importer may need besides inputs and attributes."""

    graph: Graph

    def require(self, condition: bool, complaint: str) -> None:
        """Refuse a node that breaks its format's rules."""
        self.graph.checks.require(condition, complaint)

    def refuse(self, what: str) -> NoReturn:
        """Refuse a node that is valid, but that Lissom does not support."""
        raise UnsupportedError(f"{self.graph.checks.origin}: {what} is not supported")


@dataclass(frozen=True)
class BaseImporter:
    function: Callable[..., Any]

    @cached_property
    def _parameters(self) -> dict[int, list[inspect.Parameter]]:
        """The parameters by kind. Evaluating annotations is slow, so it waits for the importer's first use."""
        found: dict[int, list[inspect.Parameter]] = defaultdict(list)
        for parameter in inspect.signature(self.function, eval_str=True).parameters.values():
            found[parameter.kind].append(parameter)
        return found

    def keywords(self, context: BaseContext, read: Callable[[str, Any, Any], Any]) -> dict[str, Any]:
        """The keyword arguments. `read` gives an attribute from its name, annotation and default."""
        return {
            p.name: context if p.annotation is type(context) else read(p.name, p.annotation, p.default)
            for p in self._parameters[inspect.Parameter.KEYWORD_ONLY]
        }

    def operands(self, inputs: Sequence[Value | None]) -> list[Value | None]:
        """The positional arguments, checked, with None for each input that is left out."""
        slots = self._parameters[inspect.Parameter.POSITIONAL_OR_KEYWORD]
        slots = slots + self._parameters[inspect.Parameter.VAR_POSITIONAL] * (len(inputs) - len(slots))
        if any(extra is not None for extra in inputs[len(slots) :]):
            raise OpError(f"expected at most {len(slots)} inputs, not {len(inputs)}")
        operands = [*inputs, *[None] * len(slots)][: len(slots)]
        for position, (slot, operand) in enumerate(zip(slots, operands, strict=True)):
            is_union = get_origin(slot.annotation) in (Union, UnionType)
            if complaint := self.complaint(operand, get_args(slot.annotation) if is_union else (slot.annotation,)):
                raise OpError(f"input {position} ({slot.name}) {complaint}")
        return operands

    def complaint(self, operand: Value | None, accepted: tuple[Any, ...]) -> str | None:
        """Why a parameter cannot take an operand, or None if it can."""
        return "is required" if operand is None and NoneType not in accepted else None


class Registry(Generic[K, T]):
    """The importers that the modules of one package define."""

    def __init__(self, package: ModuleType) -> None:
        self._package = package
        self._importers: dict[K, T] = {}

    def register(self, keys: Iterable[K], make: Callable[..., T], *details: Any) -> Callable[[F], F]:
        """A decorator that files `make(function, *details)` under each key."""

        def decorate(function: F) -> F:
            for key in keys:
                assert key not in self._importers, f"{key} has two importers"
                self._importers[key] = make(function, *details)
            return function

        return decorate

    @cached_property
    def importers(self) -> Mapping[K, T]:
        """Every importer, in the order of the keys. The first use imports the package's modules."""
        for module in pkgutil.walk_packages(self._package.__path__, f"{self._package.__name__}."):
            importlib.import_module(module.name)
        return {key: self._importers[key] for key in sorted(self._importers)}


@contextmanager
def as_model_error(label: str, what: str) -> Iterator[None]:
    """Blame a node for what NumPy and Python raise: no importer can foresee every absurd combination of sizes."""
    try:
        yield
    except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
        raise ModelError(f"{label}: invalid {what} ({error})") from error
