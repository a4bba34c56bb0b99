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
from lissom.ir.dims import Shape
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
# Gives a step's one result from its last operand. An `IndexError` or `OpError` leaves it to the usual way to explain.
Shortcut: TypeAlias = Callable[[Array], Array]


class HostStep:
    def __init__(self, plan: Plan, call: HostCall, label: str, library: Library) -> None:
        self._plan, self._call, self._label = plan, call, label
        self._shortcut_for = _shortcuts(plan, call, library)

    def bind(self, frame: Frame) -> Bound:
        """The step for the frame's present sizes and arena.

        It adds its results to a call's tensors, and tells the frame their addresses and the sizes that they define.
        """
        sizes, words = frame.symbols(), frame.words
        readers = [_reader(x, frame.arena, sizes) for x in self._call.operands]
        if isinstance(self._call.op, MakeSequence):
            return partial(_make_sequence, self._call.op, readers, next(iter(self._call.results)))
        in_full = partial(self._run, readers, sizes, words)
        if not self._shortcut_for:
            return in_full
        shortcut = self._shortcut_for(_static(self._call.operands[-1].type.shape, sizes))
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

    def _run(self, readers: list[Reader], sizes: dict[str, int], words: Any, tensors: dict[int, Array]) -> None:
        plan, call, defined = self._plan, self._call, dims.symbols(self._call.op.defines)
        # A result may be a view of its operand, whose memory kernels use again.
        operands = [
            read(tensors) if x.type.dtype.hasobject or x.tensor in plan.constants else read(tensors).copy()
            for x, read in zip(call.operands, readers, strict=True)
        ]
        sizes = {name: size for name, size in sizes.items() if name not in defined}
        results = run_op(call.op, self._label, operands, list(call.results.values()), sizes)
        for tensor, result in zip(call.results, results, strict=True):
            tensors[tensor] = memory.plain(result)
            if (slot := plan.tensor_slots.get(tensor)) is not None:
                words[slot] = memory.address(tensors[tensor])
        for name in defined:
            words[plan.symbol_slots[name]] = sizes[name]


def _shortcuts(plan: Plan, call: HostCall, library: Library) -> Callable[[tuple[int, ...]], Shortcut] | None:
    """A faster way, by the operand's shape, for the steps at a classical pipeline's edges. They often get one row."""
    entry = library.address(call.function) if call.function and cpython.is_reachable() else 0
    match call.op, call.operands:
        case ops.Find() as find, _ if entry:
            return cpython.Finder(find, entry).bind
        case LabelRows() as label_rows, _ if entry:
            return cpython.Labeller(label_rows, entry).bind
        case ValuesAt() | CountGrams() | MurmurHash() as op, _:
            return lambda _: op.evaluate
        case ops.Gather(), (Operand(tensor=int(tensor)) as data, indices) if data.type.dtype == STRING:
            table = plan.constants.get(tensor)
            if isinstance(table, np.ndarray) and table.ndim == 1 and indices.type.rank and indices.type.dtype == I64:
                return lambda _: table.take
    return None


def _make_sequence(op: MakeSequence, readers: list[Reader], tensor: int, tensors: dict[int, Array]) -> None:
    tensors[tensor] = op.evaluate(*[read(tensors) for read in readers])


def _reader(operand: Operand, arena: Array, sizes: dict[str, int]) -> Reader:
    dtype, tensor = operand.type.dtype, operand.tensor
    if dtype.hasobject:
        return operator.itemgetter(tensor)
    (start,), shape = _static((operand.offset,), sizes), _static(operand.type.shape, sizes)
    if tensor is None:
        view = _part(arena, start, shape, dtype)
        return lambda _: view
    return lambda tensors: _part(tensors[tensor], start, shape, dtype)


def _part(owner: Array, start: int, shape: tuple[int, ...], dtype: DType) -> Array:
    if not start and owner.shape == shape and owner.dtype == dtype:
        return owner
    return owner.reshape(-1).view(U8)[start : start + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)


def _static(shape: Shape, sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple(dim if type(dim) is int else dims.static(dims.substitute(dim, sizes)) for dim in shape)
