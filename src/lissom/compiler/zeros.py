"""Counting the weights that a layer multiplies by, and the zeros among them."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.compiler.row_fusion import head_of
from lissom.graph import Node
from lissom.ir.slabs import count_zeros
from lissom.ops.fused import WideningMatMul
from lissom.ops.integer import DequantizingMatMul


def count_weights(node: Node) -> tuple[int, int]:
    """The number of a node's weights, and of the zeros among them. Biases, scales and tables do not count."""
    op, constants = head_of(node), [x.constant for x in node.inputs]
    match op:
        case DequantizingMatMul() if (stored := constants[1]) is not None and (zero := constants[3]) is not None:
            blocks = (stored[start : start + op.block] for start in range(0, len(stored), op.block))
            return stored.size, sum(int(np.count_nonzero(a == b)) for a, b in zip(blocks, zero, strict=False))
        case ops.SparseMatMul() if (values := constants[3]) is not None:
            return op.depth * op.columns, op.depth * op.columns - int(np.count_nonzero(values))
        case ops.MatMul():
            factors = constants[:2]
        case ops.Conv() | ops.ConvTranspose() | ops.DeformConv() | ops.Recurrent() | WideningMatMul():
            factors = constants[1:2]
        case _:
            factors = []
    arrays = [array for array in factors if array is not None]
    return sum(array.size for array in arrays), sum(map(count_zeros, arrays))
