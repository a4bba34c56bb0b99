"""The best few elements of each line, kept in a heap whose root is the worst of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val
from lissom.ir import dims
from lissom.ir.dtypes import I64, U64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops import TopK

_LEAST, _GREATEST = -(1 << 63), (1 << 63) - 1


class _Entry(NamedTuple):
    key: Val
    place: Val

    def beats(self, other: _Entry) -> Val:
        return (self.key > other.key) | (self.key.equals(other.key) & (self.place < other.place))


@dataclass(frozen=True, eq=False)
class _Heap:
    k: Kernel
    words: Pointer

    def __getitem__(self, slot: Index) -> _Entry:
        return _Entry(self.words[2 * slot], self.words[2 * slot + 1])

    def __setitem__(self, slot: Index, entry: _Entry) -> None:
        self.words[2 * slot], self.words[2 * slot + 1] = entry

    def replace_root(self, entry: _Entry, size: Index) -> None:
        """Replace the root, and sift the entry down until it is no better than its children."""
        k = self.k
        hole, child = k.variable(0), k.variable(1)
        with k.while_(lambda: child.value < size):
            left, right = child.value, k.minimum(child.value + 1, size - 1)
            worse = k.select(self[left].beats(self[right]), right, left)
            sinks = entry.beats(self[worse])
            self[hole.value] = self[worse]
            hole.value, child.value = k.select(sinks, worse, hole.value), k.select(sinks, 2 * worse + 1, size)
        self[hole.value] = entry


def top_k(ctx: KernelContext, op: TopK, sinks: Sequence[Sink], x: View) -> None:
    detail = f"{op.count} of {dims.show(x.shape)} along {op.axis}"
    x = x.move_axis(op.axis, -1)
    with ctx.kernel("top k", detail) as k:
        values, places = (sink.map(lambda view: view.move_axis(op.axis, -1)).open(k) for sink in sinks)
        heap, count = _Heap(k, k.scratch(I64, 2 * op.count)), k.size(op.count)
        for indices in ctx.nest(k, x.shape[:-1], 3 * ctx.nominal(x.shape[-1]) + 100 * ctx.nominal(op.count)):
            line = k.tensor(x)[indices]
            for slot in k.loop(count):
                heap[slot] = _Entry(k.lift(_LEAST), k.lift(_GREATEST))
            for i in k.loop(k.select(count > 0, k.size(x.shape[-1]), 0)):
                key = _key(line[i].base[0])
                entry = _Entry(key if op.largest else ~key, k.lift(i))
                with k.when(entry.beats(heap[0])):
                    heap.replace_root(entry, count)
            for taken in k.loop(count):
                last, place = count - 1 - taken, heap[0].place
                values[indices].store(Span.whole(last, 1), line[place].base[0])
                places[indices].store(Span.whole(last, 1), place)
                heap.replace_root(heap[last], last)


def _key(x: Val) -> Val:
    """An int64 that sorts as the element does, with NaN on top."""
    if not x.is_float:
        return x.to(I64) ^ _LEAST if x.dtype == U64 else x.to(I64)
    bits = x.bits_as(np.dtype(f"i{x.dtype.itemsize}"))
    magnitude = (bits & int(np.iinfo(bits.dtype).max)).to(I64)
    return x.k.select(x.differs(x), _GREATEST, x.k.select(bits < 0, -magnitude, magnitude))
