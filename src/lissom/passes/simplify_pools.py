"""Cheaper forms of pools."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.graph import Graph, Value, build
from lissom.ir import dims
from lissom.ir.padding import no_widths
from lissom.ir.types import replace_at
from lissom.passes.rules import Rules

rules = Rules()

# From this many taps on, a second pass over the image costs less than the taps that it saves.
SEPARATED_TAPS = 20


def simplify_pools(graph: Graph) -> None:
    rules.apply(graph)


@rules.on(ops.Pool)
def whole_image_is_reduction(result: Value, x: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Pool)
    window = op.window
    is_whole = window.kernel == build.spatial_size(x, op.channels_last) == window.spans
    if not is_whole or window.border or window.pads != no_widths(window.rank):
        return None
    return build.reduce(op.kind, x, range(1, x.rank - 1) if op.channels_last else range(2, x.rank))


@rules.on(ops.Pool)
def one_axis_at_a_time(result: Value, x: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Pool)
    window, taps = op.window, dims.product(op.window.kernel)
    if op.kind != "max" or window.border or window.rank < 2 or 1 in window.kernel or set(window.strides) != {1}:
        return None
    if not isinstance(taps, int) or taps < SEPARATED_TAPS:
        return None
    plain = ops.Window.plain([1] * window.rank)
    for axis in reversed(range(window.rank)):
        fields = {
            name: replace_at(getattr(plain, name), axis, getattr(window, name)[axis])
            for name in ("kernel", "dilations", "pads")
        }
        x = x.graph.add(replace(op, window=replace(plain, **fields)), x)  # type: ignore[arg-type]
    return x
