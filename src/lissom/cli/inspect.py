"""`lissom inspect`."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import click
import numpy as np

import lissom
from lissom import ops, passes
from lissom.cli import options, terminal
from lissom.cli.subject import Subject
from lissom.cli.terminal import Report
from lissom.compiler import compile_graph
from lissom.formats.request import Request
from lissom.graph import Graph, Value
from lissom.graph.printer import as_declared, show_graph
from lissom.graph.structure import Unpinned
from lissom.ir import dims
from lissom.ir.types import TensorType
from lissom.loading.graphs import graph_of
from lissom.loading.source import Readable, open_once
from lissom.ops.trees import Forest
from lissom.passes.layout import change_format
from lissom.passes.nominal import nominal_sizes
from lissom.runtime.cores import thread_count
from lissom.runtime.plan import Plan


@click.command()
@options.subject
@options.frames_mean
@options.frames_std
@click.option("--graph", "with_graph", is_flag=True, help="Print each operator with its shapes and attributes.")
@click.option("--plan", "with_plan", is_flag=True, help="Compile the model and print the chosen kernels.")
@options.as_json
def inspect(subject: Subject, with_graph: bool, with_plan: bool, as_json: bool) -> None:
    """Describe a model: inputs, outputs, operators and weights."""
    source, layout = open_once(subject.source), subject.layout
    graph, request = _read(source, replace(subject.request, exact=False), layout)
    passes.simplify(graph)
    if layout is not lissom.CpuLayout.NO_CONVERSION_ON_CPU:
        change_format(graph, last=layout is lissom.CpuLayout.NCHW_TO_NHWC, keep_interface=True)
    report: Report = {
        "inputs": _tensors(graph.inputs),
        "outputs": _tensors(graph.outputs),
        "operators": dict(Counter(node.op.name for node in graph.nodes).most_common()),
        "weights": _weights(graph),
    }
    if forests := [node.op.forest for node in graph.nodes if isinstance(node.op, ops.TreeEnsemble)]:
        report["trees"] = _trees(forests)
    if request.examples:
        report["branches_as_for"] = request.examples
    if with_graph:
        report["graph"] = show_graph(graph).split("\n")
    if with_plan:
        choices = subject.compiler_options(thread_count(None))
        request = replace(request, exact=subject.exact)
        report["plan"] = list(_steps(compile_graph(graph_of(source, request, layout), choices)))
    (terminal.print_json if as_json else _show)(report)


def _read(source: Readable, request: Request, layout: lissom.CpuLayout) -> tuple[Graph, Request]:
    """The graph, and the request that gave it: where the model branches on open sizes, likely ones decide."""
    try:
        return graph_of(source, request, layout), request
    except Unpinned as error:
        for examples in () if error.values else _likely_shapes({name: error.signature[name] for name in error.shapes}):
            with contextlib.suppress(Unpinned, lissom.ModelError):
                guided = replace(request, examples=examples)
                return graph_of(source, guided, layout), guided
        inputs = ", ".join(f"{name} {kind}" for name, kind in error.signature.items())
        error.add_note(f"Fix that with --value or --shape. The inputs are: {inputs}")
        raise


def _likely_shapes(signature: dict[str, TensorType]) -> Iterator[dict[str, tuple[int, ...]]]:
    """The cost models' sizes, and then longer ones: a strided network may leave nothing of a short input."""
    interface = Graph()
    interface.signature = signature
    for scale in 1, 2, 4:
        sizes = {name: size if size == 1 else size * scale for name, size in nominal_sizes(interface).items()}
        yield {
            name: dims.static_shape(dims.substitute(dim, sizes) for dim in kind.shape)
            for name, kind in signature.items()
            if not dims.is_static(kind.shape)
        }


def _tensors(values: Mapping[str, Value]) -> list[Report]:
    return [
        {
            "name": name,
            "type": as_declared(str(x.type), x.graph.symbols),
            "dtype": str(x.dtype),
            "shape": [dim if isinstance(dim, int) else as_declared(str(dim), x.graph.symbols) for dim in x.shape],
        }
        for name, x in values.items()
    ]


def _weights(graph: Graph) -> Report:
    """Totals over the constants that operators read, scalars apart."""
    operands = {x for node in graph.nodes for x in node.inputs}
    arrays = [x.constant for x in operands if x.constant is not None and x.constant.size > 1]
    count = sum(array.size for array in arrays)
    zeros = count - sum(int(np.count_nonzero(array)) for array in arrays)
    return {"count": count, "bytes": sum(array.nbytes for array in arrays), "zero_share": zeros / max(count, 1)}


def _trees(forests: Sequence[Forest]) -> Report:
    return {
        "count": sum(len(forest.roots) for forest in forests),
        "nodes": sum(len(forest.modes) for forest in forests),
        "depth": max(len(forest.levels) - 1 for forest in forests),
    }


def _steps(plan: Plan) -> Iterator[Report]:
    """The steps in order. Those in the bodies of a branch or loop, which a jump can skip, are one level deeper."""
    skips = [range(number + 1, step.target) for number, step in enumerate(plan.steps) if step.target is not None]
    for number, step in enumerate(plan.steps):
        depth = sum(number in skipped for skipped in skips)
        yield {"kernel": step.kernel, "detail": step.detail, "nodes": step.nodes, "native": step.native, "depth": depth}


def _show(report: Report) -> None:
    if examples := report.get("branches_as_for"):
        shapes = ", ".join(f"{name} {dims.show(shape)}" for name, shape in examples.items())
        terminal.line(f"Branches are shown as taken for {shapes}; --shape chooses others.")
    for heading, tensors in ("Input", report["inputs"]), ("Output", report["outputs"]):
        terminal.table([heading, "Type"], ([x["name"], x["type"]] for x in tensors))
    terminal.table(["Operator", ">Count"], report["operators"].items())
    weights = report["weights"]
    terminal.table(
        [">Weights", ">MB", ">Zeros"],
        [[f"{weights['count']:,}", f"{weights['bytes'] / 1e6:.2f}", f"{weights['zero_share']:.1%}"]],
    )
    if "trees" in report:
        terminal.table([">Trees", ">Nodes", ">Depth"], [[f"{number:,}" for number in report["trees"].values()]])
    if "graph" in report:
        for line in (*report["graph"], ""):
            terminal.line(line)
    if "plan" in report:
        terminal.table(
            ["Kernel", "Runs in", "Detail", "Source"],
            (
                [
                    "| " * s["depth"] + s["kernel"],
                    "native code" if s["native"] else "NumPy",
                    s["detail"],
                    terminal.first_of(s["nodes"]),
                ]
                for s in report["plan"]
            ),
        )
