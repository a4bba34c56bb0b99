"""Getting a graph from whatever a user names as a model."""

from __future__ import annotations

import contextlib
import io
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from lissom import builder, formats, passes
from lissom.builder.graph import unwrap, wrap
from lissom.errors import InputError, ModelError, UnsupportedError
from lissom.formats.request import Request, checked_shapes, checked_values
from lissom.graph import Graph, Node, Value
from lissom.graph.structure import Unpinned
from lissom.ir.layout import CpuLayout, cpu_layout
from lissom.ir.types import Perm, inverse, permute, to_channels_first, to_channels_last
from lissom.loading.restrict import requested_inputs, restricted
from lissom.passes.layout import change_format, image_interface, transpose_interface


def read(
    source: Any,
    *,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    values: Mapping[str, Any] | None = None,
    signature: str | None = None,
) -> builder.Graph:
    """The graph of a model, with constants folded. The arguments are as for `load`."""
    request = Request(checked_shapes(shapes), checked_values(values), signature=signature, general=True)
    try:
        with blaming(source, request):
            graph = _read(source, request)
    except Unpinned as unpinned:
        raise UnsupportedError(f"{unpinned}; give that with shapes= or values=") from None
    passes.simplify(graph)
    return wrap(graph)


def convert_layout(graph: builder.Graph, layout: CpuLayout | int, *, keep_interface: bool = False) -> builder.Graph:
    """A new graph whose convolutions, pools, resizes and norms work in the other image format.

    Inputs and outputs that are images change format too, unless `keep_interface`.
    """
    if not isinstance(graph, builder.Graph):
        raise InputError(f"convert_layout takes a Graph, not {type(graph).__name__}; get one with lissom.read")
    layout, converted = cpu_layout(layout), _read(graph, Request(general=True))
    if layout is not CpuLayout.NO_CONVERSION_ON_CPU:
        passes.simplify(converted)
        change_format(converted, layout is CpuLayout.NCHW_TO_NHWC, keep_interface)
    return wrap(converted)


def retained(source: Any, request: Request) -> Any:
    """What to keep of a source in order to read it again: a user may go on building a Graph."""
    return (
        _read(source, Request(outputs=request.outputs, general=True)) if isinstance(source, builder.Graph) else source
    )


def flattened(graph: Graph) -> bytes:
    """A graph pickled a node or value at a time. In one go, a long chain of them would overflow the stack."""
    parts: list[Node | Value] = []
    numbers: dict[int, int] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: object) -> tuple[int, type] | None:
            if not isinstance(thing, Node | Value):
                return None
            if numbers.setdefault(id(thing), len(parts)) == len(parts):
                parts.append(thing)
            return numbers[id(thing)], type(thing)

    pickler = Pickler(file := io.BytesIO())
    pickler.dump(graph)
    for part in parts:
        pickler.dump({field.name: getattr(part, field.name) for field in fields(part)})
    return file.getvalue()


def unflattened(data: bytes) -> Graph:
    parts: list[object] = []

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: tuple[int, type]) -> object:
            if key[0] == len(parts):
                parts.append(object.__new__(key[1]))
            return parts[key[0]]

    unpickler = Unpickler(io.BytesIO(data))
    graph: Graph = unpickler.load()
    for part in parts:
        for name, value in unpickler.load().items():
            setattr(part, name, value)
    return graph


def graph_of(source: Any, request: Request, layout: CpuLayout) -> Graph:
    """A graph of the caller's own, not yet optimised, with the interface that `request` and `layout` ask for.

    The request's shapes and values are in that interface's order of axes.
    """
    if layout is CpuLayout.NO_CONVERSION_ON_CPU:
        return _read(source, request)
    last = layout is CpuLayout.NCHW_TO_NHWC
    # Fixed sizes let more operators vanish, so the images are told without them: all specialisations then agree.
    graph, is_general = _most_general(source, request, last)
    simplified = graph.copy()
    passes.simplify(simplified)
    inputs, outputs = image_interface(simplified, last)
    del simplified
    transpose_interface(graph, inputs, outputs)
    if not request.shapes and not request.values:
        return graph
    if is_general:
        # So that a complaint shows the order of axes that the user knows.
        requested_inputs(graph, request)
    graph = _read(source, _before_transposing(request, inputs))
    transpose_interface(graph, {name: perm for name, perm in inputs.items() if name in graph.inputs}, outputs)
    return graph


@contextlib.contextmanager
def blaming(source: Any, request: Request) -> Iterator[None]:
    """A model that only fails with the sizes or values that were asked for is not the one at fault."""
    try:
        yield
    except ModelError as error:
        if not request.shapes and not request.values:
            raise
        with contextlib.suppress(Unpinned):
            _read(source, replace(request, shapes={}, values={}))
        raise InputError(str(error)) from None


def _read(source: Any, request: Request) -> Graph:
    graph = unwrap(source) if isinstance(source, builder.Graph) else source
    return restricted(graph, request) if isinstance(graph, Graph) else formats.read(source, request)


def _most_general(source: Any, request: Request, last: bool) -> tuple[Graph, bool]:
    """The graph with no more of the request than its structure depends on, and whether that is none of it."""
    needed, graph = replace(request, shapes={}, values={}), None
    while graph is None:
        try:
            graph = _read_in_either_order(source, needed, last)
        except Unpinned as unpinned:
            shapes = {name: np.shape(array) for name, array in request.values.items()} | dict(request.shapes)
            more = replace(
                request,
                shapes={**needed.shapes, **{name: shapes[name] for name in unpinned.shapes & shapes.keys()}},
                values={**needed.values, **{n: request.values[n] for n in unpinned.values & request.values.keys()}},
            )
            if (more.shapes.keys(), more.values.keys()) == (needed.shapes.keys(), needed.values.keys()):
                raise UnsupportedError(f"{unpinned}; with layout=, give that with shapes= or values=") from None
            needed = more
    return graph, not needed.shapes and not needed.values


def _read_in_either_order(source: Any, request: Request, last: bool) -> Graph:
    """Which inputs are images is not known yet, but does not depend on sizes: any order that fits will tell."""
    flip = to_channels_last if last else to_channels_first
    if likely := {name: flip(len(shape)) for name, shape in request.shapes.items() if len(shape) >= 4}:
        with contextlib.suppress(InputError, ModelError):
            return _read(source, _before_transposing(request, likely))
    return _read(source, request)


def _before_transposing(request: Request, perms: Mapping[str, Perm]) -> Request:
    """The request in the source's order of axes. What has the wrong rank is left for the reader to refuse."""
    shapes, values = dict(request.shapes), dict(request.values)
    for name, perm in perms.items():
        if name in shapes and len(shapes[name]) == len(perm):
            shapes[name] = permute(shapes[name], inverse(perm))
        if name in values and np.ndim(values[name]) == len(perm):
            values[name] = np.transpose(values[name], inverse(perm))
    return replace(request, shapes=shapes, values=values)
