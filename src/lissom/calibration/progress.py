"""How long jobs say how far they are."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TypeAlias

# Told what is being done, how many of its steps are over, and how many there are.
Progress: TypeAlias = Callable[[str, int, int], None]


def log_progress(title: str, done: int, total: int) -> None:
    logging.getLogger("lissom").info("%s: %d of %d", title, done, total)
