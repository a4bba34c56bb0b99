"""The sizes of this machine's caches, as Linux gives them."""

from __future__ import annotations

import contextlib
from pathlib import Path

# By level, the bytes that a core can really have. Virtual machines may claim anything.
PLAUSIBLE = {1: (16 << 10, 128 << 10), 2: (256 << 10, 3 << 20)}


def data_caches(root: Path = Path("/")) -> dict[int, int]:
    """One core's share of the data cache at each level that is known.

    Cores may differ. The first stands for all, so that the plan is the same wherever the process runs.
    """
    cpu, sizes = root / "sys/devices/system/cpu/cpu0", {}
    for cache in (cpu / f"cache/index{number}" for number in range(3)):
        with contextlib.suppress(OSError, ValueError, KeyError, ZeroDivisionError):
            level, kind, size = ((cache / name).read_text().strip() for name in ("level", "type", "size"))
            cores = max(_count(cache / "shared_cpu_map") // _count(cpu / "topology/thread_siblings"), 1)
            (least, most), share = PLAUSIBLE[int(level)], int(size.removesuffix("K")) // cores << 10
            if kind != "Instruction" and least <= share <= most:
                sizes[int(level)] = share
    return sizes


def _count(mask: Path) -> int:
    return int(mask.read_text().replace(",", ""), 16).bit_count()
