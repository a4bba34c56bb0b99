"""The process's worker threads. Python starts them, deals them out among callers and lets them sleep.

Each call has a team, and each worker a post, which holds its order: a team's address plus a seat's number. Orders and
sizes are only advice, since a caller can do all its tasks alone and seats are locked. So a deal that is stale, or that
Ctrl-C has cut short, costs nothing but time, and the pool takes no lock.
"""

from __future__ import annotations

import atexit
import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import count, islice
from queue import SimpleQueue
from typing import Any

from lissom import system
from lissom.codegen import Emitter, Pointer
from lissom.codegen.llvm import Library
from lissom.codegen.module import Module
from lissom.codegen.target import Target, host
from lissom.ir.dtypes import I64
from lissom.runtime import memory
from lissom.runtime.cores import MOST_THREADS
from lissom.runtime.plan import Slot
from lissom.runtime.team import DISMISSED, Team, add_work, team_words
from lissom.runtime.workspaces import Frame

# An enum's members are slow to look up, and these are needed on every call.
_BUSY, _SIZE, _TEAM, _THREADS = int(Team.BUSY), int(Team.SIZE), int(Slot.TEAM), int(Slot.THREADS)
# Waking a thread takes microseconds, so each wakes only this many others.
FAN_OUT = 2


@cache
def worker_code(target: Target) -> bytes:
    """The object code of `serve(post)`, which follows a post's orders until it has been idle for a while."""
    add_work(module := Module(target))
    k = Emitter(target)
    post, order = Pointer(k, I64, "%post"), k.variable(0)
    with k.while_(lambda: post.load_atomic().differs(order.value)):
        order.value = post.load_atomic()
        seat = order.value % MOST_THREADS
        k.call("@work", "void", Pointer.at(order.value - seat, I64), seat, post, order.value)
    k.leave()
    module.export("serve", "void", "ptr %post", k)
    return module.object_code()


def shares(wanted: Sequence[int], threads: int) -> list[int]:
    """Equal shares of the threads, but none above what is wanted or below 1, which is the caller itself."""
    sizes = list(wanted)
    for turn, caller in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        sizes[caller] = max(min(wanted[caller], threads // (len(wanted) - turn)), 1)
        threads -= sizes[caller]
    return sizes


class _Team:
    def __init__(self) -> None:
        # It starts on a page, which leaves the low bits of its address for a seat.
        self.words = _words(team_words(MOST_THREADS))
        self.address = ctypes.addressof(self.words)
        self.words[Team.YIELD] = system.yield_address()


@lru_cache(1024)
def _seating(
    calls: frozenset[tuple[_Team, int]], bench: _Team, workers: int
) -> tuple[list[tuple[_Team, int]], list[Any], int]:
    """Each team's size, each worker's order, and how many are not on the bench. Cached for small calls' sake."""
    teams, wanted = zip(*sorted(calls, key=lambda call: call[0].address), strict=True)
    sizes = list(zip(teams, shares(wanted, workers + 1), strict=True))
    orders = [team.address + seat for team, size in sizes for seat in range(1, size)]
    return sizes, [*orders, *range(bench.address + len(orders), bench.address + workers)], len(orders)


class ThreadPool:
    """As many threads as any one call has wanted. Callers count among them, so each further one benches a worker."""

    def __init__(self) -> None:
        self._library: Library | None = None
        # The workers' object code, if a cached program has brought it along.
        self.code = b""
        # None is ever freed, since a worker may still be looking at it.
        self._teams: list[_Team] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._posts = _words(MOST_THREADS)
        # The team of the workers that no call needs. It is never busy.
        self._bench = self._new_team()
        self._idle: list[_Team] = []
        # The threads that each running call wants, and the same as of the latest deal.
        self._calls: dict[_Team, int] = {}
        self._dealt: dict[_Team, int] = {}
        # The workers below this number have a seat in a call's team.
        self._seated = 0
        self._workers: dict[int, threading.Thread] = {}
        # For each sleeping worker, the queue that it waits on.
        self._asleep: dict[int, SimpleQueue[None]] = {}
        self._closed = False

    def run(self, entry: Callable[[int], int], frame: Frame, threads: int) -> int:
        """Call `entry` on a frame, with up to this many threads, the caller's included."""
        calls, idle, words = self._calls, self._idle, frame.words
        while len(self._workers) + 1 < threads and self._hire():
            self._dealt = {}
        try:
            team = idle.pop()
        except IndexError:
            team = self._new_team()
        try:
            calls[team], team.words[_BUSY] = threads, 1
            if calls != self._dealt:
                self._deal()
            if self._asleep:
                self._wake()
            words[_TEAM], words[_THREADS] = team.address, threads
            return entry(frame.address)
        finally:
            # Python raises KeyboardInterrupt only at calls and loops, so those come last.
            team.words[_BUSY] = 0
            if team in calls:
                del calls[team]
            idle.append(team)
            # With no call left the workers stay in their seats, for the next.
            if calls:
                self._deal()
                if self._asleep:
                    self._wake()

    def close(self) -> None:
        """End the workers, so that none is in generated code when the interpreter unloads it."""
        self._closed, self._bench.words[_BUSY] = True, DISMISSED
        self._posts[:] = [self._bench.address + seat for seat in range(MOST_THREADS)]
        for alarm in list(self._asleep.values()):
            alarm.put(None)
        for worker in filter(threading.Thread.is_alive, list(self._workers.values())):
            worker.join(timeout=1)

    def _new_team(self) -> _Team:
        self._teams.append(team := _Team())
        return team

    def _deal(self) -> None:
        """Give each call's team its size, and each worker its order. If calls come or go meanwhile, do it again."""
        while (calls := self._calls.copy()) and calls != self._dealt and not self._closed:
            unfinished: dict[_Team, int] = {}
            self._dealt = unfinished
            sizes, orders, seated = _seating(frozenset(calls.items()), self._bench, len(self._workers))
            for team, size in sizes:
                team.words[_SIZE] = size
            self._posts[: len(orders)], self._seated = orders, seated
            # Two deals that overlap may have spoilt each other.
            self._dealt = calls if self._dealt is unfinished else {}

    def _wake(self) -> None:
        """Wake a few of the sleepers that have a seat. They wake the rest."""
        if self._calls and min(self._asleep, default=MOST_THREADS) < self._seated:
            needed = (alarm for worker, alarm in self._asleep.copy().items() if worker < self._seated)
            for alarm in islice(filter(SimpleQueue.empty, needed), FAN_OUT):
                alarm.put(None)

    def _hire(self) -> bool:
        library = self._library = self._library or Library([self.code or worker_code(host())], ["serve"])
        number = next(n for n in count() if n not in self._workers)
        worker = threading.Thread(target=self._serve, args=(library, number), name=f"lissom-{number + 1}", daemon=True)
        # Another caller may be hiring too.
        if self._workers.setdefault(number, worker) is worker:
            try:
                worker.start()
            except RuntimeError:
                # The system grants no more threads.
                del self._workers[number]
                return False
        return True

    def _serve(self, library: Library, worker: int) -> None:
        serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("serve"))
        post, alarm = ctypes.addressof(self._posts) + 8 * worker, SimpleQueue[None]()
        while not self._closed:
            serve(post)
            # Listed before it looks, so that it cannot miss a call that begins meanwhile.
            self._asleep[worker] = alarm
            if not (self._calls and worker < self._seated) and not self._closed:
                alarm.get()
            del self._asleep[worker]
            self._wake()


def _words(length: int) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * length).from_buffer(memory.allocate(8 * length).data)


pool = ThreadPool()
atexit.register(pool.close)
system.at_fork(after_in_child=pool._start_afresh)
