"""The short way through a call that needs the same program as the one before.

A small model would otherwise spend most of its time in Python.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from operator import itemgetter
from typing import Any

from numpy import ndarray

from lissom.errors import InputError
from lissom.ir.dtypes import Array
from lissom.ir.foreign import are_strings
from lissom.ir.guards import GuardError
from lissom.ir.types import is_box
from lissom.runtime import blame
from lissom.runtime.memory import PLAIN, address
from lissom.runtime.program import Program
from lissom.runtime.workspaces import Shape

Arrays = Mapping[str, Array]
# For each input, what turns a feed into an array that generated code can read, or raises an `InputError`.
Checks = Mapping[str, Callable[[Any], Array]]
_UNBOX = itemgetter(())


class Repeat:
    """Runs a program again, on feeds of the same dtypes. Whatever chose the program must be the same too."""

    def __init__(
        self, program: Program, arrays: Arrays, results: Arrays, deciding: Collection[str] | None, checks: Checks
    ) -> None:
        self._program, self._checks, plan = program, checks, program.plan
        # An input that has been pinned is no tensor of the plan, and gets a number that none has.
        numbers = {name: tensor for tensor, name in enumerate(plan.inputs)}
        numbers |= {name: ~place for place, name in enumerate(arrays) if name not in numbers}
        # The class of a feed that needs no converting. A container has none, since it must be boxed.
        self._inputs = [
            (name, None if is_box(arrays[name]) else ndarray, arrays[name].dtype, tensor, plan.tensor_slots.get(tensor))
            for name, tensor in numbers.items()
        ]
        self._shapes = None if deciding is None else [arrays[name].shape for name in numbers]
        self._values = [(numbers[name], arrays[name].tobytes()) for name in deciding or ()]
        self._ranks = list(enumerate(kind.rank for kind in plan.inputs.values()))
        self._static = [
            (position, axis, size)
            for position, kind in enumerate(plan.inputs.values())
            for axis, size in enumerate(kind.shape)
            if type(size) is int
        ]
        self._strings = [numbers[name] for name, x in arrays.items() if x.dtype.hasobject and not is_box(x)]
        # With what must be done to each before it is the caller's.
        self._outputs = [
            (name, tensor, _UNBOX if is_box(results[name]) else None if is_fresh else ndarray.copy)
            for name, (tensor, is_fresh) in zip(plan.outputs, program.outputs, strict=True)
        ]

    @classmethod
    def of(
        cls, program: Program, arrays: Arrays, results: Arrays, probed: Collection[str] | None, checks: Checks
    ) -> Repeat | None:
        """A `Repeat` of a call that has just succeeded, or None if it leaves something behind.

        `probed` is None for a program that serves any call that passes its guards. Others keep to these shapes.
        """
        plan = program.plan
        deciding = {*(probed or ()), *(arrays.keys() - plan.inputs.keys())}
        # The bytes of objects are only their addresses.
        if plan.state or plan.streams or any(arrays[name].dtype.hasobject for name in deciding):
            return None
        return cls(program, arrays, results, None if probed is None and not deciding else deciding, checks)

    def run(self, feeds: Any) -> dict[str, Any] | None:
        """The outputs, or None if the call must take the checked path, which also explains sizes that do not fit."""
        program = self._program
        if type(feeds) is not dict or len(feeds) != len(self._inputs):
            return None
        try:
            frame = program.idle.pop()
        except IndexError:
            return None
        try:
            words, tensors, shapes = frame.words, program.constants.copy(), []
            try:
                for name, kind, dtype, tensor, slot in self._inputs:
                    if (
                        type(array := feeds[name]) is not kind
                        or (array.dtype is not dtype and array.dtype != dtype)
                        or array.flags.num & PLAIN != PLAIN
                    ):
                        array = self._checks[name](array)
                    shapes.append(array.shape)
                    # This keeps the array alive, whatever another thread does to the feeds.
                    tensors[tensor] = array
                    if slot is not None:
                        words[slot] = address(array)
            except (KeyError, InputError):
                return None
            if self._shapes:
                if shapes != self._shapes:
                    return None
                for tensor, value in self._values:
                    if tensors[tensor].tobytes() != value:
                        return None
            for tensor in self._strings:
                if not are_strings(tensors[tensor].ravel().tolist()):
                    return None
            if shapes != frame.shapes:
                if not self._fits(shapes):
                    return None
                if program.prepare(frame, shapes) > 1:
                    return self._run_in_parts(tensors)
            program.execute(frame, tensors)
            results = {}
            for name, tensor, finish in self._outputs:
                results[name] = finish(tensors[tensor]) if finish else tensors[tensor]
            return results
        except (GuardError, *blame.SIZE_ERRORS):
            return None
        finally:
            program.release(frame)

    def _run_in_parts(self, tensors: dict[int, Array]) -> dict[str, Any]:
        plan = self._program.plan
        results = zip(plan.outputs, self._program.run([tensors[n] for n in range(len(plan.inputs))]), strict=True)
        return {name: array[()] if is_box(array) else array for name, array in results}

    def _fits(self, shapes: list[Shape]) -> bool:
        """Whether the program takes these shapes. Empty arrays need a closer look."""
        for position, rank in self._ranks:
            if len(shape := shapes[position]) != rank or 0 in shape:
                return False
        for position, axis, size in self._static:  # noqa: SIM110, as a generator is slower.
            if shapes[position][axis] != size:
                return False
        return True
