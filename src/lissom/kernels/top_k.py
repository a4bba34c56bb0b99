"""The best few elements of each line.

A line is read once, for the maxima of small groups. The k-th best of those is a threshold that k elements reach, and
usually few more. Those are collected in order, and sorted stably. No input makes a step worse than linear.
Where k is tiny and lines are short or lie side by side, each lane keeps a sorted list for one line instead.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from lissom.codegen import Index, Pointer, Span, Val, maths
from lissom.codegen.lanes import across, bitmask, in_any_lane, joined, set_bits
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL, I32, I64, DType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View, collapse
from lissom.kernels.pointwise import dense_rows
from lissom.kernels.selection.sorting import Entries, key_type, sort, sort_key
from lissom.ops import TopK

# The vectors in a tile. Each lane of a tile is one group.
TILE = 16
# With this many groups for each element wanted, few of the best share a group.
GROUPS_PER_RESULT = 4
# Room for candidates beyond a few for each result.
SLACK = 1024
# Up to this length, a scan finds the one best element sooner than a threshold does.
LONGEST_SCANNED = 512
# The most that a symbolic count may be, for insertion.
FEW = 8
# The elements that go through the sorted lists together.
BATCH = 4
# Lines that lie side by side are read this many at a time.
SIDE_BY_SIDE = 128


def top_k(ctx: KernelContext, op: TopK, sinks: Sequence[Sink], x: View) -> None:
    detail = f"{op.count} of {dims.show(x.shape)} along {op.axis}"
    x, *results = collapse(
        [view.move_axis(op.axis, -1) for view in (x, *(sink.out for sink in sinks))], stop=x.rank - 1
    )
    assert not any(sink.formula.terms for sink in sinks), "only an operator with one result takes an epilogue"
    order = _Order(key_type(x.dtype), op.largest)
    (lines, length), lanes = x.shape[-2:], ctx.target.lanes_of(order.dtype)
    # 1 or 0. It may hang on a call's sizes: then both kernels are there, and one of them gets no lines.
    inserts = _suits_insertion(x, op.count, lanes)
    is_short = isinstance(length, int) and length <= LONGEST_SCANNED
    for kernel, share in (
        (_by_insertion, inserts),
        (_by_scan if op.count == 1 and is_short else _by_threshold, 1 - inserts),
    ):
        if share != 0:
            kernel(ctx, detail, order, *(view.narrow(-2, 0, lines * share) for view in (x, *results)))


@dataclass(frozen=True)
class _Order:
    """Integer keys, of which the greatest is the best."""

    dtype: DType
    largest: bool

    @property
    def worst(self) -> float:
        return dtypes.limits(self.dtype)[0]

    def key(self, x: Val) -> Val:
        return sort_key(x) if self.largest else ~sort_key(x)


def _suits_insertion(x: View, count: Dim, lanes: int) -> Dim:
    """1 if insertion takes fewer cycles for a line than the other kernels, and else 0."""
    lines, length = x.shape[-2:]
    if (busy := min(lines, lanes) if isinstance(lines, int) else lanes) < 2:
        return 0
    most = count if isinstance(count, int) else FEW
    each = ((0 if x.strides[-2] == 1 else lanes) + 3 * most) / busy - (4 / lanes + (0 if x.has_dense_rows else 2))
    fits = _at_most(length, int((50 if count == 1 else 200 + 20 * most) / each)) if each > 0 else 1
    return fits * _at_most(count, most)


def _at_most(size: Dim, limit: int) -> Dim:
    return dims.minimum(dims.maximum(limit + 1 - size, 0), 1)


def _by_insertion(ctx: KernelContext, detail: str, order: _Order, x: View, values: View, places: View) -> None:
    """Keep a sorted list in each lane, for a line of its own."""
    length, count, lanes = x.shape[-1], values.shape[-1], ctx.target.lanes_of(order.dtype)
    abreast = SIDE_BY_SIDE // lanes if x.strides[-2] == 1 and ctx.nominal(x.shape[-2]) >= 2 * SIDE_BY_SIDE else 1
    place_dtype = order.dtype if dims.at_least(int(dtypes.limits(I32)[1]), length) else I64
    with ctx.kernel("top k", detail) as k:
        source, values_out, places_out = (k.tensor(view.move_axis(-1, -2)) for view in (x, values, places))
        width = abreast * lanes
        best, where = k.scratch(order.dtype, (count + 1) * width), k.scratch(place_dtype, (count + 1) * width)
        cycles = ctx.nominal(length) * (width + 3 * abreast * ctx.nominal(count))
        for *at, part in ctx.nest(k, (*x.shape[:-2], dims.ceildiv(x.shape[-2], width)), cycles):
            first, lines = k.share(part, width, x.shape[-2])
            # Once the lists are full, several elements go through them together.
            singles = k.size(length - (length - count) // BATCH * BATCH)
            for start, stop, batch in ((0, singles, 1), (singles, k.size(length), BATCH)):
                for i in k.loop(stop, start, batch):
                    rows = [source[*at, i + number] for number in range(batch)]
                    for span in k.spans(lines, lanes=lanes):
                        for row in rows if abreast > 1 else ():
                            (row.base + (first + width + span.start)).prefetch()
                        keys = [order.key(row.load(span.at(first + span.start))) for row in rows]
                        size, place = k.minimum(i, k.size(count)), k.lift(i).to(place_dtype)
                        _insert(best + span.start, where + span.start, width, size, keys, place)
            for rank in k.loop(k.size(count)):
                for lane in k.loop(lines):
                    line, found = Span.whole(first + lane, 1), where[rank * width + lane].to(I64)
                    values_out[*at, rank].store(line, source[*at, found].load(line))
                    places_out[*at, rank].store(line, found)


def _insert(keys: Pointer, places: Pointer, pitch: int, size: Index, new: Sequence[Val], first_place: Val) -> None:
    """Add neighbouring elements to sorted lists of `size`, one in each lane. Only one alone makes them grow."""
    k, lanes = keys.k, new[0].lanes or 1
    carried = [(k.variable(key), k.variable(k.splat(first_place + n, lanes))) for n, key in enumerate(new)]
    for start in k.loop(size * pitch, step=pitch):
        slot = Span.whole(start, lanes)
        held_key, held_place = keys.load(slot), places.load(slot)
        for own, (key, place) in zip(new, carried, strict=True):
            # From the first entry that a new one beats, all move down.
            moves = own > held_key
            held_key, key.value = maths.at_least(held_key, key.value), maths.at_most(held_key, key.value)
            held_place, place.value = k.select(moves, place.value, held_place), k.select(moves, held_place, place.value)
        keys.store(slot, held_key)
        places.store(slot, held_place)
    if len(new) == 1:
        keys.store(Span.whole(size * pitch, lanes), carried[0][0].value)
        places.store(Span.whole(size * pitch, lanes), carried[0][1].value)


def _by_scan(ctx: KernelContext, detail: str, order: _Order, x: View, values: View, places: View) -> None:
    """Find the one best element of short lines, without a branch."""
    x, length, lanes = dense_rows(ctx, x), dims.static(x.shape[-1]), ctx.target.lanes_of(order.dtype)
    with ctx.kernel("top k", detail) as k:
        for at in ctx.nest(k, x.shape[:-1], 40 + 4 * length / lanes):
            line = k.tensor(x)[at].base
            best, start = (k.variable(k.constant(first, order.dtype, lanes)) for first in (order.worst, 0))
            for span in k.spans(length, lanes=lanes):
                key = span.keep(order.key(line.load(span)), order.worst)
                start.value = k.select(key > best.value, k.lift(span.start).to(order.dtype), start.value)
                best.value = maths.at_least(best.value, key)
            is_best = best.value.equals(across(best.value, maths.at_least))
            place = across(k.select(is_best, start.value + k.iota(order.dtype, lanes), length), maths.at_most).to(I64)
            k.tensor(values)[at].base[0], k.tensor(places)[at].base[0] = line[place], place


def _by_threshold(ctx: KernelContext, detail: str, order: _Order, x: View, values: View, places: View) -> None:
    x = dense_rows(ctx, x)
    lanes, (*outer, length), count = ctx.target.lanes_of(order.dtype), x.shape, values.shape[-1]
    tiles = dims.ceildiv(length, TILE * lanes)
    # Too few lines to go round: the threads then share the pass that reads them whole.
    shared = None
    if ctx.threads > 1 and ctx.nominal(dims.product(outer)) < 2 * ctx.threads:
        shared = ctx.temporary(order.dtype, (*outer, tiles * lanes))
        with ctx.kernel("top k maxima", detail) as k:
            for *indices, tile in ctx.nest(k, (*outer, tiles), 6 * TILE):
                line = _Line(k, order, k.tensor(x)[indices].base, k.size(length), k.tensor(shared)[indices].base)
                line.find_maxima(tile)
    with ctx.kernel("top k", detail) as k:
        own_maxima, wanted = k.scratch(order.dtype, 0 if shared else tiles * lanes), k.size(count)
        groups = k.scratch(order.dtype, dims.minimum(tiles * lanes, GROUPS_PER_RESULT * count + lanes))
        found = _entries(k, order.dtype, dims.minimum(length, 8 * count + SLACK + TILE * lanes))
        spare = _entries(k, order.dtype, dims.minimum(length, 2 * count + 2 * lanes))
        for at in ctx.nest(k, tuple(outer), 200 + ctx.nominal(length) * 6 / lanes + 40 * ctx.nominal(count)):
            for _ in k.provided(wanted > 0):
                maxima = k.tensor(shared)[at].base if shared else own_maxima
                line = _Line(k, order, k.tensor(x)[at].base, k.size(length), maxima)
                for tile in k.loop(0 if shared else k.size(tiles)):
                    line.find_maxima(tile)
                _sort_best_first(k, found, line.collect(line.threshold(wanted, groups), wanted, found), spare)
                for rank in k.loop(wanted):
                    place, slot = found.places[rank], Span.whole(rank, 1)
                    k.tensor(values)[at].store(slot, line.cells[place])
                    k.tensor(places)[at].store(slot, place)


@dataclass(frozen=True, eq=False)
class _Line:
    k: Kernel
    order: _Order
    cells: Pointer
    length: Index
    # A vector of keys for each tile.
    maxima: Pointer

    @property
    def lanes(self) -> int:
        return self.k.target.lanes_of(self.order.dtype)

    @property
    def tiles(self) -> Index:
        return (self.length + (TILE * self.lanes - 1)) // (TILE * self.lanes)

    def find_maxima(self, tile: Index) -> None:
        k, lanes = self.k, self.lanes
        best = k.variable(k.constant(self.order.worst, self.order.dtype, lanes))
        for spans in self._runs(tile):
            keys = (span.keep(self.order.key(self.cells.load(span)), self.order.worst) for span in spans)
            best.value = maths.at_least(best.value, reduce(maths.at_least, keys))
        self.maxima.store(Span.whole(tile * lanes, lanes), best.value)

    def threshold(self, count: Index, groups: Pointer) -> Val:
        """A key that at least `count` elements reach. Maxima are first merged, into no more groups than are of use."""
        k, lanes = self.k, self.lanes
        vectors = k.minimum(self.tiles, count * GROUPS_PER_RESULT // lanes + 1)
        for vector in k.loop(vectors):
            best = k.variable(self.maxima.vector(vector * lanes, lanes))
            for tile in k.loop(self.tiles, vector + vectors, vectors):
                best.value = maths.at_least(best.value, self.maxima.vector(tile * lanes, lanes))
            groups.store(Span.whole(vector * lanes, lanes), best.value)
        return _bisect(groups, vectors, count)

    def collect(self, threshold: Val, count: Index, into: Entries) -> Val:
        """List the elements that reach the threshold, and give their number. The list is thinned if it grows long."""
        k, lanes, size = self.k, self.lanes, self.k.variable(0)
        above = maths.at_most(threshold, dtypes.limits(threshold.dtype)[1] - 1) + 1
        for tile in k.loop(self.tiles):
            # Once there are enough, a tie would lose to all of them.
            least = k.select(size.value < count, threshold, above)
            with k.when(in_any_lane(self.maxima.vector(tile * lanes, lanes) >= least)):
                for spans in self._runs(tile):
                    hits = [span.keep(self.order.key(self.cells.load(span)) >= least, False) for span in spans]
                    for bit in set_bits(bitmask(joined(hits))):
                        place = bit + spans[0].start
                        into.keys[size.value], into.places[size.value] = self.order.key(self.cells[place]), place
                        size.value += 1
            most = k.select(tile + 1 < self.tiles, 8 * count + SLACK, count + count // 2 + 2 * lanes)
            with k.when(size.value > most):
                size.value = _keep_best(into, size.value, count)
        return size.value

    def _runs(self, tile: Index) -> Iterator[list[Span]]:
        """Cover a tile with runs of vectors, which have a word's worth of lanes at most."""
        k, lanes = self.k, self.lanes
        run, start = min(64, TILE * lanes), tile * (TILE * lanes)
        stop, whole = k.minimum(start + TILE * lanes, self.length), self.length // run * run
        for first in k.loop(k.minimum(stop, whole), start, run):
            yield [Span.whole(first + offset, lanes) for offset in range(0, run, lanes)]
        for _ in k.provided(stop > whole):
            for span in k.spans(self.length, whole, lanes):
                yield [span]


def _entries(k: Kernel, dtype: DType, capacity: Dim) -> Entries:
    return Entries(k.scratch(dtype, capacity + k.lanes), k.scratch(I64, capacity))


def _bisect(keys: Pointer, vectors: Index, count: Index) -> Val:
    """A key that `count` or a few more of these reach, or else the `count`-th greatest. The least, if they are too few.

    It is found by bisection, so in no more passes than a key has bits.
    """
    k, lanes = keys.k, keys.k.target.lanes_of(keys.dtype)
    least, greatest = (k.variable(keys.vector(0, lanes)) for _ in range(2))
    for start in k.loop(vectors * lanes, lanes, lanes):
        vector = keys.vector(start, lanes)
        least.value, greatest.value = maths.at_most(least.value, vector), maths.at_least(greatest.value, vector)
    are_enough = k.lift(vectors * lanes) >= count
    low = k.variable(k.select(are_enough, across(least.value, maths.at_most), dtypes.limits(keys.dtype)[0]))
    high = k.variable(k.select(are_enough, across(greatest.value, maths.at_least), low.value))
    with k.while_(lambda: low.value < high.value):
        # The mean, rounded up, without overflow.
        middle = (low.value | high.value) - ((low.value ^ high.value) >> 1)
        tally = k.variable(k.constant(0, keys.dtype, lanes))
        for start in k.loop(vectors * lanes, 0, lanes):
            tally.value += (keys.vector(start, lanes) >= middle).to(keys.dtype)
        reached = across(tally.value.to(I64), operator.add)
        lowered = k.select(reached < count, middle - 1, middle)
        low.value = k.select(reached < count, low.value, middle)
        high.value = k.select(reached > count + count // 8 + 2, high.value, lowered)
    return low.value


def _keep_best(entries: Entries, size: Val, count: Index) -> Val:
    """Drop most of what is not among the best `count`, and give the new size: at most 2 * count + 2."""
    k, keys = size.k, entries.keys
    lanes = k.target.lanes_of(keys.dtype)
    keys.store(Span.whole(size, lanes), k.constant(dtypes.limits(keys.dtype)[0], keys.dtype))
    least, kept = _bisect(keys, (size + (lanes - 1)) // lanes, count), k.variable(0)
    for slot in k.loop(size):
        key = keys[slot]
        entries.copy(slot, entries, kept.value)
        kept.value += ((key > least) | (key.equals(least) & (kept.value < count))).to(I64)
    return kept.value


def _sort_best_first(k: Kernel, entries: Entries, size: Val, spare: Entries) -> None:
    is_unsorted, previous = k.variable(k.constant(False, BOOL)), k.variable(entries.keys[0])
    for slot in k.loop(size):
        key = entries.keys[slot]
        is_unsorted.value |= key > previous.value
        entries.keys[slot], previous.value = ~key, key
    with k.when(is_unsorted.value):
        sort(k, entries, size, spare)
