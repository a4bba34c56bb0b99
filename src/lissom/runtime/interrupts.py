"""Ctrl-C during an import. Python would leave the package half made, and every later load would fail."""

from __future__ import annotations

import _thread
import contextlib
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

RETRY_SECONDS = 0.05


@contextlib.contextmanager
def between_imports() -> Iterator[None]:
    """Put Ctrl-C off while an import that began in this block is under way. A handler of the user's is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    outside = _imports_under_way(sys._getframe())
    retries: list[threading.Timer] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        if _imports_under_way(frame) <= outside:
            _call_off(retries)
            raise KeyboardInterrupt
        retries.append(retry := threading.Timer(RETRY_SECONDS, _thread.interrupt_main))
        retry.start()

    try:
        signal.signal(signal.SIGINT, interrupt)
        yield
    finally:
        try:
            if _call_off(retries):
                raise KeyboardInterrupt
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _imports_under_way(frame: FrameType | None) -> int:
    return sum(each.f_code.co_name == "_find_and_load" for each, _ in traceback.walk_stack(frame))


def _call_off(retries: list[threading.Timer]) -> bool:
    """Say whether there were any."""
    for retry in retries:
        retry.cancel()
    any_there = bool(retries)
    retries.clear()
    return any_there
