"""Merging product, softmax and product. After fusion, scales and masks are formulas, however they were spelled."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lissom import ops
from lissom.graph import Graph, Node, Value
from lissom.ir.dtypes import F32
from lissom.ir.types import replace_at
from lissom.ops.fused import HIDING, Attention, Formula, Fused, Literal, VisibleRange, clears_nan
from lissom.ops.ragged import RaggedAttention, Repad, Unpad
from lissom.passes.rules import is_private


def fuse_attention(graph: Graph, exact: bool = False) -> None:
    """Unless `exact`, keys that a mask hides may be skipped, even if they are infinite or NaN."""
    graph.rewrite(partial(_attention, ranges=None if exact else {}))
    if any(isinstance(node.op, Repad) for node in graph.nodes):
        graph.rewrite(partial(_ragged_attention, has_ragged_queries=True))
        graph.rewrite(partial(_ragged_attention, has_ragged_queries=False))


def _attention(node: Node, ranges: dict[tuple[Value, bool], Value] | None) -> Value | None:
    if len(node.outputs) != 1 or _parts(node.output)[0] != ops.MatMul():
        return None
    _, (weights, values), _, extras = _parts(node.output)
    softmax, softmax_operands, after, after_operands = _parts(weights)
    if softmax != ops.Softmax(weights.rank - 1) or not is_private(weights) or values is weights:
        return None
    (scores,) = softmax_operands
    product, factors, before, before_operands = _parts(scores)
    if product != ops.MatMul() or not is_private(scores) or scores in after_operands or weights in extras:
        return None
    # With constant keys or values this is an ordinary layer, whose packed weights are worth more.
    if any(x.dtype != F32 or x.constant is not None for x in (*factors, values, scores)):
        return None
    graph, others = node.output.graph, [*before_operands, *after_operands]
    # A formula after the softmax could give weight to hidden keys.
    may_skip = ranges is not None and (not after.terms or clears_nan(after))
    if mask := _causal_mask(before, before_operands) if may_skip else None:
        assert ranges is not None
        if mask not in ranges:
            ranges[mask] = graph.add(VisibleRange(mask[1]), mask[0])
        others.append(ranges[mask])
    op: ops.Op = Attention(before, len(before_operands), after, has_ranges=bool(mask))
    operands = [*factors, values, *others, *extras]
    if isinstance(node.op, Fused):
        op = replace(node.op, head=op, head_operands=len(operands) - len(extras))
    (keys, group), (values, same_group) = _unshared(factors[1]), _unshared(values)
    if group == same_group != 1:
        operands = [keys if n == 1 else values if n == 2 else _in_groups(x, group) for n, x in enumerate(operands)]
    return graph.add(op, *operands).reshape(node.output.shape)


def _ragged_attention(node: Node, has_ragged_queries: bool) -> Value | None:
    """Leave out the Repads before an attention, which `skip_padding` only puts there if it hides the padding."""
    if len(node.outputs) != 1:
        return None
    op, operands, _, extras = _parts(node.output)
    # Each operand's axis of tokens, from the end.
    axes = [2 if has_ragged_queries else None, 1, 2]
    if has_ragged_queries:
        if not isinstance(op, Unpad) or op.axis != node.output.rank - 2 or not is_private(operands[0]):
            return None
        op, operands, live = operands[0].op, operands[0].operands, {operands[1]}
    else:
        live = set()
    if not isinstance(op, Attention):
        return None
    factors = []
    for x, back in zip(operands, axes, strict=False):
        if back and not (isinstance(x.op, Repad) and x.op.axis == x.rank - back):
            return None
        factors.append(x.operands[0] if back else x)
        live.update(x.operands[1:] if back else ())
    if len(live) != 1 or len({(x.rank, x.shape[0]) for x in operands[:3]}) != 1:
        return None
    ragged: ops.Op = RaggedAttention(op, operands[2].shape[-2], has_ragged_queries)
    if isinstance(node.op, Fused):
        ragged = replace(node.op, head=ragged, head_operands=len(operands) + 1)
    return node.output.graph.add(ragged, *factors, *operands[3:], *live, *extras)


def _causal_mask(formula: Formula, operands: Sequence[Value]) -> tuple[Value, bool] | None:
    """The operand with which a formula ends by hiding other keys from each query, and the bool that shows a key."""
    if not formula.terms:
        return None
    last = formula.terms[-1]
    given = [operands[x - 1] if isinstance(x, int) and 0 < x <= len(operands) else x for x in last.operands]
    masks = [x for x in given if isinstance(x, Value) and x.shape[-1] != 1]
    fills = [x.value for x in given if isinstance(x, Literal) and x.value <= HIDING]
    if last.op.primitive == "where" and len(fills) == 1 and masks == given[:1]:
        shown_by = isinstance(given[2], Literal)
    elif last.op.primitive == "add" and len(masks) == 1:
        shown_by = True
    else:
        return None
    # Another mask could push the shown keys down as far, and then the hidden ones would count again.
    is_alone = fills == [-math.inf] or all(x is masks[0] or x.type.size == 1 for x in operands)
    return (
        (masks[0], shown_by)
        if is_alone and not isinstance(masks[0].op, ops.Expand) and _has_queries(masks[0])
        else None
    )


def _has_queries(mask: Value) -> bool:
    return mask.rank > 1 and mask.shape[-2] != 1


def _unshared(x: Value) -> tuple[Value, int]:
    """Keys or values that repeat for groups of heads, as [..., groups, 1, :, :], and the size of a group."""
    swaps, source = 0, x
    while isinstance(op := source.op, ops.Transpose | ops.Reshape):
        operand = source.operands[0]
        if isinstance(op, ops.Transpose) and op.perm == (*range(source.rank - 2), source.rank - 1, source.rank - 2):
            swaps += 1
        elif isinstance(op, ops.Transpose) or operand.shape[-2:] != source.shape[-2:]:
            return x, 1
        source = operand
    if not isinstance(source.op, ops.Expand) or source.rank != x.rank + 1 or source.shape[:-4] != x.shape[:-3]:
        return x, 1
    (own,), group = source.operands, source.shape[-3]
    if not isinstance(group, int) or own.shape != replace_at(source.shape, source.rank - 3, 1):
        return x, 1
    return own.move_axis(-1, -2) if swaps % 2 else own, group


def _in_groups(x: Value, group: int) -> Value:
    heads = x.shape[-3]
    return x.reshape(replace_at(x.shape, x.rank - 3, *((1, 1) if heads == 1 else (heads // group, group))))


def _parts(value: Value) -> tuple[ops.Op | None, tuple[Value, ...], Formula, tuple[Value, ...]]:
    """The head that gives a value and its operands, and the formula that follows and its own."""
    if isinstance(op := value.op, Fused):
        return op.head, value.operands[: op.head_operands], op.formula, value.operands[op.head_operands :]
    return op, value.operands, Formula(), ()
