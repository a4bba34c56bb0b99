"""Choosing whether a quantised model's inputs and outputs are real numbers or the integers that stand for them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from lissom import ops
from lissom.errors import InputError
from lissom.graph import Graph, Node, Value
from lissom.graph.grids import Encoding, grid_after, grid_at, grid_before
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, I8, U8
from lissom.ir.types import TensorType
from lissom.lowerings import quantization
from lissom.ops.quantize import integer_range

IO_TYPES = ("float32", "int8", "uint8")


@dataclass(frozen=True)
class Recoding:
    old: Encoding
    new: Encoding


def retype_interface(graph: Graph, io: str) -> tuple[dict[str, Recoding], dict[str, Recoding]]:
    """Give the quantised inputs and outputs this type, and return how each one changed."""
    dtype = np.dtype(io)
    inputs, outputs = (
        {name: x for name, x in side.items() if name not in {*graph.state, *graph.defaults} and x.dtype != dtype}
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


def _recoded(x: Value, old: Encoding, new: Encoding) -> Value:
    constant = x.graph.constant
    if not dtypes.is_float(old.dtype):
        x = quantization.dequantize(x, constant(old.scale, F32), constant(old.zero, old.dtype))
    if dtypes.is_float(new.dtype):
        return x.cast(new.dtype)
    return quantization.quantize(x.cast(F32), constant(new.scale, F32), constant(new.zero, new.dtype), "half_even")


def _retype_input(graph: Graph, name: str, change: Recoding) -> None:
    back = partial(_recoded, old=change.new, new=change.old)
    graph.adapt_input(name, lambda old: TensorType(change.new.dtype, old.shape), back)


def _without_round_trip(node: Node) -> Value | None:
    """Drop a Dequantize and Quantize with the same scale and zero point, which give the integers back."""
    source = node.inputs[0].producer if isinstance(node.op, ops.Quantize) else None
    if source and isinstance(source.op, ops.Dequantize) and grid_at(node) and grid_at(node) == grid_at(source):
        return source.inputs[0]
    return None
