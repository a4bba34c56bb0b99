"""Finding out whether the items of a batch are independent, so that a large batch may run a few items at a time."""

from __future__ import annotations

from lissom.graph import Graph, Node, Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ops.maps import LabelRows
from lissom.ops.ragged import LiveRanges

# A usual batch has this many positions for each real token.
PADDED = 2


def batched_inputs(graph: Graph) -> tuple[int, ...]:
    """The positions of the inputs whose first axis is a batch of independent items. Every output then has it too."""
    inputs = list(graph.inputs.values())
    batch = next((x.shape[0] for x in inputs if x.rank and dims.symbol_name(x.shape[0])), None)
    if batch is None or graph.state or graph.updates:
        return ()
    # A list with a map for each row is split as the rows are.
    labelled = {x.producer: x.operands[0] for x in graph.outputs.values() if isinstance(x.op, LabelRows)}
    if any(len(node.output.uses) > 1 for node in labelled if node):
        return ()
    ends = [*(x for x in inputs if _axes(x, batch)), *(labelled.get(x.producer, x) for x in graph.outputs.values())]
    if any(_axes(x, batch) != [0] or x.shape[0] != batch for x in ends):
        return ()
    if not all(_keeps_items_apart(node, batch) for node in graph.nodes if node not in labelled):
        return ()
    return tuple(position for position, x in enumerate(inputs) if _axes(x, batch))


def likely_live_tokens(graph: Graph) -> dict[str, Dim]:
    """A guess at each count of live tokens, since parts are cut before it is known."""
    ranges = ((node.op, node.inputs[0]) for node in graph.nodes if isinstance(node.op, LiveRanges))
    return {str(op.count): flags.type.size // PADDED for op, flags in ranges}


def _axes(value: Value, batch: Dim) -> list[int]:
    return [axis for axis, length in enumerate(value.shape) if dims.symbols([batch]) <= dims.symbols([length])]


def _keeps_items_apart(node: Node, batch: Dim) -> bool:
    """Whether a node leaves the items whole, in order, and outermost on a single axis."""
    name = dims.symbol_name(batch)
    if name not in node.op.symbols and not any(_axes(x, batch) for x in node.inputs):
        return True
    if len(node.outputs) != 1 or len(axes := _axes(result := node.output, batch)) != 1:
        return False
    (axis,) = axes
    if (link := result.axis_map().get(axis)) is None or name in dims.symbols([result.shape[axis] // batch]):
        return False
    # Apart from its result's shape, the node must not depend on how many items there are.
    if name in node.op.resized((1,) * result.rank).symbols:
        return False
    return all(
        not _axes(x, batch)
        if source is None
        else _axes(x, batch) == [source] and (link.regrouped or x.shape[source] == result.shape[axis])
        for x, source in zip(node.inputs, link.sources, strict=True)
    )
