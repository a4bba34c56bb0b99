"""The native side of running: the loop over steps, and how threads share a step's tasks.

Each thread has a seat, in which the caller puts a contiguous share of the tasks, so that a thread tends to meet the
data that it wrote in the step before. Tasks are claimed from the seats' atomic counters, and a thread that runs out
claims from the others'. A step ends when its tasks are done, so a worker that never shows up delays nobody.
"""

from __future__ import annotations

import enum

from lissom.codegen import Emitter, Index, Pointer, Target, Val
from lissom.codegen.arch import processor
from lissom.codegen.module import Module
from lissom.ir.dtypes import I64, U8
from lissom.runtime.plan import Slot

# Two cache lines, since some cores fetch them in pairs.
BLOCK_WORDS = 16


class Board(enum.IntEnum):
    """The words of the memory that a pool's threads share."""

    # 1 during a call, else 0, or DISMISSED.
    BUSY = 0
    # The system's call to give up the core, or 0.
    YIELD = 1
    DONE = BLOCK_WORDS
    SEATS = 2 * BLOCK_WORDS


class Seat(enum.IntEnum):
    LEFT = 0
    END = 1
    KERNEL = 2
    FRAME = 3
    ARGUMENTS = 4
    THREADS = 5
    FLOAT_MODE = 6


# A step is three words: where its arguments start, and a slot and a number whose sum is its count of tasks.
STEP_WORDS = 3
# A waiting thread offers its core to others after this many pauses, and an idle worker sleeps after this many offers.
PAUSES = 256
IDLE_OFFERS = 200
# Tells workers not to wait for that, which on a busy machine takes seconds.
DISMISSED = -1


def add_run(module: Module, kernels: str, steps: str, arguments: str) -> None:
    """Define `run(frame)`. It gives 0, or the failed step's number counted from 1."""
    k = Emitter(module.target)
    frame = Pointer(k, I64, "%frame")
    first, last, threads = (frame[slot] for slot in (Slot.FIRST_STEP, Slot.END_STEP, Slot.THREADS))
    board = (frame + Slot.BOARD).follow(I64)
    callers_mode = processor.float_mode(k)
    # Another library may have left this thread flushing them.
    mode = processor.with_denormals(callers_mode)
    processor.set_float_mode(k, mode)
    frame[Slot.FAILED] = 0
    for number in k.loop(last, first):
        step = Pointer(k, I64, steps) + number * STEP_WORDS
        kernel, words = (Pointer(k, I64, kernels) + number).follow(U8), Pointer(k, I64, arguments) + step[0]
        tasks = frame[step[1]] + step[2]
        seats = k.lift(k.minimum(threads, tasks))
        with k.when(seats <= 1):
            for task in k.loop(tasks):
                k.call(kernel.ref, "void", frame, words, k.lift(task), _scratch(frame, 0))
        with k.when(seats > 1):
            (board + Board.DONE).store_atomic(0)
            for thread in k.loop(seats):
                seat, end = _seat(board, thread), tasks * (thread + 1) // seats
                for word, pointer in ((Seat.KERNEL, kernel), (Seat.FRAME, frame), (Seat.ARGUMENTS, words)):
                    (seat + word).point_to(pointer)
                seat[Seat.END], seat[Seat.THREADS], seat[Seat.FLOAT_MODE] = end, seats, mode
                seat.store_atomic(end - tasks * thread // seats)
            done = _work_off(k, board, 0, seats, kernel, frame, words)
            waited = k.variable(0)
            with k.while_(lambda: (board + Board.DONE).load_atomic() + done < tasks):
                waited.value += 1
                _wait(k, board, waited.value)
        with k.when(frame[Slot.FAILED].differs(0)):
            processor.set_float_mode(k, callers_mode)
            k.leave(number + 1)
    processor.set_float_mode(k, callers_mode)
    k.leave(0)
    module.export("run", "i64", "ptr %frame", k)


def worker_module(target: Target) -> Module:
    module = Module(target)
    add_work(module)
    return module


def add_work(module: Module) -> None:
    """Define `work(board, thread)`, which returns once the pool has been idle for a while."""
    k = Emitter(module.target)
    board, thread = Pointer(k, I64, "%board"), Val(k, I64, None, "%thread")
    seat, own_mode, waited = _seat(board, thread), processor.float_mode(k), k.variable(0)

    def is_wanted() -> Val:
        busy = (board + Board.BUSY).load_atomic()
        return (busy > 0) | (busy.equals(0) & (waited.value < PAUSES * IDLE_OFFERS))

    with k.while_(is_wanted):
        waited.value += 1
        _wait(k, board, waited.value)
        with k.when(seat.load_atomic() > 0):
            left = seat.add_atomic(-1)
            # Only a claim that is not yet reported done keeps the step from ending, and so the seats from changing.
            with k.when(left > 0):
                kernel, frame, words = ((seat + word).follow(I64) for word in (Seat.KERNEL, Seat.FRAME, Seat.ARGUMENTS))
                processor.set_float_mode(k, seat[Seat.FLOAT_MODE])
                k.call(kernel.ref, "void", frame, words, seat[Seat.END] - left, _scratch(frame, thread))
                done = _work_off(k, board, thread, seat[Seat.THREADS], kernel, frame, words)
                (board + Board.DONE).add_atomic(done + 1)
            waited.value = 0
    processor.set_float_mode(k, own_mode)
    k.leave()
    module.export("work", "void", "ptr %board, i64 %thread", k)


def _work_off(
    k: Emitter, board: Pointer, thread: Index, seats: Val, kernel: Pointer, frame: Pointer, words: Pointer
) -> Val:
    """Run tasks from this thread's seat and then from the others, until none is left; give how many."""
    done, scratch = k.variable(0), _scratch(frame, thread)
    for turn in k.loop(seats):
        seat, left = _seat(board, (thread + turn) % seats), k.variable(0)

        def claim() -> Val:
            left.value = seat.load_atomic()
            with k.when(left.value > 0):
                left.value = seat.add_atomic(-1)
            return left.value > 0

        with k.while_(claim):
            k.call(kernel.ref, "void", frame, words, seat[Seat.END] - left.value, scratch)
            done.value += 1
    return done.value


def _wait(k: Emitter, board: Pointer, waited: Val) -> None:
    processor.pause(k)
    with k.when((waited % PAUSES).equals(0)), k.when(board[Board.YIELD].differs(0)):
        k.call((board + Board.YIELD).follow(U8).ref, "i32")


def _seat(board: Pointer, thread: Index) -> Pointer:
    return board + (Board.SEATS + thread * BLOCK_WORDS)


def _scratch(frame: Pointer, thread: Index) -> Pointer:
    return (frame + Slot.ARENA).follow(U8) + (frame[Slot.TENSOR_BYTES] + frame[Slot.SCRATCH_BYTES] * thread)
