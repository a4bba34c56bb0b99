"""Stopping a call, and timing its steps.

Python handles signals only between bytecodes, and knows no deadline while native code runs. So `run` reads the
processor's clock after each step, and returns now and then to be resumed.
"""

from __future__ import annotations

import ctypes
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lissom.errors import StoppedError, TimeLimitError

if TYPE_CHECKING:
    from lissom.runtime.profile import Profiler

# How long a signal may wait. Each return must win the interpreter back, which busy threads make take 5 ms.
SLICE_SECONDS = 0.05
# A slice on the slowest clock that there is. It serves until the rate has been measured.
FIRST_TICKS = 500_000
# As good as for ever.
MOST_TICKS = 1 << 62


@dataclass(frozen=True)
class Watch:
    """What may end a call early, and who wants to know its steps' times."""

    # By `time.monotonic`.
    deadline: float = math.inf
    # The call stops once this is not 0.
    stop: ctypes.c_int64 | None = None
    profiler: Profiler | None = None

    def check(self) -> None:
        if self.stop:
            raise StoppedError("the call was told to stop")
        if time.monotonic() >= self.deadline:
            raise TimeLimitError("the call did not end within its timeout")


class Clock:
    """Turns seconds into ticks, at the rate seen since the program was loaded."""

    def __init__(self, ticks: Callable[[], int]) -> None:
        self._ticks, self._start = ticks, (time.monotonic(), ticks())
        # What a call is allowed that nobody watches.
        self.usual_ticks = FIRST_TICKS

    def next_slice(self, watch: Watch | None) -> int:
        """The ticks after which `run` should return."""
        ticks, now = self._ticks(), time.monotonic()
        rate = (ticks - self._start[1]) / max(now - self._start[0], SLICE_SECONDS)
        self.usual_ticks = max(int(rate * SLICE_SECONDS), FIRST_TICKS)
        seconds = watch.deadline - now if watch else math.inf
        if threading.current_thread() is threading.main_thread():
            seconds = min(seconds, SLICE_SECONDS)
        # The rate is only an estimate, so a deadline is approached in halves.
        return int(min(max(max(rate, FIRST_TICKS) * seconds / (2 if seconds > SLICE_SECONDS else 1), 1), MOST_TICKS))
