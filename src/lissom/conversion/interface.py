"""Choosing whether a quantised model's inputs and outputs are real numbers or the integers that stand for them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lissom import ops
from lissom.errors import InputError
from lissom.graph import Graph, Node, Value, quantization
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, I8, U8, Array, DType
from lissom.ir.types import TensorType
from lissom.ops.quantize import integer_range

IO_TYPES = ("float32", "int8", "uint8")
# These pass numbers on unchanged.
_CARRIERS = (ops.Reshape, ops.Transpose, ops.Slice, ops.Expand, ops.Concat)


@dataclass(frozen=True)
class Encoding:
    """How a tensor holds real numbers: as integers on a grid, or as floats that lie on it."""

    dtype: DType
    scale: float
    zero: int

    def real(self, array: Array) -> Array:
        return array if dtypes.is_float(self.dtype) else (array.astype(F32) - self.zero) * np.float32(self.scale)

    def stored(self, real: Array) -> Array:
        if dtypes.is_float(self.dtype):
            return real.astype(self.dtype)
        steps = np.rint(real.astype(F32) / np.float32(self.scale)) + self.zero
        return np.asarray(np.clip(steps, *integer_range(self.dtype))).astype(self.dtype)


@dataclass(frozen=True)
class Recoding:
    old: Encoding
    new: Encoding


def retype_interface(graph: Graph, io: str) -> tuple[dict[str, Recoding], dict[str, Recoding]]:
    """Give the quantised inputs and outputs this type, and say how each that changed did."""
    dtype = np.dtype(io)
    inputs, outputs = (
        {name: x for name, x in side.items() if name not in graph.state and x.dtype != dtype}
        for side in (graph.inputs, graph.outputs)
    )
    grids = {x: grid_after(x) for x in inputs.values()} | {x: grid_before(x) for x in outputs.values()}
    # Integers that stand for themselves, such as token ids, stay.
    lacking = [
        repr(name)
        for name, x in (*inputs.items(), *outputs.items())
        if dtype != F32 and (dtypes.is_float(x.dtype) if (grid := grids[x]) is None else grid.dtype not in (I8, U8))
    ]
    if lacking:
        raise InputError(f"cannot make {', '.join(lacking)} {io}: the model has no 8-bit scale and zero point there")

    def recoding(x: Value) -> Recoding:
        grid = grids[x] or Encoding(x.dtype, 1, 0)
        shift = 0 if dtype == F32 else integer_range(dtype)[0] - integer_range(grid.dtype)[0]
        return Recoding(Encoding(x.dtype, grid.scale, grid.zero), Encoding(dtype, grid.scale, grid.zero + shift))

    entering, leaving = (
        {name: recoding(x) for name, x in side.items() if grids[x] or dtypes.is_float(x.dtype)}
        for side in (inputs, outputs)
    )
    for name, change in leaving.items():
        graph.output(name, _recoded(graph.outputs[name], change.old, change.new))
    for name, change in entering.items():
        _retype_input(graph, name, change)
    graph.rewrite(_without_round_trip)
    return entering, leaving


def grid_after(x: Value) -> Encoding | None:
    """The one grid on which all the users of an input take it to lie."""
    kind = ops.Quantize if dtypes.is_float(x.dtype) else ops.Dequantize

    def users(value: Value) -> Iterator[Node]:
        for user in filter(None, value.uses):
            is_carrier = isinstance(user.op, _CARRIERS) or (isinstance(user.op, ops.Pad) and kind is ops.Dequantize)
            yield from users(user.output) if is_carrier else [user]

    grids = {_grid(user) if isinstance(user.op, kind) else None for user in users(x)}
    return grids.pop() if len(grids) == 1 else None


def grid_before(x: Value) -> Encoding | None:
    """The one grid on which an output lies."""
    kind = ops.Dequantize if dtypes.is_float(x.dtype) else ops.Quantize

    def sources(value: Value) -> Iterator[Encoding | None]:
        op = value.op
        is_moved = isinstance(op, ops.Gather | ops.Pad) or getattr(op, "kind", None) in ("max", "min", "nearest")
        if isinstance(op, _CARRIERS):
            yield from (grid for operand in value.operands for grid in sources(operand))
        elif kind is ops.Quantize and is_moved and not isinstance(op, ops.ArgReduce):
            yield from sources(value.operands[0])
        elif value.producer:
            yield _grid(value.producer) if isinstance(op, kind) else None
        elif value.constant is None:
            yield grid_after(value)

    grids = set(sources(x))
    return grids.pop() if len(grids) == 1 else None


def _grid(node: Node) -> Encoding | None:
    _, scale, zero = node.inputs
    if scale.scalar is None or zero.scalar is None or not dtypes.is_float(scale.dtype) or zero.dtype.kind not in "iu":
        return None
    return Encoding(zero.dtype, scale.scalar, int(zero.scalar))


def _recoded(x: Value, old: Encoding, new: Encoding) -> Value:
    constant = x.graph.constant
    if not dtypes.is_float(old.dtype):
        x = quantization.dequantize(x, constant(old.scale, F32), constant(old.zero, old.dtype))
    if dtypes.is_float(new.dtype):
        return x.cast(new.dtype)
    return quantization.quantize(x.cast(F32), constant(new.scale, F32), constant(new.zero, new.dtype), "half_even")


def _retype_input(graph: Graph, name: str, change: Recoding) -> None:
    old, later = graph.inputs[name], graph.nodes
    graph.signature[name] = TensorType(change.new.dtype, graph.signature[name].shape)
    graph.inputs[name] = Value(graph, TensorType(change.new.dtype, old.shape), name=name)
    graph.nodes, old.name = [], ""
    graph._replace(old, _recoded(graph.inputs[name], change.new, change.old))
    graph.nodes += later


def _without_round_trip(node: Node) -> Value | None:
    """Quantising what was just dequantised, on the same grid, gives the integers back."""
    source = node.inputs[0].producer if isinstance(node.op, ops.Quantize) else None
    if source and isinstance(source.op, ops.Dequantize) and _grid(node) and _grid(node) == _grid(source):
        return source.inputs[0]
    return None
