"""Steps that have no kernel, run by their operator's NumPy meaning."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lissom import ops
from lissom.codegen.llvm import Library
from lissom.graph.interpreter import run_op
from lissom.ir import dims
from lissom.ir.dtypes import I64, STRING, U8, Array, DType
from lissom.ir.guards import OpError
from lissom.ops.containers import MakeSequence
from lissom.ops.maps import LabelRows, ValuesAt
from lissom.ops.text import CountGrams, MurmurHash
from lissom.runtime import cpython, memory
from lissom.runtime.plan import HostCall, Operand, Plan
from lissom.runtime.workspaces import Bound, Frame

# Gives an operand, from a call's tensors.
Reader: TypeAlias = Callable[[dict[int, Array]], Array]
# Gives a step's one result from its last operand. If it fails, the step runs in full, which names the node at fault.
Shortcut: TypeAlias = Callable[[Array], Array]


class HostStep:
    def __init__(self, plan: Plan, call: HostCall, label: str, library: Library) -> None:
        self._plan, self._call, self._label = plan, call, label
        self._shortcut_for = _shortcuts(plan, call, library)

    def bind(self, frame: Frame) -> Bound:
        """The step for the frame's present sizes and arena.

        It adds its results to a call's tensors, and tells the frame their addresses and the sizes that they define.
        """
        words, readers = frame.words, [_reader(x, frame) for x in self._call.operands]
        if isinstance(self._call.op, MakeSequence):
            return partial(_make_sequence, self._call.op, readers, next(iter(self._call.results)))
        in_full = partial(self._run, readers, words)
        if not self._shortcut_for:
            return in_full
        shortcut = self._shortcut_for(_shape(self._call.operands[-1], words))
        (tensor,), read = self._call.results, readers[-1]
        slot = self._plan.tensor_slots.get(tensor)

        def run(tensors: dict[int, Array]) -> None:
            try:
                tensors[tensor] = result = shortcut(read(tensors))
            except (IndexError, OpError):
                in_full(tensors)
            else:
                if slot is not None:
                    words[slot] = memory.address(result)

        return run

    def _run(self, readers: list[Reader], words: Any, tensors: dict[int, Array]) -> None:
        plan, call, defined = self._plan, self._call, dims.symbols(self._call.op.defines)
        # A result may be a view of its operand, whose memory kernels use again.
        operands = [
            read(tensors) if x.dtype.hasobject or x.tensor in plan.constants else read(tensors).copy()
            for x, read in zip(call.operands, readers, strict=True)
        ]
        sizes = {name: words[slot] for name, slot in plan.symbol_slots.items() if name not in defined}
        results = run_op(call.op, self._label, operands, list(call.results.values()), sizes)
        for tensor, result in zip(call.results, results, strict=True):
            tensors[tensor] = memory.plain(result)
            if (slot := plan.tensor_slots.get(tensor)) is not None:
                words[slot] = memory.address(tensors[tensor])
        for name in defined:
            words[plan.symbol_slots[name]] = sizes[name]


def _shortcuts(plan: Plan, call: HostCall, library: Library) -> Callable[[tuple[int, ...]], Shortcut] | None:
    """What makes a step's shortcut for an operand's shape. The steps at a classical pipeline's edges have them."""
    entry = library.address(call.function) if call.function and cpython.is_reachable() else 0
    match call.op, call.operands:
        case ops.Find() as find, _ if entry:
            return cpython.Finder(find, entry).bind
        case CountGrams() as count_grams, _ if entry:
            return cpython.Counter(count_grams, entry).bind
        case LabelRows() as label_rows, _ if entry:
            return cpython.Labeller(label_rows, entry).bind
        case ValuesAt() | MurmurHash() as op, _:
            return lambda _: op.evaluate
        case ops.Gather(), (Operand(tensor=int(tensor)) as data, indices) if data.dtype == STRING:
            table = plan.constants.get(tensor)
            if isinstance(table, np.ndarray) and table.ndim == 1 and indices.shape and indices.dtype == I64:
                return lambda _: table.take
    return None


def _make_sequence(op: MakeSequence, readers: list[Reader], tensor: int, tensors: dict[int, Array]) -> None:
    tensors[tensor] = op.evaluate(*[read(tensors) for read in readers])


def _reader(operand: Operand, frame: Frame) -> Reader:
    dtype, tensor = operand.dtype, operand.tensor
    if dtype.hasobject:
        return operator.itemgetter(tensor)
    start, shape = frame.words[operand.offset[0]] + operand.offset[1], _shape(operand, frame.words)
    if tensor is None:
        view = _part(frame.arena, start, shape, dtype)
        return lambda _: view
    return lambda tensors: _part(tensors[tensor], start, shape, dtype)


def _part(owner: Array, start: int, shape: tuple[int, ...], dtype: DType) -> Array:
    if not start and owner.shape == shape and owner.dtype == dtype:
        return owner
    return owner.reshape(-1).view(U8)[start : start + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)


def _shape(operand: Operand, words: Any) -> tuple[int, ...]:
    return tuple([words[slot] + number for slot, number in operand.shape])
