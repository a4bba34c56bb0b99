"""Reading a model so that it takes frames."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from lissom import ops
from lissom.errors import InputError
from lissom.formats.request import Request
from lissom.graph import Graph, Value, build
from lissom.graph.grids import Encoding, grid_after
from lissom.graph.inlining import inline, input_like
from lissom.graph.structure import Unpinned
from lissom.ir.dtypes import F32, U8, Array
from lissom.ir.frames import Frames
from lissom.ir.padding import no_widths
from lissom.lowerings.frames import FrameInput
from lissom.passes.fold_affine import is_learned


def taking_frames(read: Callable[[Request], Graph], request: Request, frames: Frames) -> Graph:
    """The graph that `read` gives, but with frames for its picture. The request's shape for that input is theirs."""
    target, model, plain = _read_model(read, request, frames)

    @cache
    def find_grid() -> Encoding | None:
        # An exact reading may spell quantised operators in integer arithmetic, where no scale is left to see.
        return grid_after((read(replace(plain, exact=False)) if plain.exact else model).inputs[target.name])

    graph = Graph(general=request.general)
    graph.metadata, graph.defaults = model.metadata, model.defaults
    inputs = {
        name: _declared(graph, target, request) if name == target.name else input_like(graph, name, model, name)
        for name in model.signature
        if name not in model.state
    }
    frame = inputs[target.name]
    with graph.at(f"frames of {target.name!r}"):
        picture = target.picture(frame, _fold_into_first_layer(model, target), find_grid)
        outputs = inline(graph, model, inputs | {target.name: picture})
        if frames.boxes is not None:
            if frames.boxes not in outputs:
                raise InputError(f"the model has no output {frames.boxes!r} for boxes; it has {list(outputs)}")
            outputs[frames.boxes] = target.boxes(outputs[frames.boxes], frame)
    for name, y in outputs.items():
        graph.output(name, y)
    graph.prune()
    return graph


def _read_model(
    read: Callable[[Request], Graph], request: Request, frames: Frames
) -> tuple[FrameInput, Graph, Request]:
    """The picture input, the model with all the sizes that frames settle, and the request that gave it."""
    first: Graph | Unpinned
    try:
        first = read(general := replace(request, frames=None, shapes={}, examples={}))
    except Unpinned as unpinned:
        first = unpinned
    inputs = first.required_inputs if isinstance(first, Graph) else first.signature
    target = FrameInput.find(frames, {name: x for name, x in inputs.items() if name not in first.state}, first.symbols)
    name, frame = target.name, _declared(scratch := Graph(), target, request)
    shapes = {other: shape for other, shape in request.shapes.items() if other != name}
    examples = {other: shape for other, shape in request.examples.items() if other != name}
    shape = [n if isinstance(n, int) else None for n in target.shape(frame)]
    if shape != [n if isinstance(n, int) else None for n in inputs[name].shape]:
        shapes[name] = shape
    plain = replace(general, shapes=shapes, examples=examples)
    try:
        return target, first if isinstance(first, Graph) and not shapes and not examples else read(plain), plain
    except Unpinned as unpinned:
        if name in unpinned.shapes:
            # A probe would be fed the frame, and not the picture.
            unpinned.lineage, unpinned.values = None, set()
        unpinned.signature, unpinned.symbols = (
            unpinned.signature | {name: frame.type},
            unpinned.symbols | scratch.symbols,
        )
        raise


def _declared(graph: Graph, target: FrameInput, request: Request) -> Value:
    return request.declare(graph, target.name, U8, target.frame_shape)


def _fold_into_first_layer(model: Graph, target: FrameInput) -> tuple[Array, Array]:
    """Move the normalisation into a convolution that alone reads the picture, and return what is left of it."""
    (mean, scale), x = target.affine, model.inputs[target.name]
    node = next(iter(x.uses)) if len(x.uses) == 1 and x.dtype == F32 else None
    if not node or not isinstance(op := node.op, ops.Conv) or op.groups > 1 or op.window.border:
        return mean, scale
    if target.axes != ("NHWC" if op.channels_last else "NCHW") or not is_learned(node.output):
        return mean, scale
    # Padding is 0 after the mean has been subtracted, and would be another number before.
    folded = mean if op.window.pads == no_widths(2) else np.zeros_like(mean)
    shape = (1, 1, 1, -1) if op.channels_last else (1, -1, 1, 1)
    weights = np.asarray(node.inputs[1].constant) * scale.reshape(shape)
    bias = -(weights * folded.reshape(shape)).sum((1, 2, 3))

    def normalising() -> Value:
        y = model.add(op, x, model.constant(weights, F32))
        return y + build.per_channel(model.constant(bias, F32), y, op.channels_last)

    model.rewrite(lambda each: normalising() if each is node else None)
    return mean - folded, np.ones_like(scale)
