"""Ragged batches, in which the live tokens of all texts lie end to end. Only the compiler makes them.

A padded tensor has the texts outermost on its first axis, each with a `group` of indices there, and the tokens on
another `axis`. Its ragged twin has only one group on the first axis, and all live tokens on the other.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64, U8, Array
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType, replace_at
from lissom.ops.base import Op
from lissom.ops.fused import Attention
from lissom.ops.selection import Selection


@dataclass(frozen=True)
class LiveRanges(Selection):
    """The shortest range of each text that holds its flagged tokens. `count` is the sum of their lengths.

    Gives a row for each text: the range's first position, its length, and where it starts among all live tokens. As
    with `Measure`, an empty result holds the count in its shape.
    """

    def infer(self, checks: Checks, flags: TensorType) -> tuple[TensorType, ...]:
        return TensorType(I64, (flags.shape[0], 3)), TensorType(U8, (0, self.count))

    def evaluate(self, flags: Array) -> tuple[Array, ...]:
        found = [np.flatnonzero(row) for row in flags]
        first, length = np.array([(x[0], x[-1] + 1 - x[0]) if len(x) else (0, 0) for x in found], I64).reshape(-1, 2).T
        return np.stack([first, length, np.cumsum(length) - length], 1), np.empty((0, length.sum()), U8)


@dataclass(frozen=True)
class Unpad(Op):
    """The ragged twin of a padded tensor."""

    axis: int
    group: Dim
    count: Dim

    def infer(self, checks: Checks, x: TensorType, ranges: TensorType) -> TensorType:
        return x.with_shape((self.group, *replace_at(x.shape, self.axis, self.count)[1:]))

    def evaluate(self, x: Array, ranges: Array) -> Array:
        group = dims.static(self.group)
        result = np.empty((group, *replace_at(x.shape, self.axis, int(ranges[:, 1].sum()))[1:]), x.dtype)
        for padded, ragged in _pieces(ranges, group, self.axis):
            result[ragged] = x[padded]
        return result


@dataclass(frozen=True)
class Repad(Op):
    """The padded twin of a ragged tensor, with zeros for padding."""

    axis: int
    length: Dim

    def infer(self, checks: Checks, x: TensorType, ranges: TensorType) -> TensorType:
        return x.with_shape((ranges.shape[0] * x.shape[0], *replace_at(x.shape, self.axis, self.length)[1:]))

    def evaluate(self, x: Array, ranges: Array) -> Array:
        result = np.zeros(
            (len(ranges) * len(x), *replace_at(x.shape, self.axis, dims.static(self.length))[1:]), x.dtype
        )
        for padded, ragged in _pieces(ranges, len(x), self.axis):
            result[padded] = x[ragged]
        return result


@dataclass(frozen=True)
class RaggedAttention(Op):
    """Attention on ragged keys and values, whose masks are padded to `length` and hide all but the live keys.

    The operands are those of `attention`, and then the live ranges. The result is ragged if the queries are.
    """

    attention: Attention
    length: Dim
    has_ragged_queries: bool

    def infer(
        self, checks: Checks, queries: TensorType, keys: TensorType, values: TensorType, *_: TensorType
    ) -> TensorType:
        heads = checks.broadcast(*(x.shape[1:-2] for x in (queries, keys, values)))
        return queries.with_shape((queries.shape[0], *heads, queries.shape[-2], values.shape[-1]))

    def evaluate(self, queries: Array, keys: Array, values: Array, *operands: Array) -> Array:
        *masks, ranges = operands
        rows, columns = (Repad(keys.ndim - back, self.length) for back in (2, 1))
        padded = rows.evaluate(queries, ranges) if self.has_ragged_queries else queries
        result = self.attention.evaluate(padded, columns.evaluate(keys, ranges), rows.evaluate(values, ranges), *masks)
        return Unpad(rows.axis, len(queries), 0).evaluate(result, ranges) if self.has_ragged_queries else result

    def describe(self) -> str:
        return self.attention.describe()


def _pieces(ranges: Array, group: int, axis: int) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """Each text's live tokens, as indices into a padded tensor and into its ragged twin."""
    between = (slice(None),) * (axis - 1)
    for text, (first, length, start) in enumerate(ranges):
        own = slice(text * group, (text + 1) * group)
        yield (own, *between, slice(first, first + length)), (slice(None), *between, slice(start, start + length))
