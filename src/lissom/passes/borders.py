"""Folding a Pad into the window of the convolution or pool that follows it."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.graph import Graph, Value
from lissom.passes.rules import Rules

rules = Rules()


def fold_padding(graph: Graph) -> None:
    rules.apply(graph)


@rules.on(ops.Conv, ops.Pool)
def absorb_pad(result: Value, padded: Value, *weights: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Conv | ops.Pool)
    if not isinstance(padded.op, ops.Pad) or len(padded.operands) > 1 or op.window.border:
        return None
    padding = padded.op.padding
    widths = list(padding.widths)
    if (widths.pop(0), widths.pop(-1 if op.channels_last else 0)) != ((0, 0), (0, 0)):
        return None
    if isinstance(op, ops.Conv) and padding.is_zero:
        sums = tuple((a + c, b + d) for (a, b), (c, d) in zip(widths, op.window.pads, strict=True))
        window = replace(op.window, pads=sums)
    else:
        # To a pool a padded zero is a cell like any other, unlike its own padding.
        window = replace(op.window, border=replace(padding, widths=tuple(widths)))
    return result.graph.add(replace(op, window=window), padded.operands[0], *weights)
