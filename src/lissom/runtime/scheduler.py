"""The native loop over a program's steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from lissom.codegen import Emitter, Pointer, Target, Val
from lissom.codegen.module import Module
from lissom.ir.dtypes import I64, U8, U64
from lissom.runtime import team
from lissom.runtime.plan import Slot, Status

# Writes the code that runs a step, from the frame, the kernel, its arguments and the count of tasks.
RunStep = Callable[[Emitter, Pointer, Pointer, Pointer, Val], None]

# A step is three words: where its arguments start, and a slot and a number whose sum is its count of tasks.
STEP_WORDS = 3
WALK_PARAMETERS = "ptr %frame, ptr %kernels, ptr %steps, ptr %arguments, i64 %count"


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
def common_code(target: Target, run_step: RunStep = team.run_step) -> bytes:
    """The object code of `walk` and `ticks`. It is most of a small program, so a process compiles it once."""
    add_walk(module := Module(target), run_step)
    k = Emitter(target)
    k.leave(k.arch.ticks(k))
    module.export("ticks", "i64", "", k)
    return module.object_code()


def add_walk(module: Module, run_step: RunStep = team.run_step) -> None:
    """Define `walk`, which goes through the steps from the frame's next one on, and gives a `Status`."""
    k = Emitter(module.target)
    frame, kernels, steps, arguments = (Pointer(k, I64, f"%{x}") for x in ("frame", "kernels", "steps", "arguments"))
    count = Val(k, I64, None, "%count")
    stop = (frame + Slot.STOP).follow(I64)
    allowed, started = frame[Slot.TICKS].to(U64), k.variable(k.constant(0, U64))
    with k.when(allowed.differs(0)):
        started.value = k.arch.ticks(k)
    callers_mode = k.arch.float_mode(k)
    # Another library may have left this thread flushing them.
    k.arch.set_float_mode(callers_mode & ~k.arch.flush_bits)
    frame[Slot.STATUS] = Status.DONE.value
    number, status = k.variable(frame[Slot.NEXT_STEP]), k.variable(Status.DONE.value)
    with k.while_(lambda: (number.value < count) & status.value.equals(Status.DONE.value)):
        step = steps + number.value * STEP_WORDS
        kernel, words = (kernels.of(k.arch.index) + number.value).follow(U8), arguments + step[0]
        run_step(k, frame, kernel, words, frame[step[1]] + step[2])
        number.value, status.value = number.value + 1, frame[Slot.STATUS]
        with k.when(status.value.equals(Status.JUMPED.value)):
            number.value, status.value = frame[Slot.NEXT_STEP], Status.DONE.value
            frame[Slot.STATUS] = Status.DONE.value
        is_due = k.variable(stop.load_atomic().differs(0))
        with k.when(allowed.differs(0)):
            is_due.value |= k.arch.ticks(k) - started.value >= allowed - 1
        status.value = k.select(
            is_due.value & status.value.equals(Status.DONE.value), Status.POLLED.value, status.value
        )
    frame[Slot.NEXT_STEP] = number.value
    k.arch.set_float_mode(callers_mode)
    k.leave(status.value)
    module.export("walk", "i64", WALK_PARAMETERS, k)
