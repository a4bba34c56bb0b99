"""How far a quantised graph is from the float one, and how much of that each layer is to blame for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from lissom import ops
from lissom.calibration.error import output_errors
from lissom.calibration.flow import compiled, with_inputs, with_states
from lissom.calibration.layers import Layer
from lissom.calibration.progress import Progress
from lissom.calibration.samples import Samples
from lissom.calibration.spool import Spool
from lissom.graph import Graph, Node, Value, build
from lissom.ir.dtypes import BOOL, is_float
from lissom.quantizing.scheme import rewritten

PROBES = 6
SWITCHES = "which layers are quantised"


class Judge:
    """Measures quantised versions of a float graph against it, on samples.

    The order of a selection such as TopK is data, so the tensors before it are compared in its place. They are added
    to the graph's outputs.
    """

    def __init__(self, graph: Graph, samples: Samples) -> None:
        self._graph, self._samples = graph, samples
        selected, candidates = around_selections(graph)
        self._ignored = {name for name, x in graph.outputs.items() if x in selected}
        for x in candidates if self._ignored else ():
            if None not in x.uses:
                graph.output(f"{x.name or (x.producer and x.producer.label)} (before a selection)", x)
        self._expected = Spool(samples.held_out_results(compiled(self._compared(graph))))

    def errors(self, quantised: Graph) -> dict[str, float]:
        """On the held-out samples."""
        actual = self._samples.held_out_results(compiled(self._compared(quantised)))
        return output_errors(self._samples.held_out, actual, self._expected)

    def harms(
        self, layers: Sequence[Layer], product: Callable[[Layer, Node], Value], progress: Progress
    ) -> list[float]:
        """The squared error with each layer alone quantised, on a few of the samples that were fitted on."""
        numbers = {layer.node: number for number, layer in enumerate(layers)}

        def switched(node: Node, twin: Node) -> Value | None:
            if (number := numbers.get(node)) is None:
                return None
            graph = twin.output.graph
            switches = graph.inputs.get(SWITCHES) or graph.input(SWITCHES, BOOL, [len(layers)])
            plain = graph.add(twin.op, *twin.inputs)
            return build.where(switches.narrow(0, number, 1).reshape(()), product(layers[number], twin), plain)

        # One program serves for all layers.
        both = self._compared(rewritten(self._graph, switched))
        run = compiled(with_inputs(both, [], {n: x for n, x in both.outputs.items() if n not in both.state})[0])
        fitting = with_states(self._graph, self._samples) if self._graph.state else self._samples.fitting
        probes = list(itertools.islice(fitting, 0, None, -(-len(self._samples.fitting) // PROBES)))
        expected, harms = [run({**feeds, SWITCHES: np.zeros(len(layers), BOOL)}) for feeds in probes], []
        for number, switches in enumerate(np.eye(len(layers), dtype=BOOL)):
            progress("Weighing layers", number, len(layers))
            errors = output_errors(probes, (run({**feeds, SWITCHES: switches}) for feeds in probes), expected)
            harms.append(min(worst(errors), 1e3) ** 2)
        progress("Weighing layers", len(layers), len(layers))
        return harms

    def _compared(self, graph: Graph) -> Graph:
        kept = {name: x for name, x in graph.outputs.items() if name not in self._ignored or name in graph.state}
        return graph.extract({}, kept)


def worst(errors: dict[str, float]) -> float:
    return max((math.inf if math.isnan(error) else error for error in errors.values()), default=0)


def around_selections(graph: Graph) -> tuple[set[Value], list[Value]]:
    """The tensors whose order or length a layer's result decides, and the last floats from which they are made."""
    affected, selected, before = set[Value](), set[Value](), dict[Value, None]()
    for node in graph.nodes:
        if isinstance(node.op, ops.MatMul | ops.Conv) or not affected.isdisjoint(node.inputs):
            affected.update(node.outputs)
            if node.op.defines or isinstance(node.op, ops.TopK) or not selected.isdisjoint(node.inputs):
                selected.update(node.outputs)
                before |= {x: None for x in node.inputs if x in affected and x not in selected and is_float(x.dtype)}
    return selected, list(before)
