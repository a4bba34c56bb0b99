"""A stable sort of integer keys, each with a place: by counting ranks if they are few, else by radix."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I32, I64, U32, DType
from lissom.kernels.core.kernel import Kernel

# Up to here, comparing all pairs in vectors beats clearing and summing a histogram for each digit.
_FEW_VECTORS = 12
_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS


def key_type(dtype: DType) -> DType:
    return I64 if dtype.itemsize > 4 else I32


def sort_key(x: Val) -> Val:
    """A signed integer that compares as the number does. The zeros are equal, and so are all NaNs, which come last."""
    limits = np.iinfo(dtype := key_type(x.dtype))
    if not x.is_float:
        return x.to(dtype) ^ int(limits.min) if x.dtype.kind == "u" else x.to(dtype)
    size = x.bits_as(dtype) & int(limits.max)
    return x.k.select(x.differs(x), int(limits.max), x.k.select(x < 0, -size, size))


class Entries(NamedTuple):
    keys: Pointer
    places: Pointer

    @classmethod
    def in_scratch(cls, k: Kernel, dtype: DType, capacity: Dim) -> Entries:
        """Room for entries whose keys are those of `dtype`, and for a vector beyond them."""
        return cls(k.scratch(key_type(dtype), capacity + k.lanes), k.scratch(I32, capacity + k.lanes))

    def after(self, start: Index) -> Entries:
        return Entries(self.keys + start, self.places + start)

    def unless(self, condition: Val, other: Entries) -> Entries:
        return Entries(self.keys.unless(condition, other.keys), self.places.unless(condition, other.places))

    def copy(self, index: Index, to: Entries, slot: Index) -> None:
        to.keys[slot], to.places[slot] = self.keys[index], self.places[index]


def sort(k: Kernel, entries: Entries, count: Val, spare: Entries) -> None:
    """Put the first `count` entries in ascending order."""
    is_few = count <= _FEW_VECTORS * k.target.lanes_of(entries.keys.dtype)
    is_in_spare = k.variable(is_few)
    with k.when(is_few):
        _by_rank(k, entries, count, spare)
    with k.when(~is_few):
        # Only the digits in which keys differ need a pass.
        first = entries.keys[0]
        differing = k.variable(first ^ first)
        for i in k.loop(count):
            differing.value |= entries.keys[i] ^ first
        for shift in k.loop(8 * first.dtype.itemsize, step=_DIGIT_BITS):
            with k.when((differing.value.to(I64) >> shift & _DIGITS - 1).differs(0)):
                source, target = entries.unless(is_in_spare.value, spare), spare.unless(is_in_spare.value, entries)
                _by_digit(k, source, count, target, k.lift(shift))
                is_in_spare.value = ~is_in_spare.value
    with k.when(is_in_spare.value):
        for i in k.loop(count):
            spare.copy(i, entries, i)


def _by_rank(k: Kernel, source: Entries, count: Val, target: Entries) -> None:
    dtype = source.keys.dtype
    lanes = k.target.lanes_of(dtype)
    ranks = k.local(dtype, _FEW_VECTORS * lanes)
    for start in k.loop(count, step=lanes):
        keys, own = source.keys.vector(start, lanes), k.iota(dtype, lanes) + k.lift(start).to(dtype)
        rank = k.variable(k.splat(k.lift(start).to(dtype), lanes))
        # Of equal keys the earlier comes first, which only within this vector differs from lane to lane.
        for j in k.loop(start):
            rank.value -= (source.keys[j] > keys).to(dtype)
        for j in k.loop(k.minimum(start + lanes, count), start):
            other = source.keys[j]
            rank.value += ((other < keys) | (other.equals(keys) & (k.lift(j).to(dtype) < own))).to(dtype)
        for j in k.loop(count, start + lanes):
            rank.value += (source.keys[j] < keys).to(dtype)
        ranks.store(Span.whole(start, lanes), rank.value)
    for i in k.loop(count):
        source.copy(i, target, ranks[i].to(I64))


def _by_digit(k: Kernel, source: Entries, count: Val, target: Entries, shift: Val) -> None:
    dtype, slots = source.keys.dtype, k.local(U32, _DIGITS)

    def slot_of(index: Index) -> Pointer:
        unsigned = source.keys[index] ^ int(np.iinfo(dtype).min)
        return slots + (unsigned.to(I64) >> shift & _DIGITS - 1)

    for span in k.spans(_DIGITS):
        slots.store(span, k.constant(0, U32))
    for i in k.loop(count):
        slot_of(i)[0] += 1
    total = k.variable(k.constant(0, U32))
    for digit in k.loop(_DIGITS):
        slots[digit], total.value = total.value, total.value + slots[digit]
    for i in k.loop(count):
        slot = slot_of(i)
        taken = slot[0]
        slot[0] = taken + 1
        source.copy(i, target, taken.to(I64))
