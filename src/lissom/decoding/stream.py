"""A batch of token sequences, and their key-value cache."""

from __future__ import annotations

import itertools
import math
import time
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from lissom.api.arguments import checked_seconds
from lissom.decoding.arguments import checked_count, checked_counts, checked_sampler, checked_tokens
from lissom.decoding.cache import KeyValueCache
from lissom.decoding.conventions import Padding
from lissom.decoding.network import FIRST_CHUNK, Network
from lissom.decoding.sampling import Sampler
from lissom.errors import InputError
from lissom.ir.dtypes import Array
from lissom.model import Model
from lissom.runtime import forks
from lissom.runtime.watch import Watch

EVERY_ROW = slice(None)


class Stream:
    """Rows of tokens that a decoder has read, from `Decoder.stream`. A call that fails leaves it as it was."""

    def __init__(self, network: Network, context: int | None, cache: KeyValueCache, fixed: dict[str, Array]) -> None:
        self._network, self._context, self._cache, self._fixed = network, context, cache, fixed
        self._lock, self._length = forks.lock(), 0
        # Each row's tokens, and the stream's length before each.
        self._tokens: list[list[int]] = [[] for _ in cache.lengths]
        self._places: list[list[int]] = [[] for _ in cache.lengths]
        # After each row's last token, unless it has been rewound since.
        self._logits: list[Array | None] = [None for _ in cache.lengths]

    @property
    def batch(self) -> int:
        return len(self._tokens)

    @property
    def length(self) -> int:
        """The tokens fed and generated so far. Where a call's rows differ, it counts as the longest."""
        return self._length

    @property
    def tokens(self) -> list[list[int]]:
        """The tokens of each row."""
        with self._lock:
            return [list(row) for row in self._tokens]

    def feed(self, tokens: Any, timeout: float | None = None) -> Array:
        """Read [batch, n] ids, or lists of different lengths. Gives float32 [batch, vocabulary]: the next logits.

        A call that takes more than `timeout` seconds raises a `LissomError` that is also a `TimeoutError`.
        """
        rows = checked_tokens(tokens, self.batch, self._network.vocabulary)
        watch = None if timeout is None else Watch(time.monotonic() + checked_seconds(timeout))
        with self._lock:
            self._recall([not row for row in rows], watch)
            self._append(rows, watch)
            return np.array(self._logits)

    def generate(
        self,
        max_tokens: int | None = None,
        temperature: float = 0.0,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int | None = None,
        stop: Collection[int] | None = None,
    ) -> Iterator[Array]:
        """Yield the next token of each row, as int64 [batch]. A token is in the stream by the time it is yielded.

        A temperature of 0 takes the likeliest token. A row ends with the first of the `stop` tokens that it yields, and
        repeats that without growing until all rows have ended. Without `max_tokens`, a full context ends them too.
        """
        sampler = checked_sampler(temperature, top_p, top_k)
        random = np.random.default_rng(None if seed is None else checked_count("seed", seed))
        stops = frozenset(() if stop is None else checked_counts("stop", stop))
        if not all(self._tokens):
            raise InputError("feed the stream a prompt before it generates")
        if max_tokens is not None:
            max_tokens = checked_count("max_tokens", max_tokens)
            if not stops:
                self._check_room([max_tokens] * self.batch)
        return self._generate(max_tokens, sampler, random, stops)

    def rewind(self, length: int) -> None:
        """Forget all that came after the stream had this length."""
        with self._lock:
            self._truncate(checked_count("length", length, 0, self._length))

    def fork(self, rows: Sequence[int] | None = None) -> Stream:
        """A stream that goes on from here by itself. `rows` picks and repeats rows, as a beam search does."""
        everything = list(range(self.batch))
        picked = everything if rows is None else checked_counts("rows", rows, self.batch - 1)
        checked_count("the number of rows", len(picked), self._network.batch or 1, self._network.batch or math.inf)
        with self._lock:
            cache = self._cache.copy(picked, [self._cache.starts[row] for row in picked])
            fixed = self._fixed if picked == everything else self._network.pick_rows(self._fixed, picked)
            new = Stream(self._network, self._context, cache, fixed)
            new._length, new._logits = self._length, [self._logits[row] for row in picked]
            new._tokens, new._places = ([list(x[row]) for row in picked] for x in (self._tokens, self._places))
            return new

    def _generate(
        self, most: int | None, sampler: Sampler, random: np.random.Generator, stops: frozenset[int]
    ) -> Iterator[Array]:
        chosen, going = [0] * self.batch, [True] * self.batch
        for _ in itertools.count() if most is None else range(most):
            with self._lock:
                if most is None and any(len(x) == self._context for x in itertools.compress(self._tokens, going)):
                    return
                self._recall(going, None)
                for row, logits in enumerate(self._logits):
                    if going[row] and logits is not None:
                        chosen[row] = sampler(logits, random.random() if sampler.temperature else 0)
                self._append([[token] * goes for token, goes in zip(chosen, going, strict=True)], None)
            yield np.array(chosen, np.int64)
            if not any(going := [token not in stops for token in chosen]):
                return

    def _append(self, rows: list[list[int]], watch: Watch | None) -> None:
        counts, length, logits = list(map(len, rows)), self._length, self._logits
        self._check_room(counts)
        try:
            self._logits = self._read(rows, watch)
            for tokens, places, row in zip(self._tokens, self._places, rows, strict=True):
                places += range(length, length + len(row))
                tokens += row
            self._length = length + max(counts)
        except BaseException as error:
            self._truncate(length)
            self._logits = logits
            if isinstance(error, InputError) and self._context is None:
                longest = max(len(tokens) + count for tokens, count in zip(self._tokens, counts, strict=True))
                raise InputError(f"the model fails on {longest} tokens; its context may be shorter: {error}") from None
            raise

    def _recall(self, wanted: list[bool], watch: Watch | None) -> None:
        """Get back the logits that a rewind has lost, by reading those rows' last tokens again."""
        lost = [is_wanted and logits is None for is_wanted, logits in zip(wanted, self._logits, strict=True)]
        if not any(lost):
            return
        if not all(itertools.compress(self._tokens, lost)):
            raise InputError("a row that is empty has no logits: feed it a token")
        rows = [tokens[-1:] * is_lost for tokens, is_lost in zip(self._tokens, lost, strict=True)]
        # If this fails, a copy that was made on the way lacks those tokens.
        cache = self._cache
        try:
            cache.lengths = [length - is_lost for length, is_lost in zip(cache.lengths, lost, strict=True)]
            self._logits = self._read(rows, watch)
        except BaseException:
            cache.lengths, self._cache = [len(tokens) for tokens in self._tokens], cache
            raise

    def _truncate(self, length: int) -> None:
        kept = [bisect_left(places, length) for places in self._places]
        self._logits = [
            x if n == len(row) else None for x, n, row in zip(self._logits, kept, self._tokens, strict=True)
        ]
        for tokens, places, count in zip(self._tokens, self._places, kept, strict=True):
            del tokens[count:], places[count:]
        self._length, self._cache.lengths = length, kept

    def _check_room(self, counts: list[int]) -> None:
        for tokens, count in zip(self._tokens, counts, strict=True):
            if self._context is not None and len(tokens) + count > self._context:
                raise InputError(
                    f"the model's context is {self._context} tokens: {len(tokens)} and {count} more exceed it"
                )

    def _read(self, rows: list[list[int]], watch: Watch | None) -> list[Array | None]:
        """Take the tokens into the cache, in as few calls as the model allows, and give each row's last logits."""
        network, cache, left = self._network, self._cache, list(map(len, rows))
        # Most calls are the next token of rows that are all alike.
        length, batch = cache.lengths[0], len(rows)
        if 0 < length < cache.capacity and (left, cache.lengths, cache.starts) == (
            [1] * batch,
            [length] * batch,
            [0] * batch,
        ):
            results = network.extend(rows, EVERY_ROW, cache, self._fixed, watch)
            cache.lengths = [length + 1] * batch
            return [results[row] for row in range(batch)]
        logits = list(self._logits)
        while any(left):
            is_first = network.first is not None and not any(self._cache.lengths)
            span, count = self._next_call(left, is_first)
            self._cache = cache = self._cache.with_room(max(self._cache.ends) + count)
            members = range(self.batch)[span]
            # A row that has nothing to read goes along with a filler, which lands beyond its end.
            tokens = [rows[i][len(rows[i]) - left[i] :][:count] or [0] for i in members]
            if is_first:
                results, cross = network.begin(tokens, cache, self._fixed, watch)
                self._fixed = self._fixed | cross
            else:
                results = network.extend(tokens, span, cache, self._fixed, watch)
            for i, result in zip(members, results, strict=True):
                if left[i]:
                    logits[i], left[i] = result, left[i] - count
                    cache.lengths[i] += count
        return logits

    def _next_call(self, left: list[int], is_first: bool) -> tuple[slice, int]:
        """The rows of the next call and how many tokens each reads. The cache is laid out as that call needs."""
        network, lengths, context = self._network, self._cache.lengths, self._context or math.inf
        unpadded, longest = [0] * self.batch, max(lengths)
        if is_first or (min(lengths) == longest and min(left) == max(left)):
            self._cache = self._cache.with_starts(unpadded)
            return EVERY_ROW, min(*left, FIRST_CHUNK if is_first else network.chunk)
        padding = network.roles.padding
        if padding is not Padding.NONE and max(left) == 1 and sum(left) > 1 and longest < context:
            ends = self._cache.ends
            if padding is Padding.LEFT and not min(itertools.compress(ends, left)) == max(ends) < context:
                self._cache = self._cache.with_starts([longest - length for length in lengths])
            return EVERY_ROW, 1
        if network.batch:
            raise InputError(f"the model's batch is fixed at {network.batch}, so its rows must have equal lengths")
        row = next(i for i, count in enumerate(left) if count)
        if self._cache.ends[row] + left[row] > context:
            self._cache = self._cache.with_starts(unpadded)
        return slice(row, row + 1), min(left[row], network.chunk)


def next_step(stream: Stream) -> tuple[Model, dict[str, Array]]:
    """The model and the feeds for one more token in a stream of one row. Running them leaves the stream as it is."""
    network, cache = stream._network, stream._cache.with_room(stream.length + 1)
    return network.later, network.later_feeds([[0]], EVERY_ROW, cache, stream._fixed)
