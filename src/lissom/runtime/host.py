"""Steps that have no kernel, run by their operator's NumPy meaning."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias, cast

import numpy as np

from lissom import ops
from lissom.codegen.llvm import Library
from lissom.graph.interpreter import run_op
from lissom.ir import dims
from lissom.ir.dtypes import I64, STRING, U8, Array
from lissom.ir.guards import OpError
from lissom.ops.containers import MakeSequence
from lissom.ops.maps import LabelRows, ValuesAt
from lissom.ops.text import CountGrams, MurmurHash
from lissom.runtime import cpython
from lissom.runtime.memory import address, plain
from lissom.runtime.plan import HostCall, Operand, Plan
from lissom.runtime.workspaces import Frame, shape_reader

# Gives an operand, from a call's frame and tensors.
Reader: TypeAlias = Callable[[Frame, dict[int, Array]], Array]


class HostStep:
    def __init__(self, plan: Plan, call: HostCall, label: str) -> None:
        self._plan, self._call, self._label = plan, call, label
        self._readers = list(map(_reader, call.operands))
        # The first result, and the slot for its address if kernels read it.
        self._tensor = next(iter(call.results), -1)
        self._slot = plan.tensor_slots.get(self._tensor)

    def run(self, frame: Frame, tensors: dict[int, Array]) -> None:
        """Add the results to a call's tensors, and tell the frame their addresses and the sizes that they define."""
        plan, call, words, defined = self._plan, self._call, frame.words, dims.symbols(self._call.op.defines)
        # A result may be a view of its operand, whose memory kernels use again.
        operands = [
            read(frame, tensors) if x.dtype.hasobject or x.tensor in plan.constants else read(frame, tensors).copy()
            for x, read in zip(call.operands, self._readers, strict=True)
        ]
        sizes = {name: words[slot] for name, slot in plan.symbol_slots.items() if name not in defined}
        results = run_op(call.op, self._label, operands, list(call.results.values()), sizes)
        for tensor, result in zip(call.results, results, strict=True):
            tensors[tensor] = plain(result)
            if (slot := plan.tensor_slots.get(tensor)) is not None:
                words[slot] = address(tensors[tensor])
        for name in defined:
            words[plan.symbol_slots[name]] = sizes[name]


class _Shortcut(HostStep):
    """A step whose one result is a function of its last operand. If that fails, the full step names the node."""

    def __init__(self, plan: Plan, call: HostCall, label: str, function: Callable[[Array], Array]) -> None:
        super().__init__(plan, call, label)
        self._function, self._read = function, self._readers[-1]

    def run(self, frame: Frame, tensors: dict[int, Array]) -> None:
        try:
            tensors[self._tensor] = result = self._function(self._read(frame, tensors))
        except (IndexError, OpError):
            super().run(frame, tensors)
        else:
            if self._slot is not None:
                frame.words[self._slot] = address(result)


class _FindStrings(HostStep):
    def __init__(self, plan: Plan, call: HostCall, label: str, op: ops.Find, entry: int) -> None:
        super().__init__(plan, call, label)
        self._find, self._is_strict, self._read = cpython.Finder(op, entry).find, bool(op.complaint), self._readers[0]

    def run(self, frame: Frame, tensors: dict[int, Array]) -> None:
        strings = self._read(frame, tensors)
        if (places := frame.kept.get(self)) is None:
            places = frame.kept[self] = np.empty(strings.shape, I64)
        tensors[self._tensor], start = places, address(places)
        if self._slot is not None:
            frame.words[self._slot] = start
        if self._find(strings, start) and self._is_strict:
            super().run(frame, tensors)


class _MakeSequence(HostStep):
    """It copies its operands by itself."""

    def run(self, frame: Frame, tensors: dict[int, Array]) -> None:
        op = cast(MakeSequence, self._call.op)
        tensors[self._tensor] = op.evaluate(*[read(frame, tensors) for read in self._readers])


def host_step(plan: Plan, call: HostCall, label: str, library: Library) -> HostStep:
    """The step for a call. Those at a classical pipeline's edges have short ways."""
    entry = library.address(call.function) if call.function and cpython.is_reachable() else 0
    match call.op, call.operands:
        case ops.Find() as find, _ if entry:
            return _FindStrings(plan, call, label, find, entry)
        case LabelRows() as label_rows, _ if entry:
            return _Shortcut(plan, call, label, cpython.Labeller(label_rows, entry).label)
        case CountGrams() as count_grams, _ if entry:
            return _Shortcut(plan, call, label, cpython.Counter(count_grams, entry).count)
        case MurmurHash() as murmur, _ if entry:
            return _Shortcut(plan, call, label, cpython.Hasher(murmur, entry).hash)
        case ValuesAt() as op, _:
            return _Shortcut(plan, call, label, op.evaluate)
        case ops.Gather(), (Operand(tensor=int(tensor)) as data, indices) if data.dtype == STRING:
            table = plan.constants.get(tensor)
            if isinstance(table, np.ndarray) and table.ndim == 1 and indices.shape_slots and indices.dtype == I64:
                return _Shortcut(plan, call, label, table.__getitem__)
        case MakeSequence(), _:
            return _MakeSequence(plan, call, label)
    return HostStep(plan, call, label)


def _reader(operand: Operand) -> Reader:
    dtype, tensor, offset_slot, key = operand.dtype, operand.tensor, operand.offset_slot, object()
    shape_in = shape_reader(operand.shape_slots)

    def in_arena(frame: Frame, _: object) -> Array:
        if (view := frame.kept.get(key)) is None:
            shape = shape_in(words := frame.words)
            # An empty view may start anywhere, even beyond the arena.
            view = frame.kept[key] = np.ndarray(shape, dtype, frame.arena, 0 if 0 in shape else words[offset_slot])
        return view

    if tensor is None:
        return in_arena

    def in_tensor(frame: Frame, tensors: dict[int, Array]) -> Array:
        owner, start, shape = tensors[tensor], frame.words[offset_slot], shape_in(frame.words)
        if not start and owner.shape == shape and owner.dtype == dtype:
            return owner
        return owner.reshape(-1).view(U8)[start : start + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)

    return (lambda _, tensors: tensors[tensor]) if dtype.hasobject else in_tensor
