"""Compiling in worker processes, while Python goes on emitting. Killing them is how Ctrl-C stops LLVM."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
from dataclasses import dataclass

import llvmlite

from lissom import system
from lissom.codegen import backend, llvm
from lissom.codegen.target import Target

# Emitting keeps no more than these busy.
MOST_WORKERS = 4
# A worker takes as long to start as it saves on this much text.
WORTH_A_WORKER = 100_000


@dataclass(eq=False)
class Unit:
    """A text that becomes one object."""

    text: str
    code: bytes | None = None


class Workers:
    """The processes of one compilation, on so many `cores`. What they fail to compile is compiled in this process."""

    def __init__(self, target: Target, cores: int) -> None:
        self._target, self._unstarted = target, min(cores, MOST_WORKERS) if _can_start_python() else 0
        # The caller needs one for itself, except while it waits.
        self._free_cores = cores - 1
        self._waiting: list[Unit] = []
        self._changed = threading.Condition()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._feeders: list[threading.Thread] = []
        self._alive = self._busy = self._characters = 0
        self._is_closed = False

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for feeder in self._feeders:
            feeder.join()

    def start(self) -> None:
        """Start the workers, unless that has been tried before."""
        while self._unstarted:
            self._unstarted -= 1
            try:
                self._start()
            except (OSError, RuntimeError):
                self._unstarted = 0

    def submit(self, text: str) -> Unit:
        with self._changed:
            self._waiting.append(unit := Unit(text))
            self._changed.notify_all()
        self._characters += len(text)
        if self._characters >= WORTH_A_WORKER and self._free_cores:
            self.start()
        return unit

    def collect(self, units: list[Unit]) -> tuple[bytes, ...]:
        """Wait for all that has been submitted, and give the object code of these units."""
        if self._characters >= WORTH_A_WORKER:
            self.start()
        with self._changed:
            self._free_cores += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._alive or not (self._waiting or self._busy))
            self._free_cores -= 1
            self._waiting.clear()
        return tuple(unit.code or llvm.object_code(unit.text, self._target) for unit in units)

    def _start(self) -> None:
        llvmlite_folder = os.path.dirname(llvmlite.__path__[0])
        command = [sys.executable, "-ISB", backend.__file__, llvmlite_folder, *llvm.machine_settings(self._target)]
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nowhere, **system.UNSEEN_PROCESS)
        self._processes.append(process)
        feeder = threading.Thread(target=self._feed, args=(process,), name="lissom-llvm", daemon=True)
        with self._changed:
            try:
                feeder.start()
            except RuntimeError:
                _end(process)
                raise
            self._feeders.append(feeder)
            self._alive += 1

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        # The worker may be gone.
        system.block_sigpipe()
        try:
            while unit := self._take():
                try:
                    backend.send(process.stdin, unit.text.encode())
                    unit.code, unit.text = backend.receive(process.stdout), ""
                except (OSError, EOFError):
                    return
                finally:
                    with self._changed:
                        self._busy -= 1
                        self._changed.notify_all()
        finally:
            with self._changed:
                self._alive -= 1
                self._changed.notify_all()
            _end(process)

    def _take(self) -> Unit | None:
        """Wait for a unit and a free core. Give None once the compilation has ended."""
        with self._changed:
            self._changed.wait_for(lambda: (self._waiting and self._busy < self._free_cores) or self._is_closed)
            if self._is_closed:
                return None
            self._busy += 1
            # The longest first, so that the workers finish together.
            self._waiting.remove(unit := max(self._waiting, key=lambda unit: len(unit.text)))
            return unit


def _end(process: subprocess.Popen[bytes]) -> None:
    # Leaving the block closes the pipes, of which one may be broken, and reaps the process.
    with contextlib.suppress(OSError), process:
        process.kill()


def _can_start_python() -> bool:
    """Whether `sys.executable` is Python. In a frozen or embedding application it is that application."""
    name = os.path.basename(sys.executable or "").lower()
    return name.startswith("python") and not getattr(sys, "frozen", False) and os.path.isfile(backend.__file__)
