"""The functions of the C interface that run the program, and carry its state from one run to the next."""

from __future__ import annotations

from collections.abc import Mapping

from lissom.codegen import Index, Pointer, Val
from lissom.codegen.target import CACHE_LINE
from lissom.export.context import ContextLayout, Field, Status, Word
from lissom.export.setting_up import fail_on_checks, prepare
from lissom.export.writer import Function, FunctionWriter, about
from lissom.ir.dtypes import I64, U8, U64
from lissom.runtime import plan
from lissom.runtime.plan import Result, Slot
from lissom.runtime.team import DISMISSED, Team

TOO_SMALL = "{} bytes are needed, but {} are bound"


def add_functions(writer: FunctionWriter, layout: ContextLayout, constants: Mapping[str | int | None, int]) -> None:
    """Define the functions. `constants` has offsets into the weights: of states by name, of tensors by number."""
    with writer.function("reset", "void") as k:
        k.context[Word.TURN] = 0
        for key, array in layout.carried.items():
            k.copy(_weights(k) + constants[key], _state(k, layout, key, 0), array.nbytes)
        k.leave()
    with writer.function("seed", "void", "i64 %seed") as k:
        for stream in (stream for stream in layout.plan.streams if not stream.is_seeded):
            state = _state(k, layout, stream.tensor, k.context[Word.TURN])
            k.copy(_weights(k) + constants[stream.tensor], state, stream.initial.nbytes)
            state.of(I64)[0] ^= Val(k, I64, None, "%seed")
        k.leave()
    with writer.function("stop", "void") as k:
        (k.context + Word.STOP).store_atomic(1)
        k.leave()
    with writer.function("run", "i32") as k:
        (k.context + Word.STOP).store_atomic(0)
        status = prepare(k)
        with k.when(status.differs(0)):
            k.give(status)
        _check_buffers(k, layout)
        _run(k, layout, constants)
        k.give(Status.OK)
    if layout.threads > 1:
        with writer.function("work_", "void", "i32 %thread") as k:
            # A context has one team, so its workers' orders never change.
            post = k.local(I64, 1)
            post[0] = order = k.lift(0)
            k.call("@work", "void", k.context + layout.team, k.integer("%thread"), post, order)
            k.leave()
        with writer.function("dismiss_", "void") as k:
            (k.context + layout.team + Team.BUSY).store_atomic(DISMISSED)
            k.leave()


def _check_room(k: Function, subject: object, needed: Val, bound: Val, status: Status) -> None:
    k.fail_if(bound.to(U64) < needed.to(U64), status, about(subject, TOO_SMALL), needed, bound)


def _check_buffers(k: Function, layout: ContextLayout) -> None:
    _check_room(k, "the arena", k.context[Word.ARENA_LEAST], k.context[Word.ARENA_BOUND], Status.BAD_BUFFER)
    for port, record in layout.records.items():
        if not layout.is_from_data(port):
            _check_room(k, port, k.context[record + Field.BYTES], k.context[record + Field.BOUND], Status.BAD_BUFFER)


def _run(k: Function, layout: ContextLayout, constants: Mapping[str | int | None, int]) -> None:
    program, turn = layout.plan, k.context[Word.TURN]
    inputs = {name: _state(k, layout, name, turn) for name in program.state}
    outputs = {name: _state(k, layout, name, 1 - turn) for name in program.state}
    for port, record in layout.records.items():
        (inputs if port.role == "input" else outputs)[port.name] = (k.context + record + Field.DATA).follow(U8)

    tensors = {number: inputs[name] for number, name in enumerate(program.inputs)}
    tensors |= {number: _weights(k) + constants[number] for number in program.constants}
    for stream in program.streams:
        tensors[stream.tensor] = _state(k, layout, stream.tensor, 1 - turn)
        k.copy(_state(k, layout, stream.tensor, turn), tensors[stream.tensor], stream.initial.nbytes)
    # If several outputs are one tensor, the program writes the first, and the others are copies.
    for name, number in program.outputs.items():
        tensors.setdefault(number, outputs[name])
    _run_steps(k, layout, tensors)
    nbytes: dict[str, Index] = {name: array.nbytes for name, array in program.state.items()}
    nbytes |= {port.name: k.context[layout.records[port] + Field.BYTES] for port in layout.outputs}
    for name, number in program.outputs.items():
        if tensors[number] is not outputs[name]:
            k.copy(tensors[number], outputs[name], nbytes[name])
    k.context[Word.TURN] = 1 - turn


def _run_steps(k: Function, layout: ContextLayout, tensors: Mapping[int, Pointer]) -> None:
    program, frame, arena = layout.plan, k.context + layout.frame, (k.context + Word.ARENA).follow(U8)
    (frame + Slot.ARENA).point_to(arena + (-arena.address & CACHE_LINE - 1))
    (frame + Slot.STOP).point_to(k.context + Word.STOP)
    for slot in program.pack_slots.values():
        (frame + slot).point_to(_weights(k))
    for number, slot in program.tensor_slots.items():
        (frame + slot).point_to(tensors[number])
    frame[Slot.NEXT_STEP], frame[Slot.ARENA_BYTES] = 0, k.context[Word.ARENA_BOUND] - CACHE_LINE
    status = k.variable(plan.Status.PAUSED.value)
    with k.while_(lambda: status.value.equals(plan.Status.PAUSED.value)):
        status.value = _advance(k, layout)
        for number, results in program.pauses.items():
            assert isinstance(results, tuple)
            with k.when(status.value.equals(plan.Status.PAUSED.value) & frame[Slot.NEXT_STEP].equals(number + 1)):
                _report_shapes(k, layout, results)
    _report_failure(k, layout, status.value)


def _advance(k: Function, layout: ContextLayout) -> Val:
    """Run steps, with the workers awake, until there is a status to give."""
    frame, team = k.context + layout.frame, k.context + layout.team
    frame[Slot.THREADS] = threads = k.context[Word.THREADS] if layout.threads > 1 and layout.plan.is_parallel else 1

    def tell_workers(busy: int) -> None:
        for _ in k.provided(threads > 1):
            (team + Team.BUSY).store_atomic(busy)
            k.call((k.context + Word.SIGNAL).follow(U8).ref, "void", k.context, f"i32 {busy}")

    for _ in k.provided(threads > 1):
        (frame + Slot.TEAM).point_to(team)
        team[Team.SIZE], team[Team.YIELD] = threads, k.context[Word.YIELD]
    tell_workers(1)
    status = Val(k, I64, None, k.call("@run", "i64", frame))
    tell_workers(0)
    return status


def _report_shapes(k: Function, layout: ContextLayout, results: tuple[Result, ...]) -> None:
    """Tell the caller the shapes that have just become known, and fail if an output has no room for its own."""
    frame, tensors = k.context + layout.frame, layout.plan.outputs
    pairs = [(port, result) for result in results for port in layout.outputs if tensors[port.name] == result.tensor]
    for port, result in pairs:
        record = k.context + layout.records[port]
        for word, slot in enumerate(result.shape_slots, layout.shapes[port]):
            k.context[word] = frame[slot]
        k.fail_if_too_large(Status.BAD_DATA, frame[result.bytes_slot])
        record[Field.BYTES] = frame[result.bytes_slot]
        record[Field.CAPACITY] = k.maximum(record[Field.CAPACITY], record[Field.BYTES])
    for port, _ in pairs:
        record = k.context + layout.records[port]
        _check_room(k, port, record[Field.BYTES], record[Field.BOUND], Status.NEEDS_ROOM)
    for name, array in layout.plan.state.items():
        for result in (result for result in results if result.tensor == tensors[name]):
            complaint = about(f"state {name!r}", "it cannot change from {} to {} bytes")
            nbytes = frame[result.bytes_slot]
            k.fail_if(nbytes.differs(array.nbytes), Status.BAD_DATA, complaint, array.nbytes, nbytes)


def _report_failure(k: Function, layout: ContextLayout, status: Val) -> None:
    frame, steps = k.context + layout.frame, layout.plan.steps
    fail_on_checks(k, layout, status, Status.BAD_DATA)
    k.fail_if(status.equals(plan.Status.POLLED.value), Status.STOPPED, "the run was stopped")
    with k.when(status.equals(plan.Status.ARENA_FULL.value)):
        needed = frame[Slot.TENSOR_BYTES] + frame[Slot.SCRATCH_BYTES] * layout.threads + CACHE_LINE
        k.fail_if_too_large(Status.BAD_DATA, needed)
        # Later steps may need more still, and each new attempt starts from the first.
        ample = k.minimum(needed + needed // 2, k.arch.most_bytes)
        k.context[Word.ARENA_WANTED] = k.maximum(k.context[Word.ARENA_WANTED], ample)
        k.fail_if(True, Status.NEEDS_ROOM, about("the arena", TOO_SMALL), needed, k.context[Word.ARENA_BOUND])
    if any(step.complaint for step in steps):
        with k.when(status.equals(plan.Status.FAILED.value)):
            complaints = [_complaint(step) if step.complaint else "" for step in steps]
            complaint = k.one_of("failures", complaints, frame[Slot.NEXT_STEP] - 1)
            k.fail_if(True, Status.BAD_DATA, complaint, frame[Slot.LEFT], frame[Slot.RIGHT])


def _complaint(step: plan.Step) -> str:
    """A step's message. A string's code would mean nothing to the caller."""
    complaint = step.complaint if step.vocabulary is None else step.complaint.format("a string")
    return about(step.nodes[0] if step.nodes else step.kernel, complaint)


def _weights(k: Function) -> Pointer:
    """The weights' address, from the context. LLVM takes their symbol for zeros, and would fold loads from it."""
    return (k.context + Word.WEIGHTS).follow(U8)


def _state(k: Function, layout: ContextLayout, key: str | int, turn: Index) -> Pointer:
    return (k.context + layout.state).of(U8) + (turn * layout.state_bytes + layout.state_offsets[key])
