"""Taking all samples through a graph a few nodes at a time, with the tensors in between on disk."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from lissom.calibration.changes import Changes, applied
from lissom.calibration.samples import Feeds, Run, Samples
from lissom.calibration.spool import Spool
from lissom.compiler import Options, compile_graph
from lissom.errors import InputError
from lissom.graph import Graph, Node, Value
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.guards import GuardError
from lissom.runtime.cores import thread_count
from lissom.runtime.program import Program


def compiled(graph: Graph) -> Run:
    """Compile the graph, consuming it, into a function that carries the state from call to call."""
    options, defaults = Options(thread_count(None)), graph.defaults
    program = Program(compile_graph(graph, options), options.threads)
    plan, state = program.plan, dict(program.plan.state)

    def run(feeds: Feeds) -> dict[str, Array]:
        arrays = {**defaults, **state, **feeds}
        try:
            results = dict(zip(plan.outputs, program([arrays[name] for name in plan.inputs]), strict=True))
        except GuardError as error:
            raise InputError(f"calibration: {error}") from None
        state.update({name: results.pop(name) for name in state})
        return results

    return run


def with_states(graph: Graph, samples: Samples) -> Iterator[Feeds]:
    """The samples to fit on, each with the state that the samples before it have left in the dense model."""
    run, state = compiled(with_inputs(graph, [], graph.outputs)[0]), graph.state
    for feeds, is_held_out in samples.in_order():
        results = run(feeds := {**feeds, **state})
        state = {name: results[name] for name in state}
        if not is_held_out:
            yield feeds


def with_inputs(graph: Graph, values: Sequence[Value], outputs: Mapping[str, Value]) -> tuple[Graph, list[str]]:
    """A copy of the graph in which these values, and its state, are plain inputs; and the values' names there."""
    inputs = {f"given tensor {number}": value for number, value in enumerate(values)}
    part = graph.extract(inputs, outputs)
    part.state = {}
    return part, list(inputs)


class Flow:
    """Runs a graph over all samples in stages, keeping results so that each node runs once for each sample."""

    def __init__(self, graph: Graph, samples: Spool[Feeds]) -> None:
        self._graph, self._samples = graph, samples
        self._symbols = dims.symbols(dim for kind in graph.signature.values() for dim in kind.shape)
        self._done: set[Node] = set()
        self._kept: dict[Value, Spool[Array]] = {}

    def advance(self, wanted: Sequence[Value], changes: Changes) -> Iterator[dict[Value, Array]]:
        """The wanted tensors, for each sample. Each must have a use that has not run yet."""
        nodes = self._needed_for(wanted)
        self._done.update(filter(self._can_keep, nodes))
        results = (x for node in nodes if node in self._done for x in node.outputs)
        fresh: dict[Value, Spool[Array]] = {x: Spool() for x in results if self._has_uses_left(x)}
        read = {*wanted, *(x for node in nodes for x in node.inputs)}
        given = {x: spool for x, spool in self._kept.items() if x in read}
        self._kept = {x: spool for x, spool in self._kept.items() if self._has_uses_left(x)} | fresh

        outputs = {f"wanted tensor {number}": x for number, x in enumerate(dict.fromkeys([*wanted, *fresh]))}
        with applied(changes):
            part, names = with_inputs(self._graph, list(given), outputs)
        run = compiled(part)
        for feeds, *arrays in zip(self._samples, *given.values(), strict=True):
            named = run({**feeds, **dict(zip(names, arrays, strict=True))})
            tensors = {x: named[name] for name, x in outputs.items()}
            for x, spool in fresh.items():
                spool.append(tensors[x])
            yield tensors

    def _needed_for(self, wanted: Sequence[Value]) -> list[Node]:
        values, nodes = set(wanted), list[Node]()
        for node in reversed(self._graph.nodes):
            # A later node may read a size that this one defines, without reading its results.
            if node not in self._done and (values.intersection(node.outputs) or (nodes and node.op.defines)):
                nodes.append(node)
                values.update(node.inputs)
        return nodes[::-1]

    def _can_keep(self, node: Node) -> bool:
        """Whether a node's results can be a later stage's inputs. Containers and data-dependent sizes cannot."""
        is_plain = all(not x.dtype.hasobject and dims.symbols(x.shape) <= self._symbols for x in node.outputs)
        return is_plain and not node.op.defines

    def _has_uses_left(self, value: Value) -> bool:
        return any(user is not None and user not in self._done for user in value.uses)
