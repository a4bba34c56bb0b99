"""Which nodes need only a batch's live tokens, and which tokens those are in a call."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce

from lissom import ops
from lissom.graph import Node, Value, build
from lissom.graph.value import pointwise
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.dtypes import BOOL, I32, is_float
from lissom.ops.fused import HIDING
from lissom.passes.rules import primitive
from lissom.passes.skip_padding.batch import Batch
from lissom.passes.skip_padding.layers import SHALLOWEST, AttentionLayer, depends_on_inputs, depth
from lissom.passes.skip_padding.places import Place, any_along, operand_places
from lissom.passes.skip_padding.score_bound import score_bound

# This far below the highest score, a weight is exactly 0 in float32.
_UNDERFLOW = 128


class Demand:
    """The nodes that can skip a batch's padding: they treat each token alone, and their users read only live ones.

    Unless `is_trusted`, it takes nothing for granted about a mask or a quantisation range.
    """

    def __init__(self, batch: Batch, is_trusted: bool) -> None:
        self.batch, self.is_trusted = batch, is_trusted
        # The layers that hide keys: each one's bias, and how far below its row's highest that hides a key.
        self.masked: dict[AttentionLayer, tuple[Value, float]] = {}
        known: dict[object, Value] = {}
        for layer in batch.layers:
            if (gap := self._gap(layer)) and (bias := layer.bias(known)):
                self.masked[layer] = bias, gap
        # Those of them whose queries are live tokens alone.
        self.ragged_layers: set[AttentionLayer] = set()
        # How each ragged node reads its operands.
        self.ragged: dict[Node, list[tuple[Place, Shape] | None]] = {}
        # For each other node that reads a part of a ragged tensor, a function that flags that part.
        self._readers: list[Callable[[], Value]] = []
        for node in reversed(batch.graph.nodes if self.masked else ()):
            self._visit(node)

    @property
    def pays(self) -> bool:
        """Whether some layer needs fewer than all queries, or attends to another batch whose keys take work.

        Keys that are only moved or scaled, such as a decoder's cache, would be copied for nothing.
        """
        saves_work = any(not isinstance(node.op, ops.Movement | ops.Pointwise) for node in self.ragged)
        return bool(self.ragged_layers) or (saves_work and any(map(self._has_other_queries, self._padded_layers)))

    def live_tokens(self) -> Value:
        """Flag, for each text and position, the tokens that are read and all that those attend to."""
        shape = self.batch.texts, self.batch.length
        read = [flag() for flag in self._readers]
        read += [any_along(shown, 1) for shown in self._shown(self._padded_layers)]
        read += [] if self.is_trusted else self._undefined_queries()
        live = reduce(operator.or_, read, build.full(self.batch.graph, shape, 0, BOOL))
        if not (tables := self._shown(self.ragged_layers)):
            return live
        live = live | _seen_by(live, tables)
        if all(shown.shape[1] == 1 for shown in tables):
            return live
        # Each query sees other keys. If a text's range does not hold all that its queries see, the text stays whole.
        counts = live.cast(I32)
        ahead, behind = (live.graph.add(ops.Cumulative("sum", 1, reverse=way), counts) > 0 for way in (False, True))
        return live | any_along(_seen_by(ahead & behind, tables) & ~(ahead & behind), 1).unsqueeze(1)

    def _gap(self, layer: AttentionLayer) -> float | None:
        if (deepest := depth(layer.masks)) < SHALLOWEST or not self.batch.attended.isdisjoint(layer.masks):
            return None
        if self.is_trusted or deepest >= -HIDING:
            return SHALLOWEST if self.is_trusted else -HIDING
        # Two scores may differ by twice the bound, and adding them to the mask rounds them.
        gap = 2.5 * score_bound(layer) + _UNDERFLOW
        return gap if gap <= deepest else None

    def _visit(self, node: Node) -> None:
        batch, layer = self.batch, self.batch.layer_of.get(node)
        if len(node.outputs) != 1 or (place := batch.places.get(x := node.output)) is None:
            return
        if layer:
            reads = None
            if x is not layer.result or layer not in self.masked or not batch.is_self_attention(layer):
                return
        # An embedding checks the ids of padding too.
        elif (isinstance(node.op, ops.Gather) and x not in batch.attended) or not (
            reads := operand_places(node, place)
        ):
            return
        others = [user for user in x.uses if not (user and self._reads_live_tokens(user, x))]
        readers = [self._reader(user, x) if user else None for user in others]
        # What flags the tokens must not wait for a ragged tensor, and it waits for nothing that is attended.
        if not all(readers) or (readers and x not in batch.attended):
            return
        self._readers += filter(None, readers)
        ranges = (user for user in x.uses if user and user not in others and _is_quantisation_range(user))
        self.ragged |= {user: [(place, x.shape)] for user in ranges}
        if reads:
            self.ragged[node] = reads
        elif layer:
            self.ragged_layers.add(layer)

    def _reads_live_tokens(self, user: Node, x: Value) -> bool:
        batch, layer = self.batch, self.batch.layer_of.get(user)
        if layer:
            is_factor = user in (layer.scores[0].producer, layer.result.producer)
            return layer in self.masked and is_factor and (x is not layer.queries or layer in self.ragged_layers)
        if user not in self.ragged:
            return self.is_trusted and x in batch.attended and _is_quantisation_range(user)
        reads = zip(user.inputs, self.ragged[user], strict=True)
        return all(read == (batch.places[x], x.shape) for y, read in reads if y is x)

    def _reader(self, user: Node, x: Value) -> Callable[[], Value] | None:
        """A function that flags the tokens of `x` that a node reads, if those may be few, and are known beforehand."""
        batch, place, op = self.batch, self.batch.places[x], user.op
        others = [y for y in user.inputs if y is not x]
        if user in batch.layer_of or len(others) != len(user.inputs) - 1 or not batch.attended.isdisjoint(others):
            return None
        if isinstance(op, ops.Slice | ops.Gather) and user.inputs[0] is x:
            return partial(_picked, user, place) if _picks_few(user, place) else None
        return partial(_let_through, gate, place, x.shape) if (gate := _gate(user, x, place)) else None

    @property
    def _padded_layers(self) -> list[AttentionLayer]:
        """The layers that keep all their queries, but have ragged keys or values."""
        layers = (layer for layer in self.masked if layer not in self.ragged_layers)
        return [layer for layer in layers if any(x.producer in self.ragged for x in (layer.keys, layer.values))]

    def _has_other_queries(self, layer: AttentionLayer) -> bool:
        return not self.batch.is_self_attention(layer)

    def _undefined_queries(self) -> list[Value]:
        """Flags for the tokens whose attention gives NaN, since every key has -inf. No weight of 0 stops a NaN."""
        biases = dict.fromkeys(
            bias
            for layer, (bias, _) in self.masked.items()
            if layer in self.ragged_layers and depth(layer.masks) == math.inf and not layer.clears_nan
        )
        blind = (build.reduce("max", bias, [-1]) <= -math.inf for bias in biases)
        return [self.batch.by_text(flags).narrow(2, 0, 1).squeeze(2) for flags in blind]

    def _shown(self, layers: Iterable[AttentionLayer]) -> list[Value]:
        """For each distinct mask, the keys [texts, queries, keys] that weigh more than 0 in some head."""
        gaps: dict[Value, float] = {}
        for bias, gap in (mask for layer, mask in self.masked.items() if layer in layers):
            gaps[bias] = max(gap, gaps.get(bias, 0))
        # A query whose keys are all masked alike sees them all. With infinite masks, NaN says the same.
        hidden = (bias - build.reduce("max", bias, [-1]) <= -gap for bias, gap in gaps.items())
        return [self.batch.by_text(~flags) for flags in hidden]


def _seen_by(queries: Value, tables: Iterable[Value]) -> Value:
    """The keys that any of the flagged queries sees."""
    flags = queries.unsqueeze(2)
    seen = (
        any_along(shown & (flags if shown.shape[1] != 1 else any_along(flags, 1).unsqueeze(1)), 1) for shown in tables
    )
    return reduce(operator.or_, seen)


def _picks_few(node: Node, place: Place) -> bool:
    axis, length = place.token.axis, node.inputs[0].shape[place.token.axis]
    if isinstance(node.op, ops.Slice):
        return isinstance(count := node.op.shape[axis], int) and not dims.at_least(2 * count - 1, length)
    return all(link.sources[0] != axis for link in node.output.axis_map().values())


def _picked(node: Node, place: Place) -> Value:
    """Flag the tokens that a Slice or a Gather picks, by giving it the tokens' numbers to pick from."""
    (x, *indices), size = node.inputs, dims.product(place.batch_shape)
    numbers = place.spread(build.arange(x.graph, size).reshape(place.batch_shape), x.shape)
    with x.graph.at(*node.origin):
        picked = x.graph.add(node.op, numbers.expand(x.shape), *indices)
    for axis, link in node.output.axis_map().items():
        if (source := link.sources[0]) is not None and numbers.shape[source] == 1:
            picked = picked.narrow(axis, 0, dims.minimum(picked.shape[axis], 1))
    unflagged, flags = (build.full(x.graph, *args, BOOL) for args in (((size,), 0), (picked.shape, 1)))
    return x.graph.add(ops.Scatter(), unflagged, flags, picked).reshape(place.batch_shape)


def _gate(node: Node, x: Value, place: Place) -> Callable[[], Value] | None:
    """A function that flags the elements of `x` that a mask lets into a node's result, if the node has such a mask."""
    if len(node.outputs) != 1 or len(node.inputs) < 2 or any(y.rank != x.rank for y in node.inputs):
        return None
    name, mask, axis = primitive(node.output), node.inputs[node.inputs[0] is x], place.token.axis
    if not depends_on_inputs([mask]):
        return None
    if node.op == ops.MatMul():
        # A weighted sum over the tokens.
        has_texts_outside = place.text is None or place.text.axis < x.rank - 2
        is_sum = has_texts_outside and axis == x.rank - 1 - (x is node.inputs[1])
        return (lambda: ~pointwise("equal", mask.move_axis(-1, -2), 0)) if is_sum else None
    if mask.shape[axis] == 1:
        return None
    if name == "where" and x is not node.inputs[0]:
        return lambda: mask if x is node.inputs[1] else ~mask
    if name == "add" and is_float(x.dtype) and depth([mask]) >= -HIDING:
        # It absorbs any ordinary number.
        return lambda: ~(mask <= HIDING)
    return (lambda: ~pointwise("equal", mask, 0)) if name == "mul" else None


def _let_through(gate: Callable[[], Value], place: Place, shape: Shape) -> Value:
    flags = gate()
    return place.per_token(flags.expand(place.filled(flags.shape, shape)))


def _is_quantisation_range(node: Node) -> bool:
    """Whether a node finds one end of the range, from below 0 to above it, that a whole tensor is quantised to."""

    def end(user: Node | None) -> str | None:
        if not user or not isinstance(user.op, ops.Reduce) or len(user.op.axes) != user.output.rank:
            return None
        clamps = [x.output if x and len(x.outputs) == 1 else None for x in user.output.uses]
        is_clamped = all(x and primitive(x) == user.op.kind and x.operands[1].scalar == 0 for x in clamps)
        return user.op.kind if is_clamped else None

    return end(node) is not None and {"min", "max"} <= {end(user) for user in node.inputs[0].uses}
