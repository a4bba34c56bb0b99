"""The short way through a call whose inputs are mostly those of the last.

Checking sixty buffers and noting their sizes and addresses would take a tenth of a small model's time for a token.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.guards import GuardError
from lissom.runtime import blame
from lissom.runtime.memory import address
from lissom.runtime.program import Program


class BoundCall:
    """A program with one output, and the inputs that stay where they are, which have been checked."""

    def __init__(self, program: Program, standing: Mapping[str, Array]) -> None:
        self._program, plan = program, program.plan
        varying = {name: kind.shape for name, kind in plan.inputs.items() if name not in standing}
        self._standing = dict(standing)
        tensors = {name: tensor for tensor, name in enumerate(plan.inputs) if tensor in plan.tensor_slots}
        places = {name: plan.tensor_slots[tensor] for name, tensor in tensors.items()}
        axes = [
            (plan.symbol_slots[symbol], name, axis)
            for name, kind in plan.inputs.items()
            for axis, dim in enumerate(kind.shape)
            if (symbol := dims.symbol_name(dim))
        ]
        words = {places[name]: address(array) for name, array in self._standing.items() if name in places}
        words |= {slot: self._standing[name].shape[axis] for slot, name, axis in axes if name in standing}
        self._slots, self._words = np.array(list(words), np.intp), np.array(list(words.values()), np.int64)
        self._axes = [x for x in axes if x[1] in varying]
        self._static = [(x, axis, n) for x, shape in varying.items() for axis, n in enumerate(shape) if type(n) is int]
        self._places = [(name, slot) for name, slot in places.items() if name in varying]
        (self._output,) = plan.outputs.values()

    @staticmethod
    def suits(program: Program) -> bool:
        """Whether a program is native, leaves nothing behind, and has one output, which is fresh."""
        plan = program.plan
        is_plain = not plan.state and not plan.streams and all(step.native for step in plan.steps)
        return is_plain and len(plan.outputs) == 1 and [*plan.outputs.values()] == [x.tensor for x in plan.all_results]

    def __call__(self, arrays: Mapping[str, Array]) -> Array | None:
        """The output, or None if the call must go the long way, which also explains sizes that do not fit.

        The arrays must fit the other inputs in dtype and rank, and be C-contiguous and aligned.
        """
        program = self._program
        for name, axis, size in self._static:
            if arrays[name].shape[axis] != size:
                return None
        try:
            frame = program.idle.pop()
        except IndexError:
            return None
        try:
            frame.shapes, words, tensors = None, frame.words, dict[int, Array]()
            np.frombuffer(memoryview(words), np.int64)[self._slots] = self._words
            for slot, name, axis in self._axes:
                words[slot] = arrays[name].shape[axis]
            program.work_out_sizes(frame, may_split=False)
            for name, slot in self._places:
                words[slot] = address(arrays[name])
            program.execute(frame, tensors)
            return tensors[self._output]
        except (GuardError, *blame.SIZE_ERRORS):
            return None
        finally:
            program.release(frame)
