"""The weights of a dense layer that have a scale for each block along the depth."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from lissom import ops
from lissom.formats.storage import ALLOWS_ROUNDING
from lissom.formats.tflite.write.draft import BlockScales, DraftTensor, Grid
from lissom.formats.tflite.write.emitter import TfliteEmitter
from lissom.graph import Value
from lissom.graph.weights import BF16
from lissom.ir.dtypes import F16, F32, I8, I16, I32, U8, Array
from lissom.ir.types import TensorType

# XNNPACK's blocks are multiples of this.
LEAST_BLOCK = 32


@dataclass(frozen=True)
class BlockMatrix:
    # [columns, blocks, size] of int8, filled up with zeros, and [columns, blocks] of positive float32.
    steps: Array
    scales: Array
    allows_rounding: bool

    @classmethod
    def of(cls, x: Value) -> BlockMatrix | None:
        """The matrix that a Dequantize makes, if it has such blocks and only products read it."""
        op = x.op
        if not isinstance(op, ops.Dequantize) or not op.blocks or (op.blocks.axis, x.rank, x.dtype) != (0, 2, F32):
            return None
        if not all(user and isinstance(user.op, ops.MatMul) and user.inputs[0] is not x for user in x.uses):
            return None
        stored, scale, zero = (operand.constant for operand in x.operands)
        if stored is None or scale is None or zero is None or stored.dtype not in (I8, U8) or not stored.size:
            return None
        if op.blocks.size > len(stored) or not np.isfinite(scale).all():
            return None
        # A scale must be positive, so its sign goes to the integers.
        steps = (stored.astype(I16) - op.spread(zero, stored)) * op.spread(np.sign(scale).astype(I16), stored)
        if max(steps.max(), -steps.min()) > np.iinfo(I8).max:
            return None
        filled = np.pad(steps.astype(I8).T, ((0, 0), (0, -len(steps) % op.blocks.size)))
        blocks = filled.reshape(len(filled), -1, op.blocks.size)
        scales = np.broadcast_to(np.where(scale == 0, 1, np.abs(scale)).T, blocks.shape[:2])
        return cls(blocks, scales, op.allows_rounding)

    def written(self, e: TfliteEmitter) -> DraftTensor:
        """The weights for FULLY_CONNECTED: blockwise int4, or else int8 in which each block is a channel."""
        columns, blocks, size = self.steps.shape
        if self._suits_litert():
            nibbles = self.steps.reshape(-1, 2).view(U8) & 15
            scales = DraftTensor(F16, self.scales.shape, self.scales.astype(F16), name=ALLOWS_ROUNDING)
            packed, int4 = nibbles[:, 0] | nibbles[:, 1] << 4, np.dtype(ml_dtypes.int4)
            return DraftTensor(int4, (columns, blocks * size), packed, blocks=BlockScales(scales, size))
        grid = Grid(I8, tuple(self.scales.ravel().tolist()), (0,) * self.scales.size)
        stored = DraftTensor.of(self.steps.reshape(-1, size), grid=grid)
        real = e.emit("DEQUANTIZE", stored, like=TensorType(F32, stored.shape))
        return e.reshape(real, (columns, blocks * size))

    def _suits_litert(self) -> bool:
        """Whether LiteRT's blockwise kernel will do. It rounds the input to 8 bits, and the scales to bfloat16."""
        with np.errstate(over="ignore"):
            are_exact = all(np.array_equal(self.scales.astype(half).astype(F32), self.scales) for half in (F16, BF16))
        is_int4 = self.steps.min() >= -8 and self.steps.max() <= 7
        return bool(self.allows_rounding and are_exact and is_int4 and self.steps.shape[2] % LEAST_BLOCK == 0)


def filled_up(e: TfliteEmitter, x: Value, depth: int) -> DraftTensor:
    """A layer's input, with zeros for the rest of its weights' last block."""
    if not (missing := depth - e.static(x.shape[-1], "a number of channels")):
        return e[x]
    widths = DraftTensor.of([(0, 0)] * (x.rank - 1) + [(0, missing)], I32)
    return e.emit("PAD", x, widths, like=x.type.with_shape((*x.shape[:-1], depth)))
