"""How many threads to use."""

from __future__ import annotations

import os

from lissom import system
from lissom.errors import InputError
from lissom.ir.padding import whole_number

MOST_THREADS = 256


def thread_count(asked: int | None) -> int:
    if asked is None and (setting := os.environ.get("LISSOM_THREADS", "").strip()):
        if not setting.isdecimal() or not int(setting):
            raise InputError(f"LISSOM_THREADS must be a positive integer, not {setting!r}")
        asked = int(setting)
    return min(system.usable_cores() if asked is None else whole_number(asked, "threads", 1), MOST_THREADS)
