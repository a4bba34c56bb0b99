"""A model on its way to another file, and how the two interfaces correspond."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lissom.conversion.interface import Recoding, retype_interface
from lissom.conversion.writing import with_inputs_for
from lissom.errors import InputError, ModelError
from lissom.formats.request import Request
from lissom.graph import Graph
from lissom.graph.structure import Unpinned
from lissom.ir.dtypes import Array
from lissom.ir.layout import CpuLayout
from lissom.ir.types import Perm, inverse
from lissom.loading.graphs import before_transposing, find_images, portable_graph
from lissom.loading.source import Readable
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
        """The array in the source's order of axes. One of the wrong rank is returned as it is."""
        perm = self.perms.get(name)
        return array.transpose(inverse(perm)).copy() if perm and len(perm) == np.ndim(array) else array


@dataclass
class Conversion:
    # As it was read, and with the new interface. Both are portable.
    original: Graph
    converted: Graph
    inputs: Side
    outputs: Side
    # Whether both take frames or a signature's inputs, where another engine would find others in the source's file.
    has_own_interface: bool


def plan(source: Readable, target: Path, request: Request, layout: CpuLayout, io: str | None) -> Conversion:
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
    return Conversion(original, converted, inputs, outputs, bool(request.frames) or request.signature is not None)


def read_portable(source: str | Readable, request: Request) -> Graph:
    """As `lissom.read`, but complaining in the words of the command line."""
    return portable_graph(source, request, "give that with --shape or --value")


def _read_for_layout(source: Readable, request: Request, last: bool) -> Graph:
    """The graph for image shapes in the new order of axes, as `load` takes them, unless only the old order fits."""
    if request.shapes:
        with contextlib.suppress(InputError, ModelError, Unpinned):
            return read_portable(source, before_transposing(request, find_images(source, request, last).inputs))
    return read_portable(source, request)
