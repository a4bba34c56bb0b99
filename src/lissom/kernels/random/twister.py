"""Seeded random numbers by MT19937, in the sequence of NumPy's `RandomState`.

Each twist of the state is turned into a batch of float64 numbers at once. What a call leaves of it waits for the next.
"""

from __future__ import annotations

import numpy as np

from lissom.codegen import Pointer, Span, Val
from lissom.codegen.maths import float64
from lissom.ir import dims
from lissom.ir.dtypes import F64, I64, U32, Array
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.random.threefry import fraction
from lissom.ops import Random

_WORDS, _REACH = 624, 397
_BATCH = _WORDS // 2
# The state, in units of 8 bytes: the next number of the batch, its length, the batch, and the twister's words.
_NEXT, _LENGTH, _NUMBERS, _TWISTER = 0, 1, 2, 2 + _BATCH


def draw(ctx: KernelContext, op: Random, sink: Sink, like: View) -> None:
    initial = np.concatenate([np.zeros(_TWISTER, I64), _seeded(op.whole_seed).view(I64)])
    view, detail = ctx.stream(op.stream_key(ctx.nodes), initial, is_seeded=True), sink.describe(dims.show(sink.shape))
    sink, _ = sink.collapse()
    with ctx.kernel(f"seeded {op.distribution}", detail) as k:
        out, state, length = sink.open(k), k.pointer(view), k.size(sink.shape[-1])
        batch, words = (state + _NUMBERS).of(F64), (state + _TWISTER).of(U32)
        for indices in k.grid(k.sizes(sink.shape[:-1])):
            done = k.variable(0)
            with k.while_(lambda: done.value < length):
                with k.when(state[_NEXT].equals(state[_LENGTH])):
                    _twist(k, words)
                    _temper(k, words, batch)
                    state[_NEXT], state[_LENGTH] = 0, _polar(k, batch) if op.distribution == "normal" else _BATCH
                first = state[_NEXT]
                count = k.minimum(state[_LENGTH] - first, length - done.value)
                for span in k.spans(count):
                    numbers = (batch + first).load(span).to(op.dtype)
                    if op.distribution == "uniform":
                        # Rounding can reach 1.
                        numbers = k.select(numbers < 1, numbers, 0)
                    out[indices].store(span.at(done.value + span.start), numbers)
                state[_NEXT], done.value = first + count, done.value + count


def _seeded(seed: int) -> Array:
    words = [seed]
    for i in range(1, _WORDS):
        words.append((1812433253 * (words[-1] ^ words[-1] >> 30) + i) % (1 << 32))
    return np.array(words, U32)


def _twist(k: Kernel, words: Pointer) -> None:
    """Renew each word from itself, the next, and one further on. The three ranges differ in what wraps around."""
    turn, last = _WORDS - _REACH, _WORDS - 1
    for start, stop, following, further in ((0, turn, 1, _REACH), (turn, last, 1, -turn), (last, _WORDS, -last, -turn)):
        for span in k.spans(stop, start):
            joined = words.load(span) & 0x80000000 | (words + following).load(span) & 0x7FFFFFFF
            words.store(span, (words + further).load(span) ^ joined >> 1 ^ -(joined & 1) & 0x9908B0DF)


def _temper(k: Kernel, words: Pointer, batch: Pointer) -> None:
    """Make a uniform number of each two words."""
    for span in k.spans(_WORDS):
        y = words.load(span)
        y ^= y >> 11
        y ^= y << 7 & 0x9D2C5680
        y ^= y << 15 & 0xEFC60000
        batch.store(Span.whole(span.start // 2, span.lanes // 2), fraction(*_unzipped(y ^ y >> 18), F64))


def _polar(k: Kernel, batch: Pointer) -> Val:
    """Marsaglia's polar method: each pair inside the unit circle becomes two normal numbers. Give how many."""
    lanes, count = min(k.target.lanes_of(F64), 4), k.variable(0)
    for start in k.loop(_BATCH, step=2 * lanes):
        x, y = _unzipped(batch.vector(start, 2 * lanes) * 2.0 - 1.0)
        square = x * x + y * y
        factor = k.apply("sqrt", float64.log(square) * -2.0 / square)
        pairs, is_inside = (factor * y, factor * x), (square < 1) & (square > 0)
        for lane in range(lanes):
            batch[count.value], batch[count.value + 1] = (numbers.lane(lane) for numbers in pairs)
            count.value += is_inside.lane(lane).to(I64) * 2
    return count.value


def _unzipped(vector: Val) -> tuple[Val, Val]:
    lanes = list(range(vector.lanes or 0))
    return vector.shuffle(lanes[::2]), vector.shuffle(lanes[1::2])
