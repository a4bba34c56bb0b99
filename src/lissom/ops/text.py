"""Turning texts into numbers. Strings are Python's objects, so these operators run on the host."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np

from lissom.ir.dims import Dim, Expr
from lissom.ir.dtypes import F32, I32, STRING, U32, Array, DType
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import TensorType
from lissom.ops import re2
from lissom.ops.axis_map import AxisMap, Link, all_but
from lissom.ops.base import Op


def _lower(text: str) -> str:
    return text.replace("İ", "i").replace("\N{GREEK CAPITAL LETTER SIGMA}", "\N{GREEK SMALL LETTER SIGMA}").lower()


def _upper(text: str) -> str:
    if len(upper := text.upper()) == len(text):
        return upper
    return "".join(upper if len(upper := letter.upper()) == 1 else letter for letter in text)


# Each character changes by itself, and into one: the upper case of "ß" is not "SS".
RECASE: dict[str, Callable[[str], str]] = {"LOWER": _lower, "UPPER": _upper}


@dataclass(frozen=True)
class Recase(Op):
    case: Literal["LOWER", "UPPER"]

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        checks.require(x.dtype == STRING, f"expected strings, not {x}")
        return x

    def evaluate(self, x: Array) -> Array:
        return np.fromiter(map(RECASE[self.case], x.flat), STRING, x.size).reshape(x.shape)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but((), operands[0].rank)


@dataclass(frozen=True)
class Tokenizer:
    """Cuts texts into the matches of a `pattern`, or at each of the `separators` in turn, or else into characters."""

    pattern: str
    separators: tuple[str, ...]
    shortest: int
    # Whether a text's tokens stand between a start and an end mark.
    has_marks: bool
    padding: str
    # A key of `RECASE`, to apply first.
    case: str = ""

    def __post_init__(self) -> None:
        # A pattern that cannot run is refused at load.
        _ = self._searches

    def rows(self, texts: Iterable[str], is_padded: bool = True) -> list[list[str]]:
        texts = map(RECASE[self.case], texts) if self.case else texts
        if self.pattern:
            find_all, shortest = self._searches[0].find_all, self.shortest
            rows = [find_all(text, shortest) for text in texts]
        else:
            rows = list(map(self._split, texts) if self.separators else map(list, texts))
        if self.has_marks and any(rows):
            rows = [["\x02", *row, "\x03"] for row in rows]
        if is_padded:
            width = max(map(len, rows), default=0)
            rows = [row + [self.padding] * (width - len(row)) for row in rows]
        return rows

    def _split(self, text: str) -> list[str]:
        parts = [text]
        for search in self._searches:
            parts = [part for whole in parts for part in search.split(whole) if len(part) >= self.shortest]
        return parts

    @cached_property
    def _searches(self) -> list[re2.Longest]:
        return list(map(re2.Longest, [self.pattern] if self.pattern else self.separators))


@dataclass(frozen=True)
class Tokenize(Op):
    """The tokens of each text along a new last axis, which is padded to the `width` of the longest."""

    tokenizer: Tokenizer
    width: Dim

    @property
    def defines(self) -> tuple[Expr, ...]:
        return (self.width,) if isinstance(self.width, Expr) else ()

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        checks.require(x.dtype == STRING, f"expected strings, not {x}")
        return x.with_shape((*x.shape, self.width))

    def evaluate(self, x: Array) -> Array:
        rows = self.tokenizer.rows(x.flat)
        return np.array(rows, STRING).reshape(*x.shape, len(rows[0]) if rows else 0)


@dataclass(frozen=True, eq=False)
class Grams:
    """A vocabulary of n-grams of strings or integers."""

    # All their tokens, the shortest n-grams' first, and where those of each length start.
    pool: Array
    starts: tuple[int, ...]
    # For each n-gram.
    columns: Array
    weights: Array

    def __post_init__(self) -> None:
        count = sum(map(len, self._by_length))
        if not 0 < count == len(self.columns):
            raise OpError(f"{len(self.columns)} indexes for {count} n-grams")
        if len(self.weights) != count:
            raise OpError(f"{len(self.weights)} weights for {count} n-grams")

    @cached_property
    def width(self) -> int:
        return int(self.columns.max()) + 1

    @cached_property
    def entries(self) -> dict[Hashable, tuple[int, float]]:
        """Each n-gram's column and weight. One of a single token is known by that token."""
        single, *longer = self._by_length
        grams = chain((token for (token,) in single), *longer)
        return dict(zip(grams, zip(self.columns.tolist(), self.weights.tolist(), strict=True), strict=True))

    @property
    def _by_length(self) -> list[list[tuple[Hashable, ...]]]:
        pool = tuple(self.pool.tolist())
        ends = [min(end, len(pool)) for end in (*self.starts[1:], len(pool))]
        spans = enumerate(zip(self.starts, ends, strict=False), 1)
        return [[pool[at : at + n] for at in range(start, end, n)] for n, (start, end) in spans]


@dataclass(frozen=True)
class CountGrams(Op):
    """For each row of tokens, the sum of the weights of its n-grams, in their columns.

    With a `tokenizer` it takes a text for each row.
    """

    grams: Grams = field(repr=False)
    lengths: tuple[int, ...]
    # The most tokens that may lie between those of an n-gram.
    skips: int
    # Whether an n-gram counts once, however often it occurs.
    is_binary: bool
    tokenizer: Tokenizer | None = None

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        has_rows = x.rank > 0 and x.size == x.shape[0] if self.tokenizer else x.rank == 2
        fits = has_rows and x.dtype.hasobject == self.grams.pool.dtype.hasobject
        checks.require(fits, f"the n-grams do not fit {x}")
        return TensorType(F32, (x.shape[0], self.grams.width))

    def evaluate(self, x: Array) -> Array:
        rows = self.tokenizer.rows(x.flat, self._counts_padding) if self.tokenizer else x.tolist()
        width, entry_of, is_binary = self.grams.width, self.grams.entries.get, self.is_binary
        totals = np.zeros(len(rows) * width, F32)
        # A memoryview reaches one element several times faster than NumPy.
        cells: Any = totals.data
        for number, tokens in enumerate(rows):
            row = cells[number * width :]
            for grams in self._grams(tokens):
                for column, weight in filter(None, map(entry_of, grams)):
                    row[column] = weight if is_binary else row[column] + weight
        return totals.reshape(len(rows), width)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        # Padding that counts depends on the other rows.
        return {} if self._counts_padding else {0: Link((0,))}

    def describe(self) -> str:
        return f"{len(self.grams.columns)} n-grams"

    def _grams(self, tokens: Sequence[Hashable]) -> Iterable[Iterable[Hashable]]:
        for n in self.lengths:
            if n == 1:
                yield tokens
                continue
            for step in range(1, min(self.skips, len(tokens)) + 2):
                yield zip(*[tokens[i * step :] for i in range(n)], strict=False)

    @cached_property
    def _counts_padding(self) -> bool:
        return bool(self.tokenizer and self.tokenizer.padding in self.grams.pool.tolist())


@dataclass(frozen=True)
class MurmurHash(Op):
    """Appleby's MurmurHash3 in 32 bits, of each string's UTF-8 or each number's bytes."""

    seed: int
    dtype: DType

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        checks.require(x.dtype == STRING or x.dtype.itemsize in (4, 8), f"cannot hash {x}")
        checks.require(self.dtype in (I32, U32), f"a hash cannot be {self.dtype}")
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        is_text = x.dtype.hasobject
        keys = x.ravel().tolist() if is_text else x.ravel().view(f"V{x.itemsize}").tolist()
        # Categories repeat.
        hashes = {key: _murmur(key.encode(errors="surrogatepass") if is_text else key, self.seed) for key in set(keys)}
        return np.fromiter(map(hashes.get, keys), U32, x.size).view(self.dtype).reshape(x.shape)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but((), operands[0].rank)


def _murmur(key: bytes, state: int) -> int:
    mask, whole = 0xFFFF_FFFF, len(key) // 4
    for number, word in enumerate(struct.unpack_from(f"<{whole + 1}I", key + bytes(4))):
        word = word * 0xCC9E2D51 & mask
        state ^= (word << 15 | word >> 17) * 0x1B873593 & mask
        if number < whole:
            state = ((state << 13 | state >> 19) * 5 + 0xE6546B64) & mask
    state ^= len(key) & mask
    state = (state ^ state >> 16) * 0x85EBCA6B & mask
    state = (state ^ state >> 13) * 0xC2B2AE35 & mask
    return state ^ state >> 16
