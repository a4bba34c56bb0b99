"""Branches and loops as steps of the program around them: their bodies are lowered in place, between jumps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from lissom import ops
from lissom.compiler.arena import whole_lines
from lissom.compiler.bodies import bind, instance_of, multiply_ahead, varying_values
from lissom.compiler.choose import is_movable
from lissom.compiler.in_place import updates_in_place
from lissom.compiler.lower import Scope, Turn
from lissom.compiler.pipeline import Options, apply, fusions, rewrites
from lissom.compiler.schedule import Element, Prepare
from lissom.graph import Graph, Node, Value
from lissom.graph.control import Carry, If, Loop
from lissom.graph.folding import as_sizes
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr, Shape
from lissom.ir.guards import Guard, Relation
from lissom.ir.types import TensorType
from lissom.kernels import pointwise
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View


def lower_control(options: Options, scope: Scope, node: Node, operands: list[View]) -> list[View]:
    lowering = _Branch if isinstance(node.op, If) else _Loop
    return lowering(options, scope, node, operands).lower()


class _Nested:
    def __init__(self, options: Options, outer: Scope, node: Node, operands: list[View]) -> None:
        self.options, self.outer, self.node, self.operands = options, outer, node, operands
        self.schedule, self.ctx = outer.schedule, outer.ctx
        self.fresh = dims.symbols(node.op.defines)

    def step(self, name: str) -> Prepare:
        return Prepare(name, self.node.origin)

    def varies(self, kind: TensorType) -> bool:
        """Whether a result's shape is only known afterwards."""
        return bool(dims.symbols(kind.shape) & self.fresh)

    def fresh_sizes(self, outer: Shape, inner: Shape) -> dict[Expr, Dim]:
        """The inner size for each outer one that is only known afterwards."""
        pairs = zip(outer, inner, strict=True)
        return {dim: size for dim, size in pairs if isinstance(dim, Expr) and dims.symbol_name(dim) in self.fresh}

    def is_unused(self, result: Value) -> bool:
        return not result.uses and not self.varies(result.type)

    def number(self, step: Prepare, value: Value, view: View) -> Dim:
        """A scalar as a size, no less than 0. If it is data, the step reads it."""
        if (known := as_sizes(value)) is not None:
            return dims.maximum(known.item(), 0)
        step.assigns[symbol := self.schedule.symbol()] = Element(view, is_clipped=True)
        return symbol

    @contextmanager
    def scope(self, body: Graph, inputs: dict[Value, View], results: list[tuple[Value, View]]) -> Iterator[Scope]:
        # A copy that is made inside may not have been made, or may be stale, by the time that it is wanted outside.
        copies, self.ctx.dense_copies = self.ctx.dense_copies, {}
        yield (inner := Scope(self.schedule, body, inputs, results, self.outer.nested))
        inner.finish()
        self.ctx.dense_copies, self.ctx.nodes = copies, self.node.origin

    def carry(self, moves: Sequence[tuple[View, View]]) -> None:
        """Hand over values that only Python can hold, such as strings and sequences."""
        if moves:
            results = [_respelled(to, source.shape) for source, to in moves]
            self.schedule.add_host_step(Carry(), [source for source, _ in moves], results)


class _Branch(_Nested):
    def lower(self) -> list[View]:
        op, schedule = self.node.op, self.schedule
        assert isinstance(op, If)
        test, entries, join = self.step("branch"), [self.step("prepare") for _ in op.bodies], self.step("prepare")
        test.target, test.condition = entries[1], 1 - self.number(test, self.node.inputs[0], self.operands[0])
        results = [self._result(x) for x in self.node.outputs]
        schedule.settle(test)
        middle, joined = 1 + op.split, set[Expr]()
        for body, operands, entry in zip(
            op.bodies, (self.operands[1:middle], self.operands[middle:]), entries, strict=True
        ):
            end = self._arm(body, operands, entry, results)
            end.target = join if entry is entries[0] else None
            schedule.add(end)
            joined.update(end.assigns)
        schedule.settle(join, *joined)
        return results

    def _result(self, x: Value) -> View:
        if not is_movable(x.dtype):
            return self.schedule.new_tensor(x.type)
        if not self.varies(x.type):
            return self.outer.home(x)
        for value, home in self.outer.results:
            # Each arm then writes straight into an output of its own shape.
            if value is x and home.buffer in self.schedule.outputs:
                del self.schedule.outputs[home.buffer]
                return home
        return self.schedule.in_block(x.type)

    def _arm(self, body: Graph, operands: Sequence[View], entry: Prepare, results: Sequence[View]) -> Prepare:
        """Lower one arm, and give the step that hands over its results."""
        schedule, end = self.schedule, self.step("jump")
        unused = [n for n, x in enumerate(self.node.outputs) if self.is_unused(x)]
        body = instance_of(schedule, body, unused)
        for declared, view in zip(body.signature.values(), operands, strict=True):
            entry.assigns |= bind(schedule, declared.shape, view.shape)
        apply([*rewrites(self.options), *fusions(self.options)], body)
        schedule.settle(entry)
        homes: list[tuple[Value, View]] = []
        carried: list[tuple[Value, View]] = []
        for x, result in zip(body.outputs.values(), (x for n, x in enumerate(results) if n not in unused), strict=True):
            end.assigns |= self.fresh_sizes(result.shape, x.shape)
            if not is_movable(x.dtype):
                carried.append((x, result))
            elif not self.varies(result.type):
                homes.append((x, _respelled(result, x.shape)))
            elif result.buffer.external:
                homes.append((x, schedule.new_output(x.type, entry, same_as=result)))
            else:
                homes.append((x, schedule.in_block(x.type, entry)))
                end.assigns |= schedule.aliasing(result, homes[-1][1])
        inputs = {x: _respelled(view, x.shape) for x, view in zip(body.inputs.values(), operands, strict=True)}
        with self.scope(body, inputs, homes) as scope:
            scope.lower(body.nodes)
        self.carry([(scope.view(x), result) for x, result in carried])
        return end


class _Loop(_Nested):
    """The steps are, in order: `start`, the first states, `enter`, what is the same on every turn, `head`, the rest of
    the body, `again`, which jumps back to the head, and `leave`, to which `enter` jumps if there is no turn."""

    def __init__(self, options: Options, outer: Scope, node: Node, operands: list[View]) -> None:
        super().__init__(options, outer, node, operands)
        names = "prepare", "enter loop", "prepare", "repeat", "prepare"
        self.start, self.enter, self.head, self.again, self.leave = map(self.step, names)
        self.turn, self.turns = self.schedule.symbol("turn"), self.schedule.symbol("turns")
        self.enter.assigns[self.turn], self.again.assigns[self.turn] = 0, self.turn + 1
        self.leave.assigns[self.turns] = self.turn
        # What the body reads, and where it leaves its results.
        self.inputs: dict[Value, View] = {}
        self.homes: list[tuple[Value, View]] = []
        # The states and stacks that only Python can hold, and the stacks that grow, before and after.
        self.host_states: list[tuple[Value, View]] = []
        self.host_stacks: list[tuple[Value, View]] = []
        self.growing: list[tuple[View, View]] = []

    def lower(self) -> list[View]:
        op, schedule, (limit, start, *rest) = self.node.op, self.schedule, self.operands
        assert isinstance(op, Loop)
        count, outputs = op.carried, self.node.outputs
        is_read = [bool(x.uses) for x in [*op.bodies[0].inputs.values()][2 : 2 + count]] + [False] * len(outputs)
        unused = [n for n, x in enumerate(outputs) if self.is_unused(x) and not is_read[n]]
        body = instance_of(schedule, op.bodies[0], [1 + n for n in unused], self.turn)
        same, changing = self._bind(body, count)
        varying = partial(varying_values, count=count, sizes=changing)

        most, go_on = (
            self.number(self.start, *pair) for pair in zip(self.node.inputs[:2], (limit, start), strict=True)
        )
        schedule.bounds |= dict.fromkeys((self.turn, self.turns), most)
        schedule.settle(self.start)
        apply(rewrites(self.options), body)
        if body.outputs["0"].scalar:
            same[turns := schedule.symbol("turns", self.ctx.nominal(most))] = most
            body.symbols[str(turns)] = None
            multiply_ahead(body, self.turn, turns, varying(body), self.ctx.nominal)
        apply(fusions(self.options, varying(body)), body)
        (turn, going, *parameters), (condition, *results) = body.inputs.values(), body.outputs.values()
        self.inputs |= {turn: View.new(turn.type), going: View.of(np.array(True))}
        for x, view in zip(parameters[count:], rest[count:], strict=True):
            self.inputs[x] = _respelled(view, x.shape)
        finals = [View.new(x.type) for x in outputs]
        for n, result in zip((n for n in range(len(outputs)) if n not in unused), results, strict=True):
            if n < count:
                declared = [*body.signature.values()][2 + n]
                finals[n] = self._state(rest[n], declared.shape, parameters[n], result, outputs[n])
            else:
                finals[n] = self._stack(result, outputs[n])

        self.enter.target, self.enter.condition = self.leave, 1 - dims.minimum(go_on, most, 1)
        schedule.add(self.enter)
        schedule.settle(Prepare("prepare", self.node.origin, {**same}))
        scope = self._turns(body, varying(body))
        go_on = self.number(self.again, condition, scope.view(condition))
        self.again.target, self.again.condition = self.head, dims.minimum(go_on, most - self.turn)
        schedule.add(self.again)
        schedule.settle(self.leave)
        return [self._finished(view, x) for view, x in zip(finals, outputs, strict=True)]

    def _bind(self, body: Graph, count: int) -> tuple[dict[Expr, Dim], list[Expr]]:
        """The outer sizes of the body's symbols that stay the same, and the symbols that change."""
        same, changing = dict[Expr, Dim](), [self.turn]
        for n, (declared, view) in enumerate(zip([*body.signature.values()][2:], self.operands[2:], strict=True)):
            same |= bind(self.schedule, declared.shape, view.shape)
            fresh = self.fresh_sizes(self.node.outputs[n].shape, declared.shape) if n < count else {}
            for outer, inner in fresh.items():
                assert isinstance(inner, Expr)
                self.enter.assigns[inner], self.leave.assigns[outer] = same.pop(inner), inner
                changing.append(inner)
        return same, changing

    def _turns(self, body: Graph, changing: set[Value]) -> Scope:
        schedule, ctx, turn = self.schedule, self.ctx, next(iter(body.inputs.values()))
        varying = {x.producer for x in changing}
        with self.scope(body, self.inputs, self.homes) as scope:
            # A scatter changes its operand in place, so each turn must write that anew.
            schedule.held_back |= dict.fromkeys(scope.scattered_buffers(body), self.head)
            scope.lower([node for node in body.nodes if node not in varying])
            schedule.settle(self.head, *self.enter.assigns)
            if turn.uses:
                ctx.nodes = self.node.origin
                pointwise.sizes(ctx, ops.Sizes((self.turn,), ()), Sink(self.inputs[turn]))
            scope.lower([node for node in body.nodes if node in varying], Turn(self.head, changing))
        for old, new in self.growing:
            distance = schedule.blocks[new.buffer].start - schedule.blocks[old.buffer].start
            kept = self.turn * dims.product(new.shape[1:]) * dims.minimum(dims.maximum(distance, -distance), 1)
            pointwise.copy(ctx, old.as_dense((kept,)), new.as_dense((kept,)))
        for item, stack in self.host_stacks:
            size = item.type.size
            schedule.add_host_step(
                ops.Reshape((size,)), [scope.view(item)], [row := schedule.new_tensor(item.type.with_shape([size]))]
            )
            before, after = (stack.as_dense((rows * size,)) for rows in (self.turn, self.turn + 1))
            schedule.add_host_step(ops.Concat(0), [before, row], [after])
        self.carry([(scope.view(x), state) for x, state in self.host_states])
        return scope

    def _state(self, first: View, declared: Shape, current: Value, following: Value, result: Value) -> View:
        """Find room for a state, and give the view of its last value."""
        schedule = self.schedule
        sizes = zip(declared, following.shape, strict=True)
        self.again.assigns |= {dim: size for dim, size in sizes if isinstance(dim, Expr) and dim in self.enter.assigns}
        if following is current and not self.varies(result.type):
            self.inputs[current] = _respelled(first, current.shape)
            return _respelled(first, result.shape)
        if not is_movable(first.dtype):
            self.inputs[current] = state = schedule.new_tensor(current.type)
            self.carry([(first, state)])
            self.host_states.append((following, state))
            return _respelled(state, result.shape)
        if self.varies(result.type):
            initial, home = schedule.in_block(first.type, self.start), schedule.in_block(following.type, self.head)
            state, final = schedule.in_block(current.type), schedule.in_block(result.type)
            self.enter.assigns |= schedule.aliasing(state, initial)
            self.again.assigns |= schedule.aliasing(state, home)
            self.leave.assigns |= schedule.aliasing(final, state)
        elif updates_in_place(current, following):
            initial = final = self.outer.home(result)
            state = home = _respelled(final, current.shape)
            # What is written before the loop's head would not be written again on each turn.
            schedule.held_back[state.buffer] = self.head
        else:
            both = View.new(first.type.with_shape([2, whole_lines(first.type.nbytes) // first.dtype.itemsize]))

            def half(turn: Dim, shape: Shape) -> View:
                return both.narrow(0, turn % 2, 1).as_dense(shape)

            initial, final = half(0, first.shape), half(self.turns, result.shape)
            state, home = half(self.turn, current.shape), half(self.turn + 1, following.shape)
        pointwise.copy(self.ctx, first, initial)
        self.inputs[current] = state
        self.homes.append((following, home))
        return final

    def _stack(self, item: Value, result: Value) -> View:
        """Find room for an item of every turn, and give the view of them all."""
        schedule, turn = self.schedule, self.turn
        self.leave.assigns |= self.fresh_sizes(result.shape[:1], (turn,))
        for outer, inner in self.fresh_sizes(result.shape[1:], item.shape).items():
            seen, is_later = schedule.symbol(), dims.minimum(turn, 1)
            self.enter.assigns[seen], self.again.assigns[seen], self.leave.assigns[outer] = 0, inner, seen
            complaint = "cannot stack results whose sizes are {} and {}"
            schedule.guards.append(Guard(Relation.EQUAL, seen * is_later, inner * is_later, complaint, self.node.label))
        if not is_movable(item.dtype):
            self.carry([(View.of(np.empty(0, item.dtype)), stack := schedule.new_tensor(item.type.with_shape([0])))])
            self.host_stacks.append((item, stack))
            return stack.as_dense((result.type.size,))
        if self.varies(result.type):
            # Such a block may have twice the room that it needs.
            old = schedule.in_block(item.type.with_shape([2, turn, *item.shape]))
            final = schedule.in_block(item.type.with_shape([2, *result.shape])).drop_axis(0)
            block = schedule.blocks[old.buffer]
            stack = schedule.in_block(item.type.with_shape([turn + 1, *item.shape]), self.head, grows_from=block)
            self.enter.assigns |= {block.start: 0, block.end: 0}
            self.again.assigns |= schedule.aliasing(old, stack)
            self.leave.assigns |= schedule.aliasing(final, old)
            self.growing.append((old, stack))
        else:
            stack = final = self.outer.home(result)
        self.homes.append((item, _respelled(stack.narrow(0, turn, 1).drop_axis(0), item.shape)))
        return final

    def _finished(self, view: View, result: Value) -> View:
        if not any(view.buffer is stack.buffer for _, stack in self.host_stacks):
            return view
        self.schedule.add_host_step(ops.Reshape(result.shape), [view], [whole := self.schedule.new_tensor(result.type)])
        return whole


def _respelled(view: View, shape: Shape) -> View:
    """A view with its own lengths, written in the symbols of another scope."""
    return view.as_dense(shape) if view.is_dense else replace(view, shape=shape)
