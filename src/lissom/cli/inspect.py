"""`lissom inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import click
import numpy as np

import lissom
from lissom import passes
from lissom.cli import options, terminal
from lissom.cli.terminal import Report
from lissom.formats.request import Request
from lissom.graph import Graph, Value
from lissom.graph.printer import as_declared, show_graph
from lissom.graph.structure import Unpinned
from lissom.model import Model, programs
from lissom.passes.layout import change_format
from lissom.sources import graph_of


@click.command()
@options.source
@options.shapes
@options.values
@options.layout
@options.dense
@options.exact
@click.option("--graph", "with_graph", is_flag=True, help="Print each operator with its shapes and attributes.")
@click.option("--plan", "with_plan", is_flag=True, help="Compile the model and print the chosen kernels.")
@options.as_json
def inspect(
    source: str,
    shapes: dict[str, tuple[int, ...]],
    values: dict[str, float],
    layout: lissom.CpuLayout,
    dense: bool,
    exact: bool,
    with_graph: bool,
    with_plan: bool,
    as_json: bool,
) -> None:
    """Describe a model: inputs, outputs, operators and weights."""
    try:
        graph = graph_of(source, Request(shapes, values), layout)
    except Unpinned as error:
        inputs = ", ".join(f"{name} {kind}" for name, kind in error.signature.items())
        error.add_note(f"Fix that with --value or --shape. The inputs are: {inputs}")
        raise
    passes.simplify(graph)
    if layout is not lissom.CpuLayout.NO_CONVERSION_ON_CPU:
        change_format(graph, last=layout is lissom.CpuLayout.NCHW_TO_NHWC, keep_interface=True)
    report: Report = {
        "inputs": _tensors(graph.inputs),
        "outputs": _tensors(graph.outputs),
        "operators": dict(Counter(node.op.name for node in graph.nodes).most_common()),
        "weights": _weights(graph),
    }
    if with_graph:
        report["graph"] = show_graph(graph).split("\n")
    if with_plan:
        report["plan"] = _plan(
            lissom.load(source, shapes=shapes, values=values, layout=layout, sparse=not dense, exact=exact)
        )
    (terminal.print_json if as_json else _show)(report)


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


def _plan(model: Model) -> list[Report]:
    (program,) = programs(model)
    return [{"kernel": s.kernel, "detail": s.detail, "nodes": s.nodes, "native": s.native} for s in program.steps]


def _show(report: Report) -> None:
    for heading, tensors in ("Input", report["inputs"]), ("Output", report["outputs"]):
        terminal.table([heading, "Type"], ([x["name"], x["type"]] for x in tensors))
    terminal.table(["Operator", ">Count"], report["operators"].items())
    weights = report["weights"]
    terminal.table(
        [">Weights", ">MB", ">Zeros"],
        [[f"{weights['count']:,}", f"{weights['bytes'] / 1e6:.2f}", f"{weights['zero_share']:.1%}"]],
    )
    if "graph" in report:
        for line in (*report["graph"], ""):
            terminal.line(line)
    if "plan" in report:
        terminal.table(
            ["Kernel", "Runs in", "Detail", "Source"],
            (
                [s["kernel"], "native code" if s["native"] else "NumPy", s["detail"], terminal.first_of(s["nodes"])]
                for s in report["plan"]
            ),
        )
