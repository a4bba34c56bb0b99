"""Keeping int8 weights away from ONNX Runtime's uint8 x int8 kernels, which saturate on x86 without VNNI.

Its uint8 x uint8 kernels are exact everywhere, so such a model is stored in uint8. Its interface stays as it is.
"""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Node, Value
from lissom.graph.grids import grid_at
from lissom.ir.dtypes import I8, I32, U8
from lissom.passes.quantized.activation_signs import store_as

# Those kernels add two products in 16 bits, and 2 * 255 * 64 still fits.
MOST_SAFE_WEIGHT = 64


def avoid_saturation(graph: Graph) -> None:
    graph.rewrite(_unsigned_integer_product)
    if not any(map(_may_saturate, graph.nodes)):
        return
    graph.rewrite(_requantized_at_the_edge)
    reals = [node.output for node in graph.nodes if isinstance(node.op, ops.Dequantize) and node.output.dtype != I32]
    store_as(graph, U8, filter(_is_quantized_here, [x.operands[0] for x in reals]))
    # Every constant follows, since the engine only fuses operands of one type.
    signed = {x for x in reals if x.uses and x.operands[0].constant is not None and x.operands[0].dtype == I8}
    signed |= {_before_moving(node.inputs[1]) for node in filter(_may_saturate, graph.nodes)}
    graph.rewrite(lambda node: _unsigned(node.output) if node.outputs[0] in signed else None)


def _unsigned_integer_product(node: Node) -> Value | None:
    """Make the int8 weights of a MatMulInteger or ConvInteger uint8, where its input is uint8 and could saturate."""
    if isinstance(node.op, ops.Conv | ops.MatMul) and node.output.dtype == I32:
        x, weights = node.inputs
        if isinstance(x.op, ops.Dequantize) and x.operands[0].dtype == U8 and _is_wide(weights):
            return x.graph.add(node.op, x, _unsigned(weights))
    return None


def _may_saturate(node: Node) -> bool:
    """Whether the engine may fuse this layer into such a kernel. On x86 it makes int8 activations uint8 first."""
    if not isinstance(node.op, ops.Conv | ops.MatMul) or node.output.dtype == I32:
        return False
    x, weights = map(_before_moving, node.inputs)
    return isinstance(x.op, ops.Dequantize) and _is_wide(weights)


def _is_wide(weights: Value) -> bool:
    if not isinstance(weights.op, ops.Dequantize) or (stored := weights.operands[0]).dtype != I8:
        return False
    array = stored.constant
    return array is None or bool(((array < -MOST_SAFE_WEIGHT) | (array > MOST_SAFE_WEIGHT)).any())


def _requantized_at_the_edge(node: Node) -> Value | None:
    """Put an exact round trip where integers enter or leave, so that the layers between can be uint8 alone."""
    op = node.op
    if not isinstance(op, ops.Quantize | ops.Dequantize) or not (grid := grid_at(node)) or grid.dtype != I8:
        return None
    x, *parameters = node.inputs
    is_quantize = isinstance(op, ops.Quantize)
    if not (_leaves(node.output) if is_quantize else x.constant is None and not _is_quantized_here(x)):
        return None
    back = ops.Dequantize() if is_quantize else ops.Quantize("half_even")
    for step in op, back, op:
        x = x.graph.add(step, x, *parameters)
    return x


def _unsigned(dequantized: Value) -> Value:
    def shifted(x: Value) -> Value:
        if x.constant is None:
            return (x.cast(I32) + 128).cast(U8)
        return x.graph.constant(x.constant.view(U8) ^ 128)

    stored, scale, zero = dequantized.operands
    assert dequantized.op is not None
    return stored.graph.add(dequantized.op, shifted(stored), scale, shifted(zero))


def _before_moving(x: Value) -> Value:
    while x.picked_from:
        x = x.operands[0]
    return x


def _is_quantized_here(x: Value) -> bool:
    """Whether these integers only come from Quantize nodes, which can give either sign."""
    if isinstance(x.op, ops.Quantize):
        return x.operands[2].constant is not None
    return bool(x.picked_from) and all(map(_is_quantized_here, x.picked_from))


def _leaves(x: Value) -> bool:
    return any(user is None or (x in user.outputs[0].picked_from and _leaves(user.output)) for user in x.uses)
