"""The short way through a call that is like the one before. A small model would spend a third of its time in Python."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from lissom.ir.dtypes import Array
from lissom.runtime.memory import address, is_plain
from lissom.runtime.plan import NativeStage
from lissom.runtime.program import Program


class Repeat:
    """Runs one native stage again, on feeds of the same types, and the same values where those chose the program."""

    def __init__(
        self, program: Program, stage: NativeStage, arrays: Mapping[str, Array], probed: Collection[str]
    ) -> None:
        self._program, self._stage = program, stage
        self._sizes = program.sizes_of([arrays[name] for name in program.plan.inputs])
        slots = {name: stage.operand_slots.get(tensor) for tensor, name in enumerate(program.plan.inputs)}
        deciding = {*probed, *(arrays.keys() - slots.keys())}
        self._inputs = [
            (name, array.dtype, array.shape, slots.get(name), array.tobytes() if name in deciding else None)
            for name, array in arrays.items()
        ]
        order = [result.tensor for result in stage.results]
        self._outputs = [(name, order.index(tensor)) for name, tensor in program.plan.outputs.items()]

    @classmethod
    def of(cls, program: Program, arrays: Mapping[str, Array], probed: Collection[str]) -> Repeat | None:
        """A `Repeat` of a call that has just succeeded, or None unless it is one stateless native stage."""
        plan = program.plan
        if len(plan.stages) != 1 or not isinstance(stage := plan.stages[0], NativeStage) or plan.state:
            return None
        if sorted(plan.outputs.values()) != sorted(result.tensor for result in stage.results):
            return None
        return None if any(array.dtype.hasobject for array in arrays.values()) else cls(program, stage, arrays, probed)

    def __call__(self, feeds: Any) -> dict[str, Array] | None:
        """The outputs, or None if the call must take the checked path, which also reports any error."""
        program = self._program
        if type(feeds) is not dict or len(feeds) != len(self._inputs):
            return None
        try:
            workspace = program.idle.pop()
        except IndexError:
            return None
        try:
            frame = workspace.stages[0][1]
            # Only the long way counts the calls after which an outlier's arena goes.
            if frame.sizes != self._sizes or frame.arena_bytes < program.outliers.modest_bytes:
                return None
            words, results, fed = frame.words, {}, []
            for name, dtype, shape, slot, value in self._inputs:
                # The list keeps the array alive, whatever another thread does to the dictionary.
                fed.append(array := feeds.get(name))
                if type(array) is not np.ndarray or array.dtype != dtype or array.shape != shape or not is_plain(array):
                    return None
                if value is not None and array.tobytes() != value:
                    return None
                if slot is not None:
                    words[slot] = address(array)
            for name, position in self._outputs:
                _, slot, shape, dtype = frame.results[position]
                results[name] = array = np.empty(shape, dtype)
                words[slot] = address(array)
            return None if program.execute(self._stage, frame) else results
        except MemoryError:
            return None
        finally:
            program.idle.append(workspace)
