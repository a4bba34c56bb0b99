"""Getting the body of a branch or loop ready to be lowered into the program around it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from lissom import ops
from lissom.compiler.row_fusion import head_of
from lissom.compiler.schedule import Schedule
from lissom.graph import Graph, Node, Value
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr, Shape
from lissom.ir.guards import Checks

# A product with more rows than this uses each weight often enough as it is.
FEW_ROWS = 8


def instance_of(schedule: Schedule, body: Graph, unused: Collection[int], turn: Expr | None = None) -> Graph:
    """A copy of a body, without some outputs, in symbols that the program has nowhere else.

    The program counts a loop's turns in `turn`, so the body need not measure their number.
    """
    names = {name: schedule.symbol(declared) for name, declared in body.symbols.items()}
    if turn is not None:
        names |= {str(size): turn for node in _measures_of_turn(body) for size in node.op.defines}

    def renamed(dim: Dim) -> Dim:
        return dims.substitute(dim, names)

    part = body.extract({}, {name: x for n, (name, x) in enumerate(body.outputs.items()) if n not in unused})
    checks = Checks(body.checks.general)
    checks.guards = {replace(g, left=renamed(g.left), right=renamed(g.right)): None for g in body.checks.guards}
    graph = part.rebuilt(checks, renamed)
    graph.signature = {name: x.with_shape([*map(renamed, x.shape)]) for name, x in body.signature.items()}
    graph.symbols = {str(names[name]): declared for name, declared in body.symbols.items()}
    graph.checks.data_symbols = set(graph.symbols)
    if turn is not None:
        for node in _measures_of_turn(graph):
            graph.nodes.remove(node)
            del node.inputs[0].uses[node]
        graph.rewrite(_row_as_view, {ops.Gather})
    return graph


def _measures_of_turn(body: Graph) -> list[Node]:
    return [node for node in next(iter(body.inputs.values())).uses if node and isinstance(node.op, ops.Measure)]


def _row_as_view(node: Node) -> Value | None:
    """Replace a gather at an index that follows from the turn by a slice, which copies nothing."""
    assert isinstance(node.op, ops.Gather)
    x, index, *others = node.inputs
    if others or not isinstance(index.op, ops.Sizes) or len(index.op.elements) != 1:
        return None
    axis, (row,) = node.op.axis, index.op.elements
    # Products pack a constant's rows as they are compiled, so they must know which.
    if x.constant is not None or x.dtype.hasobject or not dims.at_least(row, 0):
        return None
    x.graph.checks.at_least(x.shape[axis], row + 1, "an axis of length {} is too short for {} turns")
    return x.narrow(axis, row, 1).reshape(node.output.shape)


def bind(schedule: Schedule, declared: Shape, given: Shape) -> dict[Expr, Dim]:
    """The outer size for each symbol of a body's input. Its likely value is the same."""
    bound = {inner: outer for inner, outer in zip(declared, given, strict=True) if isinstance(inner, Expr)}
    schedule.ctx.nominal_sizes |= {str(inner): schedule.ctx.nominal(outer) for inner, outer in bound.items()}
    return bound


def varying_values(body: Graph, count: int, sizes: Collection[Expr]) -> set[Value]:
    """What may be new on each turn of a loop with `count` states, if these are the only symbols that change."""
    inputs, symbols = [*body.inputs.items()][: 2 + count], set(dims.symbols(sizes))
    # Input n + 1 is fed by output n.
    values = {
        x for name, x in inputs if body.outputs.get(str(int(name) - 1)) is not x or dims.symbols(x.shape) & symbols
    }
    for node in body.nodes:
        read = node.op.symbols | dims.symbols(dim for x in node.inputs for dim in x.shape)
        if not (head_of(node) or node.op).foldable or values.intersection(node.inputs) or read & symbols:
            values.update(node.outputs)
            symbols |= dims.symbols(node.op.defines)
    return values


def multiply_ahead(body: Graph, turn: Expr, turns: Expr, varying: set[Value], nominal: Callable[[Dim], int]) -> None:
    """Where each of `turns` turns multiplies its own few rows of one tensor, multiply them all before the loop."""

    def all_at_once(node: Node) -> Value | None:
        rows, weights = node.inputs
        while isinstance(rows.op, ops.Reshape) and rows.operands[0].shape[-1:] == rows.shape[-1:]:
            rows = rows.operands[0]
        if weights.constant is None or weights.type.size != dims.product(weights.shape[-2:]):
            return None
        if not isinstance(cut := rows.op, ops.Slice) or (whole := rows.operands[0]) in varying:
            return None
        axes = [axis for axis in range(rows.rank) if (cut.starts[axis], cut.shape[axis]) != (0, whole.shape[axis])]
        if len(axes) != 1 or (axis := axes[0]) == rows.rank - 1 or cut.shape[axis] != 1:
            return None
        first, length = dims.substitute(cut.starts[axis], {str(turn): 0}), whole.shape[axis]
        step = next((step for step in (1, -1) if cut.starts[axis] == first + step * turn), None)
        is_steady = dims.symbols([first]) <= dims.symbols(whole.shape)
        if step is None or not is_steady or set(cut.steps) != {1} or nominal(dims.product(rows.shape[:-1])) > FEW_ROWS:
            return None
        # The slice's own guards end the loop if it has more turns than the axis has rows.
        count = dims.maximum(dims.minimum(turns, length - first if step > 0 else first + 1), 0)
        products = whole.narrow(axis, first, count, step) @ weights.reshape(weights.shape[-2:])
        return products.narrow(axis, turn, 1).reshape(node.output.shape)

    body.rewrite(all_at_once, {ops.MatMul})
