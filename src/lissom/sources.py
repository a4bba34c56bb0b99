"""Getting a graph from whatever a user names as a model."""

from __future__ import annotations

from typing import Any

from lissom import formats, passes
from lissom.errors import InputError
from lissom.formats.request import Request
from lissom.graph import Graph
from lissom.passes.layout import CpuLayout, change_format


def graph_of(source: Any, request: Request, layout: CpuLayout) -> Graph:
    """A graph of the caller's own, with the interface that `request` and `layout` ask for."""
    graph = formats.read(source, request)
    if layout is not CpuLayout.NO_CONVERSION_ON_CPU:
        passes.simplify(graph)
        change_format(graph, last=layout is CpuLayout.NCHW_TO_NHWC, keep_interface=False)
    return graph


def cpu_layout(layout: CpuLayout | int) -> CpuLayout:
    try:
        return CpuLayout(layout)
    except ValueError:
        raise InputError(
            f"layout must be one of CpuLayout's {', '.join(CpuLayout.__members__)}, not {layout!r}"
        ) from None
