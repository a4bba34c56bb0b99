"""Products of dequantised operands as exact sums of the stored integers, which are scaled afterwards."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lissom import ops
from lissom.graph import Graph, Node, Value, folding
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, F64, I8, I16, I32, I64, U8, Array, DType
from lissom.ir.padding import Padding, PaddingMode, no_widths
from lissom.ops.integer import (
    WHOLE_FLOATS,
    DequantizingMatMul,
    IntegerConv,
    IntegerMatMul,
    RoundBlocks,
    RoundedMatMul,
    largest_sum,
)
from lissom.passes.fold_padding import absorbable, with_pads
from lissom.passes.quantized.activation_signs import store_as
from lissom.passes.tidy import tidy

# Smaller weights of a product with float inputs stay in the cache even as floats.
PACKED_WEIGHTS = 1 << 18
# The sparse kernel takes weights with more zeros than this.
MOST_ZEROS = 0.5
# The blocks that MatMulNBits allows. The sums of longer ones could pass what float32 holds exactly.
ROUNDED_BLOCKS = (16, 32, 64, 128, 256)


def form_integer_products(graph: Graph, byte_type: DType, exact: bool) -> None:
    if not any(isinstance(node.op, ops.Dequantize) for node in graph.nodes):
        return
    graph.rewrite(_dequantize_late)
    products = (node for node in graph.nodes if _is_product(node) and not _is_depthwise(node))
    store_as(graph, byte_type, [x.stored for node in products if (x := _quantized(node.inputs[0]))])
    graph.rewrite(_product)
    # Products that share an input share its rounding.
    rounded = None if exact else cache(lambda x, op: graph.add(op, x.cast(F32)))
    graph.rewrite(lambda node: _with_packed_weights(node, rounded), {ops.MatMul})
    # Float kernels pack their weights at load.
    graph.rewrite(_folded)
    tidy(graph)


@dataclass(frozen=True)
class _Quantized:
    stored: Value
    scale: Value
    zero: Value

    def varies_along(self, axes: list[int]) -> bool:
        return any(self.scale.shape[axis] != 1 for axis in axes)

    def centred(self, dtype: DType) -> Value:
        graph = self.stored.graph
        return graph.add(
            ops.Dequantize(), self.stored, graph.constant(np.ones([1] * self.stored.rank), dtype), self.zero
        )


def _quantized(value: Value) -> _Quantized | None:
    if value.op != ops.Dequantize() or value.dtype not in (F32, I32):
        return None
    stored = value.operands[0]
    return _Quantized(*value.operands) if dtypes.is_integer(stored.dtype) and stored.dtype.itemsize <= 2 else None


def _is_product(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.MatMul) and all(x.type.size != 0 for x in node.inputs)


def _is_depthwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.is_depthwise(node.inputs[1].shape)


def _dequantize_late(node: Node) -> Value | None:
    """Move a Transpose or Reshape ahead of a Dequantize. Exporters put them between it and its product."""
    if not isinstance(node.op, ops.Transpose | ops.Reshape) or not isinstance(op := node.inputs[0].op, ops.Dequantize):
        return None
    stored, *parameters = node.inputs[0].operands
    if isinstance(node.op, ops.Transpose):
        return stored.graph.add(op.permuted(node.op.perm), *(x.transpose(node.op.perm) for x in (stored, *parameters)))
    if any(x.type.size != 1 for x in parameters):
        return None
    ones = [1] * node.output.rank
    return stored.graph.add(ops.Dequantize(), stored.reshape(node.op.shape), *(x.reshape(ones) for x in parameters))


def _folded(node: Node) -> Value | None:
    constants = [x.constant for x in node.inputs if x.constant is not None]
    if isinstance(node.op, ops.Dequantize) and len(constants) == 3:
        return node.output.graph.constant(folding.evaluate(node.op, constants)[0])
    return None


def _product(node: Node) -> Value | None:
    if not _is_product(node):
        return None
    op, (x, w) = node.op, map(_quantized, node.inputs)
    if not x or not w:
        return None
    if isinstance(op, ops.Conv):
        if (border := op.window.border) and border.mode in (PaddingMode.CONSTANT, PaddingMode.ANTI_PERIODIC):
            return None
        x_depth = w_depth = list(range(1, x.stored.rank))
    else:
        x_depth, w_depth = [-1], [-2]
    if x.varies_along(x_depth) or w.varies_along(w_depth):
        return None
    sums = _sums(node, x, w, w_depth)
    return sums.cast(node.output.dtype) * (x.scale * _by_output(op, w.scale))


def _sums(node: Node, x: _Quantized, w: _Quantized, w_depth: list[int]) -> Value:
    """The product on the fastest exact kernel. Only real results of two variable operands are summed as floats."""
    op, graph, dtype = node.op, node.output.graph, node.output.dtype
    assert isinstance(op, ops.Conv | ops.MatMul)
    if w.stored.constant is None or w.zero.constant is None:
        return graph.add(op, x.centred(dtype), w.centred(dtype))
    weights, zero = _narrowest(w.stored.constant, w.zero.constant), x.zero.scalar
    bound = largest_sum(x.stored.dtype, zero if isinstance(zero, int) else None, weights, tuple(w_depth))
    if isinstance(op, ops.Conv) and _is_depthwise(node) and bound <= WHOLE_FLOATS:
        op, x = _without_pad(op, x)
        return graph.add(
            IntegerConv(op.window, op.groups, channels_last=op.channels_last), x.centred(F32), graph.constant(weights)
        )
    has_dots = (
        x.stored.dtype in (U8, I8, I16) and weights.dtype != I32 and (weights.ndim == 2 or isinstance(op, ops.Conv))
    )
    overflows = bound >= 1 << 31 and dtype != I32
    has_one_zero = x.zero.type.size == 1 if isinstance(op, ops.Conv) else x.zero.shape[-1] == 1
    if overflows or not has_dots or not has_one_zero or _is_depthwise(node):
        wide = F64 if overflows else I32
        return graph.add(op, x.centred(I32).cast(wide), graph.constant(weights, wide))
    if isinstance(op, ops.Conv):
        op, x = _without_pad(op, x) if zero is not None else _with_pad(op, x)
        op = IntegerConv(op.window, op.groups, channels_last=op.channels_last, zero=int(zero or 0))
    else:
        op = IntegerMatMul(zero=int(zero or 0))
    sums = graph.add(op, x.stored, graph.constant(weights))
    if zero is not None:
        return sums
    totals = graph.constant(weights.sum(tuple(w_depth), I64, keepdims=True).astype(I32))
    return sums - x.zero.cast(I32) * _by_output(op, totals)


def _narrowest(stored: Array, zero: Array) -> Array:
    if stored.dtype == I8 and not zero.any():
        return stored
    centred: Array = stored.astype(I32) - zero.astype(I32)
    return centred.astype(I16) if np.abs(centred).max() < 1 << 15 else centred


def _by_output(op: ops.Op, parameter: Value) -> Value:
    """A per-output parameter of the weights, shaped to broadcast against the result."""
    return parameter.move_axis(0, -1 if op.channels_last else 1) if isinstance(op, ops.Conv) else parameter


def _without_pad(op: ops.Conv, x: _Quantized) -> tuple[ops.Conv, _Quantized]:
    """Fold a Pad with the zero point into the window's own padding."""
    padding = absorbable(op, x.stored)
    if not padding or (padding.mode, padding.value) != (PaddingMode.CONSTANT, x.zero.scalar):
        return op, x
    return replace(op, window=with_pads(op.window, padding)), replace(x, stored=x.stored.operands[0])


def _with_pad(op: ops.Conv, x: _Quantized) -> tuple[ops.Conv, _Quantized]:
    """Pad explicitly, since a window can only pad with a zero point that is known at load."""
    window, stored = op.window, x.stored

    def padded(padding: Padding, *fill: Value) -> Value:
        none = ((0, 0),)
        widths = (*none, *padding.widths, *none) if op.channels_last else (*none, *none, *padding.widths)
        return stored.graph.add(ops.Pad(replace(padding, widths=widths)), stored, *fill)

    if window.pads == no_widths(window.rank):
        return op, x
    stored = padded(window.border) if window.border else stored
    stored = padded(Padding(window.pads), x.zero)
    return replace(op, window=replace(window, pads=no_widths(window.rank), border=None)), replace(x, stored=stored)


def _with_packed_weights(node: Node, rounded: Callable[[Value, RoundBlocks], Value] | None) -> Value | None:
    """A product of floats with weights that stay narrow. Without `rounded`, its input stays float."""
    x, weights = node.inputs
    if not _is_product(node) or not isinstance(op := weights.op, ops.Dequantize) or weights.rank != 2:
        return None
    stored, scale, zero = (operand.constant for operand in weights.operands)
    if stored is None or scale is None or zero is None or stored.dtype.name.lstrip("u") not in ("int4", "int8"):
        return None
    if op.blocks and op.blocks.axis != 0:
        return None
    block = op.blocks.size if op.blocks else -(-len(stored) // 8) * 8
    if rounded and op.allows_rounding and op.blocks and block in ROUNDED_BLOCKS and x.dtype != F64:
        rows = rounded(x, RoundBlocks(block, len(stored)))
        parameters = x.graph.constant(scale.astype(F32, copy=False)), weights.operands[2]
        return x.graph.add(RoundedMatMul(block), rows, weights.operands[0], *parameters).cast(x.dtype)
    if op.blocks:
        fits = block % 8 == 0 and block <= 2 * len(stored)
    else:
        fits = len(scale) == len(zero) == 1 and stored.size >= PACKED_WEIGHTS and np.mean(stored == zero) < MOST_ZEROS
    return x.graph.add(DequantizingMatMul(block), x, *weights.operands) if fits and x.dtype == F32 else None
