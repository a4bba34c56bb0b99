"""Long float32 sums. Taken term by term they drift, so they go in short runs, which are added up in float64."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lissom.codegen import Emitter, Index, Span, Variable
from lissom.ir.dtypes import F32, F64

RUN = 1024
# A sum that is known to have no more terms than this is not worth the code.
LONGEST_PLAIN = 5 * RUN


def runs(
    k: Emitter, sums: Sequence[Variable], counts: Sequence[Index], length: Index
) -> Iterator[tuple[tuple[Index, ...], Index, Index]]:
    """Cover `length` terms at each index of a grid: give the index, and the start and stop of each run.

    The caller adds those terms to `sums`, which hold the totals afterwards. With no sums, a run is the whole length.
    """
    is_float = bool(sums) and sums[0].like.dtype == F32
    terms = math.prod((*counts, length)) if is_float else 0
    if isinstance(terms, int) and terms <= LONGEST_PLAIN:
        yield from ((index, 0, length) for index in k.grid(counts))
        return
    lanes = sums[0].like.lanes or 1
    parked, totals = (k.local(dtype, len(sums) * lanes) for dtype in (F32, F64))
    done, banked = k.variable(0), k.variable(0)
    for index in k.grid(counts):
        for start in k.loop(length, step=RUN):
            stop = k.minimum(start + RUN, length)
            yield index, start, stop
            done.value += stop - start
            is_last, has_totals = done.value.equals(terms), banked.value > 0
            with k.when(k.select(is_last, has_totals, done.value - banked.value >= RUN)):
                # By way of memory, which keeps this rare code short.
                for number, total in enumerate(sums):
                    parked.store(Span.whole(number * lanes, lanes), total.value)
                for span in k.spans(len(sums) * lanes, lanes=lanes):
                    wide = k.select(has_totals, totals.load(span), 0) + parked.load(span).to(F64)
                    totals.store(span, wide)
                    parked.store(span, k.select(is_last, wide.to(F32), 0))
                for number, total in enumerate(sums):
                    total.value = parked.vector(number * lanes, lanes)
                banked.value = done.value
