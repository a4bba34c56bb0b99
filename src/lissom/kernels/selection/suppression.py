"""Non-maximum suppression. Threads share out images and classes. A class takes its candidates in rounds, best first.

A round ends at a score that a sample suggests, so a small limit leaves most boxes unsorted and unread.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lissom.codegen import Index, Pointer, Span, Val, Variable, maths
from lissom.codegen.lanes import across, bitmask, in_any_lane, lowest_bit
from lissom.codegen.maths import at_least, at_most, float64
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL, F32, I32, I64, U64
from lissom.kernels import pointwise
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.selection.boxes import Box, BoxList
from lissom.kernels.selection.compaction import SLACK, count_passing, list_passing, measure_total, require_int32
from lissom.kernels.selection.sorting import Entries, sort, sort_key
from lissom.ops import NonMaxSuppression

# The sample is of short runs, spread over the boxes.
_SAMPLES, _RUN = 64, 4
# Each round reaches so many times further down the sample.
_GROWTH = 3
_FILTER_LANES = 32
# The vectors of kept boxes that a candidate meets between two branches.
_ABREAST = 2


@dataclass(frozen=True, eq=False)
class _Class:
    """One class of one image."""

    k: Kernel
    corners: Strided
    scores: Pointer
    length: Dim
    limit: Val
    most_overlap: Val
    floor: Val
    # The boxes picked so far, with their scores. There is `room` for them.
    picks: Pointer
    pick_scores: Pointer
    count: Variable
    room: Dim

    @property
    def wants_more(self) -> Val:
        return self.count.value < self.limit

    def pick(self, box: Val, score: Val) -> None:
        self.picks[self.count.value], self.pick_scores[self.count.value] = box, score
        self.count.value += 1


def non_max_suppression(
    ctx: KernelContext,
    op: NonMaxSuppression,
    sinks: Sequence[Sink],
    boxes: View,
    scores: View,
    most: View,
    *limits: View,
) -> None:
    images, classes, length = scores.shape
    room = length if most.constant is None else dims.minimum(length, min(max(int(most.constant), 0), (1 << 31) - 1))
    scores, detail = pointwise.dense_rows(ctx, scores), dims.show(scores.shape)
    counts = ctx.temporary(I64, (images * classes,))
    picks, pick_scores = (ctx.temporary(dtype, (images, classes, room)) for dtype in (I32, scores.dtype))
    with ctx.kernel("suppress", detail) as k:
        require_int32(k, length)
        wanted = k.pointer(most)[0]
        wanted = at_most(at_least(wanted, 0).to(U64), k.lift(k.size(room)).to(U64)).to(I64)
        most_overlap, floor = (k.pointer(limit)[0] for limit in limits)
        for image, label in ctx.nest(k, (images, classes), ctx.nominal(length) + 500):
            line, *found = (k.tensor(view)[image, label].base for view in (scores, picks, pick_scores))
            corners, count = k.tensor(boxes)[image], k.variable(0)
            task = _Class(k, corners, line, length, wanted, most_overlap, floor, found[0], found[1], count, room)
            if op.sigma > 0:
                _soft(task, op.sigma)
            else:
                _hard(task)
            k.pointer(counts)[image * k.size(classes) + label] = count.value
    starts = measure_total(ctx, counts, op.count, images * classes * room)
    ctx.launch("list picks", detail, 0, _list_picks, starts, picks, pick_scores, *(sink.out for sink in sinks))


def _list_picks(
    ctx: KernelContext, k: Kernel, starts: View, picks: View, pick_scores: View, triples: View, scores: View
) -> None:
    for image, label in ctx.nest(k, picks.shape[:2], 50):
        bounds = k.pointer(starts) + (image * k.size(picks.shape[1]) + label)
        start = bounds[0]
        for i in k.loop(bounds[1] - start):
            for column, number in enumerate((image, label, k.tensor(picks)[image, label, i].base[0].to(I64))):
                k.tensor(triples)[start + i, column].base[0] = number
            k.tensor(scores)[start + i].base[0] = k.tensor(pick_scores)[image, label, i].base[0]


def _cutoffs(task: _Class) -> Iterator[Val]:
    """Loop over falling scores, of which the last is the floor, while more picks are wanted."""
    k, dtype, length = task.k, task.floor.dtype, task.k.size(task.length)
    sample, lanes = k.local(dtype, _SAMPLES), k.target.lanes_of(dtype)
    passing, depth = k.variable(0), k.variable(_SAMPLES)
    for _ in k.provided(length >= _SAMPLES):
        depth.value = task.limit * (3 * _SAMPLES // 2) // length + 2
        for slot in range(0, _SAMPLES, _RUN):
            sample.store(Span.whole(slot, _RUN), task.scores.vector(slot * (length // _SAMPLES), _RUN))
        passing.value = count_passing(k, _SAMPLES, lambda span: sample.load(span) > task.floor, _FILTER_LANES)
    is_open = k.variable(k.constant(True, BOOL))
    with k.while_(lambda: is_open.value & task.wants_more):
        # The best of the sample that `depth` others beat.
        best = k.variable(k.splat(task.floor, lanes))
        for start in k.loop(k.select(passing.value > depth.value, _SAMPLES, 0), step=lanes):
            scores, beaten = sample.vector(start, lanes), k.variable(k.constant(0, I32, lanes))
            for i in k.loop(_SAMPLES):
                beaten.value += (sample[i] > scores).to(I32)
            best.value = k.select(beaten.value >= depth.value.to(I32), at_least(best.value, scores), best.value)
        cutoff = across(best.value, at_least)
        yield cutoff
        is_open.value, depth.value = cutoff > task.floor, depth.value * _GROWTH


def _hard(task: _Class) -> None:
    """Sort each round's candidates, and keep those that no kept box overlaps too much."""
    k, dtype = task.k, task.floor.dtype
    entries, spare = (Entries.in_scratch(k, dtype, task.length + SLACK) for _ in range(2))
    kept = BoxList(k, dtype, task.room, _ABREAST * k.target.lanes_of(dtype))
    ceiling = k.variable(k.constant(math.inf, dtype))
    for cutoff in _cutoffs(task):

        def is_in_round(span: Span) -> Val:
            scores = task.scores.load(span)
            return (scores > cutoff) & (scores <= ceiling.value)

        count = list_passing(k, k.size(task.length), is_in_round, _FILTER_LANES, entries.places)
        for i in k.loop(count):
            entries.keys[i] = ~sort_key(task.scores[entries.places[i].to(I64)])
        sort(k, entries, count, spare)
        turn = k.variable(0)
        with k.while_(lambda: (turn.value < count) & task.wants_more):
            place = entries.places[turn.value]
            box = Box.read(task.corners[place.to(I64)])
            box = box._replace(weight=_allowance(box.area, task.most_overlap))
            with k.when(_survives(box, kept, task.most_overlap)):
                kept.append(box)
                task.pick(place, task.scores[place.to(I64)])
            turn.value += 1
        ceiling.value = cutoff


def _allowance(area: Val, most_overlap: Val) -> Val:
    """Two boxes whose intersection is within the sum of their allowances do not overlap too much.

    I / (A + B - I) > t means I > (A + B) t / (1 + t). The margin covers every rounding, except in tiny numbers.
    """
    share = area * ((1 - 2.0**-16) / (1 + most_overlap)) * most_overlap
    return area.k.select(most_overlap < 0, -math.inf, area.k.select(share < 2.0**-100, 0, share))


def _survives(box: Box, kept: BoxList, most_overlap: Val) -> Val:
    """Screen the kept boxes by their allowances. Only a group that fails is worth a division."""
    k = kept.k
    box = Box(*(k.splat(field, kept.lanes) for field in box))
    start, survives = k.variable(0), k.variable(k.constant(True, BOOL))
    with k.while_(lambda: start.value < kept.count.value):
        others = kept.group(start.value)
        height, width = box.common_sides(others)
        # Against +0, LLVM would spend two instructions on the maximum.
        is_clear = k.fma(at_least(height, -0.0), width, -others.weight) <= box.weight
        with k.when(in_any_lane(~is_clear)), k.when(in_any_lane(box.overlap(kept.group(start.value)) > most_overlap)):
            start.value, survives.value = kept.count.value, False
        start.value += kept.lanes
    return survives.value


def _soft(task: _Class, sigma: float) -> None:
    """Pick the best candidate and shrink the others' scores, which are their weights. Each round starts afresh."""
    k, dtype = task.k, task.floor.dtype
    lanes, exp = k.target.lanes_of(dtype), maths.exp if dtype == F32 else float64.exp
    places, left = k.scratch(I32, task.length + SLACK), BoxList(k, dtype, task.length, lanes, -math.inf)
    for suggested in _cutoffs(task):
        # A negative score rises as it shrinks, and might pass a negative cutoff.
        cutoff = k.select(suggested < 0, task.floor, suggested)
        count = list_passing(k, k.size(task.length), lambda x: task.scores.load(x) > cutoff, _FILTER_LANES, places)
        left.count.value, task.count.value, best = 0, 0, k.variable(cutoff)
        for i in k.loop(count):
            score = task.scores[places[i].to(I64)]
            left.append(Box.read(task.corners[places[i].to(I64)])._replace(weight=score))
            best.value = at_least(best.value, score)
        with k.while_(lambda: (best.value > cutoff) & task.wants_more):
            place = places[_take(left, best.value)]
            task.pick(place, best.value)
            box, tops = Box.read(task.corners[place.to(I64)]), k.variable(k.splat(cutoff, lanes))
            for start in k.loop(count, step=lanes):
                others = left.group(start)
                overlap = box.overlap(others)
                scores = others.weight * exp(overlap * overlap * (-0.5 / sigma))
                scores = k.select(~(overlap > task.most_overlap) & (scores > cutoff), scores, -math.inf)
                left.weights(start).store(Span.whole(0, lanes), scores)
                tops.value = at_least(tops.value, scores)
            best.value = across(tops.value, at_least)


def _take(boxes: BoxList, weight: Val) -> Index:
    """Strike out the first box with this weight, which one of them has, and give its position."""
    k, start = boxes.k, boxes.k.variable(0)

    def matches() -> Val:
        return bitmask(boxes.group(start.value).weight.equals(weight))

    with k.while_(lambda: matches().equals(0)):
        start.value += boxes.lanes
    lane = lowest_bit(matches())
    boxes.weights(start.value)[lane] = -math.inf
    return start.value + lane
