"""Measuring the most that this machine can do, for kernels to be compared with."""

from __future__ import annotations

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Emitter, Pointer, Span, Target, Val
from lissom.codegen.llvm import Library
from lissom.codegen.module import Module
from lissom.codegen.target import host
from lissom.ir.dtypes import F32, I64, Array
from lissom.runtime import memory

ROUNDS = 5
# Each probe runs whole, and in this many pieces: on a busy machine only a short one escapes interruption.
PIECES = 32
TURNS = 1 << 22
# More than a last-level cache holds.
STREAMED_BYTES = 256 << 20
# Main memory serves a core faster through several streams than through one.
STREAMS = 4

_PARAMETERS = "ptr %data, i64 %count"
_PROBE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@dataclass(frozen=True)
class Limits:
    flops_per_second: float
    bytes_per_second: float


def measure_limits(threads: int) -> Limits:
    """The best of a few rounds, with all threads at work together."""
    target = host()
    # As many independent sums as stay in registers, so that none waits for the one before.
    chains = target.registers - 4
    module = Module(target)
    module.export("multiply_add", "void", _PARAMETERS, _multiply_add(target, chains))
    module.export("stream", "void", _PARAMETERS, _stream(target))
    library = Library([module.object_code()], ["multiply_add", "stream"])

    length = STREAMED_BYTES // (threads * PIECES * STREAMS * target.vector_bytes) * target.lanes
    data = memory.allocate(threads * PIECES * STREAMS * length * F32.itemsize).view(F32)
    # Until they are written, all pages are the system's one page of zeros.
    data[...] = 1
    flops, nbytes = [], []
    for pieces, rounds in (1, ROUNDS), (PIECES, 2):
        parts = [*data.reshape(pieces, threads, -1)] * rounds
        turns, count = TURNS // pieces, length * PIECES // pieces
        seconds = _best_seconds(library.address("multiply_add"), parts, turns)
        flops.append(2 * threads * turns * chains * target.lanes / seconds)
        nbytes.append(parts[0].nbytes / _best_seconds(library.address("stream"), parts, count))
    return Limits(max(flops), max(nbytes))


def _multiply_add(target: Target, chains: int) -> Emitter:
    """Do `count` multiply-adds on each of `chains` vectors, in registers."""
    k = Emitter(target)
    data, count = Pointer(k, F32, "%data"), Val(k, I64, None, "%count")
    factor, *initial = (data.vector(i * k.lanes, k.lanes) for i in range(chains + 1))
    sums = [k.variable(vector) for vector in initial]
    for _ in k.loop(count):
        for total in sums:
            total.value = k.fma(total.value, factor, factor)
    _leave_with(k, data, [total.value for total in sums])
    return k


def _stream(target: Target) -> Emitter:
    """Add up `STREAMS` runs of `count` numbers, side by side."""
    k = Emitter(target)
    data, count = Pointer(k, F32, "%data"), Val(k, I64, None, "%count")
    sums = [k.variable(k.constant(0, F32, k.lanes)) for _ in range(STREAMS)]
    for i in k.loop(count, step=k.lanes):
        for number, total in enumerate(sums):
            total.value += data.vector(count * number + i, k.lanes)
    _leave_with(k, data, [total.value for total in sums])
    return k


def _leave_with(k: Emitter, data: Pointer, vectors: list[Val]) -> None:
    """Store the results, or LLVM would drop the work."""
    for number, vector in enumerate(vectors):
        data.store(Span.whole(number * k.lanes, k.lanes), vector)
    k.leave()


def _best_seconds(function: int, rounds: list[Array], count: int) -> float:
    """The best wall time of a few rounds, in which each thread calls the function on its own row."""
    probe, together = _PROBE(function), threading.Barrier(threads := len(rounds[0]))

    def call(part: Array) -> tuple[float, float]:
        together.wait()
        start = time.perf_counter()
        probe(memory.address(part), count)
        return start, time.perf_counter()

    with ThreadPoolExecutor(threads) as pool:
        try:
            return min(float(np.ptp(list(pool.map(call, parts)))) for parts in rounds)
        finally:
            # After Ctrl-C, some threads may be waiting for others that will never start.
            together.abort()
