"""The short way through a call that is like the one before. A small model would spend a third of its time in Python."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from lissom.ir.dtypes import Array
from lissom.ir.guards import GuardError
from lissom.runtime import blame
from lissom.runtime.memory import address, is_plain
from lissom.runtime.program import Program


class Repeat:
    """Runs a program again, on feeds of the same types, and the same values where those chose the program."""

    def __init__(self, program: Program, arrays: Mapping[str, Array], probed: Collection[str]) -> None:
        self._program, plan = program, program.plan
        self._sizes = program.sizes_of([arrays[name] for name in plan.inputs])
        slots = {name: plan.tensor_slots.get(tensor) for tensor, name in enumerate(plan.inputs)}
        deciding = {*probed, *(arrays.keys() - slots.keys())}
        self._inputs = [
            (name, array.dtype, array.shape, slots.get(name), array.tobytes() if name in deciding else None)
            for name, array in arrays.items()
        ]
        self._outputs = list(plan.outputs.items())

    @classmethod
    def of(cls, program: Program, arrays: Mapping[str, Array], probed: Collection[str]) -> Repeat | None:
        """A `Repeat` of a call that has just succeeded, or None unless it is native, and leaves nothing behind."""
        plan = program.plan
        if plan.state or plan.streams or not all(step.native for step in plan.steps):
            return None
        if sorted(plan.outputs.values()) != sorted({result.tensor for result in plan.all_results}):
            return None
        return None if any(array.dtype.hasobject for array in arrays.values()) else cls(program, arrays, probed)

    def __call__(self, feeds: Any) -> dict[str, Array] | None:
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
            words, tensors, fed = frame.words, {}, []
            for name, dtype, shape, slot, value in self._inputs:
                # The list keeps the array alive, whatever another thread does to the dictionary.
                fed.append(array := feeds.get(name))
                if type(array) is not np.ndarray or array.dtype != dtype or array.shape != shape or not is_plain(array):
                    return None
                if value is not None and array.tobytes() != value:
                    return None
                if slot is not None:
                    words[slot] = address(array)
            for tensor, slot, shape, dtype in frame.results:
                tensors[tensor] = array = np.empty(shape, dtype)
                words[slot] = address(array)
            program.execute(frame, tensors)
            results = {}
            for name, tensor in self._outputs:
                results[name] = tensors[tensor]
            return results
        except (GuardError, *blame.SIZE_ERRORS):
            return None
        finally:
            program.idle.append(frame)
