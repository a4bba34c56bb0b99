"""The short way through a call that is like the one before. A small model would spend most of its time in Python."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from operator import itemgetter
from typing import Any

from numpy import empty, ndarray

from lissom.errors import InputError
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.foreign import are_strings
from lissom.ir.guards import GuardError
from lissom.ir.types import is_box
from lissom.runtime import blame
from lissom.runtime.memory import PLAIN, address
from lissom.runtime.program import Program

Arrays = Mapping[str, Array]
# For each input, what turns a feed into its array, or raises an `InputError`.
Checks = Mapping[str, Callable[[Any], Array]]
_UNBOX = itemgetter(())


class Repeat:
    """Runs a program again, on feeds of the same types, and the same values where those chose the program."""

    def __init__(
        self, program: Program, arrays: Arrays, results: Arrays, deciding: Collection[str], checks: Checks
    ) -> None:
        self._program, self._checks, plan = program, checks, program.plan
        self._sizes = sizes = program.sizes_of([arrays[name] for name in plan.inputs])
        # Waking the workers would take longer than a small call.
        self._is_alone = all(dims.substitute(step.tasks, sizes) in (0, 1) for step in plan.steps)
        # An input that has been pinned is no tensor of the plan, and gets a number that none has.
        numbers = {name: ~place for place, name in enumerate(arrays)} | {x: n for n, x in enumerate(plan.inputs)}
        slots = {name: plan.tensor_slots.get(tensor) for name, tensor in numbers.items()}
        # The class of a feed that needs no converting. A container has none, since it must be boxed.
        self._inputs = [
            (name, None if is_box(x) else ndarray, x.dtype, x.shape, numbers[name], slots[name])
            for name, x in arrays.items()
        ]
        self._values = [(numbers[name], x.tobytes()) for name, x in arrays.items() if name in deciding]
        self._strings = [numbers[name] for name, x in arrays.items() if x.dtype.hasobject and not is_box(x)]
        # With what must be done to each before it is the caller's.
        self._outputs = [
            (name, tensor, _UNBOX if is_box(results[name]) else None if is_fresh else ndarray.copy)
            for name, (tensor, is_fresh) in zip(plan.outputs, program.outputs, strict=True)
        ]

    @classmethod
    def of(
        cls, program: Program, arrays: Arrays, results: Arrays, probed: Collection[str], checks: Checks
    ) -> Repeat | None:
        """A `Repeat` of a call that has just succeeded, or None if it leaves something behind."""
        plan = program.plan
        deciding = {*probed, *(arrays.keys() - plan.inputs.keys())}
        # The bytes of objects are only their addresses.
        if plan.state or plan.streams or any(x.dtype.hasobject for name, x in arrays.items() if name in deciding):
            return None
        return cls(program, arrays, results, deciding, checks)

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
            # Only the long way counts the calls after which an outlier's arena goes.
            if frame.sizes != self._sizes or (
                (modest := program.outliers.modest_bytes) and frame.needed_bytes < modest
            ):
                return None
            words, tensors = frame.words, program.constants.copy()
            try:
                for name, kind, dtype, shape, tensor, slot in self._inputs:
                    if type(array := feeds[name]) is not kind:
                        array = self._checks[name](array)
                    if array.shape != shape:
                        return None
                    if (array.dtype is not dtype and array.dtype != dtype) or array.flags.num & PLAIN != PLAIN:
                        array = self._checks[name](array)
                    # This keeps the array alive, whatever another thread does to the feeds.
                    tensors[tensor] = array
                    if slot is not None:
                        words[slot] = address(array)
            except (KeyError, InputError):
                return None
            for tensor, value in self._values:
                if tensors[tensor].tobytes() != value:
                    return None
            for tensor in self._strings:
                if not are_strings(tensors[tensor].ravel().tolist()):
                    return None
            for tensor, slot, shape, dtype in frame.results:
                tensors[tensor] = array = empty(shape, dtype)
                words[slot] = address(array)
            program.execute(frame, tensors, self._is_alone)
            results = {}
            for name, tensor, finish in self._outputs:
                results[name] = finish(tensors[tensor]) if finish else tensors[tensor]
            return results
        except (GuardError, *blame.SIZE_ERRORS):
            return None
        finally:
            program.idle.append(frame)
