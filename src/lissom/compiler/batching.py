"""Finding out whether the items of a batch are independent, so that a large batch may run a few items at a time."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Node, Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ops.conv import Windowed
from lissom.ops.fused import Attention, Fused


def batched_inputs(graph: Graph) -> tuple[int, ...]:
    """The positions of the inputs whose first axis is such a batch, as it then is of every output."""
    inputs = list(graph.inputs.values())
    batch = next((x.shape[0] for x in inputs if x.rank and dims.symbol_name(x.shape[0])), None)
    if batch is None or graph.state:
        return ()
    ends = [*(x for x in inputs if _axes(x, batch)), *graph.outputs.values()]
    if any(_axes(x, batch) != [0] or x.shape[0] != batch for x in ends):
        return ()
    if not all(_keeps_items_apart(node, batch) for node in graph.nodes):
        return ()
    return tuple(position for position, x in enumerate(inputs) if _axes(x, batch))


def _axes(value: Value, batch: Dim) -> list[int]:
    return [axis for axis, length in enumerate(value.shape) if dims.symbols([batch]) <= dims.symbols([length])]


def _keeps_items_apart(node: Node, batch: Dim) -> bool:
    """Items must stay whole, in order, and outermost on a single axis."""
    name = dims.symbol_name(batch)
    if name not in node.op.symbols and not any(_axes(x, batch) for x in node.inputs):
        return True
    if len(node.outputs) != 1 or len(axes := _axes(result := node.output, batch)) != 1:
        return False
    (axis,), operands, op = axes, node.inputs, node.op
    if name in dims.symbols([result.shape[axis] // batch]):
        return False

    def is_aligned(x: Value) -> bool:
        """Against the result, as in broadcasting."""
        at = axis + x.rank - result.rank
        return _axes(x, batch) == [at] and x.shape[at] == result.shape[axis]

    def is_shared(x: Value) -> bool:
        return not _axes(x, batch) and (axis + x.rank < result.rank or x.shape[axis + x.rank - result.rank] == 1)

    if isinstance(op, Fused):
        if not all(is_aligned(x) or is_shared(x) for x in operands[op.head_operands :]):
            return False
        if op.head is None:
            return True
        operands, op = operands[: op.head_operands], op.head
    first, others = operands[0] if operands else result, operands[1:]
    are_others_plain = not any(_axes(x, batch) for x in others)
    match op:
        case ops.Reshape():
            before = [dims.product(first.shape[:at]) for at in _axes(first, batch)]
            return before == [dims.product(result.shape[:axis])]
        case ops.Transpose():
            return True
        case ops.Expand():
            return is_aligned(first) or is_shared(first)
        case ops.Slice():
            return is_aligned(first) and op.steps[axis] == 1 and name not in dims.symbols(op.starts)
        case ops.Concat():
            return all(map(is_aligned, operands))
        case ops.Gather() if op.axis == 0 and not _axes(first, batch):
            return len(others) == 1 and _axes(others[0], batch) == [axis]
        case ops.Gather():
            return axis < op.axis and _axes(first, batch) == [axis] and are_others_plain
        case ops.MatMul() if axis == result.rank - 2:
            return is_aligned(first) and are_others_plain
        case ops.MatMul() | Attention():
            return axis < result.rank - 2 and all(is_aligned(x) or is_shared(x) for x in operands)
        case ops.Reduce() | ops.Norm():
            return is_aligned(first) and axis not in op.axes
        case ops.Softmax() | ops.ArgReduce():
            return is_aligned(first) and axis != op.axis
        case Windowed() | ops.Resize() | ops.Pad():
            is_moved = isinstance(op, ops.Resize) and any(sampling.axis == 0 for sampling in op.samplings)
            return axis == 0 and is_aligned(first) and are_others_plain and name not in op.symbols and not is_moved
    return False
