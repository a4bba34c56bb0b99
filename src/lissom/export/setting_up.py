"""The functions of the C interface that come before a run: they start a context, and take sizes and buffers."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.codegen import Pointer, Val
from lissom.codegen.sizes import SizeArithmetic
from lissom.codegen.target import CACHE_LINE
from lissom.export import cpu_check
from lissom.export.context import OPEN, ContextLayout, Field, Status, Word
from lissom.export.tensors import DTYPES, Port
from lissom.export.writer import Function, FunctionWriter, about
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I32, I64, U8
from lissom.ir.guards import Relation
from lissom.runtime import plan
from lissom.runtime.plan import Check, Slot

# A caller is not told to allocate more than this for sizes that data may never reach.
MOST_SPARE_BYTES = 1 << 30


def add_functions(writer: FunctionWriter, layout: ContextLayout) -> None:
    _add_init(writer, layout)
    _add_set_shape(writer, layout)
    _add_prepare(writer, layout)
    for role, ports in (("input", layout.inputs), ("output", layout.outputs)):
        with writer.function(role, "ptr", "i32 %index") as k:
            index = k.integer("%index")
            record = _record(k, layout, ports, index).unless(
                (index < 0) | (index >= len(ports)), Pointer(k, I64, "null")
            )
            k.give_address(record)
        with writer.function(f"bind_{role}", "i32", "i32 %index", "ptr %data", f"{writer.size} %bytes") as k:
            record = _checked_record(k, layout, role, ports)
            _bind(k, record + Field.DATA, record + Field.BOUND)
    with writer.function("bind_arena", "i32", "ptr %data", f"{writer.size} %bytes") as k:
        _bind(k, k.context + Word.ARENA, k.context + Word.ARENA_BOUND)
    with writer.function("arena_bytes", writer.size) as k:
        k.leave((k.context[Word.ARENA_WANTED] * k.context[Word.PREPARED]).to(writer.size_t))
    with writer.function("error", "ptr") as k:
        with k.when(k.context.address.differs(0)):
            k.give_address((k.context + Word.ERROR).follow(U8))
        k.give_address(k.text("there is no memory for a context"))


def _add_init(writer: FunctionWriter, layout: ContextLayout) -> None:
    target = writer.module.target
    parameters = [f"{writer.size} {name}" for name in cpu_check.HWCAP_PARAMETERS if cpu_check.needs_hwcaps(target)]
    with writer.function("init_with" if parameters else "init", "i32", *parameters) as k:
        for word in k.loop(layout.words):
            k.context[word] = 0
        (k.context + Word.ERROR).point_to(k.text(""))
        (k.context + Word.WEIGHTS).point_to(Pointer(k, U8, "@weights"))
        k.context[Word.THREADS] = 1
        for port in layout.ports:
            record, shape, kind = k.context + layout.records[port], k.context + layout.shapes[port], port.type
            (record + Field.NAME).point_to(k.text(port.name))
            (record + Field.SHAPE).point_to(shape)
            record[Field.DTYPE_AND_RANK] = DTYPES[kind.dtype.name] | kind.rank << 32
            for axis, dim in enumerate(2 * kind.shape):
                shape[axis] = dim if isinstance(dim, int) else OPEN
        k.call(f"@{writer.prefix}_reset", "void", k.context)
        cpu_check.check(k, target)
        k.context[Word.USABLE] = 1
        k.give(prepare(k) if layout.is_fixed else Status.OK)


def _add_set_shape(writer: FunctionWriter, layout: ContextLayout) -> None:
    with writer.function("set_shape", "i32", "i32 %index", "ptr %shape", "i32 %rank") as k:
        record = _checked_record(k, layout, "input", layout.inputs)
        given, rank, declared_rank = Pointer(k, I64, "%shape"), k.integer("%rank"), record[Field.DTYPE_AND_RANK] >> 32

        def complaint(table: str, text: str) -> Pointer:
            return k.one_of(table, [about(port, text) for port in layout.inputs], k.integer("%index"))

        wrong_rank = complaint("wrong_rank", "the rank must be {}, not {}")
        k.fail_if(rank.differs(declared_rank), Status.BAD_SHAPE, wrong_rank, declared_rank, rank)
        shape = (record + Field.SHAPE).follow(I64)
        for axis in k.loop(rank):
            size, declared = given[axis], shape[rank + axis]
            misfits = (size < 0) | (declared.differs(OPEN) & size.differs(declared))
            k.fail_if(misfits, Status.BAD_SHAPE, complaint("wrong_size", "axis {} cannot have size {}"), axis, size)
        for axis in k.loop(rank):
            with k.when(shape[axis].differs(given[axis])):
                shape[axis], k.context[Word.PREPARED] = given[axis], 0
        k.give(Status.OK)


def _add_prepare(writer: FunctionWriter, layout: ContextLayout) -> None:
    with writer.function("prepare", "i32") as k:
        context = k.context
        with k.when(context[Word.USABLE].equals(0)):
            k.give(Status.UNSUPPORTED_CPU)
        is_new = context[Word.PREPARED].equals(0)
        with k.when(is_new):
            _prepare_program(k, layout)
        for port in layout.ports:
            record, shape = context + layout.records[port], context + layout.shapes[port]
            if layout.is_from_data(port):
                # The run before may have left its own shape here.
                for axis, dim in enumerate(port.type.shape):
                    shape[axis] = _bound(k, layout, layout.bounds.upper(dim), OPEN)
                with k.when(is_new):
                    record[Field.CAPACITY] = _bound(k, layout, layout.bounds.upper(port.type.nbytes), 0)
            else:
                with k.when(is_new):
                    sizes = _arithmetic(k, layout)
                    for axis, dim in enumerate(port.type.shape if port.role == "output" else ()):
                        shape[axis] = sizes.value(dim)
                    record[Field.CAPACITY] = sizes.value(port.type.nbytes)
                    k.fail_if(sizes.overflowed, Status.BAD_SHAPE, writer.too_large)
                    k.fail_if_too_large(Status.BAD_SHAPE, record[Field.CAPACITY])
            record[Field.BYTES] = record[Field.CAPACITY]
        context[Word.PREPARED] = 1
        k.give(Status.OK)


def _prepare_program(k: Function, layout: ContextLayout) -> None:
    context, frame = k.context, k.context + layout.frame
    for port in layout.inputs:
        for axis, dim in enumerate(port.type.shape):
            if symbol := dims.symbol_name(dim):
                size = context[layout.shapes[port] + axis]
                k.fail_if(size < 0, Status.BAD_SHAPE, about(port, "the shape has not been set"))
                frame[layout.plan.symbol_slots[symbol]] = size
    frame[Slot.MOST_THREADS] = layout.threads
    k.call("@prepare", "void", frame)
    fail_on_checks(k, layout, frame[Slot.STATUS], Status.BAD_SHAPE)
    tensors, scratch = frame[Slot.TENSOR_BYTES], frame[Slot.SCRATCH_BYTES]
    least, most = tensors + scratch * layout.threads + CACHE_LINE, _bound(k, layout, layout.arena_bytes, 0)
    k.fail_if_too_large(Status.BAD_SHAPE, tensors, scratch, least)
    context[Word.ARENA_LEAST] = least
    context[Word.ARENA_WANTED] = k.select(most - least > MOST_SPARE_BYTES, least, k.maximum(most, least))


def _arithmetic(k: Function, layout: ContextLayout) -> SizeArithmetic:
    return SizeArithmetic(k, lambda symbol: k.context[layout.frame + layout.plan.symbol_slots[symbol]])


def _bound(k: Function, layout: ContextLayout, bound: Dim | None, otherwise: int) -> Val:
    if bound is None:
        return k.lift(otherwise)
    value = (sizes := _arithmetic(k, layout)).value(bound)
    return k.select(sizes.overflowed | (value > k.arch.most_bytes), otherwise, value)


def prepare(k: Function) -> Val:
    return Val(k, I32, None, k.call(f"@{k.writer.prefix}_prepare", "i32", k.context))


def fail_on_checks(k: Function, layout: ContextLayout, status: Val, failure: Status) -> None:
    """Fail if the program's status is that of a broken guard or an overflow."""
    frame = k.context + layout.frame
    k.fail_if(status.equals(plan.Status.OVERFLOW.value), failure, k.writer.too_large)
    if layout.plan.checks:
        with k.when(status.equals(plan.Status.GUARD.value)):
            complaint = k.one_of(f"guards{failure.value}", [*map(_complaint, layout.plan.checks)], frame[Slot.CHECK])
            k.fail_if(True, failure, complaint, frame[Slot.LEFT], frame[Slot.RIGHT])


def _complaint(check: Check) -> str:
    """The message for a failed guard, with a remedy where `load` would have compiled again."""
    remedy = {
        Relation.BROADCASTS: "; if one is 1, export the model with that size fixed",
        Relation.FITS: "; export the model with these shapes fixed",
        Relation.ASSUMED: "; export the model with these shapes fixed",
        Relation.GUESSED: "; export the model with the inputs that decide this fixed",
    }
    return about(check.origin, check.complaint + remedy.get(check.relation, ""))


def _record(k: Function, layout: ContextLayout, ports: Sequence[Port], index: Val) -> Pointer:
    return k.context + (index * len(Field) + (layout.records[ports[0]] if ports else 0))


def _checked_record(k: Function, layout: ContextLayout, role: str, ports: Sequence[Port]) -> Pointer:
    index, complaint = k.integer("%index"), about("", f"there is no {role} {{}}: the model has {{}}")
    k.fail_if((index < 0) | (index >= len(ports)), Status.BAD_ARGUMENT, complaint, index, len(ports))
    return _record(k, layout, ports, index)


def _bind(k: Function, data: Pointer, capacity: Pointer) -> None:
    data.point_to(Pointer(k, U8, "%data"))
    capacity[0] = k.select(data[0].equals(0), 0, k.size("%bytes"))
    k.give(Status.OK)
