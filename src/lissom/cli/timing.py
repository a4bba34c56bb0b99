"""Timing an engine that takes turns with others. Like `peers`, this imports nothing of Lissom's."""

from __future__ import annotations

import time
from collections.abc import Callable

MIN_CALLS = 3
WARM_UP_SHARE = 0.1
NAP_SECONDS = 0.02
MAX_NAPS = 50


def take_turn(call: Callable[[], object], seconds: float) -> list[float]:
    """The latencies of calls made for about `seconds`, after a warm-up. Returns once the workers are idle."""
    _time_calls(call, seconds * WARM_UP_SHARE, at_least=1)
    latencies = _time_calls(call, seconds, at_least=MIN_CALLS)
    wait_until_idle()
    return latencies


def wait_until_idle() -> None:
    """Pause until this process's workers stop spinning, lest they slow down whoever is timed next."""
    for _ in range(MAX_NAPS):
        used = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - used < NAP_SECONDS / 10:
            return


def _time_calls(call: Callable[[], object], seconds: float, at_least: int) -> list[float]:
    latencies: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(latencies) < at_least:
        call()
        latencies.append(time.perf_counter() - start)
    return latencies
