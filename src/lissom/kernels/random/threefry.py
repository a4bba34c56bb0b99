"""Unseeded random numbers by Threefry-2x32-20, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

Each element enciphers its own counter, so threads need share nothing. The state is a key and the next counter.
"""

from __future__ import annotations

import hashlib
import math

import numpy as np

from lissom.codegen import Index, Val, maths
from lissom.codegen.maths import float64
from lissom.ir import dims
from lissom.ir.dtypes import F32, F64, I32, I64, U32, U64, DType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops import Random

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
# The cipher is one long chain, so several vectors go through it together.
_ABREAST = 2


def draw(ctx: KernelContext, op: Random, sink: Sink, like: View) -> None:
    key = op.stream_key(ctx.nodes)
    initial = np.frombuffer(hashlib.sha256(key.encode()).digest()[:16], I64)
    state, detail = ctx.stream(key, initial, is_seeded=False), sink.describe(dims.show(sink.shape))
    sink, _ = sink.collapse()
    # A normal float64 takes two counters.
    counters = sink.out.size * (2 if (op.distribution, op.dtype) == ("normal", F64) else 1)
    lanes = _ABREAST * ctx.target.lanes
    with ctx.kernel(f"random {op.distribution}", detail) as k:
        out, (secret, base) = sink.open(k), (k.pointer(state)[word] for word in range(2))
        for indices, spans in ctx.rows(k, sink.shape, 80 + sink.cycles, lanes):
            row: Index = 0
            for index, length in zip(indices, k.sizes(sink.shape[1:]), strict=True):
                row = (row + index) * length
            for span in spans:
                first = base + row + span.start
                high, low = _bits(secret, first, lanes)
                if op.distribution == "uniform":
                    numbers = fraction(high, low, op.dtype)
                elif op.dtype == F32:
                    numbers = _normal(((high >> 1).to(I32).to(F32) + 0.5) * 2.0**-31, fraction(low, low, F32))
                else:
                    turn = fraction(*_bits(secret, first + k.size(sink.out.size), lanes), F64)
                    numbers = _normal(1 - fraction(high, low, F64), turn)
                out[indices].store(span, numbers)
    ctx.launch("advance", "", 0, _advance, state, counters)


def fraction(high: Val, low: Val, dtype: DType) -> Val:
    """A number in [0, 1) from the leading bits of two words."""
    if dtype == F32:
        return (high >> 8).to(I32).to(F32) * 2.0**-24
    return (high >> 5).to(I32).to(F64) * 2.0**-27 + (low >> 6).to(I32).to(F64) * 2.0**-53


def _advance(ctx: KernelContext, k: Kernel, state: View, counters: dims.Dim) -> None:
    k.pointer(state)[1] += k.size(counters)


def _bits(key: Val, first: Val, lanes: int) -> tuple[Val, Val]:
    """Two words for each of the counters from `first` on."""
    k = key.k
    keys = [key.to(U32), (key.to(U64) >> 32).to(U32)]
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    low = k.iota(U32, lanes) + first.to(U32)
    high = (low < first.to(U32)).to(U32) + (first.to(U64) >> 32).to(U32)
    a, b = low + keys[0], high + keys[1]
    for turn in range(1, 6):
        for rotation in _ROTATIONS[1 - turn % 2]:
            a += b
            b = k.apply("fshl", b, b, rotation) ^ a
        a, b = a + keys[turn % 3], b + (keys[(turn + 1) % 3] + turn)
    return a, b


def _normal(size: Val, turn: Val) -> Val:
    """The Box-Muller transform of a number in (0, 1] and one in [0, 1). Half a turn has every sine."""
    log, terms = (maths.log, 6) if size.dtype == F32 else (float64.log, 11)
    angle = (turn - 0.5) * math.pi
    sine = angle * maths.polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(terms)])
    return size.k.apply("sqrt", log(size) * -2.0) * sine
