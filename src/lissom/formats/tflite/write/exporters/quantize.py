"""Quantize and Dequantize. TFLite keeps scales and zero points with the tensor, so they must be constants."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.formats.tflite.write.blocks import BlockMatrix
from lissom.formats.tflite.write.draft import DraftTensor, Grid
from lissom.formats.tflite.write.emitter import TfliteEmitter, exporter
from lissom.graph import Value
from lissom.ir.dtypes import F32, I8, I16, U8
from lissom.ir.types import Perm, permute
from lissom.ops.quantize import Affine


def grid_of(result: Value) -> Grid | None:
    """The grid that a value's Quantize or Dequantize works with, if it has one that TFLite can hold."""
    if not isinstance(result.op, Affine) or result.op.blocks:
        return None
    x, scale, zero = result.operands
    if scale.constant is None or zero.constant is None or scale.dtype != F32:
        return None
    scales, zeros = np.broadcast_arrays(scale.constant, zero.constant)
    axes = [axis for axis, length in enumerate(scales.shape) if length != 1]
    if len(axes) > (x.constant is not None) or not (scales >= 0).all() or not scales.any():
        return None
    if zero.dtype not in (I8, U8) and (zero.dtype != I16 or zeros.any() or axes):
        return None
    return Grid(zero.dtype, tuple(scales.ravel().tolist()), tuple(zeros.ravel().tolist()), *axes)


def is_weights(x: Value) -> bool:
    return x.constant is not None or (isinstance(x.op, ops.Dequantize) and x.operands[0].constant is not None)


def transposed(e: TfliteEmitter, x: Value, perm: Perm) -> DraftTensor:
    """Transpose weights as they are stored, before their DEQUANTIZE."""
    like = x.type.with_shape(permute(x.shape, perm))
    if x.constant is not None:
        return DraftTensor.of(x.constant.transpose(perm))
    if is_weights(x) and (grid := grid_of(x)) and (stored := x.operands[0].constant) is not None:
        grid = grid if grid.is_uniform else Grid(grid.dtype, grid.scales, grid.zeros, perm.index(grid.axis))
        return e.emit("DEQUANTIZE", DraftTensor.of(stored.transpose(perm), grid=grid), like=like)
    return e.emit("TRANSPOSE", x, e.sizes(perm), like=like)


@exporter(ops.Quantize)
def quantize(e: TfliteEmitter, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> DraftTensor:
    stored = e.emit("QUANTIZE", x)
    stored.grid = _required_grid(e)
    return stored


@exporter(ops.Dequantize)
def dequantize(e: TfliteEmitter, op: ops.Dequantize, x: Value, scale: Value, zero: Value) -> DraftTensor:
    if matrix := BlockMatrix.of(e.node.output):
        return matrix.written(e)
    grid, stored = _required_grid(e), e[x]
    if stored.data is not None:
        stored = DraftTensor(x.dtype, x.shape, stored.data, grid, x.name)
    elif stored.grid is None and x.producer is None:
        stored.grid = grid
    elif stored.grid != grid:
        # A tensor has one grid, so the same integers on another are a tensor of their own.
        stored = e.emit("CAST", stored, like=x.type)
        stored.grid = grid
    return e.emit("DEQUANTIZE", stored)


def _required_grid(e: TfliteEmitter) -> Grid:
    return grid_of(e.node.output) or e.refuse(f"{e.node.op.name} from {e.node.inputs[0].dtype} to {e.result.dtype}")
