"""Tensors that must share a grid, because joins, slices and pools pass their integers on unchanged."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lissom import ops
from lissom.calibration.layers import Layer
from lissom.graph import Value
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.quantizing.integers import channel_axis


@dataclass(frozen=True, eq=False)
class Web:
    """Layers, and the tensors whose channels reach them by operators that only pass channels on."""

    layers: list[Layer]
    sources: list[Value]
    axis: int

    def reaching(self, x: Value, by_source: Mapping[Value, Array]) -> Array:
        """An entry for each channel of a tensor in the web, given one for each channel of the sources."""
        if not (operands := passed_on(x, self.axis)):
            return by_source[x]
        joined = np.concatenate([self.reaching(y, by_source) for y in operands])
        if isinstance(x.op, ops.Slice):
            return joined[dims.static(x.op.starts[self.axis]) :: x.op.steps[self.axis]][: x.op.shape[self.axis]]
        return joined


def find_webs(layers: Sequence[Layer]) -> list[Web]:
    webs: list[Web] = []
    for layer in layers:
        axis = channel_axis(layer, layer.input)
        own = Web([layer], list(sources_of(layer.input, axis)), axis)
        joined = [web for web in webs if web.axis == axis and not set(own.sources).isdisjoint(web.sources)]
        sources = dict.fromkeys(x for web in (*joined, own) for x in web.sources)
        webs = [web for web in webs if web not in joined]
        webs.append(Web([x for web in (*joined, own) for x in web.layers], list(sources), axis))
    return webs


def sources_of(x: Value, axis: int) -> Iterator[Value]:
    if not (operands := passed_on(x, axis)):
        yield x
    for y in operands:
        yield from sources_of(y, axis)


def passed_on(x: Value, axis: int) -> tuple[Value, ...]:
    """The operands whose channels make up those of `x`, if its operator only picks elements within each channel."""
    match op := x.op:
        case ops.Concat():
            passes = op.axis == axis
        case ops.Slice():
            passes = isinstance(op.starts[axis], int)
        case ops.Pool() | ops.Resize():
            passes = axis in x.axis_map() and x.picked_from == x.operands
        case _:
            passes = False
    is_known = all(y.constant is None and isinstance(y.shape[axis], int) for y in x.operands) if passes else False
    return x.operands if is_known else ()
