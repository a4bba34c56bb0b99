"""Finding where a compiled graph departs from its NumPy meaning, and what is to blame.

The graph is cut after one of its nodes, so that all that the rest would need becomes an output. Bisection finds a
node whose cut goes wrong while the cut before it does not; the passes are then tried on that cut, one at a time.
"""

from __future__ import annotations

import bisect
import contextlib
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from lissom.checking.agreement import agrees, deviation, has_nan, run_deviation, worst_deviation
from lissom.checking.channels import runs_of
from lissom.checking.peers import Peer, PeerError, Tensors, format_of
from lissom.compiler import Options, assemble
from lissom.compiler.pipeline import pipeline
from lissom.formats.request import Request
from lissom.formats.retry import fixing_as_needed
from lissom.graph import Graph, Value
from lissom.graph.interpreter import interpret
from lissom.graph.structure import Unpinned
from lissom.ir.dtypes import Array
from lissom.ir.guards import GuardError, check_guards
from lissom.ir.layout import CpuLayout
from lissom.ir.types import bind_sizes
from lissom.loading.graphs import graph_of
from lissom.runtime.program import Program


@dataclass(frozen=True)
class Fault:
    # The first source node whose result is wrong.
    node: str
    # "model" stands for a NaN that the NumPy meaning gives too, "meaning" for a peer that disputes that meaning.
    kind: Literal["pass", "kernel", "model", "meaning"]
    # The name of the pass or kernel.
    culprit: str = ""


def unoptimised(source: Any, request: Request, layout: CpuLayout, feeds: Tensors) -> Graph:
    """The graph as read, specialised no further than these feeds need."""
    shapes = {**request.shapes, **{name: array.shape for name, array in feeds.items()}}

    def read(request: Request, pinned: Iterable[str] = ()) -> Graph:
        graph = graph_of(source, replace(request, values={**request.values, **{x: feeds[x] for x in pinned}}), layout)
        sizes: dict[str, int] = {}
        for name, declared in graph.signature.items():
            bind_sizes(sizes, declared, (graph.state | dict(feeds))[name])
        check_guards(graph.checks.guards, sizes)
        return graph

    with contextlib.suppress(Unpinned, GuardError):
        return read(request)
    return fixing_as_needed(lambda _, pinned: read(replace(request, shapes=shapes), pinned), (), feeds)


def meaning(graph: Graph, feeds: Tensors) -> dict[str, Array]:
    """The outputs of a first call, by NumPy."""
    return interpret(graph, {**graph.state, **feeds})


def locate(graph: Graph, feeds: Tensors, options: Options) -> Fault | None:
    """The first node that the compiler gets wrong, or None if the compiled graph agrees with NumPy."""

    def goes_wrong(position: int) -> bool:
        part = _cut(graph, position)
        expected = meaning(part, feeds)
        actual = _run(_compiled(part, options), {**graph.state, **feeds})
        return not agrees(_worst_by_channel(actual, expected), is_half=options.half)

    last = len(graph.nodes) - 1
    if last < 0 or not goes_wrong(last):
        return None
    position = bisect.bisect_left(range(last), True, key=goes_wrong)
    node, part = graph.nodes[position].label, _cut(graph, position)
    expected = meaning(part, feeds)
    if any(map(has_nan, expected.values())):
        return Fault(node, "model")
    for name, transform in pipeline(options):
        transform(part)
        if not agrees(_worst_by_channel(meaning(part, feeds), expected)):
            return Fault(node, "pass", name)
    steps = _compiled(_cut(graph, position), options).steps
    # A node that became a view has no step of its own, and the last step is the one that reads the view.
    suspects = [step for step in steps if node in step.nodes] or steps[-1:]
    return Fault(node, "kernel", ", ".join(dict.fromkeys(step.kernel for step in suspects)))


def first_disputed(graph: Graph, feeds: Tensors, theirs: Tensors) -> Fault | None:
    """The first node whose meaning differs from the tensor of the same name in `theirs`."""
    shared = {name: x for name, x in named_tensors(graph).items() if name in theirs}
    for name, array in meaning(graph.extract({}, shared), feeds).items():
        if not agrees(deviation(array, theirs[name])) and (node := shared[name].producer):
            return Fault(node.label, "meaning")
    return None


def inner_tensors(peer: Peer, path: Path, graph: Graph, feeds: Tensors) -> Tensors:
    """The peer's results for every node, where it can be made to show them."""
    if format_of(path) == "ONNX":
        from lissom.formats.onnx.expose import write_with_outputs

        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(PeerError):
            write_with_outputs(path, named_tensors(graph), exposed := Path(folder, "model.onnx"))
            return peer.load(exposed, feeds, 1)(feeds)
    return {}


def named_tensors(graph: Graph) -> dict[str, Value]:
    """The results that have names in the source, in the order in which they are computed."""
    return {x.name: x for node in graph.nodes for x in node.outputs if x.name and not x.dtype.hasobject}


def _worst_by_channel(actual: Tensors, expected: Tensors) -> float:
    """The largest deviation of any tensor, or of a run of its channels."""
    alike = ((actual[name], x) for name, x in expected.items() if name in actual and actual[name].shape == x.shape)
    return max([worst_deviation(actual, expected), *(run_deviation(a, b, run) for a, b in alike for run in runs_of(b))])


def _cut(graph: Graph, position: int) -> Graph:
    """A copy of the graph up to and including a node."""
    nodes = graph.nodes[: position + 1]
    inside = set(nodes)
    needed = (x for node in nodes for x in node.outputs if x.uses.keys() - inside and not x.dtype.hasobject)
    return graph.extract({}, {f"cut {number}": x for number, x in enumerate(needed)})


def _compiled(graph: Graph, options: Options) -> Program:
    return Program(assemble.compile_graph(graph, options), options.threads)


def _run(program: Program, feeds: Tensors) -> Tensors:
    return dict(zip(program.plan.outputs, program([feeds[name] for name in program.plan.inputs]), strict=True))
