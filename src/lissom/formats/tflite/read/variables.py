"""What a model remembers from call to call: resource variables, and the state tensors of recurrent layers."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count
from typing import TypeAlias

from lissom.errors import UnsupportedError
from lissom.formats.tflite.read import constants
from lissom.formats.tflite.schema import TensorRecord
from lissom.graph import Graph, Value
from lissom.ir.dtypes import Array

# A state tensor, or the number of a resource variable.
Variable: TypeAlias = TensorRecord | int


@dataclass(eq=False)
class Variables:
    """Each variable's value at this point of the import. One that is read before it is written becomes a state."""

    graph: Graph
    # Names that a state must not take.
    reserved: Collection[str] = ()
    # The number of each resource variable, by container and name.
    handles: dict[tuple[str, str], int] = field(default_factory=dict)
    initial: dict[Variable, Array] = field(default_factory=dict)
    current: dict[Variable, Value] = field(default_factory=dict)
    _states: dict[Variable, str] = field(default_factory=dict, init=False)

    def handle(self, container: str, name: str) -> int:
        return self.handles.setdefault((container, name), len(self.handles))

    def read(self, variable: Variable) -> Value:
        if variable not in self.current:
            first = constants.zeros(variable) if isinstance(variable, TensorRecord) else self.initial.get(variable)
            if first is None:
                raise UnsupportedError(f"{self.graph.checks.origin}: no CALL_ONCE gives the variable its first value")
            name = next(name for n in count(len(self._states)) if self._is_free(name := f"state:{n}"))
            self._states[variable], self.graph.state[name] = name, first
            self.current[variable] = self.graph.input(name, first.dtype, first.shape)
        return self.current[variable]

    def write(self, variable: Variable, value: Value) -> None:
        self.current[variable] = value

    def carry_over(self) -> None:
        """Make each state's last value an output, for the next call to start from."""
        for variable, name in self._states.items():
            before, after = self.graph.inputs[name], self.current[variable]
            if (before.dtype, before.rank) != (after.dtype, after.rank):
                raise UnsupportedError(f"a variable that changes from {before.type} to {after.type} is not supported")
            for old, new in zip(before.shape, after.shape, strict=True):
                self.graph.checks.equal(old, new, "a variable must keep its shape, but an axis of {} becomes {}")
            self.graph.output(name, after.reshape(before.shape))

    def _is_free(self, name: str) -> bool:
        return name not in self.reserved and name not in self.graph.state
