"""Rewrite rules, indexed by the operator that they start from."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import TypeVar

from lissom import ops
from lissom.graph import Graph, Node, Value
from lissom.graph.graph import Rule as NodeRule
from lissom.ops.integer import Lookup

# Called as rule(result, *operands); gives a value to stand for the result, or None.
Rule = Callable[..., Value | None]
R = TypeVar("R", bound=Rule)
# An operator's class, or a primitive's name.
Root = type[ops.Op] | str

SWEEPS_PER_NODE = 4


class UnsettledWarning(RuntimeWarning):
    """Two rules undo each other. The tests make this an error."""


class Rules:
    def __init__(self) -> None:
        self._by_root: dict[Root, list[Rule]] = defaultdict(list)
        # The classes of operators that some rule starts from.
        self.operators: set[type[ops.Op]] = set()

    def on(self, *roots: Root) -> Callable[[R], R]:
        def register(rule: R) -> R:
            for root in roots:
                self._by_root[root].append(rule)
                self.operators.add(ops.Pointwise if isinstance(root, str) else root)
                self.operators.update([Lookup] if root is ops.Pointwise else [])
            return rule

        return register

    def apply(self, graph: Graph, after_sweep: Callable[[Graph], None] | None = None) -> None:
        """Rewrite until no rule fits."""
        settle(graph, self.replacement, after_sweep, self.operators)

    def replacement(self, node: Node) -> Value | Sequence[Value] | None:
        op = node.op
        roots: tuple[Root, ...] = (op.primitive, ops.Pointwise) if isinstance(op, ops.Pointwise) else (type(op),)
        for root in roots:
            for rule in self._by_root.get(root, ()):
                if (value := rule(node.outputs[0], *node.inputs)) is not None:
                    return value
        return None


def settle(
    graph: Graph,
    rule: NodeRule,
    after_sweep: Callable[[Graph], None] | None = None,
    only: Container[type[ops.Op]] | None = None,
) -> None:
    """Sweep a rule over the graph until it changes nothing.

    Each rule removes a node, or moves one past its neighbour in a fixed direction, so the sweeps are bounded by the
    graph's length. Enforcing that bound is safe, since every sweep keeps the meaning.
    """
    for _ in range(SWEEPS_PER_NODE * (len(graph.nodes) + 1)):
        if not graph.rewrite(rule, only):
            return
        if after_sweep:
            after_sweep(graph)
    warnings.warn("a pass did not settle, so the model may run slower than it could", UnsettledWarning, stacklevel=2)


def primitive(value: Value) -> str | None:
    return value.op.primitive if isinstance(value.op, ops.Pointwise) else None


def is_private(value: Value) -> bool:
    """Whether just one node needs the value, and so may do away with it."""
    return len(value.uses) == 1 and None not in value.uses


def is_stretched(operand: Value, result: Value) -> bool:
    """Whether a pointwise result repeats an operand's elements. Lengths other than 1 are equal, by a guard."""
    return any(old == 1 and new != 1 for old, new in zip(operand.shape, result.shape, strict=True))


def split_constant(value: Value, name: str) -> tuple[Value, Value] | None:
    """The variable and the constant operand of a commutative primitive."""
    if primitive(value) == name:
        for x, constant in (value.operands, value.operands[::-1]):
            if constant.constant is not None:
                return x, constant
    return None
