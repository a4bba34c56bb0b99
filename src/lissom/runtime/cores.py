"""How many threads to use."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from lissom.errors import InputError
from lissom.ir.padding import whole_number

MOST_THREADS = 256


def thread_count(asked: int | None) -> int:
    if asked is None and (setting := os.environ.get("LISSOM_THREADS", "").strip()):
        if not setting.isdecimal() or not int(setting):
            raise InputError(f"LISSOM_THREADS must be a positive integer, not {setting!r}")
        asked = int(setting)
    return min(usable_cores() if asked is None else whole_number(asked, "threads", 1), MOST_THREADS)


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores that this process may run on, or fewer if its control group could not keep them busy."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return max(math.floor(min((len({core_of(cpu, root) for cpu in allowed}), *_quotas(root)))), 1)


@cache
def core_of(cpu: int, root: Path) -> str | int:
    """What a core's hardware threads have in common. They share its multipliers, which one of them can keep busy."""
    try:
        return (root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings").read_text()
    except OSError:
        return cpu


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in cores, of the process's control groups and of those above them, in version 1 or 2."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in (fields for fields in memberships if len(fields) == 3):
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            # An unlimited group has no such files, or "max" or -1 in them.
            with contextlib.suppress(OSError, ValueError):
                words = " ".join((root / "sys/fs/cgroup" / controllers / folder / name).read_text() for name in files)
                quota, period = map(int, words.split())
                if quota > 0 and period > 0:
                    yield quota / period
