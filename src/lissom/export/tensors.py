"""The inputs and outputs of an exported model, and the models that have no place in C."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lissom.errors import UnsupportedError
from lissom.formats.request import Request
from lissom.graph import Graph
from lissom.graph.grids import Encoding, grid_after, grid_before
from lissom.ir.types import ContainerType, TensorType
from lissom.loading.graphs import advising, blaming, graph_of
from lissom.loading.source import open_once
from lissom.passes.layout import CpuLayout
from lissom.runtime.plan import Plan

# ONNX's numbers for them.
DTYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9, "float16": 10,
    "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16,
}  # fmt: skip

# By role, which is "input" or "output", and name.
Scales = Mapping[tuple[str, str], Encoding]


@dataclass(frozen=True)
class Port:
    """An input or output that the caller sees."""

    role: str
    index: int
    name: str
    type: TensorType

    def __str__(self) -> str:
        return f"{self.role} {self.name!r}"


def read(source: Any, request: Request, layout: CpuLayout) -> tuple[Graph, Scales]:
    source = open_once(source)
    with advising("to export it, give that with --shape or --value"), blaming(source, request):
        graph = graph_of(source, request, layout)
    has_integers = any(x.dtype.kind in "iu" for x in (*graph.inputs.values(), *graph.outputs.values()))
    # An exact reading may spell quantised operators in integer arithmetic, where no scale is left to see.
    plain = graph_of(source, replace(request, exact=False), layout) if request.exact and has_integers else graph
    return graph, _scales(plain)


def ports(role: str, types: Mapping[str, TensorType], plan: Plan) -> list[Port]:
    names = [name for name in types if name not in plan.state]
    found = [Port(role, index, name, types[name]) for index, name in enumerate(names)]
    for port in found:
        if type(port.type) is not TensorType or port.type.dtype.name not in DTYPES:
            raise UnsupportedError(
                f"{port} is {port.type}, but the C interface has only tensors of {', '.join(DTYPES)}"
            )
    return found


def refuse_object_inputs(graph: Graph) -> None:
    for name, kind in graph.signature.items():
        if kind.dtype.hasobject:
            held = f"is a {kind}" if isinstance(kind, ContainerType) else "holds strings"
            raise UnsupportedError(
                f"input {name!r} {held}, but the C interface takes only tensors of numbers;"
                " encode it before the model, and export the rest"
            )


def refuse_host_steps(plan: Plan) -> None:
    steps = Counter(
        " ".join(filter(None, (step.kernel.removeprefix("host "), step.detail, *(f"in {x}" for x in step.nodes[:1]))))
        for step in plan.steps
        if not step.native
    )
    if steps:
        listed = "".join(f"\n  {step}{f' x{count}' * (count > 1)}" for step, count in steps.items())
        raise UnsupportedError(f"the model cannot be exported, since on this CPU these steps need Python:{listed}")


def _scales(graph: Graph) -> Scales:
    sides = ("input", graph.inputs, grid_after), ("output", graph.outputs, grid_before)
    return {
        (role, name): grid
        for role, tensors, grid_of in sides
        for name, x in tensors.items()
        if x.dtype.kind in "iu" and (grid := grid_of(x))
    }
