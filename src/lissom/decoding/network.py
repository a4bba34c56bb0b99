"""A decoder's compiled models, and the calls that take tokens into a cache."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import add
from typing import Any

import numpy as np

from lissom.api.feeds import check_feeds
from lissom.decoding.cache import Entry, KeyValueCache
from lissom.decoding.conventions import BRANCH, CACHE_POSITION, Roles
from lissom.errors import InputError, UnsupportedError
from lissom.formats.request import Request
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.types import TensorType
from lissom.loading.loader import Loader
from lissom.loading.streaming import LENGTH
from lissom.model import Model, interface, programs, run_watched
from lissom.runtime.bound import BoundCall
from lissom.runtime.program import Program
from lissom.runtime.watch import Watch

# The tokens of a prompt that go into one call: enough to pay for reading the weights, and few enough to stay in cache.
CHUNK = 256
# A separate first call is the only one that takes several tokens, so it takes more.
FIRST_CHUNK = 2048


class Network:
    def __init__(self, loaders: Sequence[Loader], request: Request, roles: Roles) -> None:
        self.roles = roles

        def load(loader: Loader, is_later: bool, outputs: list[str], **more: Any) -> Model:
            values = {**roles.values, **request.values, **({BRANCH: is_later} if roles.is_merged else {})}
            outputs = [roles.logits, *outputs]
            return Model(loader, replace(request, values=values, outputs=outputs, last_position=roles.logits, **more))

        self.later = load(loaders[-1], True, [*roles.cache], updates=roles.cache, grows=True)
        # A model that has not run has only the program that assumes nothing unchecked, if there can be one.
        self._general = next(filter(BoundCall.suits, programs(self.later)), None)
        has_first = roles.is_merged or len(loaders) > 1
        # The model for an empty cache, if the export has one. It also computes the cache for cross-attention.
        self.first = load(loaders[0], False, [*roles.cache, *roles.cross]) if has_first else None
        self._later_types = interface(self.later).inputs
        self._types = interface(self.first or self.later).inputs | self._later_types
        declared = {x.name: x for model in (self.later, self.first) if model for x in model.inputs}
        self.fixed_inputs = tuple(declared[name] for name in roles.fixed if name in declared)
        self.entries = {name: self._entry(name) for name in roles.cache.values()}
        batch, length = self._types[roles.tokens].shape
        self.batch = batch if isinstance(batch, int) else None
        # Exporters trace the later calls with one token, and then leave out the causal mask.
        self.chunk = 1 if has_first or isinstance(length, int) else sys.maxsize if roles.rescales else CHUNK
        logits = interface(self.later).outputs[roles.logits]
        if not logits or not logits.shape or not isinstance(vocabulary := logits.shape[-1], int):
            raise UnsupportedError(f"the size of the vocabulary is open in {roles.logits!r}")
        self.vocabulary = vocabulary

    def checked_inputs(self, given: Mapping[str, Any], batch: int) -> dict[str, Array]:
        """Copies of a stream's fixed inputs, in which a single row is repeated for the whole batch."""
        arrays = check_feeds({x.name: self._types[x.name] for x in self.fixed_inputs}, given)
        for name, array in arrays.items():
            if self.roles.fixed[name] and len(array) not in (1, batch):
                raise InputError(f"input {name!r} has {len(array)} rows, and the stream has {batch}")
            arrays[name] = array.repeat(batch // len(array), axis=0) if self.roles.fixed[name] else array.copy()
        return arrays

    def pick_rows(self, fixed: Mapping[str, Array], rows: slice | list[int]) -> dict[str, Array]:
        return {name: array[rows] if self.roles.fixed.get(name, True) else array for name, array in fixed.items()}

    def begin(
        self, tokens: list[list[int]], cache: KeyValueCache, fixed: Mapping[str, Array], watch: Watch | None
    ) -> tuple[Array, dict[str, Array]]:
        """Fill an empty cache by the first call. Gives the logits, and the cache for cross-attention."""
        assert self.first
        cache.bound = None
        feeds = {**fixed, **self._feeds(interface(self.first).inputs, tokens, cache.starts, cache.lengths)}
        for name in (*self.roles.cache.values(), *self.roles.cross.values()):
            _, heads, _, size = (kind := self._types[name]).shape
            shape = [len(tokens), *(x if isinstance(x, int) else 0 for x in (heads, 0, size))]
            feeds[name] = np.empty(shape, kind.dtype)
        results = run_watched(self.first, {x.name: feeds[x.name] for x in self.first.inputs}, watch)
        for present, past in self.roles.cache.items():
            cache.buffers[past][:, :, : len(tokens[0])] = results[present]
        cross = {past: results[present] for present, past in self.roles.cross.items()}
        return self._logits(results[self.roles.logits]), cross

    def extend(
        self,
        tokens: list[list[int]],
        rows: slice,
        cache: KeyValueCache,
        fixed: Mapping[str, Array],
        watch: Watch | None,
    ) -> Array:
        """Write the keys and values of the tokens after those of some rows, and give the logits."""
        if self._general and watch is None and len(tokens) == len(cache.lengths):
            cache.bound = cache.bound or _bound(self._general, {**cache.buffers, **fixed})
            if (logits := cache.bound(self._feeds(self._later_types, tokens, cache.starts, cache.lengths))) is not None:
                return self._logits(logits)
        results = run_watched(self.later, self.later_feeds(tokens, rows, cache, fixed), watch)
        return self._logits(results[self.roles.logits])

    def later_feeds(
        self, tokens: list[list[int]], rows: slice, cache: KeyValueCache, fixed: Mapping[str, Array]
    ) -> dict[str, Array]:
        feeds = self._feeds(self._later_types, tokens, cache.starts[rows], cache.lengths[rows])
        feeds |= {name: buffer[rows] for name, buffer in cache.buffers.items()} | self.pick_rows(fixed, rows)
        return {name: feeds[name] for name in self._later_types}

    def _feeds(
        self, types: Mapping[str, TensorType], tokens: list[list[int]], starts: list[int], lengths: list[int]
    ) -> dict[str, Array]:
        """What a model wants of the tokens, their mask and their positions, after these columns of the cache."""
        roles, count, ends = self.roles, len(tokens[0]), list(map(add, starts, lengths))
        used, feeds = max(ends), {roles.tokens: np.array(tokens, types[roles.tokens].dtype)}
        if roles.mask and roles.mask in types:
            feeds[roles.mask] = mask = np.zeros((len(tokens), used + count), types[roles.mask].dtype)
            for row, end in enumerate(ends):
                mask[row, starts[row] : end + count] = 1
        if roles.positions and roles.positions in types:
            feeds[roles.positions] = np.add.outer(lengths, np.arange(count)).astype(types[roles.positions].dtype)
        if CACHE_POSITION in types:
            feeds[CACHE_POSITION] = np.arange(used, used + count, dtype=types[CACHE_POSITION].dtype)
        if LENGTH in types:
            feeds[LENGTH] = np.empty((used, 0), bool)
        return feeds

    def _logits(self, output: Array) -> Array:
        return output.reshape(-1, self.vocabulary).astype(np.float32, copy=False)

    def _entry(self, name: str) -> Entry:
        _, heads, _, size = (kind := self._types[name]).shape
        if not isinstance(heads, int) or not isinstance(size, int):
            advice = "fix them with shapes="
            raise UnsupportedError(f"the heads of {name!r} or their size are open in {dims.show(kind.shape)}; {advice}")
        return Entry(kind.dtype, heads, size)


def _bound(program: Program, standing: Mapping[str, Array]) -> BoundCall:
    kinds = {name: kind for name, kind in program.plan.inputs.items() if name in standing}
    return BoundCall(program, check_feeds(kinds, {name: standing[name] for name in kinds}))
