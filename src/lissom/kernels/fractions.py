"""Continued fractions, by Euclid's algorithm on the two whole numbers of which a float32 is the ratio."""

from __future__ import annotations

from lissom.codegen import Span, Val, maths
from lissom.ir.dtypes import F32, F64, I64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops.fractions import FINEST, SimplestFraction


def simplest_fraction(ctx: KernelContext, op: SimplestFraction, sinks: tuple[Sink, Sink], x: View) -> None:
    with ctx.kernel("simplest fraction", str(x.size)) as k:
        source, outs = k.tensor(x), [sink.open(k) for sink in sinks]
        for i in k.loop(k.size(x.size)):
            for out, term in zip(outs, _ratio(source[i].base[0]), strict=True):
                out.store(Span.whole(i, 1), k.splat(term, 1))


def _ratio(number: Val) -> tuple[Val, Val]:
    k, size = number.k, maths.magnitude(number)
    is_valid = size < FINEST
    # The product is whole, except for numbers so small that their fraction is 0.
    unit = k.select(size < 1, k.lift(1 << 62), FINEST)
    dividend = k.variable((k.select(is_valid, size, 0).to(F64) * unit.to(F64)).to(I64))
    divisor = k.variable(k.select(is_valid, unit, 0))
    above, below, last_above, last_below = map(k.variable, (1, 0, 0, 1))
    with k.while_(lambda: divisor.value > 0):
        whole = dividend.value // divisor.value
        up, down = whole * above.value + last_above.value, whole * below.value + last_below.value
        is_too_fine = down > FINEST
        is_done = is_too_fine | (up.to(F64) / down.to(F64)).to(F32).equals(size)
        last_above.value, last_below.value = above.value, below.value
        above.value, below.value = k.select(is_too_fine, above.value, up), k.select(is_too_fine, below.value, down)
        dividend.value, divisor.value = divisor.value, k.select(is_done, 0, dividend.value - whole * divisor.value)
    return k.select(is_valid & (number < 0), -above.value, above.value), below.value
