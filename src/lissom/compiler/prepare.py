"""The code of the steps that steer a program: they work out sizes, check guards, place blocks, jump and pause.

Each is called as a kernel is, and tells `run` through the frame's status if anything but the next step should follow.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from lissom.codegen import Emitter, Index, Pointer, Val
from lissom.codegen.module import Module
from lissom.codegen.sizes import SizeArithmetic
from lissom.codegen.target import CACHE_LINE
from lissom.compiler.arena import whole_lines
from lissom.compiler.frame import FrameLayout
from lissom.compiler.schedule import Block, Element, Prepare
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I32, I64, U8
from lissom.ir.guards import Relation
from lissom.kernels.core.kernel import PARAMETERS
from lissom.runtime.plan import Check, Slot, Status


class _Function(Emitter):
    def __init__(self, layout: FrameLayout, module: Module) -> None:
        super().__init__(module.target)
        self.layout, self.frame = layout, Pointer(self, I64, "%frame")
        self.sizes = SizeArithmetic(self, self.symbol)

    def symbol(self, name: str) -> Val:
        return self.frame[self.layout.symbols[name]]

    def assign(self, symbol: Dim, value: Index) -> None:
        self.frame[self.layout.symbols[str(symbol)]] = value
        self.sizes.rebind(str(symbol))

    def fail_if(self, condition: Val, check: int, left: Index = 0, right: Index = 0) -> None:
        """End the call if the condition holds, or if a size has overflowed."""
        with self.when(condition | self.sizes.overflowed):
            self.frame[Slot.STATUS] = self.select(self.sizes.overflowed, int(Status.OVERFLOW), int(Status.GUARD))
            self.frame[Slot.CHECK], self.frame[Slot.LEFT], self.frame[Slot.RIGHT] = check, left, right
            self.leave()

    def fail_if_too_large(self, nbytes: Index) -> None:
        self.sizes.overflowed |= self.lift(nbytes) > self.arch.most_bytes
        self.fail_if(self.sizes.overflowed, -1)

    def raise_to(self, slot: int, value: Index) -> None:
        self.frame[slot] = self.maximum(self.frame[slot], value)


class PrepareWriter:
    def __init__(self, layout: FrameLayout, module: Module) -> None:
        self.layout, self.module = layout, module
        self.checks: list[Check] = []
        self._functions = 0

    def first(self, step: Prepare, flops: Dim, task_counts: Iterable[Dim]) -> None:
        """Define `prepare(frame)`, which starts a call's sizes from the symbols of the inputs."""
        k = _Function(self.layout, self.module)
        k.frame[Slot.STATUS] = Status.DONE.value
        self._check_guards(k, step)
        totals = {
            Slot.TENSOR_BYTES: self.layout.arena.first_region_bytes,
            Slot.SCRATCH_BYTES: self._scratch_bytes(step),
        }
        for slot, dim in (self.layout.computed[step] | totals | {Slot.FLOPS: flops}).items():
            k.frame[slot] = k.sizes.value(dim)
        k.fail_if_too_large(0)
        k.frame[Slot.IS_PARALLEL] = 0
        for tasks in task_counts:
            slot, number = self.layout.split(tasks)
            is_known = self.layout.schedule.settler([tasks]) is step
            k.raise_to(Slot.IS_PARALLEL, (k.frame[slot] + number > 1).to(I64) if is_known else 1)
        k.leave()
        self.module.export("prepare", "void", "ptr %frame", k)

    def later(self, step: Prepare, target: int | None) -> str:
        """Define a step's function, and give its symbol."""
        k = _Function(self.layout, self.module)
        frame, scratch_bytes = k.frame, self._scratch_bytes(step)
        values = [
            self._element(k, step, x) if isinstance(x, Element) else k.sizes.value(x) for x in step.assigns.values()
        ]
        for symbol, value in zip(step.assigns, values, strict=True):
            k.assign(symbol, value)
        self._check_guards(k, step)
        for block in step.places:
            self._place(k, block)
        for slot, dim in self.layout.computed[step].items():
            frame[slot] = k.sizes.value(dim)
        scratch, condition = k.sizes.value(scratch_bytes), k.sizes.value(step.condition)
        k.fail_if_too_large(scratch)
        if step.places or scratch_bytes != 0:
            assert target is None
            k.raise_to(Slot.SCRATCH_BYTES, scratch)
            needed = frame[Slot.TENSOR_BYTES] + frame[Slot.MOST_THREADS] * frame[Slot.SCRATCH_BYTES]
            with k.when(needed > frame[Slot.ARENA_BYTES]):
                frame[Slot.STATUS] = Status.ARENA_FULL.value
        if target is not None:
            with k.when(condition > 0):
                frame[Slot.STATUS], frame[Slot.NEXT_STEP] = Status.JUMPED.value, target
        return self._define(k)

    @cached_property
    def pause(self) -> str:
        """The symbol of the step that hands over to the caller."""
        k = _Function(self.layout, self.module)
        k.frame[Slot.STATUS] = Status.PAUSED.value
        return self._define(k)

    def _scratch_bytes(self, step: Prepare) -> Dim:
        return dims.maximum(0, *self.layout.scratch.get(step, ()))

    def _define(self, k: Emitter) -> str:
        k.leave()
        self.module.export(name := self._new_name(), "void", PARAMETERS, k)
        return f"@{name}"

    def _new_name(self) -> str:
        self._functions += 1
        return f"prepare{self._functions}"

    def _new_check(self, check: Check) -> int:
        self.checks.append(check)
        return len(self.checks) - 1

    def _check_guards(self, k: _Function, step: Prepare) -> None:
        for guard in step.guards:
            left, right = k.sizes.value(guard.left), k.sizes.value(guard.right)
            is_equality = guard.relation in (Relation.EQUAL, Relation.BROADCASTS)
            check = self._new_check(Check(guard.relation, guard.origin, guard.complaint))
            k.fail_if(left.differs(right) if is_equality else left < right, check, left, right)

    def _element(self, k: _Function, step: Prepare, element: Element) -> Index:
        view = element.view
        slot, start = self.layout.address(self.layout.schedule.ctx.stored(view.buffer))
        address = (k.frame + slot).follow(U8) + k.sizes.value(start + view.offset * view.dtype.itemsize)
        number = address.of(view.dtype)[0].to(I64)
        if element.is_clipped:
            return k.maximum(number, 0)
        if view.dtype.kind != "b":
            check = Check(Relation.AT_LEAST, "".join(step.nodes[:1]), "a size of {} is below {}")
            k.fail_if(number < 0, self._new_check(check), number, 0)
        return number

    def _place(self, k: _Function, block: Block) -> None:
        nbytes = k.sizes.value(whole_lines(block.nbytes))
        k.fail_if_too_large(nbytes)
        floor = k.sizes.value(self.layout.arena.first_region_bytes)
        old = block.grows_from
        start, end = (k.variable(k.sizes.value(x)) for x in ((old.start, old.end) if old else (0, 0)))
        slots = [self.layout.symbols[str(x)] for other in block.neighbours for x in (other.start, other.end)]
        table = Pointer(k, I32, self.module.table(self._new_name(), "i32", slots))
        for _ in k.provided(end.value - start.value < nbytes if old else True):
            room = nbytes * (2 if old else 1) + CACHE_LINE
            arguments = k.frame, table, k.lift(len(slots)), floor, room
            start.value = Val(k, I64, None, k.call(self._first_fit, "i64", *arguments))
            end.value = start.value + room
            k.raise_to(Slot.TENSOR_BYTES, end.value)
        k.assign(block.start, start.value)
        k.assign(block.end, end.value)

    @cached_property
    def _first_fit(self) -> str:
        """The symbol of a function that finds the lowest gap of `room` bytes between blocks, given by their slots."""
        k = Emitter(self.module.target)
        frame, slots = Pointer(k, I64, "%frame"), Pointer(k, I32, "%slots")
        count, floor, room = (Val(k, I64, None, name) for name in ("%count", "%floor", "%room"))
        at, before = k.variable(floor), k.variable(-1)
        with k.while_(lambda: at.value.differs(before.value)):
            before.value = at.value
            for pair in k.loop(count, step=2):
                start, end = (frame[slots[pair + side].to(I64)] for side in (0, 1))
                at.value = k.select((at.value < end) & (start < at.value + room), end, at.value)
        k.leave(at.value)
        self.module.export("first_fit", "i64", "ptr %frame, ptr %slots, i64 %count, i64 %floor, i64 %room", k)
        return "@first_fit"
