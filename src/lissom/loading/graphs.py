"""Getting a graph from whatever a user names as a model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lissom import formats, passes
from lissom.errors import InputError, ModelError, UnsupportedError
from lissom.formats.request import FixedSizeError, Request
from lissom.formats.retry import fixing_as_needed
from lissom.graph import Graph
from lissom.graph.structure import Unpinned
from lissom.ir.layout import CpuLayout
from lissom.ir.types import Perm, inverse, permute, to_channels_first, to_channels_last
from lissom.loading.frames import taking_frames
from lissom.loading.resizing import read_resized
from lissom.loading.restrict import requested_inputs, restricted
from lissom.loading.source import Readable, open_once
from lissom.passes.layout import image_interface, transpose_interface


def graph_of(source: Any, request: Request, layout: CpuLayout = CpuLayout.NO_CONVERSION_ON_CPU) -> Graph:
    """A new graph, not yet optimised, with the interface that `request` and `layout` ask for.

    The request's shapes and values are in that interface's order of axes.
    """
    source = open_once(source)
    if layout is CpuLayout.NO_CONVERSION_ON_CPU:
        return _read(source, request)
    with advising("with layout=, give that with shapes= or values="):
        graph, is_general, inputs, outputs = find_images(source, request, layout is CpuLayout.NCHW_TO_NHWC)
    transpose_interface(graph, inputs, outputs)
    if not request.shapes and not request.values:
        return graph
    try:
        graph = _read(source, before_transposing(request, inputs))
    except InputError as error:
        if is_general:
            _complain_in_users_order(graph, request, error)
        raise
    transpose_interface(graph, {name: perm for name, perm in inputs.items() if name in graph.inputs}, outputs)
    return graph


def portable_graph(source: Any, request: Request, advice: str) -> Graph:
    """A simplified graph that assumes nothing about open sizes, and so can be written to a file."""
    source, request = open_once(source), replace(request, general=True)
    with advising(advice), blaming(source, request):
        graph = _read(source, request)
    passes.simplify(graph)
    return graph


@contextlib.contextmanager
def advising(advice: str) -> Iterator[None]:
    """Refuse a model that needs more inputs fixed, and tell the user how to fix them."""
    try:
        yield
    except Unpinned as unpinned:
        raise UnsupportedError(f"{unpinned}; {advice}") from None


@contextlib.contextmanager
def blaming(source: Readable, request: Request) -> Iterator[None]:
    """Turn a `ModelError` into an `InputError` if the model can be read without the requested shapes and values."""
    try:
        yield
    except ModelError as error:
        if not request.shapes and not request.values:
            raise
        with contextlib.suppress(Unpinned):
            _read(source, replace(request, shapes={}, values={}))
        raise InputError(str(error)) from None


class Images(NamedTuple):
    # Read with as few of the request's shapes and values as its structure needs, and whether that is none.
    graph: Graph
    is_general: bool
    # The permutation that converts each image.
    inputs: dict[str, Perm]
    outputs: dict[str, Perm]


def find_images(source: Readable, request: Request, last: bool) -> Images:
    """The inputs and outputs that must be transposed to have their channels last, or first.

    Fixed sizes let more operators vanish, so sizes stay open where they can: all specialisations then agree.
    """
    given = {name: np.shape(array) for name, array in request.values.items()} | dict(request.shapes)

    def read_with(shapes: set[str], values: set[str]) -> Images:
        needed = replace(request, shapes={x: given[x] for x in shapes}, values={x: request.values[x] for x in values})
        graph = _read_in_either_order(source, needed, last)
        passes.simplify(simplified := graph.copy())
        return Images(graph, not shapes and not values, *image_interface(simplified, last))

    return fixing_as_needed(read_with, given, request.values)


def _complain_in_users_order(converted: Graph, request: Request, error: InputError) -> None:
    """Raise the error anew if it is about a shape, so that it shows the order of axes that the user knows."""
    try:
        requested_inputs(converted, request)
    except FixedSizeError as misfit:
        misfit.obstacle = error.obstacle if isinstance(error, FixedSizeError) else str(error)
        raise misfit from None


def _read(source: Readable, request: Request) -> Graph:
    if request.frames:
        return taking_frames(partial(_read, source), request, request.frames)
    if isinstance(source, Graph):
        return restricted(source, request)
    return read_resized(partial(formats.read, source), request)


def _read_in_either_order(source: Readable, request: Request, last: bool) -> Graph:
    """The graph for shapes whose order of axes is not known yet. Either order that fits shows the same images."""
    flip = to_channels_last if last else to_channels_first
    if likely := {name: flip(len(shape)) for name, shape in request.shapes.items() if len(shape) >= 4}:
        with contextlib.suppress(InputError, ModelError):
            return _read(source, before_transposing(request, likely))
    return _read(source, request)


def before_transposing(request: Request, perms: Mapping[str, Perm]) -> Request:
    """The request in the source's order of axes. What has the wrong rank is left for the reader to refuse."""
    shapes, values = dict(request.shapes), dict(request.values)
    for name, perm in perms.items():
        if name in shapes and len(shapes[name]) == len(perm):
            shapes[name] = permute(shapes[name], inverse(perm))
        if name in values and np.ndim(values[name]) == len(perm):
            values[name] = np.transpose(values[name], inverse(perm))
    return replace(request, shapes=shapes, values=values)
