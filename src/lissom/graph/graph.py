"""The graph: nodes in an order in which they can run."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lissom import ops
from lissom.errors import ModelError, UnsupportedError
from lissom.graph import folding, stretching
from lissom.graph.value import Node, Value
from lissom.ir import dims, limits
from lissom.ir.dims import Dim, Expr
from lissom.ir.dtypes import I64, Array, DType
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import Perm, TensorType, inverse, permute

# A rule gives what should replace a node's results, or None to leave the node alone.
Rule: TypeAlias = Callable[[Node], Value | Sequence[Value] | None]


class Graph:
    def __init__(self, stretch: bool = False, general: bool = False) -> None:
        # Whether nodes that broadcast allow for symbolic sizes of 1, in place of guarding against them.
        self.stretch = stretch
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.nodes: list[Node] = []
        self.checks = Checks(general)
        # The inputs as callers see them: each dimension is a number or a symbol that stands nowhere else here.
        self.signature: dict[str, TensorType] = {}
        # What the model's file calls each symbol, where it has a name there.
        self.symbols: dict[str, str | None] = {}
        self.metadata: dict[str, str] = {}
        # Initial values of the inputs that are fed, on each call, by the previous call's output of the same name.
        self.state: dict[str, Array] = {}
        # The outputs that are written into the start of an input's array, and the names of those inputs.
        self.updates: dict[str, str] = {}
        # The values of the inputs that a caller may leave out: ONNX's overridable initializers, in a general graph.
        self.defaults: dict[str, Array] = {}
        # What folding has made from next to nothing.
        self.conjured_bytes = 0
        # What a call gives the operands that shape the graph, by the fingerprints of their probes.
        self.answers: Mapping[str, Array] = {}
        # The guesses about data that a call has shown to be wrong, by name.
        self.overruled: Container[str] = ()
        self._origin: tuple[str, ...] = ()

    @property
    def required_inputs(self) -> dict[str, TensorType]:
        """The part of the signature that a caller must feed."""
        return {name: kind for name, kind in self.signature.items() if name not in {*self.state, *self.defaults}}

    def symbol(self, declared: str | None = None) -> Expr:
        """A fresh symbol. Even two that were declared under one name may differ."""
        name = stem = re.sub(r"\W+", "_", declared or "", flags=re.ASCII).lstrip("_0123456789")[:24] or "n"
        suffix = len(self.symbols)
        while name in self.symbols:
            name, suffix = f"{stem}_{suffix}", suffix + 1
        self.symbols[name] = declared
        return dims.symbol(name)

    def input(self, name: str, dtype: DType, shape: Iterable[int | str | None]) -> Value:
        """Declare an input. Each dimension that is not a number becomes a fresh symbol."""
        if name in self.inputs:
            raise ModelError(f"two inputs are named {name!r}")
        kind = TensorType(dtype, tuple(d if isinstance(d, int) else self.symbol(d) for d in shape))
        with self.at(self.checks.origin or f"input {name!r}"):
            limits.check_type(kind)
        self.signature[name], self.inputs[name] = kind, Value(self, kind, name=name)
        return self.inputs[name]

    def output(self, name: str, value: Value) -> None:
        previous = self.outputs.get(name)
        self.outputs[name] = value
        value.uses[None] = None
        if previous is not None and previous not in self.outputs.values():
            del previous.uses[None]

    def constant(self, data: ArrayLike, dtype: DType | None = None) -> Value:
        """A constant. Its array may be shared, so nobody writes to it."""
        array = np.asarray(data, dtype)
        return Value(self, TensorType(array.dtype, array.shape), constant=array)

    def sizes(self, elements: Sequence[Dim] | Array, dtype: DType = I64) -> Value:
        """A tensor of dimensions; a constant if they are all numbers."""
        array = np.array(elements, object)
        return self.add(ops.Sizes(tuple(array.flat), array.shape, dtype))

    @contextmanager
    def at(self, *origin: str) -> Iterator[None]:
        """Credit new nodes and guards to these source nodes, and name the first in any error."""
        outer = self._origin, self.checks.origin
        self._credit(origin)
        try:
            yield
        except OpError as error:
            raise ModelError(f"{self._origin[0]}: {error}" if self._origin else str(error)) from None
        finally:
            self._origin, self.checks.origin = outer

    def add(self, op: ops.Op, *inputs: Value) -> Value:
        (result,) = self.add_many(op, *inputs)
        return result

    def add_many(self, op: ops.Op, *inputs: Value) -> tuple[Value, ...]:
        """Append a node and give its results. What can be computed now is, and leaves no node."""
        if self.stretch:
            inputs = stretching.operands_for(op, inputs)
        if op.defines:
            self.checks.data_symbols |= dims.symbols(op.defines)
        inferred = op.infer(self.checks, *(x.type for x in inputs))
        types = inferred if isinstance(inferred, tuple) else (inferred,)
        for result in types:
            limits.check_type(result)
            self.checks.lengths.update(result.shape)
        folded = folding.fold(self, op, inputs, types)
        if folded is not None:
            for value in folded:
                value.is_pinned = any(x.is_pinned for x in inputs)
            return folded
        if len(self.nodes) >= limits.MOST_NODES:
            raise UnsupportedError(f"the model has more than {limits.MOST_NODES} nodes")
        node = Node(op, inputs, self._origin)
        node.outputs = tuple(Value(self, result, node) for result in types)
        for x in inputs:
            x.uses[node] = None
        self.nodes.append(node)
        return node.outputs

    def rewrite(self, rule: Rule, only: Container[type[ops.Op]] | None = None) -> bool:
        """Offer each node to `rule`, in order; say whether any was replaced. New nodes wait for the next sweep.

        Nodes whose operator's class is not among `only` are passed over, which is faster than a rule that declines.
        """
        pending, self.nodes, changed = self.nodes, [], False
        untouched = 0
        # One context for the whole sweep: entering one for each node would cost more than most rules do.
        with self.at():
            for position, node in enumerate(pending):
                # A replaced node must not stay alive through this list: it may hold the last reference to a weight.
                pending[position] = None  # type: ignore[call-overload]
                if not _is_live(node):
                    self._release(node)
                    continue
                first_new, result = len(self.nodes), None
                if only is None or type(node.op) in only:
                    self._credit(node.origin)
                    result = rule(node)
                if result is None:
                    self.nodes.append(node)
                    untouched += 1
                else:
                    changed = True
                    self._supersede(node, [result] if isinstance(result, Value) else result, first_new)
        # Only a sweep that dropped or added a node can have left a dead one.
        if not untouched == len(pending) == len(self.nodes):
            self.prune()
        return changed

    def reads_sizes_of(self, node: Node) -> bool:
        """Whether a guard or another node's operator mentions a size that this node defines."""
        read = [x.op.symbols for x in self.nodes if x is not node] + [guard.symbols for guard in self.checks.guards]
        return not all(map(dims.symbols(node.op.defines).isdisjoint, read))

    def prune(self) -> None:
        """Drop the nodes that nothing needs."""
        live = []
        for node in reversed(self.nodes):
            if _is_live(node):
                live.append(node)
            else:
                self._release(node)
        self.nodes = live[::-1]

    def copy(self, sizes: Mapping[str, Dim] | None = None) -> Graph:
        """A graph that shares only arrays with this one. `sizes` replaces symbols, except in signature and guards."""
        checks = Checks(self.checks.general)
        checks.guards = dict(self.checks.guards)
        return self.rebuilt(checks, (lambda dim: dims.substitute(dim, sizes)) if sizes else None)

    def rebuilt(self, checks: Checks, respell: Callable[[Dim], Dim] | None) -> Graph:
        """A copy whose types are inferred anew under `checks`, with `respell` applied to each symbolic size."""
        return self._copy_part({}, self.nodes, self.outputs, checks, respell)

    def extract(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> Graph:
        """A copy of the nodes that compute `outputs`. The values in `inputs` become inputs, after the graph's own."""
        given, needed, nodes = set(inputs.values()), set(outputs.values()), list[Node]()
        lost: set[str] = set()
        for node in reversed(self.nodes):
            # A later node may read a size that this one defines, without reading its results.
            if (needed.intersection(node.outputs) - given) or (nodes and node.op.defines):
                nodes.append(node)
                needed.update(node.inputs)
            else:
                lost |= dims.symbols(node.op.defines)
        checks = Checks(self.checks.general)
        checks.guards = {guard: None for guard in self.checks.guards if lost.isdisjoint(guard.symbols)}
        return self._copy_part(inputs, nodes[::-1], outputs, checks, None)

    def _copy_part(
        self,
        inputs: Mapping[str, Value],
        nodes: Iterable[Node],
        outputs: Mapping[str, Value],
        checks: Checks,
        respell: Callable[[Dim], Dim] | None,
    ) -> Graph:
        copy = Graph()
        copy.signature, copy.symbols, copy.metadata = dict(self.signature), dict(self.symbols), dict(self.metadata)
        copy.checks, copy.state, copy.defaults = checks, dict(self.state), dict(self.defaults)
        checks.data_symbols |= self.checks.data_symbols
        copy.updates = dict(self.updates)
        for name, x in inputs.items():
            copy.signature[name] = x.type.with_shape([n if isinstance(n, int) else copy.symbol() for n in x.shape])
        twins: dict[Value, Value] = {}
        for name, value in {**self.inputs, **inputs}.items():
            shape = [respell(dim) if respell else dim for dim in value.shape]
            copy.inputs[name] = twins[value] = Value(copy, value.type.with_shape(shape), name=name)
        for name, value in copy.replay(nodes, twins, outputs, respell).items():
            copy.output(name, value)
        copy.prune()
        return copy

    def replay(
        self,
        nodes: Iterable[Node],
        twins: dict[Value, Value],
        outputs: Mapping[str, Value],
        respell: Callable[[Dim], Dim] | None,
    ) -> dict[str, Value]:
        """Add copies of another graph's nodes, and return those of its `outputs`. `twins` stand for its inputs."""

        def twin(value: Value) -> Value:
            if value not in twins:
                twins[value] = Value(self, value.type, constant=value.constant, name=value.name)
                twins[value].root_bytes, twins[value].is_pinned = value.root_bytes, value.is_pinned
            return twins[value]

        for node in nodes:
            with self.at(*node.origin):
                results = self.add_many(node.op.map_sizes(respell) if respell else node.op, *map(twin, node.inputs))
            for old, new in zip(node.outputs, results, strict=True):
                twins[old], new.name = twins.get(old, new), old.name
        return {name: twin(value) for name, value in outputs.items()}

    def become(self, other: Graph) -> None:
        """Take over another graph's contents."""
        for node in self.nodes:
            # Values and nodes refer to each other, so weights would wait for the cycle collector.
            node.inputs = ()
        self.__dict__ = other.__dict__
        for node in self.nodes:
            for value in (*node.inputs, *node.outputs):
                value.graph = self
        for value in (*self.inputs.values(), *self.outputs.values()):
            value.graph = self

    def adapt_input(self, name: str, kind: Callable[[TensorType], TensorType], back: Callable[[Value], Value]) -> None:
        """Change an input's type by `kind`. `back` computes the old input from the new one."""
        old, later = self.inputs[name], self.nodes
        self.signature[name] = kind(self.signature[name])
        self.inputs[name], self.nodes, old.name = Value(self, kind(old.type), name=name), [], ""
        self.replace(old, back(self.inputs[name]))
        self.nodes += later

    def transpose_input(self, name: str, perm: Perm) -> None:
        """Have callers feed an input transposed by `perm`."""
        self.adapt_input(
            name, lambda old: old.with_shape(permute(old.shape, perm)), lambda x: x.transpose(inverse(perm))
        )

    def fix_input(self, name: str, array: Array) -> None:
        """Turn an input into a constant."""
        del self.signature[name]
        self.defaults.pop(name, None)
        self.replace(self.inputs.pop(name), self.constant(array))

    def replace(self, old: Value, new: Value) -> None:
        """Give `new` to all that use `old`. They must come after it."""
        assert (old.dtype, old.rank) == (new.dtype, new.rank), f"{new} cannot stand for {old}"
        new.name = new.name or old.name
        for user in old.uses:
            if user is None:
                self.outputs = {name: new if value is old else value for name, value in self.outputs.items()}
            else:
                user.inputs = tuple(new if x is old else x for x in user.inputs)
        new.uses.update(old.uses)
        old.uses.clear()

    def _credit(self, origin: tuple[str, ...]) -> None:
        self._origin, self.checks.origin = origin, origin[0] if origin else ""

    def _supersede(self, node: Node, results: Sequence[Value], first_new: int) -> None:
        """Replace a node's results. The nodes from `first_new` on inherit the origins of all that die with it."""
        for old, new in zip(node.outputs, results, strict=True):
            # Lengths may be spelled differently, but only a literal 1 broadcasts.
            same_ones = [length == 1 for length in new.shape] == [length == 1 for length in old.shape]
            self.replace(old, new if same_ones else new.reshape(old.shape))
        absorbed = self._release(node)
        for new_node in self.nodes[first_new:]:
            new_node.origin = tuple(dict.fromkeys(name for old in reversed(absorbed) for name in old.origin))

    def _release(self, node: Node) -> list[Node]:
        """Detach a dead node, and those that only it needed; give them all, consumers first."""
        released = [node]
        for dead in released:
            operands, dead.inputs = dead.inputs, ()
            for x in dict.fromkeys(operands):
                del x.uses[dead]
                if x.producer and not _is_live(x.producer):
                    released.append(x.producer)
        return released


def _is_live(node: Node) -> bool:
    for value in node.outputs:  # Faster than `any`, and every sweep asks about every node.
        if value.uses:
            return True
    return bool(node.op.defines)
