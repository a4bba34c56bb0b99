"""Host steps, which run by their operators' NumPy meaning while the native program waits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lissom import ops
from lissom.codegen.llvm import Library
from lissom.errors import InputError
from lissom.graph.interpreter import run_op
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.dtypes import STRING, U8, Array, DType
from lissom.ir.guards import OpError
from lissom.ops.maps import LabelRows
from lissom.runtime import memory, zip_map
from lissom.runtime.plan import HostCall, Operand, Plan
from lissom.runtime.workspaces import Bound, Frame

# Gives an operand, from a call's tensors.
Reader: TypeAlias = Callable[[dict[int, Array]], Array]


class HostStep:
    def __init__(self, plan: Plan, call: HostCall, label: str, library: Library) -> None:
        self._plan, self._call, self._label, self._has_symbols = plan, call, label, bool(call.op.symbols)
        kinds = [*(x.type for x in call.operands), *call.results.values()]
        # These do no arithmetic, and keep no operand that is numbers. In a pipeline they run for every single row.
        self._is_light = isinstance(call.op, ops.Movement | ops.Gather | ops.Find | LabelRows) and any(
            x.dtype.hasobject for x in kinds
        )
        self._labeller = None
        if isinstance(call.op, LabelRows) and call.function and zip_map.Labeller.is_possible():
            self._labeller = zip_map.Labeller(call.op.labels, library.address(call.function))

    def bind(self, frame: Frame) -> Bound:
        """The step for the frame's present sizes and arena.

        It adds its results to a call's tensors, and tells the frame their addresses and the sizes that they define.
        """
        sizes = frame.symbols()
        readers = [_reader(x, frame.arena, sizes) for x in self._call.operands]
        if self._labeller:
            return self._labelling(self._labeller, *readers)
        return self._light(readers, sizes, frame) if self._is_light else partial(self._run, readers, sizes, frame.words)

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

    def _light(self, readers: list[Reader], sizes: dict[str, int], frame: Frame) -> Bound:
        ((tensor, kind),) = self._call.results.items()
        evaluate = (self._call.op.bound(sizes) if self._has_symbols else self._call.op).evaluate
        dtype, shape = kind.dtype, _static(kind.shape, sizes)
        label, words, slot = self._label, frame.words, self._plan.tensor_slots.get(tensor)

        def run(tensors: dict[int, Array]) -> None:
            try:
                result = evaluate(*[read(tensors) for read in readers])
            except OpError as error:
                raise InputError(f"{label}: {error}") from None
            if type(result) is not np.ndarray or result.dtype != dtype or result.shape != shape:
                raise AssertionError(f"{label}: the result is no {kind}")
            if not dtype.hasobject:
                result = memory.plain(result)
            tensors[tensor] = result
            if slot is not None:
                words[slot] = memory.address(result)

        return run

    def _labelling(self, labeller: zip_map.Labeller, read: Reader) -> Bound:
        (tensor,), (scores,) = self._call.results, self._call.operands
        in_arena = labeller.bind(read({})) if scores.tensor is None else None

        def run(tensors: dict[int, Array]) -> None:
            tensors[tensor] = box = np.empty((), STRING)
            box[()] = (in_arena or labeller.bind(read(tensors)))()

        return run


def _reader(operand: Operand, arena: Array, sizes: dict[str, int]) -> Reader:
    dtype, tensor = operand.type.dtype, operand.tensor
    if dtype.hasobject:
        return operator.itemgetter(tensor)
    start, *shape = _static((operand.offset, *operand.type.shape), sizes)
    if tensor is None:
        view = _part(arena, start, tuple(shape), dtype)
        return lambda _: view
    return lambda tensors: _part(tensors[tensor], start, tuple(shape), dtype)


def _part(owner: Array, start: int, shape: tuple[int, ...], dtype: DType) -> Array:
    if not start and owner.shape == shape and owner.dtype == dtype:
        return owner
    return owner.reshape(-1).view(U8)[start : start + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)


def _static(shape: Shape, sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple(dim if type(dim) is int else dims.static(dims.substitute(dim, sizes)) for dim in shape)
