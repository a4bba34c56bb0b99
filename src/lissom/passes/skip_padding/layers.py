"""Finding attention before it is fused, and the arithmetic by which it hides keys."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from types import UnionType

import numpy as np

from lissom import ops
from lissom.graph import Graph, Node, Value, folding
from lissom.ir.dtypes import BOOL, F32, is_float, widened
from lissom.passes.rules import is_private, is_stretched, primitive

# More pointwise operators than this never lie between a product and its softmax.
_LONGEST_TRAIL = 16
# No mask pushes a score down by less than this.
SHALLOWEST = 1e3


@dataclass(frozen=True, eq=False)
class AttentionLayer:
    """softmax(queries @ keys) @ values, with any pointwise work before the softmax, and any that keeps 0 after it."""

    # From the first product to the softmax's operand, and from its result to the second product's operand.
    scores: tuple[Value, ...]
    weights: tuple[Value, ...]
    result: Value

    @property
    def queries(self) -> Value:
        return self.scores[0].operands[0]

    @property
    def keys(self) -> Value:
        return self.scores[0].operands[1]

    @property
    def values(self) -> Value:
        return self.result.operands[1]

    @property
    def nodes(self) -> set[Node]:
        readers = (node for x in (*self.scores, *self.weights) for node in x.uses)
        return set(filter(None, [self.scores[0].producer, *readers]))

    @property
    def masks(self) -> list[Value]:
        """What the scores are combined with."""
        return [x for before, after in pairwise(self.scores) for x in after.operands if before not in (x, *x.operands)]

    @property
    def clears_nan(self) -> bool:
        return any(primitive(x) == "where" and primitive(x.operands[0]) == "is_nan" for x in self.weights)

    def bias(self, known: dict[object, Value]) -> Value | None:
        """What the softmax would get if all scores were 0. None unless the scores only shift that, or are scaled.

        Layers share what they add to the graph through `known`.
        """
        bias = None
        for before, after in pairwise(self.scores):
            name, others = primitive(after), [x for x in after.operands if x is not before]
            is_first, is_scalar = after.operands[0] is before, all(x.scalar is not None for x in others)
            is_linear = is_private(before) and (name in ("add", "where") or (name == "sub" and is_first))
            if bias is None and (is_scalar or not is_linear):
                continue
            keeps_order = name in ("mul", "max", "min") or (name in ("div", "cast") and is_first)
            if name and not (is_linear or (keeps_order and is_scalar)):
                return None
            assert after.op
            if (key := (bias, after.op, *(None if x is before else x for x in after.operands))) not in known:
                x = bias or before.graph.constant(np.zeros((1,) * before.rank, before.dtype))
                if isinstance(after.op, ops.Reshape):
                    matrix = x.shape[-2:]
                    known[key] = x.expand((*before.shape[:-2], *matrix)).reshape((*after.shape[:-2], *matrix))
                else:
                    known[key] = x.graph.add(after.op, *(x if y is before else y for y in after.operands))
            bias = known[key]
        return bias


def attention_layers(graph: Graph) -> Iterator[AttentionLayer]:
    for node in graph.nodes:
        if node.op != ops.MatMul() or node.output.dtype != F32 or node.inputs[1].constant is not None:
            continue
        weights = _trail(node.inputs[0], ops.Softmax)
        if not weights or weights[0].op != ops.Softmax(weights[0].rank - 1) or not _keeps_zeros(weights):
            continue
        scores = _trail(weights[0].operands[0], ops.MatMul)
        if scores and _is_closed(scores) and _is_closed(weights) and node.inputs[1] is not weights[-1]:
            yield AttentionLayer(scores, weights, node.output)


def ancestors(values: Iterable[Value], through: type[ops.Op] | UnionType = ops.Op) -> set[Value]:
    """These values, and all that they are computed from by such operators."""
    found, pending = set(), list(values)
    while pending:
        if (x := pending.pop()) not in found:
            found.add(x)
            pending += x.operands if isinstance(x.op, through) else ()
    return found


def depends_on_inputs(values: Iterable[Value]) -> bool:
    return any(x.producer is None and x.constant is None for x in ancestors(values))


def depth(masks: Iterable[Value]) -> float:
    """How far down masks are likely to push a score: by the largest number in their arithmetic, or as a caller says."""
    arithmetic = ancestors(masks, ops.Pointwise | ops.Movement | ops.Gather | ops.Pad)
    sources = [x.constant for x in arithmetic if x.producer is None and is_float(x.dtype)]
    largest = max((float(np.abs(widened(x)).max(initial=0)) for x in sources if x is not None), default=0.0)
    return math.inf if largest < SHALLOWEST and any(x is None for x in sources) else largest


def _trail(x: Value, kind: type[ops.Op]) -> tuple[Value, ...]:
    """The values from the nearest result of a `kind` of operator to `x`, all of which have the same matrices."""
    trails: dict[Value, tuple[Value, ...]] = {x: (x,)}
    for _ in range(_LONGEST_TRAIL):
        for end, trail in trails.items():
            if type(end.op) is kind:
                return trail
        trails = {source: (source, *trail) for end, trail in trails.items() for source in _same_matrices(end)}
    return ()


def _same_matrices(x: Value) -> list[Value]:
    if isinstance(x.op, ops.Reshape):
        return [y for y in x.operands if y.rank >= 2 and y.shape[-2:] == x.shape[-2:]]
    operands = x.operands if isinstance(x.op, ops.Pointwise) else ()
    return [y for y in operands if y.dtype != BOOL and not is_stretched(y, x) and operands.count(y) == 1]


def _is_closed(trail: tuple[Value, ...]) -> bool:
    """Whether nothing reads a value on a trail but the next, and tests for the next, such as for NaN."""

    def is_test_for(user: Node | None, after: Value) -> bool:
        result = user.output if user and isinstance(user.op, ops.Pointwise) else None
        return result is not None and result.dtype == BOOL and [*result.uses] == [after.producer]

    pairs = ((user, after) for before, after in pairwise(trail) for user in before.uses)
    return is_private(trail[-1]) and all(user is after.producer or is_test_for(user, after) for user, after in pairs)


def _keeps_zeros(weights: tuple[Value, ...]) -> bool:
    zeros = np.zeros(2, weights[0].dtype)
    for before, after in pairwise(weights):
        if isinstance(after.op, ops.Pointwise):
            # A condition may go either way.
            known = {x: np.array([False, True]) for x in after.operands if x.dtype == BOOL} | {before: zeros}
            known |= {x: x.constant.ravel() for x in after.operands if x.constant is not None and x.constant.size == 1}
            if any(x not in known for x in after.operands):
                return False
            (zeros,) = folding.evaluate(after.op, [known[x] for x in after.operands])
    return not zeros.any()
