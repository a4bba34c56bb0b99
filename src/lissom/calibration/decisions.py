"""Where a small change to a layer makes a large one in the outputs, and so where an error has to be measured."""

from __future__ import annotations

from collections.abc import Callable, Collection

from lissom import ops
from lissom.graph import Graph, Node, Value
from lissom.ir.dtypes import is_float, is_integer
from lissom.passes.rules import primitive

ROUNDING = ("floor", "ceil", "trunc", "round")
# Noise leaves these near zero, or near a tie, where any change is large.
EXPONENTIAL = ("sigmoid", "exp")
SATURATING = (*EXPONENTIAL, "softplus", "relu")


def decisions(graph: Graph) -> list[Node]:
    """The nodes that select, sort, round or draw at random. Two runs that differ there cannot be compared after it."""
    used_for_floats = _upstream(graph, lambda node: any(is_float(x.dtype) for x in node.outputs))
    return [
        node
        for node in graph.nodes
        if node.op.defines
        or isinstance(node.op, ops.TopK | ops.Random)
        or (isinstance(node.op, ops.Pointwise) and _rounds(node.output))
        or (isinstance(node.op, ops.ArgReduce) and node.output in used_for_floats)
    ]


def decided(graph: Graph) -> set[Value]:
    """The tensors that follow a decision which other weights may change, or a random draw."""
    learned = from_layers(graph)
    unstable = {x for x in decisions(graph) if isinstance(x.op, ops.Random) or not learned.isdisjoint(x.inputs)}
    return _downstream(graph, unstable.__contains__)


def from_layers(graph: Graph, without: Collection[Node] = ()) -> set[Value]:
    """The tensors that depend on a layer or a table, by a way that passes none of these nodes."""
    return _downstream(graph, lambda node: _is_product(node) or _is_lookup(node), without)


def saturated(graph: Graph) -> set[Value]:
    """The results of the sigmoids, softmaxes and their kin that no layer reads, and all that is made from them."""
    stops = set(decisions(graph))
    hidden = _upstream(graph, _is_product, stops)

    def saturates(node: Node) -> bool:
        is_kin = isinstance(node.op, ops.Softmax | ops.ArgReduce) or primitive(node.outputs[0]) in SATURATING
        return is_kin and node.output not in hidden

    return _downstream(graph, saturates, stops)


def is_logits(x: Value) -> bool:
    users = filter(None, x.uses)
    return any(isinstance(user.op, ops.Softmax) or primitive(user.outputs[0]) in EXPONENTIAL for user in users)


def beside_original(changed: Graph, original: Graph, prefix: str) -> Graph:
    """One graph that holds both, in which the changed one takes the original's decisions.

    The original's outputs have `prefix` before their names.
    """
    both = changed.copy()
    own_decisions, later, both.nodes = decisions(both), both.nodes, []
    twins = {x: both.inputs[name] for name, x in original.inputs.items()}

    def twin(x: Value) -> Value:
        return twins.get(x) or Value(both, x.type, constant=x.constant)

    for node in original.nodes:
        with both.at(*node.origin):
            twins.update(zip(node.outputs, both.add_many(node.op, *map(twin, node.inputs)), strict=True))
    both.nodes += later
    for name, x in original.outputs.items():
        both.output(prefix + name, twin(x))
    taken = (list(map(twin, node.outputs)) for node in decisions(original))
    both.rewrite(dict(zip(own_decisions, taken, strict=True)).get)
    return both


def _rounds(x: Value) -> bool:
    is_truncation = primitive(x) == "cast" and is_integer(x.dtype)
    return (is_truncation or primitive(x) in ROUNDING) and is_float(x.operands[0].dtype)


def _is_product(node: Node) -> bool:
    return isinstance(node.op, ops.MatMul | ops.Conv | ops.ConvTranspose | ops.DeformConv | ops.Recurrent)


def _is_lookup(node: Node) -> bool:
    return isinstance(node.op, ops.Gather) and node.inputs[0].constant is not None and is_float(node.output.dtype)


def _downstream(graph: Graph, is_start: Callable[[Node], bool], stops: Collection[Node] = ()) -> set[Value]:
    found: set[Value] = set()
    for node in graph.nodes:
        if node not in stops and (is_start(node) or not found.isdisjoint(node.inputs)):
            found.update(node.outputs)
    return found


def _upstream(graph: Graph, is_end: Callable[[Node], bool], stops: Collection[Node] = ()) -> set[Value]:
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        if node not in stops and (is_end(node) or not found.isdisjoint(node.outputs)):
            found.update(node.inputs)
    return found
