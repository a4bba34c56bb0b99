"""Removing dead channels: those that the next layer ignores, and those that never change. Channels must be last."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lissom import ops
from lissom.graph import Graph, Value, folding
from lissom.ir import dims
from lissom.ir.dtypes import F32, F64, Array
from lissom.ir.padding import no_widths
from lissom.ops.integer import IntegerConv, IntegerMatMul, IntegerProduct
from lissom.ops.quantize import Affine
from lissom.passes.rules import Rules

GLANCE = 16

rules = Rules()

# Kernels work on whole vectors, so a few dead channels are cheaper kept than removed.
MULTIPLE = 8
LONGEST_CHAIN = 32


def remove_dead_channels(graph: Graph) -> None:
    graph.rewrite(rules.replacement, rules.operators)


@rules.on(ops.Conv, ops.MatMul, IntegerConv, IntegerMatMul)
def narrow_inputs(result: Value, x: Value, weights: Value) -> Value | None:
    if not _mixes(result) or not (chain := _chain(x, result)) or result.op is None:
        return None
    matrix = _as_filters(result)
    levels = _levels(chain) - (result.op.zero if isinstance(result.op, IntegerProduct) else 0)
    is_padded = isinstance(op := result.op, ops.Conv) and (
        op.window.border or op.window.pads != no_widths(op.window.rank)
    )
    dead = _are_zero(matrix.transpose(2, 0, 1)) | (levels == 0 if is_padded else np.isfinite(levels))
    spared = -np.count_nonzero(~dead) % MULTIPLE if not dead.all() else MULTIPLE
    dead[np.flatnonzero(dead)[:spared]] = False
    if not dead.any():
        return None
    kept = np.flatnonzero(~dead)
    narrow = result.graph.add(op, _rebuilt(chain, kept), _take(weights, kept, -1 if isinstance(op, ops.Conv) else 0))
    shift = matrix[..., dead].sum(1, F64) @ np.where(np.isfinite(levels), levels, 0)[dead]
    return narrow + shift.astype(result.dtype) if shift.any() else narrow


def _mixes(value: Value) -> bool:
    """Whether this is a layer in which each output channel has constant weights for all input channels."""
    if isinstance(op := value.op, ops.Conv):
        is_layer = op.groups == 1 and op.channels_last
    else:
        is_layer = isinstance(op, ops.MatMul) and value.operands[1].rank == 2
    return is_layer and (value.dtype == F32 or isinstance(op, IntegerProduct)) and _has_weights(value)


def _channel_axes(value: Value) -> tuple[int | None, ...] | None:
    """Each operand's axis that the channels come from, if they pass through and are last in all but constants."""
    link = value.axis_map().get(value.rank - 1)
    if link is None or link.regrouped:
        return None
    pairs = zip(value.operands, link.sources, strict=True)
    return link.sources if all(x.constant is not None or source == x.rank - 1 for x, source in pairs) else None


def _is_depthwise(value: Value) -> bool:
    if not isinstance(op := value.op, ops.Conv) or not op.is_depthwise(value.operands[1].shape):
        return False
    return op.channels_last and _has_weights(value) and not op.window.border


def _has_weights(layer: Value) -> bool:
    weights = layer.operands[1].constant
    return weights is not None and weights.size > 0


def _as_filters(layer: Value) -> Array:
    """A layer's weights as [outputs, taps, inputs]."""
    weights = layer.operands[1].constant
    assert weights is not None
    return (
        weights.T[:, None] if isinstance(layer.op, ops.MatMul) else weights.reshape(len(weights), -1, weights.shape[-1])
    )


def _chain(x: Value, consumer: Value) -> list[Value] | None:
    """The values from a mixing layer up to `x`, in order, if they keep channels apart and serve only the consumer."""
    chain: dict[Value, None] = {}

    def visit(value: Value, depth: int) -> bool:
        if value in chain:
            return True
        if not _mixes(value):
            keeps_apart = _channel_axes(value) or _is_depthwise(value)
            if not keeps_apart or depth > LONGEST_CHAIN or value.shape[-1] != x.shape[-1]:
                return False
            # There are none if the value was too large to fold.
            variables = [operand for operand in value.operands if operand.constant is None]
            if not variables or not all(visit(operand, depth + 1) for operand in variables):
                return False
        chain[value] = None
        return value.shape[-1] == x.shape[-1]

    if not visit(x, 0) or x.type.size == 0:
        return None
    nodes = {consumer.producer, *(value.producer for value in chain)}
    feeds_itself = any(_mixes(value) and value.operands[0] in chain for value in chain)
    return list(chain) if all(value.uses.keys() <= nodes for value in chain) and not feeds_itself else None


def _levels(chain: list[Value]) -> Array:
    """For each channel at the chain's end, its value if that never changes, and else NaN."""
    fixed: dict[Value, Array] = {}
    levels: dict[Value, Array] = {}
    for value in chain:
        if isinstance(op := value.op, ops.Pointwise) or (isinstance(op, Affine) and not op.blocks):
            constants = {x: x.constant for x in value.operands if x.constant is not None}
            is_per_channel = all(array.size == array.shape[-1] for array in constants.values())
            fixed[value] = np.all([fixed[x] for x in value.operands if x not in constants], 0) & is_per_channel
            rows = {x: array.reshape(-1, array.shape[-1])[0] for x, array in constants.items()}
            (levels[value],) = folding.evaluate(op, [rows[x] if x in rows else levels[x] for x in value.operands])
        elif not (_mixes(value) or _is_depthwise(value)):
            fixed[value], levels[value] = (np.zeros(dims.static(value.shape[-1]), t) for t in (bool, value.dtype))
        else:
            fixed[value] = _are_zero(_as_filters(value))
            levels[value] = np.zeros(len(fixed[value]), value.dtype)
            if not _mixes(value):
                fixed[value] |= fixed[value.operands[0]] & (levels[value.operands[0]] == getattr(op, "zero", 0))
    return np.where(fixed[chain[-1]], levels[chain[-1]], np.nan)


def _rebuilt(chain: list[Value], kept: Array) -> Value:
    narrow: dict[Value, Value] = {}
    for value in chain:
        op, operands = value.op, value.operands
        assert op is not None and value.producer is not None
        if _mixes(value):
            inputs = [operands[0], _take(operands[1], kept, 0 if isinstance(op, ops.Conv) else 1)]
        elif axes := _channel_axes(value):
            op = op.resized((*value.shape[:-1], len(kept)))
            inputs = [narrow.get(x) or _take(x, kept, axis) for x, axis in zip(operands, axes, strict=True)]
        else:
            op, inputs = replace(op, groups=len(kept)), [narrow[operands[0]], _take(operands[1], kept, 0)]  # type: ignore[call-arg]
        narrow[value] = value.graph.add(op, *inputs)
    return narrow[chain[-1]]


def _are_zero(filters: Array) -> Array:
    """Which items along the first of three axes are all zeros. A glance at each one's corner rules out most."""
    zero = np.asarray(~filters[:, :GLANCE, :GLANCE].any((1, 2)))
    for number in np.flatnonzero(zero):
        zero[number] = not filters[number].any()
    return zero


def _take(constant: Value, kept: Array, axis: int | None) -> Value:
    assert constant.constant is not None
    return constant if axis is None else constant.graph.constant(constant.constant.take(kept, axis))
