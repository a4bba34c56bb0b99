"""Operators that run graphs: branches and loops."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeAlias

import numpy as np

from lissom import ops
from lissom.errors import ModelError, UnsupportedError
from lissom.graph import build
from lissom.graph.counters import room_left, stays_small, stride_of
from lissom.graph.folding import as_sizes
from lissom.graph.graph import Graph
from lissom.graph.interpreter import interpret
from lissom.graph.structure import BodyGraph, Closure, measure
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr
from lissom.ir.dtypes import BOOL, I64, Array
from lissom.ir.guards import Checks, OpError
from lissom.ir.limits import MOST_READINGS
from lissom.ir.types import ContainerType, OptionalType, TensorType, common_content, content_of
from lissom.ops.containers import MakeOptional

# Builds a loop's body from its inputs, and gives its outputs.
Step: TypeAlias = Callable[["Body", Sequence[Value]], Sequence[Value]]

# Readings multiply with each loop around a body, so deep inside, only those are made that are needed.
MOST_READINGS_FOR_SPEED = 8


class ArmError(ModelError):
    """One arm of a branch contradicts itself or its inputs."""

    def __init__(self, error: ModelError, holds: bool) -> None:
        super().__init__(*error.args)
        # The condition's value that leads there.
        self.holds = holds


class RankError(UnsupportedError):
    """The arms of a branch give results of different ranks."""

    # The condition's value that leads to an arm which computes nothing, if just one does.
    idle: bool | None = None


@dataclass(frozen=True)
class ControlFlow(ops.Op):
    """An operator with bodies. Each is a closed graph, whose captures come last among its inputs and operands."""

    foldable: ClassVar[bool] = False

    bodies: tuple[Graph, ...] = field(repr=False)
    results: tuple[TensorType, ...] = field(repr=False)
    # The sizes of results that are only known afterwards.
    fresh: tuple[Dim, ...] = field(repr=False)

    @property
    def defines(self) -> tuple[Expr, ...]:
        return tuple(dim for dim in self.fresh if isinstance(dim, Expr))

    def infer(self, checks: Checks, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results


@dataclass(frozen=True)
class Carry(ops.Op):
    """Its operands, unchanged. This host step takes strings and sequences round a loop, or out of a branch."""

    def evaluate(self, *arrays: Array) -> tuple[Array, ...]:
        return arrays


@dataclass(frozen=True)
class If(ControlFlow):
    """A branch. Operands: a condition, the inputs of the body for true, and those of the body for false."""

    # How many inputs the body for true has.
    split: int = field(repr=False)

    def evaluate(self, *arrays: Array) -> tuple[Array, ...]:
        middle = 1 + self.split
        body, inputs = (self.bodies[0], arrays[1:middle]) if arrays[0] else (self.bodies[1], arrays[middle:])
        return tuple(_interpreted(body, inputs))


@dataclass(frozen=True)
class Loop(ControlFlow):
    """A loop. Operands: the trip limit, whether to start, the `carried` states, and what the body captures.

    The body takes the turn's number, whether to go on, the states and the captures. It gives whether to go on, the
    next states, and further tensors. The results are the last states, and each further tensor stacked over the turns.
    """

    carried: int

    def evaluate(self, *arrays: Array) -> tuple[Array, ...]:
        limit, go_on, *rest = arrays
        states, captured = rest[: self.carried], rest[self.carried :]
        stacks: list[list[Array]] = [[] for _ in self.results[self.carried :]]
        for turn in range(int(limit)):
            if not go_on:
                break
            go_on, *results = _interpreted(self.bodies[0], [np.array(turn, I64), go_on, *states, *captured])
            states = results[: self.carried]
            for stack, result in zip(stacks, results[self.carried :], strict=True):
                stack.append(result)
        return (*states, *map(_stacked, stacks, self.results[self.carried :]))


def typed_input(graph: Graph, name: str, known: TensorType) -> Value:
    value = graph.input(name, known.dtype, ())
    graph.signature[name] = value.type = known
    return value


class Body:
    """A graph under construction inside another. Sizes that are equal outside are one symbol inside."""

    def __init__(self, outer: Graph, reading: int = 1) -> None:
        self.graph, self.outer = BodyGraph(outer.stretch, outer.checks.general), outer
        self.graph.readings = reading * (outer.readings if isinstance(outer, BodyGraph) else 1)
        if self.graph.readings > MOST_READINGS:
            raise UnsupportedError(f"{outer.checks.origin}: too many loops within each other have states that grow")
        self.captured: dict[Value, Value] = {}
        self._inner_dims: dict[Dim, Dim] = {}
        self.graph.closure = self._closure = Closure(outer, self.captured, self._inner_dims)

    def parameter(self, known: TensorType) -> Value:
        """An input whose type is given in the outer graph's symbols."""
        name = str(len(self.graph.inputs))
        if isinstance(known, ContainerType):
            return typed_input(self.graph, name, known)
        value = self.graph.input(name, known.dtype, [dim if isinstance(dim, int) else None for dim in known.shape])
        value.type = known.with_shape(list(map(self._inner_dims.setdefault, known.shape, value.shape)))
        pairs = zip(known.shape, value.shape, strict=True)
        self.graph.checks.data_symbols |= dims.symbols(inner for dim, inner in pairs if self.outer.checks.is_data(dim))
        return value

    def capture(self, value: Value) -> Value:
        """An outer value as the body sees it. Constants and sizes stay what they are."""
        if value.constant is not None:
            return replace(self.graph.constant(value.constant), is_pinned=value.is_pinned)
        if isinstance(value.op, ops.Sizes):
            elements = np.array([self._inner_dim(dim) for dim in value.op.elements], object)
            return self.graph.sizes(elements.reshape(value.op.shape), value.dtype)
        if value not in self.captured:
            self.captured[value] = self.parameter(value.type)
        return self.captured[value]

    def building(self) -> AbstractContextManager[None]:
        return self.graph.at(self.outer.checks.origin)

    def finish(self, results: Sequence[Value]) -> Graph:
        for position, result in enumerate(results):
            self.graph.output(str(position), result)
        self.graph.prune()
        self.graph.stretch, self.graph.closure = False, None
        return self.graph

    def outer_dim(self, dim: Dim) -> Dim | None:
        """A size in the outer graph's symbols, unless it arises inside."""
        outside = self._closure.outer_dims()
        return dims.substitute(dim, outside) if dims.symbols([dim]) <= outside.keys() else None

    def _inner_dim(self, dim: Dim) -> Dim:
        if isinstance(dim, Expr) and dim not in self._inner_dims:
            # A size enters as the shape of an empty tensor.
            self.capture(self.outer.constant(np.empty((0, 1), BOOL)).expand((0, dim)))
        return self._inner_dims.get(dim, dim)


def branch(condition: Value, *arms: Callable[[Body], Sequence[Value]]) -> Sequence[Value]:
    """Run the first arm if the condition holds, else the second."""
    graph = condition.graph
    bodies = [Body(graph) for _ in arms]
    results = []
    for body, arm in zip(bodies, arms, strict=True):
        try:
            with body.building():
                results.append(arm(body))
        except ModelError as error:
            raise ArmError(error, holds=not results) from None
    graph.checks.require(len(results[0]) == len(results[1]), "the branches differ in their number of outputs")
    pairs = [(_like(a, b.type), _like(b, a.type)) for a, b in zip(*results, strict=True)]
    fresh: list[Dim] = []
    types = []
    for a, b in pairs:
        shapes = ([body.outer_dim(dim) for dim in x.shape] for body, x in zip(bodies, (a, b), strict=True))
        try:
            types.append(_either(graph, a.type, b.type, *shapes, fresh=fresh))
        except RankError as error:
            first, second = (
                all(x in body.captured.values() for x in xs) for body, xs in zip(bodies, results, strict=True)
            )
            error.idle = None if first == second else first
            raise
    graphs = tuple(body.finish([pair[arm] for pair in pairs]) for arm, body in enumerate(bodies))
    op = If(graphs, tuple(types), tuple(fresh), len(graphs[0].inputs))
    return graph.add_many(op, condition.reshape(()), *(x for body in bodies for x in body.captured))


def loop(limit: Value, start: Value, states: Sequence[Value], step: Step) -> Sequence[Value]:
    """Repeat `step`, whose arguments and results are those of a `Loop`'s body."""
    graph, reader = limit.graph, _LoopReader(limit.graph, states, step)
    for reading in itertools.count(1):
        body = Body(graph, reading)
        go_on, following, stacked = reader.read(body)
        if not reader.learn_from(body, following):
            break

    if reader.counters:
        limit, go_on = _counted(body, limit, go_on, reader.fresh)
    types, fresh, most = list(reader.types.values()), reader.fresh, as_sizes(limit)
    varying = dims.symbols(fresh)
    turns: Dim = 0 if most is None else dims.maximum(most.item(), 0)
    is_counted = most is not None and start.scalar and go_on.scalar and not build.is_endless(turns)
    if stacked and (not is_counted or graph.checks.general):
        turns = _fresh(graph, fresh)
    for x in stacked:
        graph.checks.require(not isinstance(x.type, ContainerType), f"cannot stack {x.type}")
        shape = [body.outer_dim(dim) for dim in x.shape]
        kept = [_fresh(graph, fresh) if dim is None or dims.symbols([dim]) & varying else dim for dim in shape]
        types.append(TensorType(x.dtype, (turns, *kept)))
    op = Loop((body.finish([go_on, *following.values(), *stacked]),), tuple(types), tuple(fresh), len(following))
    results = iter(
        graph.add_many(op, limit.reshape(()), start.reshape(()), *(states[n] for n in following), *body.captured)
    )
    return [*(next(results) if n in following else state for n, state in enumerate(states)), *results]


def _counted(body: Body, limit: Value, go_on: Value, fresh: Sequence[Dim]) -> tuple[Value, Value]:
    """Turn a condition that only compares a counter with a size into a limit on the turns."""
    (turn,), most = measure(next(iter(body.graph.inputs.values()))), as_sizes(limit)
    if most is None or (room := room_left(go_on)) is None:
        return limit, go_on
    at_first = dims.substitute(room, {str(turn): 0})
    # The terms of a minimum do not cancel, so both ways round must be proved.
    is_countdown = dims.at_least(room + turn, at_first) and dims.at_least(at_first, room + turn)
    if (
        not is_countdown
        or (further := body.outer_dim(at_first)) is None
        or dims.symbols([further]) & dims.symbols(fresh)
    ):
        return limit, go_on
    turns = dims.maximum(further, 0) + 1
    return limit.graph.sizes(
        [turns if build.is_endless(most.item()) else dims.minimum(most.item(), turns)]
    ), body.graph.constant(True)


class _LoopReader:
    """Reads a loop's body again and again, until it has nothing more to tell about the states."""

    def __init__(self, graph: Graph, states: Sequence[Value], step: Step) -> None:
        self.graph, self.states, self.step = graph, states, step
        # The types of the states that are carried, by their positions. The others never change, and are captured.
        self.types = {n: state.type for n, state in enumerate(states)}
        self.fresh: list[Dim] = []
        # The states that count, with what they add on each turn. The position of the turn's own number is -1.
        self.counters: dict[int, int] = {}
        self._parameters: dict[int, Value] = {}

    def read(self, body: Body) -> tuple[Value, dict[int, Value], Sequence[Value]]:
        """Give whether to go on, the next states that are carried, and the tensors to stack."""
        graph, count = self.graph, len(self.states)
        with body.building():
            turn, going = body.parameter(TensorType(I64, ())), body.parameter(TensorType(BOOL, ()))
            self._parameters = {-1: turn} | {n: body.parameter(known) for n, known in self.types.items()}
            given = {n: body.capture(x) for n, x in enumerate(self.states) if n not in self.types} | self._parameters
            for n, stride in self.counters.items():
                first = body.capture(self.states[n]) if n >= 0 else body.graph.constant(0, I64)
                count_so_far = measure(first)[0] + stride * measure(turn)[0]
                given[n] = body.graph.sizes([count_so_far], first.dtype).reshape(first.shape)
            results = list(self.step(body, [given[-1], going, *(given[n] for n in range(count))]))
            graph.checks.require(len(results) > count, f"the body must give a condition and {count} states")
            graph.checks.require(results[0].dtype == BOOL, f"a condition must be bool, not {results[0].dtype}")
            go_on = body.graph.constant(True) if results[0] is going else results[0].reshape(())
            return go_on, {n: _like(results[1 + n], known) for n, known in self.types.items()}, results[1 + count :]

    def learn_from(self, body: Body, following: dict[int, Value]) -> bool:
        """Say whether a reading has shown anything new."""
        before = dict(self.types), dict(self.counters)
        if body.graph.readings <= MOST_READINGS_FOR_SPEED:
            self._find_what_needs_no_carrying(following)
        if before == (self.types, self.counters):
            # A state may grow from turn to turn, so its type is widened until the body keeps it.
            for n, old in self.types.items():
                shape = [body.outer_dim(dim) for dim in following[n].shape]
                self.types[n] = _either(self.graph, old, following[n].type, old.shape, shape, fresh=self.fresh)
        return before != (self.types, self.counters)

    def _find_what_needs_no_carrying(self, following: dict[int, Value]) -> None:
        current, turn = self._parameters, self._parameters[-1]
        self.types = {n: known for n, known in self.types.items() if following[n] is not current[n]}
        # A file would be no better for counters that are sizes.
        if not self.graph.checks.general:
            strides = {n: stride_of(self.states[n], current[n], x) for n, x in following.items()}
            strides[-1] = 1 if turn.uses and stays_small(turn) else None
            self.counters |= {n: stride for n, stride in strides.items() if stride}


def _like(value: Value, other: TensorType) -> Value:
    """The value, wrapped in an optional where one is expected."""
    if isinstance(other, OptionalType) and not isinstance(value.type, OptionalType):
        return value.graph.add(MakeOptional(OptionalType(content=content_of(value.type)), (value.type,)), value)
    return value


def _either(graph: Graph, a: TensorType, b: TensorType, *shapes: Sequence[Dim | None], fresh: list[Dim]) -> TensorType:
    """A type that fits both. Where the `shapes` differ it has a symbol that is among the `fresh` ones."""
    if isinstance(a, ContainerType) and isinstance(b, ContainerType) and type(a) is type(b):
        return replace(a, content=common_content(a.content, b.content))
    if type(a) is not type(b) or a.dtype != b.dtype:
        raise OpError(f"a result is {a} one way and {b} the other")
    if a.rank != b.rank:
        raise RankError(f"{graph.checks.origin}: a result is {a} or {b}, but its rank cannot depend on the data")
    pairs = zip(*shapes, strict=True)
    return a.with_shape([m if m is not None and (m == n or m in fresh) else _fresh(graph, fresh) for m, n in pairs])


def _fresh(graph: Graph, fresh: list[Dim]) -> Dim:
    fresh.append(graph.symbol())
    graph.checks.data_symbols |= dims.symbols(fresh[-1:])
    return fresh[-1]


def _interpreted(body: Graph, arrays: Sequence[Array]) -> list[Array]:
    return list(interpret(body, dict(zip(body.inputs, arrays, strict=True))).values())


def _stacked(parts: Sequence[Array], known: TensorType) -> Array:
    if not parts:
        return np.empty([dim if isinstance(dim, int) else 0 for dim in known.shape], known.dtype)
    if len(shapes := {part.shape for part in parts}) > 1:
        raise OpError(f"cannot stack results of the shapes {', '.join(map(dims.show, sorted(shapes)))}")
    return np.stack(parts)
