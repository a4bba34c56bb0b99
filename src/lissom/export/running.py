"""The functions of the C interface that run the program, and carry its state from one run to the next."""

from __future__ import annotations

from collections.abc import Mapping

from lissom.codegen import Index, Pointer, Val
from lissom.codegen.target import CACHE_LINE
from lissom.export.context import ContextLayout, Field, Status, Word
from lissom.export.setting_up import prepare
from lissom.export.writer import Function, FunctionWriter, about
from lissom.ir.dtypes import I64, U8, U64
from lissom.runtime.plan import NativeStage, Slot
from lissom.runtime.scheduler import DISMISSED, SharedState


def add_functions(writer: FunctionWriter, layout: ContextLayout, constants: Mapping[str | int | None, int]) -> None:
    """Define the functions. `constants` has offsets into the weights: of states by name, of tensors by number."""
    with writer.function("reset", "void") as k:
        k.context[Word.TURN] = 0
        for name, array in layout.plan.state.items():
            k.copy(_weights(k) + constants[name], _state(k, layout, name, 0), array.nbytes)
        k.leave()
    with writer.function("run", "i32") as k:
        status = prepare(k)
        with k.when(status.differs(0)):
            k.give(status)
        _check_buffers(k, layout)
        _run(k, layout, constants)
        k.give(Status.OK)
    if layout.threads > 1:
        with writer.function("work_", "void", "i32 %thread") as k:
            k.call("@work", "void", k.context + layout.shared, k.integer("%thread"))
            k.leave()
        with writer.function("dismiss_", "void") as k:
            (k.context + layout.shared + SharedState.BUSY).store_atomic(DISMISSED)
            k.leave()


def _check_buffers(k: Function, layout: ContextLayout) -> None:
    def check(subject: object, needed: Val, bound: Val) -> None:
        complaint = about(subject, "{} bytes are needed, but {} are bound")
        k.fail_if(bound.to(U64) < needed.to(U64), Status.BAD_BUFFER, complaint, needed, bound)

    check("the arena", k.context[layout.arena_need], k.context[Word.ARENA_CAPACITY])
    for port, record in layout.records.items():
        check(port, k.context[record + Field.BYTES], k.context[record + Field.CAPACITY])


def _run(k: Function, layout: ContextLayout, constants: Mapping[str | int | None, int]) -> None:
    plan, stage, turn = layout.plan, layout.stage, k.context[Word.TURN]
    inputs = {name: _state(k, layout, name, turn) for name in plan.state}
    outputs = {name: _state(k, layout, name, 1 - turn) for name in plan.state}
    nbytes: dict[str, Index] = {name: array.nbytes for name, array in plan.state.items()}
    for port, record in layout.records.items():
        (inputs if port.role == "input" else outputs)[port.name] = (k.context + record + Field.DATA).follow(U8)
    nbytes |= {port.name: k.context[layout.records[port] + Field.BYTES] for port in layout.outputs}

    tensors = {number: inputs[name] for number, name in enumerate(plan.inputs)}
    tensors |= {number: _weights(k) + constants[number] for number in plan.constants}
    # If several outputs are one tensor, the program writes the first, and the others are copies.
    for name, number in plan.outputs.items():
        tensors.setdefault(number, outputs[name])
    if stage:
        _run_stage(k, layout, stage, tensors)
    for name, number in plan.outputs.items():
        if tensors[number] is not outputs[name]:
            k.copy(tensors[number], outputs[name], nbytes[name])
    k.context[Word.TURN] = 1 - turn


def _run_stage(k: Function, layout: ContextLayout, stage: NativeStage, tensors: Mapping[int, Pointer]) -> None:
    frame, arena = k.context + layout.frame, (k.context + Word.ARENA).follow(U8)
    (frame + Slot.ARENA).point_to(arena + (-k.number_of(arena) & CACHE_LINE - 1))
    for slot in stage.pack_slots.values():
        (frame + slot).point_to(_weights(k))
    for number, slot in (*stage.operand_slots.items(), *((x.tensor, x.slot) for x in stage.results)):
        (frame + slot).point_to(tensors[number])
    frame[Slot.FIRST_STEP], frame[Slot.END_STEP] = stage.steps.start, stage.steps.stop
    threads = k.context[Word.THREADS] if layout.threads > 1 and stage.is_parallel else 1
    frame[Slot.THREADS], shared = threads, k.context + layout.shared

    def tell_workers(busy: int) -> None:
        for _ in k.provided(threads > 1):
            (shared + SharedState.BUSY).store_atomic(busy)
            k.call((k.context + Word.SIGNAL).follow(U8).ref, "void", k.context, f"i32 {busy}")

    for _ in k.provided(threads > 1):
        (frame + Slot.SHARED).point_to(shared)
        shared[SharedState.YIELD] = k.context[Word.YIELD]
    tell_workers(1)
    failed = Val(k, I64, None, k.call("@run", "i64", frame))
    tell_workers(0)
    complaints = [
        about(step.nodes[0] if step.nodes else step.kernel, step.complaint) if step.complaint else ""
        for step in layout.plan.steps
    ]
    if any(complaints):
        complaint = k.one_of("failures", ["", *complaints], failed)
        k.fail_if(failed.differs(0), Status.BAD_DATA, complaint, frame[Slot.LEFT], frame[Slot.RIGHT])


def _weights(k: Function) -> Pointer:
    """The weights' address, from the context. LLVM takes their symbol for zeros, and would fold loads from it."""
    return (k.context + Word.WEIGHTS).follow(U8)


def _state(k: Function, layout: ContextLayout, name: str, turn: Index) -> Pointer:
    return (k.context + layout.state).of(U8) + (turn * layout.state_bytes + layout.state_offsets[name])
