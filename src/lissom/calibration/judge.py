"""How far a pruned or quantised graph is from its original."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from lissom.calibration.decisions import beside_original, decided, decisions, from_layers, is_logits, saturated
from lissom.calibration.error import output_errors
from lissom.calibration.flow import compiled, with_inputs
from lissom.calibration.made_up import MadeUpSamples
from lissom.calibration.samples import Feeds, Samples
from lissom.calibration.spool import Spool
from lissom.graph import Graph, Value
from lissom.ir.dtypes import is_float

ORIGINAL = "the original's "


class Judge:
    """Measures changed versions of a graph against it, on samples.

    One swap of two sorted detections would make their error large. So a changed graph takes the original's decisions,
    and the floats from which those are made are compared too. On made-up samples, what goes into a final sigmoid or
    softmax is compared in its place. All such tensors are added to the graph's outputs.
    """

    def __init__(self, graph: Graph, samples: Samples) -> None:
        self._graph, self._samples, self._own_outputs = graph, samples, list(graph.outputs)
        # The compared outputs, and what the errors call them.
        self._titles = dict(_add_compared(graph, samples))
        added = self._titles.keys() - self._own_outputs
        self._logits = {name for name in added if is_logits(graph.outputs[name])}
        self._is_paired = bool(decided(graph))
        self._expected: Iterable[Feeds] = () if self._is_paired else Spool(self._held_out_results(graph))

    def errors(self, changed: Graph) -> dict[str, float]:
        """The errors on the held-out samples."""
        return self._errors(self._samples.held_out, self._held_out_results(changed), self._expected)

    def prober(self, variable: Graph, probes: Sequence[Feeds], unchanged: Feeds) -> Callable[[Feeds], float]:
        """A function from a change to the worst error that it causes on the probes, which hold any state.

        A change is made through further inputs of the `variable` graph, so that one program serves for all.
        """
        compared = self._compared(variable)
        run = compiled(with_inputs(compared, [], compared.outputs)[0])
        expected = [run({**feeds, **unchanged}) for feeds in probes]
        return lambda change: worst(self._errors(probes, (run({**feeds, **change}) for feeds in probes), expected))

    def with_own_outputs(self, changed: Graph) -> Graph:
        """A copy without the outputs that were added."""
        return _with_outputs(changed, self._own_outputs)

    def _held_out_results(self, graph: Graph) -> Iterator[Feeds]:
        return self._samples.held_out_results(compiled(self._compared(graph)))

    def _compared(self, changed: Graph) -> Graph:
        names = [*self._titles, *self._graph.state]
        if not self._is_paired:
            return _with_outputs(changed, names)
        both = beside_original(changed, self._graph, ORIGINAL)
        return _with_outputs(both, [*names, *(ORIGINAL + name for name in self._titles)])

    def _errors(
        self, samples: Iterable[Feeds], results: Iterable[Feeds], expected: Iterable[Feeds]
    ) -> dict[str, float]:
        if self._is_paired:
            results, pairs = itertools.tee(results)
            expected = ({name: pair[ORIGINAL + name] for name in self._titles} for pair in pairs)
        return output_errors(samples, map(self._titled, results), map(self._titled, expected), self._logits)

    def _titled(self, results: Feeds) -> Feeds:
        return {self._titles.get(name, name): x for name, x in results.items()}


def worst(errors: Mapping[str, float]) -> float:
    return max((math.inf if math.isnan(error) else error for error in errors.values()), default=0)


def _add_compared(graph: Graph, samples: Samples) -> Iterator[tuple[str, str]]:
    """Yield the name and the title of each output to compare, adding those that the graph lacks."""
    unstable, misleading = decided(graph), saturated(graph) if isinstance(samples, MadeUpSamples) else set()
    deciding = {node for node in decisions(graph) if not unstable.isdisjoint(node.outputs)}
    changeable = from_layers(graph, without=deciding)
    outputs = {name: x for name, x in graph.outputs.items() if name not in samples.internal_outputs}
    for name, x in outputs.items():
        if x not in misleading and (x in changeable or x not in unstable):
            yield name, f"{name} (with the original's selections)" if x in unstable else name
    wanted = {*misleading.intersection(outputs.values()), *(x for node in deciding for x in node.inputs)}
    stand_ins: list[Value] = []
    for node in reversed(graph.nodes):
        for x in (x for x in node.outputs if x in wanted and x in changeable):
            if x in misleading or not is_float(x.dtype):
                wanted.update(node.inputs)
            elif x not in outputs.values():
                stand_ins.append(x)
    for x in reversed(stand_ins):
        name = f"tensor {x.name or (x.producer and x.producer.label)}"
        while name in graph.outputs:
            name += "'"
        graph.output(name, x)
        yield name, name


def _with_outputs(graph: Graph, names: Iterable[str]) -> Graph:
    return graph.extract({}, {name: graph.outputs[name] for name in names})
