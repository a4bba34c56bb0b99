"""Skipping the padding of a batch of texts, where no output depends on it.

Each text keeps one range of positions, found in each call from the graph's own masks. Layers that treat tokens alone
run on the ranges of all texts, end to end. Masks stay as they are, so a hole in a range is computed and then hidden.
"""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from lissom import ops
from lissom.graph import Graph, Node, Value, build
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import is_narrow, is_short_float
from lissom.ops.ragged import LiveRanges
from lissom.passes.skip_padding.batch import Batch, masked_batches
from lissom.passes.skip_padding.demand import Demand
from lissom.passes.skip_padding.layers import SHALLOWEST, ancestors, depends_on_inputs
from lissom.passes.skip_padding.places import Place, any_along


def real_tokens(graph: Graph) -> dict[str, Value]:
    """For the outputs that have an entry for each token, flag the positions that attention shows to some query."""
    flags = {}
    for batch in masked_batches(graph):
        known: dict[object, Value] = {}
        layers = (x for x in batch.layers if batch.is_self_attention(x) and batch.attended.isdisjoint(x.masks))
        biases = dict.fromkeys(x for layer in layers if (x := layer.bias(known)) and depends_on_inputs([x]))
        shown = [any_along(batch.by_text(~(x <= -SHALLOWEST)), 1) for x in biases]
        for name, x in graph.outputs.items() if shown else ():
            is_kept = name in graph.state or name in graph.updates or x.dtype.hasobject
            if (place := _output_place(batch, x)) and x in batch.attended and not is_kept:
                flags[name] = place.spread(reduce(operator.or_, shown), x.shape)
    return flags


def zero_padding(graph: Graph) -> None:
    """Put zeros into the outputs at masked positions, which then no longer need computing."""
    for name, is_real in real_tokens(graph).items():
        with graph.at(f"output {name!r}"):
            graph.output(name, _zeroed(graph.outputs[name], is_real))
    graph.prune()


def skip_padding(graph: Graph, is_trusted: bool = False) -> None:
    """Run the nodes whose padded positions reach no output on the live tokens alone.

    If `is_trusted`, any mask of -1000 or less hides its keys, and padding sets no range of a quantisation.
    """
    for batch in masked_batches(graph):
        demand = Demand(batch, is_trusted)
        if demand.pays:
            with graph.at(*batch.origin):
                if depends_on_inputs([flags := demand.live_tokens()]):
                    live, _ = graph.add_many(LiveRanges(count := graph.symbol("tokens")), flags)
                    _run_first(batch, live)
                    _make_ragged(demand, live, count)
        graph.prune()


def _output_place(batch: Batch, x: Value) -> Place | None:
    """Where an output has its tokens. Behind a layer that mixes them, only an axis of the open length shows that."""
    is_by_token = x.shape[:2] == (batch.texts, batch.length) and not isinstance(batch.length, int)
    return batch.places.get(x) or (batch.place_on(x.unsqueeze(-1), 1) if is_by_token else None)


def _zeroed(x: Value, is_real: Value) -> Value:
    if not is_narrow(x.dtype) and not is_short_float(x.dtype):
        return build.where(is_real, x, 0)
    # Kernels cannot choose between such numbers, only between their bits.
    bits = x.graph.add(ops.Pointwise("bitcast", np.dtype(f"u{x.dtype.itemsize}")), x)
    return x.graph.add(ops.Pointwise("bitcast", x.dtype), build.where(is_real, bits, 0))


def _run_first(batch: Batch, x: Value) -> None:
    """Move the nodes that compute `x` to the front, with those that define sizes which they may use."""
    graph = batch.graph
    sizes = (y for node in graph.nodes if node.op.defines for y in node.outputs if y not in batch.attended)
    early = {y.producer for y in ancestors([x, *sizes])}
    graph.nodes.sort(key=lambda node: node not in early)


def _make_ragged(demand: Demand, live: Value, count: Dim) -> None:
    """Give each ragged node a twin, and its readers that twin's result with the padding put back."""
    graph, twins = live.graph, dict[tuple[Value, Place, Shape], Value]()

    def unpadded(x: Value, place: Place, shape: Shape) -> Value:
        if (x, place, shape) not in twins:
            twins[x, place, shape] = place.unpad(x.expand(shape), live, count)
        return twins[x, place, shape]

    def twin(node: Node) -> Value:
        reads = zip(node.inputs, demand.ragged[node], strict=True)
        operands, x = [unpadded(y, *read) if read else y for y, read in reads], node.output
        if (place := demand.batch.places.get(x)) is None:
            return graph.add(node.op, *operands)
        ragged = graph.add(node.op.resized(place.ragged_shape(x.shape, count)), *operands)
        twins[padded := place.repad(ragged, live, count, x.shape), place, x.shape] = ragged
        return padded

    pending, graph.nodes = graph.nodes, []
    for node in pending:
        graph.nodes.append(node)
        if node in demand.ragged:
            with graph.at(*node.origin):
                graph.replace(node.output, twin(node))
