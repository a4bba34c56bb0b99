"""The public functions that give a `Graph`: `read` and `convert_layout`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lissom import builder, passes
from lissom.api.arguments import checked_shapes, checked_values
from lissom.builder.graph import wrap
from lissom.errors import InputError
from lissom.formats.request import Request
from lissom.ir.frames import Frames, checked_frames
from lissom.ir.layout import CpuLayout, cpu_layout
from lissom.loading.graphs import graph_of, portable_graph
from lissom.passes.layout import change_format


def read(
    source: Any,
    *,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    values: Mapping[str, Any] | None = None,
    signature: str | None = None,
    frames: Frames | None = None,
) -> builder.Graph:
    """The graph of a model, with constants folded. The arguments are as for `load`."""
    request = Request(
        checked_shapes(shapes), checked_values(values), signature=signature, frames=checked_frames(frames)
    )
    return wrap(portable_graph(source, request, "give that with shapes= or values="))


def convert_layout(
    graph: builder.Graph, layout: CpuLayout | int | str, *, keep_interface: bool = False
) -> builder.Graph:
    """A new graph whose convolutions, pools, resizes and norms work in the other image format.

    Inputs and outputs that are images change format too, unless `keep_interface`.
    """
    if not isinstance(graph, builder.Graph):
        raise InputError(f"convert_layout takes a Graph, not {type(graph).__name__}; get one with lissom.read")
    layout, converted = cpu_layout(layout), graph_of(graph, Request(general=True))
    if layout is not CpuLayout.NO_CONVERSION_ON_CPU:
        passes.simplify(converted)
        change_format(converted, layout is CpuLayout.NCHW_TO_NHWC, keep_interface)
    return wrap(converted)
