"""The processor, as Linux describes it."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from lissom.system.caches import plausible


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores that this process may run on, or fewer if its control group could not keep them busy."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return max(math.floor(min((len({core_of(cpu, root) for cpu in allowed}), *_quotas(root)))), 1)


def data_caches(root: Path = Path("/")) -> dict[int, int]:
    """One core's share of the data cache at each level that is known.

    Cores may differ. The first stands for all, so that the plan is the same wherever the process runs.
    """
    cpu, shares = root / "sys/devices/system/cpu/cpu0", {}
    for folder in (cpu / f"cache/index{number}" for number in range(3)):
        with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            cores = max(_count(folder / "shared_cpu_map") // _count(cpu / "topology/thread_siblings"), 1)
            if kind != "Instruction":
                shares[int(level)] = int(size.removesuffix("K")) // cores << 10
    return plausible(shares)


def arm_features(hwcaps: Mapping[int, Mapping[str, int]]) -> dict[str, bool]:
    """Whether the process may use each feature that the system knows. `hwcaps` are bits in the auxiliary vector."""
    if sys.platform != "linux":
        return {}
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return {name: bool(getauxval(entry) >> bit & 1) for entry, bits in hwcaps.items() for name, bit in bits.items()}


@cache
def core_of(cpu: int, root: Path) -> str | int:
    """What a core's hardware threads have in common. They share its multipliers, which one of them can keep busy."""
    try:
        return (root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings").read_text()
    except OSError:
        return cpu


def _count(mask: Path) -> int:
    return int(mask.read_text().replace(",", ""), 16).bit_count()


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in cores, of the process's control groups and of those above them, in version 1 or 2."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    top = root / "sys/fs/cgroup"
    for _, controllers, path in (fields for fields in memberships if len(fields) == 3):
        if not controllers:
            mounts, files = [top], ["cpu.max"]
        elif "cpu" in controllers.split(","):
            # A folder is named after its controllers, but not always in the order in which they are listed.
            mounts = [mount for mount in top.glob("*") if "cpu" in mount.name.split(",")]
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (mount / below for mount in mounts for below in (group, *group.parents)):
            # An unlimited group has no such files, or "max" or -1 in them.
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0 and period > 0:
                    yield quota / period
