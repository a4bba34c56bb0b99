"""The native side of running: the loop over steps, and work stealing among the threads.

Each thread has a queue, in which the caller puts a contiguous share of the tasks, so that a thread tends to meet the
data that it wrote in the step before. Tasks are claimed from the queues' atomic counters, and a thread that runs out
claims from the others'. A step ends when its tasks are done, so a worker that never shows up delays nobody.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import cache

from lissom.codegen import Emitter, Index, Pointer, Target, Val
from lissom.codegen.arch import processor
from lissom.codegen.module import Module
from lissom.ir.dtypes import I64, U8, U64
from lissom.runtime.plan import Slot, Status

# Two cache lines, since some cores fetch them in pairs.
BLOCK_WORDS = 16


class SharedState(enum.IntEnum):
    """The words of the memory that a pool's threads share."""

    # 1 during a call, else 0, or DISMISSED.
    BUSY = 0
    # The system's call to give up the core, or 0.
    YIELD = 1
    DONE = BLOCK_WORDS
    QUEUES = 2 * BLOCK_WORDS


class TaskQueue(enum.IntEnum):
    LEFT = 0
    END = 1
    KERNEL = 2
    FRAME = 3
    ARGUMENTS = 4
    THREADS = 5
    FLOAT_MODE = 6


# A step is three words: where its arguments start, and a slot and a number whose sum is its count of tasks.
STEP_WORDS = 3
WALK_PARAMETERS = "ptr %frame, ptr %kernels, ptr %steps, ptr %arguments, i64 %count"
# A waiting thread offers its core to others after this many pauses, and an idle worker sleeps after this many offers.
PAUSES = 256
IDLE_OFFERS = 200
# Tells workers not to wait for that, which on a busy machine takes seconds.
DISMISSED = -1


def add_run(module: Module, tables: Sequence[str], count: int, can_grow: bool) -> None:
    """Define `run(frame)`, which walks these tables of kernels, steps and arguments."""
    k = Emitter(module.target)
    frame = Pointer(k, I64, "%frame")
    if can_grow:
        # What the call before needed of the arena is forgotten.
        with k.when(frame[Slot.NEXT_STEP].equals(0)):
            k.call("@prepare", "void", frame)
    k.leave(Val(k, I64, None, k.call("@walk", "i64", frame, *(f"ptr {table}" for table in tables), k.lift(count))))
    module.export("run", "i64", "ptr %frame", k)


@cache
def common_code(target: Target) -> bytes:
    """The object code of `walk` and `ticks`. It is most of a small program, so a process compiles it once."""
    add_walk(module := Module(target))
    k = Emitter(target)
    k.leave(processor.ticks(k))
    module.export("ticks", "i64", "", k)
    return module.object_code()


def add_walk(module: Module) -> None:
    """Define `walk`, which goes through the steps from the frame's next one on, and gives a `Status`."""
    k = Emitter(module.target)
    frame, kernels, steps, arguments = (Pointer(k, I64, f"%{x}") for x in ("frame", "kernels", "steps", "arguments"))
    count = Val(k, I64, None, "%count")
    shared, stop = ((frame + slot).follow(I64) for slot in (Slot.SHARED, Slot.STOP))
    allowed, started = frame[Slot.TICKS].to(U64), k.variable(k.constant(0, U64))
    with k.when(allowed.differs(0)):
        started.value = processor.ticks(k)
    callers_mode = processor.float_mode(k)
    # Another library may have left this thread flushing them.
    mode = processor.with_denormals(callers_mode)
    processor.set_float_mode(k, mode)
    frame[Slot.STATUS] = Status.DONE.value
    number, status = k.variable(frame[Slot.NEXT_STEP]), k.variable(Status.DONE.value)
    with k.while_(lambda: (number.value < count) & status.value.equals(Status.DONE.value)):
        step = steps + number.value * STEP_WORDS
        kernel, words = (kernels + number.value).follow(U8), arguments + step[0]
        _run_step(k, frame, shared, kernel, words, frame[step[1]] + step[2], mode)
        number.value, status.value = number.value + 1, frame[Slot.STATUS]
        with k.when(status.value.equals(Status.JUMPED.value)):
            number.value, status.value = frame[Slot.NEXT_STEP], Status.DONE.value
            frame[Slot.STATUS] = Status.DONE.value
        is_due = k.variable(stop.load_atomic().differs(0))
        with k.when(allowed.differs(0)):
            is_due.value |= processor.ticks(k) - started.value >= allowed - 1
        status.value = k.select(
            is_due.value & status.value.equals(Status.DONE.value), Status.POLLED.value, status.value
        )
    frame[Slot.NEXT_STEP] = number.value
    processor.set_float_mode(k, callers_mode)
    k.leave(status.value)
    module.export("walk", "i64", WALK_PARAMETERS, k)


def _run_step(
    k: Emitter, frame: Pointer, shared: Pointer, kernel: Pointer, words: Pointer, tasks: Val, mode: Val
) -> None:
    queues = k.lift(k.minimum(frame[Slot.THREADS], tasks))
    with k.when(queues <= 1):
        for task in k.loop(tasks):
            k.call(kernel.ref, "void", frame, words, k.lift(task), _scratch(frame, 0))
    with k.when(queues > 1):
        (shared + SharedState.DONE).store_atomic(0)
        for thread in k.loop(queues):
            queue, end = _queue(shared, thread), tasks * (thread + 1) // queues
            for word, pointer in ((TaskQueue.KERNEL, kernel), (TaskQueue.FRAME, frame), (TaskQueue.ARGUMENTS, words)):
                (queue + word).point_to(pointer)
            queue[TaskQueue.END], queue[TaskQueue.THREADS], queue[TaskQueue.FLOAT_MODE] = end, queues, mode
            queue.store_atomic(end - tasks * thread // queues)
        done = _work_off(k, shared, 0, queues, kernel, frame, words)
        waited = k.variable(0)
        with k.while_(lambda: (shared + SharedState.DONE).load_atomic() + done < tasks):
            waited.value += 1
            _wait(k, shared, waited.value)


def worker_module(target: Target) -> Module:
    module = Module(target)
    add_work(module)
    return module


def add_work(module: Module) -> None:
    """Define `work(shared, thread)`, which returns once the pool has been idle for a while."""
    k = Emitter(module.target)
    shared, thread = Pointer(k, I64, "%shared"), Val(k, I64, None, "%thread")
    queue, own_mode, waited = _queue(shared, thread), processor.float_mode(k), k.variable(0)

    def is_wanted() -> Val:
        busy = (shared + SharedState.BUSY).load_atomic()
        return (busy > 0) | (busy.equals(0) & (waited.value < PAUSES * IDLE_OFFERS))

    with k.while_(is_wanted):
        waited.value += 1
        _wait(k, shared, waited.value)
        with k.when(queue.load_atomic() > 0):
            left = queue.add_atomic(-1)
            # Only a claim that is not yet reported done keeps the step from ending, and so the queues from changing.
            with k.when(left > 0):
                kernel, frame, words = (
                    (queue + word).follow(I64) for word in (TaskQueue.KERNEL, TaskQueue.FRAME, TaskQueue.ARGUMENTS)
                )
                processor.set_float_mode(k, queue[TaskQueue.FLOAT_MODE])
                k.call(kernel.ref, "void", frame, words, queue[TaskQueue.END] - left, _scratch(frame, thread))
                done = _work_off(k, shared, thread, queue[TaskQueue.THREADS], kernel, frame, words)
                (shared + SharedState.DONE).add_atomic(done + 1)
            waited.value = 0
    processor.set_float_mode(k, own_mode)
    k.leave()
    module.export("work", "void", "ptr %shared, i64 %thread", k)


def _work_off(
    k: Emitter, shared: Pointer, thread: Index, queues: Val, kernel: Pointer, frame: Pointer, words: Pointer
) -> Val:
    """Run tasks from this thread's queue and then from the others, until none is left; give how many."""
    done, scratch = k.variable(0), _scratch(frame, thread)
    for turn in k.loop(queues):
        queue, left = _queue(shared, (thread + turn) % queues), k.variable(0)

        def claim() -> Val:
            left.value = queue.load_atomic()
            with k.when(left.value > 0):
                left.value = queue.add_atomic(-1)
            return left.value > 0

        with k.while_(claim):
            k.call(kernel.ref, "void", frame, words, queue[TaskQueue.END] - left.value, scratch)
            done.value += 1
    return done.value


def _wait(k: Emitter, shared: Pointer, waited: Val) -> None:
    processor.pause(k)
    with k.when((waited % PAUSES).equals(0)), k.when(shared[SharedState.YIELD].differs(0)):
        k.call((shared + SharedState.YIELD).follow(U8).ref, "i32")


def _queue(shared: Pointer, thread: Index) -> Pointer:
    return shared + (SharedState.QUEUES + thread * BLOCK_WORDS)


def _scratch(frame: Pointer, thread: Index) -> Pointer:
    return (frame + Slot.ARENA).follow(U8) + (frame[Slot.TENSOR_BYTES] + frame[Slot.SCRATCH_BYTES] * thread)
