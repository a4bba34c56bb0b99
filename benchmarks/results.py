"""What a race measured, and its JSON form."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from lissom.checking.agreement import Gap, agrees

# Of each output's largest magnitude, with 16-bit products.
HALF_TOLERANCE = 5e-3


@dataclass
class Entry:
    """One engine on one model at one thread count."""

    model: str
    engine: str
    threads: int
    # The median seconds of a call in each round.
    rounds: list[float] = field(default_factory=list)
    load_seconds: float | None = None
    peak_bytes: int | None = None
    # From the reference's outputs. None if it gave none, or if no finite number measures the gap.
    deviation: float | None = None
    error: str | None = None
    # Of a quantised model's worst output, on real inputs: the mean distance from the reference result, and its limit.
    distance: float | None = None
    allowed: float | None = None
    is_half: bool = False

    @property
    def seconds(self) -> float | None:
        """The time of the best round: on a shared machine, noise only ever adds time."""
        return None if self.error else min(self.rounds)

    @property
    def agrees(self) -> bool:
        if self.error or self.deviation is None:
            return False
        if self.is_half and self.deviation <= HALF_TOLERANCE:
            return True
        return agrees(self.deviation, None if self.distance is None else Gap(self.distance, self.allowed))


@dataclass
class Results:
    command: str
    hardware: str
    versions: dict[str, str]
    file_bytes: dict[str, int] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(entry.model for entry in self.entries))

    @property
    def engines(self) -> list[str]:
        return list(dict.fromkeys(entry.engine for entry in self.entries))

    @property
    def thread_counts(self) -> list[int]:
        return sorted({entry.threads for entry in self.entries})

    def of(self, model: str, threads: int) -> dict[str, Entry]:
        return {entry.engine: entry for entry in self.entries if (entry.model, entry.threads) == (model, threads)}

    def speed(self, model: str, threads: int) -> float | None:
        """Lissom's speed over the fastest peer's. Wrong outputs disqualify Lissom, but not a peer."""
        entries = self.of(model, threads)
        own = entries.pop("lissom")
        peers = [entry.seconds for entry in entries.values() if entry.seconds]
        return min(peers) / own.seconds if peers and own.agrees else None

    def speeds(self, threads: int) -> dict[str, float]:
        return {model: speed for model in self.models if (speed := self.speed(model, threads))}

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1, allow_nan=False) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        fields = json.loads(path.read_text())
        return cls(**fields | {"entries": [Entry(**entry) for entry in fields["entries"]]})


def describe_hardware() -> str:
    from llvmlite import binding

    cpuinfo = Path("/proc/cpuinfo")
    brand = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = f"{brand[1] if brand else platform.processor()} ({binding.get_host_cpu_name()})"
    return f"{processor}, {os.cpu_count()} logical cores, {platform.system()} {platform.machine()}"


def plural(threads: int) -> str:
    return f"{threads} thread{'s' * (threads != 1)}"
