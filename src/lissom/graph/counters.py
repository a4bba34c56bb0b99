"""Finding the counters among a loop's states. As sizes, they give slices shapes that are known at load."""

from __future__ import annotations

from lissom import ops
from lissom.graph.folding import as_sizes
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I32, I64

# Sizes never wrap around as integers do. With factors and terms below these, a counter is far from doing so.
LARGEST_FACTOR, LARGEST_TERM = 1 << 10, 1 << 24


def stride_of(first: Value, current: Value, following: Value) -> int | None:
    """1 or -1 if a state is a counter that goes up or down on each turn, from a value that needs no data."""
    start, total = as_sizes(first), _source(following)
    if start is None or start.size != 1 or first.dtype not in (I32, I64) or not isinstance(total.op, ops.Pointwise):
        return None
    if total.op.primitive not in ("add", "sub") or abs(dims.constant_term(start.item())) >= LARGEST_TERM:
        return None
    a, b = map(_source, total.operands)
    if total.op.primitive == "add" and b is current:
        a, b = b, a
    if a is not current or b.scalar not in (1, -1) or not stays_small(current):
        return None
    return int(b.scalar) * (1 if total.op.primitive == "add" else -1)


def room_left(condition: Value) -> Dim | None:
    """A size that is positive exactly if the condition holds, if that compares sizes alone."""
    while isinstance(condition.op, ops.Reshape):
        condition = condition.operands[0]
    if not isinstance(op := condition.op, ops.Pointwise) or condition.type.size != 1:
        return None
    if op.primitive == "and":
        left, right = map(room_left, condition.operands)
        return None if left is None or right is None else dims.minimum(left, right)
    sides = [sizes.item() for sizes in map(as_sizes, condition.operands) if sizes is not None]
    if op.primitive not in ("less", "less_equal") or len(sides) != 2 or op.dtype not in (I32, I64):
        return None
    room: Dim = sides[1] - sides[0] + (op.primitive == "less_equal")
    return room


def stays_small(counter: Value) -> bool:
    """Whether nothing that is worked out from a counter, constants and sizes alone could overflow."""
    derived = {counter}
    for node in counter.graph.nodes:
        others = [as_sizes(x) for x in node.inputs if x not in derived]
        if len(others) == len(node.inputs) or any(sizes is None for sizes in others):
            continue
        derived.update(node.outputs)
        if isinstance(node.op, ops.Pointwise) and node.op.dtype.kind in "iu":
            numbers = [abs(dims.constant_term(size)) for sizes in others if sizes is not None for size in sizes.flat]
            is_product, is_sum = node.op.primitive in ("mul", "pow"), node.op.primitive in ("add", "sub")
            if is_product and (not numbers or max(numbers) >= LARGEST_FACTOR or node.op.primitive == "pow"):
                return False
            if is_sum and max(numbers, default=0) >= LARGEST_TERM:
                return False
    return True


def _source(x: Value) -> Value:
    """The value before any reshapes, and casts between wide integers."""
    while isinstance(x.op, ops.Reshape) or (
        isinstance(x.op, ops.Pointwise) and x.op.primitive == "cast" and {x.dtype, x.operands[0].dtype} <= {I32, I64}
    ):
        x = x.operands[0]
    return x
