"""When a tensor's next value can be computed in the memory of its current one."""

from __future__ import annotations

from collections.abc import Iterator

from lissom import ops
from lissom.compiler.row_fusion import head_of
from lissom.graph import Node, Value
from lissom.ir.dims import Dim


def extends_in_place(buffer: Value, result: Value) -> bool:
    """Whether a result is the start of a buffer, with parts appended and cells replaced.

    Nothing else may read what gets replaced, so a call that is made again gives the same.
    """
    x, replaces = result, False
    while x is not buffer:
        is_start = isinstance(x.op, ops.Slice) and set(x.op.starts) == {0} and set(x.op.steps) == {1}
        if not (isinstance(x.op, ops.Concat) or x.op == ops.Scatter() or (is_start and x.operands[0] is buffer)):
            return False
        replaces |= isinstance(x.op, ops.Scatter)
        x, *others = x.operands
        if (replaces or x is buffer) and (len(x.uses) > 1 or x in others):
            return False
    return True


def updates_in_place(state: Value, following: Value) -> bool:
    """Whether a loop's next state only changes a part of the current one, which nothing reads afterwards."""
    if (writer := following.producer) is None or state.shape != following.shape:
        return False
    if isinstance(writer.op, ops.Scatter):
        nodes = state.graph.nodes
        earlier = set(nodes[: nodes.index(writer)])
        # A convolution may be put off, to run row by row with the next.
        readers = (node for node in _readers(state) if node is not writer or _is_read_twice(state, writer))
        return writer.inputs[0] is state and all(x in earlier and not isinstance(head_of(x), ops.Conv) for x in readers)
    if not isinstance(writer.op, ops.Concat):
        return False
    kept: list[Node | None] = []
    start: Dim = 0
    for part in writer.inputs:
        if isinstance(cut := part.op, ops.Slice) and part.operands[0] is state:
            starts = tuple(start if axis == writer.op.axis else 0 for axis in range(state.rank))
            if (cut.starts, set(cut.steps), [*part.uses]) != (starts, {1}, [writer]):
                return False
            kept.append(part.producer)
        start = start + part.shape[writer.op.axis]
    return set(kept) == state.uses.keys() and bool(kept)


def _is_read_twice(state: Value, writer: Node) -> bool:
    def is_view(x: Value) -> bool:
        return x is state or (isinstance(x.op, ops.Movement) and any(map(is_view, x.operands)))

    return any(map(is_view, writer.inputs[1:]))


def _readers(x: Value) -> Iterator[Node | None]:
    """The nodes that may read a value's memory, also through views. None stands for the end of the turn."""
    for user in x.uses:
        yield user
        if user and isinstance(user.op, ops.Movement):
            yield from _readers(user.output)
