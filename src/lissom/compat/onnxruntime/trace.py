"""A session's profile: Chrome's trace format, with the names that ONNX Runtime's tools look for."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from lissom.compat.onnxruntime.descriptions import CPU
from lissom.compat.onnxruntime.errors import BadCallError
from lissom.runtime.profile import Profiler, StepProfile
from lissom.runtime.watch import Watch

# A profile that is left on must not fill the memory.
MOST_EVENTS = 1_000_000


class Trace:
    def __init__(self, prefix: str) -> None:
        self.start_ns, self._origin = time.time_ns(), time.perf_counter()
        self._events: list[dict[str, Any]] = []
        self.name = f"{prefix}_{datetime.now().strftime('%Y-%m-%d_%H-%M-%S_%f')}.json"
        try:
            (path := Path(self.name).absolute()).touch()
        except OSError as error:
            raise BadCallError(f"cannot write the profile {self.name}: {error.strerror}") from None
        # As in ONNX Runtime, a profile that nobody ends is written when its session goes.
        self.write = weakref.finalize(self, _write, path, self._events, os.getpid())

    @contextlib.contextmanager
    def span(self, name: str) -> Iterator[float]:
        """Record the time that a block takes, and give its start."""
        yield (start := time.perf_counter())
        self._add("Session", name, start, time.perf_counter() - start, {})

    @contextlib.contextmanager
    def run(self, watch: Watch) -> Iterator[Watch]:
        """Record a call that is made under the watch that this gives. Its steps are laid end to end."""
        with self.span("model_run") as start:
            yield replace(watch, profiler=(profiler := Profiler()))
        for index, step in enumerate(profiler.steps()):
            name, arguments = _described(step, index)
            self._add("Node", f"{name}_kernel_time", start, step.seconds, arguments)
            start += step.seconds

    def _add(self, category: str, name: str, start: float, seconds: float, arguments: dict[str, Any]) -> None:
        if len(self._events) < MOST_EVENTS:
            # Rounding both ends keeps neighbours from overlapping.
            first, last = (round((at - self._origin) * 1e6) for at in (start, start + seconds))
            where = {"pid": os.getpid(), "tid": threading.get_native_id(), "ts": first, "dur": last - first}
            self._events.append({"cat": category, "name": name, "ph": "X", **where, "args": arguments})


def _described(step: StepProfile, index: int) -> tuple[str, dict[str, Any]]:
    """A step's name and arguments. It goes by its first node's name, and by the operators of all, as "Conv+Relu"."""
    labels = [label.partition(" ") for label in step.nodes]
    operators = "+".join(dict.fromkeys(operator for operator, _, _ in labels))
    name = labels[0][2].strip("'\"") if labels else ""
    return name or step.kernel, {
        "op_name": operators or step.kernel,
        "provider": CPU,
        "node_index": str(index),
        "kernel": step.kernel,
        "nodes": step.nodes,
    }


def _write(path: Path, events: list[dict[str, Any]], process: int) -> None:
    # A forked child would overwrite its parent's file as it ends.
    if os.getpid() == process:
        path.write_text("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n")
