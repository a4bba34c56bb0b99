"""Turning texts into numbers. Strings are Python's objects, so these operators run on the host."""

from __future__ import annotations

import struct
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, product
from typing import Any, Literal

import numpy as np

from lissom.ir.dims import Dim, Expr
from lissom.ir.dtypes import F32, I32, I64, STRING, U32, Array, DType
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import TensorType
from lissom.ops import re2
from lissom.ops.axis_map import AxisMap, Link, all_but
from lissom.ops.base import Op


def _lower(text: str) -> str:
    if text.isascii():
        return text.lower()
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
            rows = self._searches[0].find_all(texts, self.shortest)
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
            parts = [part for cut in search.split(parts) for part in cut if len(part) >= self.shortest]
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
        count = sum(map(len, self.by_length))
        if not 0 < count == len(self.columns):
            raise OpError(f"{len(self.columns)} indexes for {count} n-grams")
        if len(self.weights) != count:
            raise OpError(f"{len(self.weights)} weights for {count} n-grams")

    @cached_property
    def width(self) -> int:
        return int(self.columns.max()) + 1

    @cached_property
    def by_length(self) -> list[list[tuple[Hashable, ...]]]:
        pool = tuple(self.pool.tolist())
        ends = [min(end, len(pool)) for end in (*self.starts[1:], len(pool))]
        spans = enumerate(zip(self.starts, ends, strict=False), 1)
        return [[pool[at : at + n] for at in range(start, end, n)] for n, (start, end) in spans]


@dataclass(frozen=True, eq=False)
class Trie:
    """N-grams as paths from node 0."""

    # For each node: its children by their tokens, if it has any, and the n-gram's column, if one ends there, or -1.
    children: list[dict[Hashable, int] | None]
    columns: Array
    weights: Array

    @classmethod
    def of(cls, grams: Grams, lengths: Container[int]) -> Trie:
        children: list[dict[Hashable, int] | None] = [{}]
        ends = {}
        for number, gram in enumerate(chain.from_iterable(grams.by_length)):
            if len(gram) not in lengths:
                continue
            node = 0
            for token in gram:
                below = children[node] = children[node] or {}
                if (node := below.setdefault(token, len(children))) == len(children):
                    children.append(None)
            ends[node] = number
        columns, weights = np.full(len(children), -1, I64), np.zeros(len(children), F32)
        columns[list(ends)], weights[list(ends)] = (x[list(ends.values())] for x in (grams.columns, grams.weights))
        return cls(children, columns, weights)

    def path(self, tokens: Iterable[Hashable]) -> Iterator[int]:
        """The nodes that the first tokens lead through."""
        node = 0
        for token in tokens:
            if not (node := (self.children[node] or {}).get(token, 0)):
                return
            yield node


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
        totals, trie = np.zeros((len(x), self.grams.width), F32), self.trie
        for row, tokens in zip(totals, self.rows(x), strict=True):
            for step, start in product(range(1, min(self.skips, len(tokens)) + 2), range(len(tokens))):
                for node in islice(
                    trie.path(tokens[start : start + step * len(self.grams.starts) : step]), step > 1, None
                ):
                    if (column := trie.columns[node]) >= 0:
                        row[column] = trie.weights[node] + (0 if self.is_binary else row[column])
        return totals

    def rows(self, x: Array) -> list[list[Any]]:
        """The tokens of each row."""
        return self.tokenizer.rows(x.flat, self._counts_padding) if self.tokenizer else x.tolist()

    @cached_property
    def trie(self) -> Trie:
        return Trie.of(self.grams, self.lengths)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        # Padding that counts depends on the other rows.
        return {} if self._counts_padding else {0: Link((0,))}

    def describe(self) -> str:
        return f"{len(self.grams.columns)} n-grams"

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
        keys = (key.encode(errors="surrogatepass") if x.dtype.hasobject else key.tobytes() for key in x.flat)
        return np.fromiter((_murmur(key, self.seed) for key in keys), U32, x.size).view(self.dtype).reshape(x.shape)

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
