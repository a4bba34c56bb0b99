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
TURNS = 1 << 22
# More than a last cache holds.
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
    library = Library(module.object_code(), ["multiply_add", "stream"])

    length = STREAMED_BYTES // (threads * STREAMS * target.vector_bytes) * target.lanes
    parts = memory.allocate(threads * STREAMS * length * F32.itemsize).view(F32).reshape(threads, -1)
    # Until they are written, all pages are the system's one page of zeros.
    parts[...] = 1
    return Limits(
        2 * threads * TURNS * chains * target.lanes / _best_seconds(library.address("multiply_add"), parts, TURNS),
        parts.nbytes / _best_seconds(library.address("stream"), parts, length),
    )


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


def _best_seconds(function: int, parts: Array, count: int) -> float:
    """From the first thread's start to the last one's end, each calling the function on its own part."""
    probe, together = _PROBE(function), threading.Barrier(len(parts))

    def call(part: Array) -> tuple[float, float]:
        together.wait()
        start = time.perf_counter()
        probe(memory.address(part), count)
        return start, time.perf_counter()

    with ThreadPoolExecutor(len(parts)) as pool:
        return min(float(np.ptp(list(pool.map(call, parts)))) for _ in range(ROUNDS))
