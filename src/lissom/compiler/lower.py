"""From nodes to kernel launches. Reshapes, transposes and slices become views, and most concatenations nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from lissom import ops
from lissom.compiler.choose import choose, convolution, is_inline, is_movable, slides
from lissom.compiler.dataflow import with_writes
from lissom.compiler.row_fusion import head_of, row_fusions
from lissom.compiler.schedule import Element, Prepare, Schedule
from lissom.compiler.zeros import count_weights
from lissom.graph import Graph, Node, Value
from lissom.graph.control import ControlFlow
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr, Shape
from lissom.ir.limits import FOLDED_BYTES, MOST_GROWTH
from lissom.ir.types import inverse
from lissom.kernels import gather, pointwise
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import Buffer, View
from lissom.kernels.windows.row_fusion import FusedLayer, fuse_rows
from lissom.ops.fused import Attention, Formula, Fused

# Lowers a branch or a loop, given the views of its operands, and gives those of its results.
Nested: TypeAlias = Callable[["Scope", Node, list[View]], list[View]]


def is_host_step(node: Node) -> bool:
    operands = [x.type for x in node.inputs]
    if isinstance(node.op, ops.Movement):
        return not is_movable(operands[0].dtype)
    if isinstance(node.op, Fused | ControlFlow | ops.Measure):
        return False
    return not is_inline(node.op, operands) and choose(node.op, operands) is None


@dataclass(frozen=True)
class Turn:
    """The part of a loop's body that runs again and again."""

    head: Prepare
    varying: Container[Value]


class Scope:
    """Lowers the nodes of one graph or body. The nodes are spent, and their weights freed."""

    def __init__(
        self,
        schedule: Schedule,
        graph: Graph,
        operands: Mapping[Value, View],
        results: Sequence[tuple[Value, View]],
        nested: Nested,
    ) -> None:
        self.schedule, self.ctx, self.results, self.nested = schedule, schedule.ctx, results, nested
        self._views, self._homes = dict(operands), _homes(graph.nodes, dict(reversed(results)))
        schedule.guards += graph.checks.guards
        self.ctx.is_decoding |= any(map(_attends_to_cache, graph.nodes))

    def view(self, value: Value) -> View:
        if value not in self._views and value.constant is not None:
            self._views[value] = View.of(value.constant)
        return self._views[value]

    def home(self, value: Value, defined: Iterable[Expr] = ()) -> View:
        """Where the next step, which defines these symbols, should write a value."""
        home = self._homes.get(value)
        return home if home and self.schedule.is_ready(home, defined) else View.new(value.type)

    def scattered_buffers(self, graph: Graph) -> list[Buffer]:
        scattered = (node.output for node in graph.nodes if isinstance(node.op, ops.Scatter))
        return [self._homes[x].buffer for x in scattered if x in self._homes]

    def lower(self, nodes: Sequence[Node], turn: Turn | None = None) -> None:
        ctx, runs = self.ctx, row_fusions(self.ctx, nodes)
        postponed = {node for run in runs.values() for node in run[:-1]}
        may_be_fused = {node for run in row_fusions(replace(ctx, threads=1), nodes).values() for node in run}
        for node in (node for node in nodes if node not in postponed):
            run, ctx.sums_in_order = runs.get(node, [node]), node in may_be_fused
            ctx.nodes = tuple(dict.fromkeys(name for each in run for name in each.origin))
            self._views.update(zip(node.outputs, self._lower_run(run), strict=True))
            operands = (self._views[x] for each in run for x in each.inputs if x in self._views)
            ctx.launches = with_writes(ctx.launches, operands, map(self.view, node.outputs))
            _credit_weights(ctx, run)
            if turn and ctx.launches:
                self._hoist_copies(run, turn)
            self.schedule.flush()
            for user, x in {(each, x) for each in run for x in each.inputs}:
                del x.uses[user]
                if not x.uses and x.constant is not None:
                    x.constant = None
                    del self._views[x]

    def finish(self) -> None:
        """Copy the results that could not be computed in their places."""
        for value, home in self.results:
            self.ctx.nodes = value.producer.origin if value.producer else self.ctx.nodes
            first = len(self.ctx.launches)
            pointwise.copy(self.ctx, self.view(value), home)
            self.ctx.launches[first:] = with_writes(self.ctx.launches[first:], [self.view(value)], [home])
        self.schedule.flush()

    def overwrite(self, places: Sequence[tuple[Value, View]]) -> None:
        """Copy values into inputs, of which they may be views themselves."""
        buffers, views = {place.buffer for _, place in places}, [self.view(x) for x, _ in places]
        for number, view in enumerate(views):
            if view.buffer in buffers:
                views[number] = View.new(view.type)
                pointwise.copy(self.ctx, view, views[number])
        for view, (_, place) in zip(views, places, strict=True):
            pointwise.copy(self.ctx, view, place)
        self.schedule.flush()

    def _hoist_copies(self, run: Sequence[Node], turn: Turn) -> None:
        """Pack and transpose before the loop those operands that are the same on every turn."""
        operands = [(x, self._views[x].buffer) for node in run for x in node.inputs if x in self._views]
        steady = {buffer for _, buffer in operands} - {buffer for x, buffer in operands if x in turn.varying}
        for launch in [*self.ctx.launches]:
            source = launch.rearranges
            if source and source.buffer in steady and self.schedule.is_settled_before(source, turn.head):
                self.ctx.launches.remove(launch)
                self.schedule.steps.insert(self.schedule.steps.index(turn.head), launch)

    def _lower_run(self, run: Sequence[Node]) -> list[View]:
        ctx, node, op = self.ctx, run[-1], run[-1].op
        inputs = list(map(self.view, run[0].inputs))
        if isinstance(op, ControlFlow):
            return self.nested(self, node, inputs)
        if is_host_step(node):
            outputs = [self.schedule.new_tensor(x.type) for x in node.outputs]
            self.schedule.add_host_step(op, [pointwise.dense(ctx, view) for view in inputs], outputs)
            return outputs
        outputs = [self.home(x, op.defines) for x in node.outputs]
        if isinstance(op, ops.Measure):
            self.schedule.settle(Prepare("prepare", ctx.nodes, dict(zip(op.sizes, _elements(inputs[0]), strict=True))))
        elif len(run) > 1:
            fuse_rows(ctx, [_layer(ctx, each, self.view) for each in run], inputs[0], outputs[0], convolution)
        elif op.defines or not all(view.size == 0 for view in outputs):
            outputs = _lower_node(ctx, op, inputs, outputs)
        else:
            _lower_empty(ctx, op, inputs)
        if outputs and outputs[0].buffer in self.schedule.held_back:
            # A loop's state may have been updated in place.
            ctx.dense_copies.clear()
        return outputs


def _attends_to_cache(node: Node) -> bool:
    return isinstance(head_of(node), Attention) and node.inputs[0].shape[-2] != node.inputs[1].shape[-1]


def _elements(view: View) -> Iterator[Element]:
    for indices in np.ndindex(dims.static_shape(view.shape)):
        yield Element(replace(view, offset=view.offset + sum(map(operator.mul, indices, view.strides))))


def _credit_weights(ctx: KernelContext, nodes: Sequence[Node]) -> None:
    """Record these nodes' counts of weights and zeros on the launch of theirs that has the most arithmetic."""
    weights, zeros = map(sum, zip(*map(count_weights, nodes), strict=True))
    if weights and ctx.launches:
        busiest = max(range(len(ctx.launches)), key=lambda number: ctx.nominal(ctx.launches[number].flops))
        ctx.launches[busiest] = replace(ctx.launches[busiest], weights=weights, zeros=zeros)


def _lower_node(ctx: KernelContext, op: ops.Op, inputs: list[View], outputs: list[View]) -> list[View]:
    """Give the views that hold the results: `outputs`, unless the operands' memory can serve."""
    match op:
        case ops.Reshape():
            if reshaped := inputs[0].reshape(op.shape):
                return [reshaped]
            if (copy := ctx.dense_copies.get(inputs[0])) is not None:
                return [copy.as_dense(op.shape)]
            whole = outputs[0] if outputs[0].is_dense else View.new(outputs[0].type)
            pointwise.copy(ctx, inputs[0], whole.as_dense(inputs[0].shape))
            return [whole]
        case ops.Transpose():
            return [inputs[0].transpose(op.perm)]
        case ops.Expand():
            return [_expanded(ctx, inputs[0], op.shape)]
        case ops.Slice():
            view = inputs[0]
            for axis, cut in enumerate(zip(op.starts, op.shape, op.steps, strict=True)):
                view = view.narrow(axis, *cut)
            return [view]
        case ops.Concat():
            for part, place in zip(inputs, _places(outputs[0], op.axis, inputs), strict=True):
                pointwise.copy(ctx, part, place)
        case Fused():
            extras = (_vectorisable(ctx, view).expand(outputs[0].shape) for view in inputs[op.head_operands :])
            sink = Sink(outputs[0], tuple(extras), op.formula)
            if op.head:
                _generate(ctx, op.head, sink, inputs[: op.head_operands])
            else:
                pointwise.pointwise(ctx, sink)
        case _:
            _generate(ctx, op, Sink(outputs[0]) if len(outputs) == 1 else tuple(map(Sink, outputs)), inputs)
    return outputs


def _expanded(ctx: KernelContext, view: View, shape: Shape) -> View:
    """Broadcast a view. A constant that would grow very large becomes ordinary data, which is not packed."""
    expanded, data = view.expand(shape), view.buffer.data
    nbytes = expanded.type.nbytes
    if data is None or not isinstance(nbytes, int) or nbytes <= MOST_GROWTH * max(FOLDED_BYTES, data.nbytes):
        return expanded
    # An axis that repeats already is copied once.
    for axis, stride in enumerate(view.strides):
        view = view.narrow(axis, 0, 1) if stride == 0 else view
    copy = ctx.temporary(view.dtype, view.shape)
    pointwise.copy(ctx, view, copy)
    return copy.expand(shape)


def _layer(ctx: KernelContext, node: Node, view_of: Callable[[Value], View]) -> FusedLayer:
    op, result = head_of(node), node.output.type
    assert isinstance(op, ops.Conv)
    extras = tuple(_vectorisable(ctx, view_of(x)).expand(result.shape) for x in node.inputs[2:])
    return FusedLayer(
        op, view_of(node.inputs[1]), node.op.formula if isinstance(node.op, Fused) else Formula(), extras, result
    )


def _lower_empty(ctx: KernelContext, op: ops.Op | None, inputs: Sequence[View]) -> None:
    """Lower a node whose result is empty. An index out of range is still an error."""
    if isinstance(op, Fused):
        inputs, op = inputs[: op.head_operands], op.head
    if isinstance(op, ops.Gather):
        gather.check_indices(ctx, inputs[0].shape[op.axis :], inputs[1:])
    elif isinstance(op, ops.Scatter):
        gather.check_indices(ctx, inputs[0].shape, inputs[2:])


def _generate(ctx: KernelContext, op: ops.Op, sink: Sink | tuple[Sink, ...], inputs: Sequence[View]) -> None:
    generate = choose(op, [view.type for view in inputs])
    assert generate, f"{op.name} has no kernel"
    generate(ctx, op, sink, *inputs)


def _vectorisable(ctx: KernelContext, view: View) -> View:
    """The view, or a dense copy if it is transposed. Copying in squares beats gathering lane by lane."""
    return pointwise.dense(ctx, view) if view.rank and view.strides[-1] not in (0, 1) and 1 in view.strides else view


def _homes(nodes: Sequence[Node], results: Mapping[Value, View]) -> dict[Value, View]:
    """The view to write each value to, so that rearranging it later copies nothing."""
    homes = dict(results)

    def offer(value: Value, view: View | None) -> None:
        if view and view.has_dense_rows:
            homes.setdefault(value, view.expand(value.shape))

    for node in reversed(nodes):
        if isinstance(op := node.op, ops.Concat):
            whole = homes.setdefault(node.output, View.new(node.output.type))
            for part, place in zip(node.inputs, _places(whole, op.axis, node.inputs), strict=True):
                offer(part, place)
        elif isinstance(op, ops.Reshape | ops.Transpose) and len((x := node.inputs[0]).uses) == 1:
            home = homes.get(node.output) or View.new(node.output.type)
            offer(x, home.reshape(x.shape) if isinstance(op, ops.Reshape) else home.transpose(inverse(op.perm)))
        elif isinstance(op, ops.Scatter) and len((x := node.inputs[0]).uses) == 1 and x not in node.inputs[1:]:
            offer(x, homes.setdefault(node.output, View.new(node.output.type)))
        elif slides(head_of(node)):
            # Such a kernel walks down a column of pixels, a vector of channels at a time.
            for x in (node.inputs[0], node.output):
                if not any(user and isinstance(user.op, ops.Reshape) for user in x.uses):
                    offer(x, View.staggered(x.type))
    return homes


def _places(whole: View, axis: int, parts: Sequence[Value | View]) -> list[View]:
    places = []
    start: Dim = 0
    for part in parts:
        places.append(whole.narrow(axis, start, part.shape[axis]))
        start = start + part.shape[axis]
    return places
