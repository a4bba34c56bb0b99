"""Folding a Pad into the window of the convolution or pool that follows it."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.graph import Graph, Value
from lissom.ir.padding import Padding
from lissom.passes.rules import Rules

rules = Rules()


def fold_padding(graph: Graph) -> None:
    rules.apply(graph)


@rules.on(ops.Conv, ops.Pool)
def absorb_pad(result: Value, padded: Value, *weights: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Conv | ops.Pool)
    if not (padding := absorbable(op, padded)):
        return None
    if isinstance(op, ops.Conv) and padding.is_zero:
        window = with_pads(op.window, padding)
    else:
        # To a pool a padded zero is a cell like any other, unlike its own padding.
        window = replace(op.window, border=padding)
    return result.graph.add(replace(op, window=window), padded.operands[0], *weights)


def absorbable(op: ops.Conv | ops.Pool, padded: Value) -> Padding | None:
    """The padding of the spatial axes, if the value is padded on no others and the window has no border yet."""
    if not isinstance(padded.op, ops.Pad) or len(padded.operands) > 1 or op.window.border:
        return None
    widths = list(padded.op.padding.widths)
    if (widths.pop(0), widths.pop(-1 if op.channels_last else 0)) != ((0, 0), (0, 0)):
        return None
    return replace(padded.op.padding, widths=tuple(widths))


def with_pads(window: ops.Window, padding: Padding) -> ops.Window:
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(padding.widths, window.pads, strict=True))
    return replace(window, pads=pads)
