"""A line on the terminal while a compilation takes its time."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from lissom.graph.printer import printable

# A compilation that ends sooner shows nothing.
TICK_SECONDS = 0.5
# A line that wraps could not be erased.
LONGEST_NAME = 40
_ERASE = "\r\x1b[K"


@contextlib.contextmanager
def showing(name: str) -> Iterator[None]:
    stream, done, start = sys.stderr, threading.Event(), time.monotonic()

    def tick() -> None:
        shown, title = False, printable(os.path.basename(name))[:LONGEST_NAME]
        with contextlib.suppress(OSError, ValueError):
            while not done.wait(TICK_SECONDS):
                print(f"{_ERASE}Compiling {title}: {time.monotonic() - start:.0f} s", end="", file=stream, flush=True)
                shown = True
            print(_ERASE * shown, end="", file=stream, flush=True)

    ticker = threading.Thread(target=tick, name="lissom-progress", daemon=True)
    # There may be no stream, a closed one, or no thread to be had.
    with contextlib.suppress(AttributeError, ValueError, RuntimeError):
        if stream.isatty() and os.environ.get("TERM") != "dumb":
            ticker.start()
    try:
        yield
    finally:
        done.set()
        if ticker.is_alive():
            ticker.join()
