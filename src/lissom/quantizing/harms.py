"""How much of a quantised graph's error each layer is to blame for."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from lissom.calibration.flow import with_states
from lissom.calibration.judge import Judge
from lissom.calibration.layers import Layer
from lissom.calibration.progress import Progress
from lissom.calibration.samples import Samples
from lissom.graph import Graph, Node, Value, build
from lissom.ir.dtypes import BOOL, Array
from lissom.quantizing.scheme import rewritten

PROBES = 6
SWITCHES = "which layers are quantised"


def harms(
    graph: Graph,
    layers: Sequence[Layer],
    product: Callable[[Layer, Node], Value],
    judge: Judge,
    samples: Samples,
    progress: Progress,
) -> Array:
    """The squared error with each layer alone quantised, on a few of the samples that were fitted on."""
    numbers = {layer.node: number for number, layer in enumerate(layers)}

    def switched(node: Node, twin: Node) -> Value | None:
        if (number := numbers.get(node)) is None:
            return None
        copy = twin.output.graph
        switches = copy.inputs.get(SWITCHES) or copy.input(SWITCHES, BOOL, [len(layers)])
        plain = copy.add(twin.op, *twin.inputs)
        return build.where(switches.narrow(0, number, 1).reshape(()), product(layers[number], twin), plain)

    fitting = with_states(graph, samples) if graph.state else samples.fitting
    probes = list(itertools.islice(fitting, 0, None, -(-len(samples.fitting) // PROBES)))
    error_with, found = judge.prober(rewritten(graph, switched), probes, {SWITCHES: np.zeros(len(layers), BOOL)}), []
    for number, switches in enumerate(np.eye(len(layers), dtype=BOOL)):
        progress("Weighing layers", number, len(layers))
        found.append(min(error_with({SWITCHES: switches}), 1e3) ** 2)
    progress("Weighing layers", len(layers), len(layers))
    return np.array(found)
