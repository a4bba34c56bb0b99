"""LLVM in this process: from text to object code, and from object code to addresses."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from lissom import system
from lissom.codegen import backend
from lissom.codegen.target import Target, host

# A JIT engine keeps 8 KB of every library that it ever held, so each is left to die with its first few.
LIBRARIES_PER_ENGINE = 32

# LLVM is shared by all threads, and a fork must not catch it in use.
_lock = threading.RLock()
system.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_library_numbers = itertools.count()
# Libraries to unload: each one's engine and resource tracker. Lists, so that both can be let go under the lock.
_dropped: deque[list[Any]] = deque()


def machine_settings(target: Target) -> tuple[str, str, str, str]:
    """The arguments of `backend.machine`."""
    # On Windows llvmlite loads with RuntimeDyld, which may put constants beyond the reach of a 32-bit displacement.
    model = "large" if target.arch.name == "x86_64" and target.system == host().system == "windows" else "small"
    tuning = "".join(f",+{feature}" for feature in target.arch.tuning)
    return target.triple, target.cpu, target.features + tuning, model


def object_code(text: str, target: Target) -> bytes:
    with _lock:
        return backend.object_code(text, backend.machine(*machine_settings(target)))


def assembly(text: str, target: Target) -> str:
    with _lock, backend.optimised(text, machine := backend.machine(*machine_settings(target))) as module:
        return str(machine.emit_assembly(module))


class Library:
    """Objects, linked and loaded into this process. They are unloaded when the library is freed."""

    def __init__(self, objects: Sequence[bytes], symbols: Sequence[str]) -> None:
        with _lock:
            _unload_dropped()
            builder, number = backend.binding().JITLibraryBuilder(), next(_library_numbers)
            for code in objects:
                builder.add_object_img(code)
            for symbol in symbols:
                builder.export_symbol(symbol)
            loaded = [_engine(number // LIBRARIES_PER_ENGINE)]
            loaded.append(tracker := builder.link(loaded[0], f"lissom{number}"))
        self._addresses = {symbol: int(tracker[symbol]) for symbol in symbols}
        # At exit another thread may still be running the code.
        weakref.finalize(self, _drop, loaded).atexit = False

    def address(self, symbol: str) -> int:
        return self._addresses[symbol]


def _drop(loaded: list[Any]) -> None:
    """Unload a library now or later. Any thread's garbage collector calls this, and must not wait for the lock."""
    _dropped.append(loaded)
    if _lock.acquire(blocking=False):
        try:
            _unload_dropped()
        finally:
            _lock.release()


def _unload_dropped() -> None:
    while _dropped:
        loaded = _dropped.popleft()
        loaded.pop().close()
        loaded.clear()


@lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    # JITLink maps an object's sections in one piece, so its code always reaches its constants.
    return backend.binding().create_lljit_compiler(use_jit_link=host().system != "windows")
