"""The process's worker threads. Python starts them and lets them sleep; all else is native."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

from lissom.codegen.llvm import Library
from lissom.codegen.target import Target, host
from lissom.runtime import memory
from lissom.runtime.cores import MOST_THREADS
from lissom.runtime.plan import Slot
from lissom.runtime.scheduler import BLOCK_WORDS, SharedState, worker_module
from lissom.runtime.workspaces import Frame

# An enum's members are slow to look up, and these are needed on every call.
_BUSY, _SHARED, _THREADS = int(SharedState.BUSY), int(Slot.SHARED), int(Slot.THREADS)


@cache
def worker_code(target: Target) -> bytes:
    return worker_module(target).object_code()


class ThreadPool:
    """Serves one caller at a time. Others, finding it taken, work alone: the cores are busy anyway."""

    def __init__(self) -> None:
        self._library: Library | None = None
        # The workers' object code, if a cached program has brought it along.
        self.code = b""
        self._start_afresh()

    def _start_afresh(self) -> None:
        words = SharedState.QUEUES + MOST_THREADS * BLOCK_WORDS
        self._shared = (ctypes.c_int64 * words).from_buffer(memory.allocate(8 * words).data)
        self.shared = ctypes.addressof(self._shared)
        if os.name == "posix":
            self._shared[SharedState.YIELD] = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
        # Under the key 0, the frame that is being served. Unlike a lock, it says whose it is after a Ctrl-C.
        self._served: dict[int, Frame] = {}
        self._workers: list[threading.Thread] = []
        # For each sleeping worker, the held lock that it waits for.
        self._asleep: dict[int, threading.Lock] = {}
        self._closed = False

    def run(self, entry: Callable[[int], int], frame: Frame, threads: int) -> int:
        """Call `entry` on a frame, with up to this many threads, the caller's included."""
        served, words = self._served, frame.words
        try:
            if served.setdefault(0, frame) is frame:
                while len(self._workers) < threads - 1 and self._hire():
                    pass
                self._shared[_BUSY] = 1
                if self._asleep:
                    self._wake(threads)
            else:
                threads = 1
            words[_SHARED], words[_THREADS] = self.shared, threads
            return entry(frame.address)
        finally:
            # Python raises KeyboardInterrupt only at calls and loops, so there are none here.
            if 0 in served and served[0] is frame:
                self._shared[_BUSY] = 0
                del served[0]

    def close(self) -> None:
        """End the workers, so that none is in generated code when the interpreter unloads it."""
        self._closed = True
        self._shared[_BUSY] = 0
        self._wake(MOST_THREADS)
        for worker in filter(threading.Thread.is_alive, self._workers):
            worker.join(timeout=1)

    def _wake(self, threads: int) -> None:
        for thread in [thread for thread in list(self._asleep) if thread < threads]:
            # Not `pop`, after which Ctrl-C could leave the worker asleep and forgotten.
            alarm = self._asleep[thread]
            del self._asleep[thread]
            alarm.release()

    def _hire(self) -> bool:
        self._library = self._library or Library([self.code or worker_code(host())], ["work"])
        thread = len(self._workers) + 1
        worker = threading.Thread(
            target=self._serve, args=(self._library, thread), name=f"lissom-{thread}", daemon=True
        )
        # Listed first: two workers with one number would share their scratch.
        self._workers.append(worker)
        try:
            worker.start()
        except RuntimeError:
            # The system grants no more threads. Their shares are taken over by the others.
            self._workers.pop()
            return False
        return True

    def _serve(self, library: Library, thread: int) -> None:
        work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address("work"))
        alarm = threading.Lock()
        alarm.acquire()
        while not self._closed:
            work(self.shared, thread)
            # A call may have begun while this thread waited for the interpreter.
            if not self._shared[_BUSY] and not self._closed:
                self._asleep[thread] = alarm
                alarm.acquire()


pool = ThreadPool()
atexit.register(pool.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool._start_afresh)
