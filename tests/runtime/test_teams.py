"""Dealing the pool's threads out among callers, and a step's tasks among a team."""

import ctypes
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from lissom import system
from lissom.codegen import Emitter, Pointer, Val
from lissom.codegen.llvm import Library
from lissom.codegen.module import Module
from lissom.codegen.target import host
from lissom.ir.dtypes import I64, U8
from lissom.runtime import team
from lissom.runtime.cores import MOST_THREADS
from lissom.runtime.plan import Slot
from lissom.runtime.pool import ThreadPool, shares

MOST_TASKS = 61
# The words of a ledger, after the count of each task's runs.
STEP, FAULTS, STEPS, SEED = range(MOST_TASKS, MOST_TASKS + 4)


@pytest.mark.parametrize(
    ("wanted", "threads", "sizes"),
    [
        ((16,), 16, [16]),
        ((4,), 16, [4]),
        ((16, 16), 16, [8, 8]),
        ((16, 16, 16), 16, [5, 5, 6]),
        ((16, 2, 16), 16, [7, 2, 7]),
        ((2, 2, 2), 2, [1, 1, 1]),
    ],
)
def test_shares(wanted, threads, sizes):
    assert shares(wanted, threads) == sizes


@pytest.fixture
def pool():
    yield (pool := ThreadPool())
    pool.close()
    assert not any(worker.is_alive() for worker in pool._workers.values())


def frame_of(threads):
    """A frame whose arena is a ledger, and two words of scratch for each thread."""
    words, arena = (ctypes.c_int64 * len(Slot))(), np.zeros(SEED + 1 + 2 * threads, I64)
    words[Slot.ARENA], words[Slot.TENSOR_BYTES], words[Slot.SCRATCH_BYTES] = arena.ctypes.data, 8 * (SEED + 1), 16
    return SimpleNamespace(words=words, address=ctypes.addressof(words), arena=arena)


def test_a_second_caller_gets_half_of_the_workers_and_gives_them_back(pool):
    first, second = frame_of(6), frame_of(6)

    def team_of(frame):
        """Its size, and the seats that workers have been told to take."""
        address = frame.words[Slot.TEAM]
        seats = [order - address for order in pool._posts if 0 <= order - address < MOST_THREADS]
        return ctypes.c_int64.from_address(address + 8 * team.Team.SIZE).value, seats

    def during_first(_):
        alone = team_of(first)
        return alone, pool.run(lambda _: (team_of(first), team_of(second)), second, 6), team_of(first)

    whole, half = (6, [1, 2, 3, 4, 5]), (3, [1, 2])
    assert pool.run(during_first, first, 6) == (whole, (half, half), whole)


def test_a_call_ends_though_the_system_grants_no_threads(pool, audit, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    (frame := frame_of(4)).arena[STEPS] = 10
    assert pool.run(audit, frame, 4) == 0


@pytest.fixture(scope="module")
def audit():
    """Runs steps of many sizes, and counts tasks that run twice or never, or whose scratch another thread touches."""
    module, k = Module(host()), Emitter(host())
    ledger, scratch, task = Pointer(k, I64, "%ledger"), Pointer(k, I64, "%scratch"), Val(k, I64, None, "%task")
    (ledger + FAULTS).add_atomic(scratch.add_atomic(1))
    for _ in k.loop(task % 4 * 20):
        k.arch.pause(k)
    # Now and then a thread loses its core in the middle of a task.
    with k.when(((ledger[STEP] + task) % 101).equals(0)):
        k.call(Pointer.at(k.lift(system.yield_address()), U8).ref, "i32")
    ledger[task] += 1
    scratch[1] += 1
    scratch.add_atomic(-1)
    k.leave()
    module.export("task", "void", "ptr %frame, ptr %ledger, i64 %task, ptr %scratch", k)

    frame = Pointer(k := Emitter(host()), I64, "%frame")
    ledger = (frame + Slot.ARENA).follow(I64)
    for _ in k.loop(ledger[STEPS]):
        ledger[STEP] += 1
        tasks = (ledger[STEP] * 37 + ledger[SEED]) % (MOST_TASKS + 1)
        team.run_step(k, frame, Pointer(k, U8, "@task"), ledger, tasks)
        for task in k.loop(MOST_TASKS):
            (ledger + FAULTS).add_atomic(ledger[task].differs((task < tasks).to(I64)).to(I64))
            ledger[task] = 0
    k.leave(ledger[FAULTS])
    module.export("audit", "i64", "ptr %frame", k)
    library = Library(module.objects(), ["audit"])
    yield ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library.address("audit"))


def stress(pool, audit, wants, calls):
    """Give the tasks that workers have run for each caller."""

    def call(seed, threads):
        (frame := frame_of(threads)).arena[SEED] = seed
        for number in range(calls):
            frame.arena[STEPS] = 1 + number * 7 % 40
            assert pool.run(audit, frame, threads) == 0
        return frame.arena[SEED + 4 :: 2].sum()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(wants)) as callers:
            return list(callers.map(call, range(len(wants)), wants))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("wants", [(19,), (12, 12, 2), (5, 5, 5, 5)])
def test_each_task_runs_once_on_scratch_of_its_own_while_callers_come_and_go(pool, audit, wants):
    assert sum(stress(pool, audit, wants, calls=60)) > 0
    assert not pool._calls


def test_workers_that_are_sent_to_one_seat_take_turns(pool, audit):
    def crowded(address):
        pool._posts[:4] = [pool._posts[0]] * 4
        return audit(address)

    (frame := frame_of(5)).arena[STEPS] = 3000
    assert pool.run(crowded, frame, 5) == 0
