"""A model on its way to another file, and how the two interfaces correspond."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lissom import formats, passes
from lissom.conversion.interface import Recoding, retype_interface
from lissom.conversion.writing import with_inputs_for
from lissom.errors import InputError, ModelError, UnsupportedError
from lissom.formats.request import Request
from lissom.graph import Graph
from lissom.graph.structure import Unpinned
from lissom.ir.dtypes import Array
from lissom.ir.layout import CpuLayout
from lissom.ir.types import Perm, inverse, permute, to_channels_first, to_channels_last
from lissom.loading.graphs import blaming
from lissom.passes.layout import image_interface, transpose_interface


@dataclass
class Side:
    """What becomes of the inputs, or of the outputs."""

    perms: Mapping[str, Perm] = field(default_factory=dict)
    recodings: Mapping[str, Recoding] = field(default_factory=dict)

    def converted(self, name: str, array: Array) -> Array:
        if change := self.recodings.get(name):
            array = change.new.stored(change.old.real(array))
        return array.transpose(self.perms[name]).copy() if name in self.perms else array

    def restored(self, name: str, array: Array) -> Array:
        if change := self.recodings.get(name):
            array = change.old.stored(change.new.real(array))
        return self.in_old_order(name, array)

    def in_old_order(self, name: str, array: Array) -> Array:
        """What has the wrong rank is left for others to refuse."""
        perm = self.perms.get(name)
        return array.transpose(inverse(perm)).copy() if perm and len(perm) == np.ndim(array) else array


@dataclass
class Conversion:
    # As it was read, and with the new interface. Both are portable.
    original: Graph
    converted: Graph
    inputs: Side
    outputs: Side


def plan(source: Path, target: Path, request: Request, layout: CpuLayout, io: str | None) -> Conversion:
    inputs, outputs = Side(), Side()
    is_kept, last = layout is CpuLayout.NO_CONVERSION_ON_CPU, layout is CpuLayout.NCHW_TO_NHWC
    original = read_portable(source, request) if is_kept else _read_for_layout(source, request, last)
    original = with_inputs_for(target, original)
    if not is_kept:
        inputs.perms, outputs.perms = image_interface(original, last)
    converted = original.copy()
    if io:
        inputs.recodings, outputs.recodings = retype_interface(converted, io)
    transpose_interface(converted, inputs.perms, outputs.perms)
    return Conversion(original, converted, inputs, outputs)


def read_portable(source: str | Path, request: Request) -> Graph:
    """As `lissom.read`, but complaining in the words of the command line."""
    try:
        with blaming(source, request):
            graph = formats.read(source, replace(request, general=True))
    except Unpinned as unpinned:
        raise UnsupportedError(f"{unpinned}; give that with --shape or --value") from None
    passes.simplify(graph)
    return graph


def _read_for_layout(source: Path, request: Request, last: bool) -> Graph:
    """An image's shape is in the new order of axes, as `load` takes it, unless only the old order fits."""
    flip = to_channels_last if last else to_channels_first
    images = {name for name, shape in request.shapes.items() if len(shape) >= 4}
    while images:
        old = {name: permute(request.shapes[name], inverse(flip(len(request.shapes[name])))) for name in images}
        found: set[str] = set()
        with contextlib.suppress(InputError, ModelError):
            graph = read_portable(source, replace(request, shapes={**request.shapes, **old}))
            if (found := images & image_interface(graph, last)[0].keys()) == images:
                return graph
        images = found
    return read_portable(source, request)
