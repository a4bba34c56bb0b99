"""Changing the image format of operators, and getting rid of the transposes that this leaves.

Operators that work in any order of axes form regions. A region takes whichever order moves the fewest bytes through
the transposes on its boundary; those on constants fold away, and those that meet cancel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from lissom import ops
from lissom.graph import Graph, Node, Value
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.layout import CpuLayout as CpuLayout
from lissom.ir.types import Perm, inverse, is_identity, permute, to_channels_first, to_channels_last
from lissom.passes.common_subexpressions import merge_duplicates
from lissom.passes.nominal import nominal_sizes
from lissom.passes.tidy import tidy

Region = dict[Node, None]

# From this many pixels on, a kernel that runs along a row wastes little at its ends.
LONG_ROW = 16


def channels_last(graph: Graph) -> None:
    change_format(graph, last=True, keep_interface=True)


def suit_kernels(graph: Graph) -> None:
    """Put the channels last, but let resizes and pools whose kernels take either format follow their neighbours."""
    _change_format(graph, last=True)
    sizes = nominal_sizes(graph)
    if any(_takes_either_format(node, sizes) for node in graph.nodes):
        _reorder_regions(graph, lambda node: _is_flexible(node) or _takes_either_format(node, sizes))
    _reshape_for_trivial_transposes(graph)


def change_format(graph: Graph, last: bool, keep_interface: bool) -> None:
    """Put the channels last, or first, in every operator that has an image format."""
    _change_format(graph, last, keep_interface)
    _reshape_for_trivial_transposes(graph)


def _change_format(graph: Graph, last: bool, keep_interface: bool = True) -> None:
    flip = to_channels_last if last else to_channels_first
    to_flip = [node for node in graph.nodes if _format(node) is (not last)]
    if not keep_interface:
        transpose_interface(graph, *image_interface(graph, last))
    _permute_nodes(graph, {node: flip(node.inputs[0].rank) for node in to_flip})
    _reorder_regions(graph, _is_flexible)


def image_interface(graph: Graph, last: bool) -> tuple[dict[str, Perm], dict[str, Perm]]:
    """The inputs, and the outputs, that are images in the other format, with the permutations that convert them."""
    flip = to_channels_last if last else to_channels_first
    images = _images(node for node in graph.nodes if _format(node) is (not last))
    inputs, outputs = (
        {name: flip(x.rank) for name, x in side.items() if x in images and name not in {*graph.state, *graph.defaults}}
        for side in (graph.inputs, graph.outputs)
    )
    return inputs, outputs


def transpose_interface(graph: Graph, inputs: Mapping[str, Perm], outputs: Mapping[str, Perm]) -> None:
    for name, perm in outputs.items():
        graph.output(name, graph.outputs[name].transpose(perm))
    for name, perm in inputs.items():
        graph.transpose_input(name, perm)


def _format(node: Node) -> bool | None:
    return node.op.is_channels_last(node.inputs[0].rank) if node.inputs else None


def _is_flexible(node: Node) -> bool:
    return (
        bool(node.inputs) and node.op.permuted(tuple(range(node.inputs[0].rank))) is not None and _format(node) is None
    )


def _takes_either_format(node: Node, sizes: Mapping[str, int]) -> bool:
    """Whether this is a resize or a pool whose rows would fill vectors about as well as its channels do."""
    if not isinstance(node.op, ops.Resize | ops.Pool) or (is_last := _format(node)) is None:
        return False
    lengths = map(dims.maximum, node.inputs[0].shape, node.output.shape)
    shape = [dims.static(dims.substitute(length, sizes)) for length in lengths]
    width, channels = shape[-2:] if is_last else (shape[-1], shape[1])
    return width >= min(channels, LONG_ROW)


def _images(image_nodes: Iterable[Node]) -> set[Value]:
    """The images that these nodes take and give, and the values that share their order of axes."""
    pending = [x for node in image_nodes for x in (node.inputs[0], *node.outputs) if x.rank >= 4]
    images = set(pending)
    for value in pending:
        for node in (value.producer, *value.uses):
            if node and _is_flexible(node):
                fresh = {x for x in (*node.inputs, *node.outputs) if x.constant is None} - images
                images |= fresh
                pending += fresh
    return images


def _permute_nodes(graph: Graph, perms: Mapping[Node, Perm]) -> None:
    def permuted(node: Node) -> list[Value] | None:
        if node not in perms or (op := node.op.permuted(perm := perms[node])) is None:
            return None
        results = graph.add_many(op, *(x.transpose(perm) if x.rank == len(perm) else x for x in node.inputs))
        return [x.transpose(inverse(perm)) for x in results]

    graph.rewrite(permuted)
    tidy(graph)
    merge_duplicates(graph)


def _reorder_regions(graph: Graph, is_flexible: Callable[[Node], bool]) -> None:
    """Permute regions for as long as that pays.

    The choices rest on estimates, so progress is measured: the bytes moved must keep reaching new lows. Between two
    lows there is only time for a transpose to cross each region once.
    """
    sizes, regions = nominal_sizes(graph), len(list(_regions(graph, is_flexible)))
    lowest, level_rounds = math.inf, 0
    while level_rounds <= regions and (choices := _better_orders(graph, sizes, is_flexible)):
        _permute_nodes(graph, choices)
        moved = sum(_cost(node.inputs[0], _perm(node), sizes) for node in graph.nodes if _is_transpose(node))
        lowest, level_rounds = (moved, 0) if moved < lowest else (lowest, level_rounds + 1)


def _better_orders(graph: Graph, sizes: Mapping[str, int], is_flexible: Callable[[Node], bool]) -> dict[Node, Perm]:
    """The permutations that pay, for regions that share no transpose."""
    choices: dict[Node, Perm] = {}
    touched: set[Node] = set()
    for region in _regions(graph, is_flexible):
        entering = dict.fromkeys(x for node in region for x in node.inputs if x.producer not in region)
        before = [x.producer for x in entering if x.producer and _is_transpose(x.producer)]
        leaving = [x for node in region for x in node.outputs]
        after = [user for x in leaving for user in x.uses if user and _is_transpose(user)]
        if not touched.isdisjoint([*before, *after]):
            continue
        candidates = dict.fromkeys([inverse(_perm(node)) for node in before] + [_perm(node) for node in after])
        possible = (perm for perm in candidates if all(node.op.permuted(perm) is not None for node in region))
        costs = {perm: _cost_change(region, entering, leaving, perm, sizes) for perm in possible}
        if not costs:
            continue
        best = min(costs, key=costs.__getitem__)
        # At equal cost a transpose moves on towards the outputs, where it may meet another; it never moves back.
        undone = [x.op == ops.Transpose(inverse(best)) for x in entering if x.constant is None]
        if costs[best] < 0 or (costs[best] == 0 and undone and all(undone)):
            choices |= dict.fromkeys(region, best)
            touched.update(before, after)
    return choices


def _regions(graph: Graph, is_flexible: Callable[[Node], bool]) -> Iterable[Region]:
    unseen = dict.fromkeys(node for node in graph.nodes if is_flexible(node))
    while unseen:
        members = [unseen.popitem()[0]]
        for node in members:
            for other in (*(x.producer for x in node.inputs), *(user for x in node.outputs for user in x.uses)):
                if other in unseen:
                    del unseen[other]
                    members.append(other)
        yield dict.fromkeys(members)


def _cost_change(
    region: Region, entering: Iterable[Value], leaving: Iterable[Value], perm: Perm, sizes: Mapping[str, int]
) -> int:
    """How many more bytes transposes would move if the region's tensors were permuted."""
    change, cost = 0, partial(_cost, sizes=sizes)
    for x in entering:
        if not isinstance(x.op, ops.Transpose):
            change += cost(x, perm)
        elif x.operands[0].producer in region:
            # As in a + a.T, both ends turn together, so this transpose stays in any order.
            change += cost(x, x.op.perm) * (not x.uses.keys() <= region.keys())
        else:
            change += cost(x, permute(x.op.perm, perm)) - cost(x, x.op.perm) * (x.uses.keys() <= region.keys())
    for x in leaving:
        wanted = set()
        for user in x.uses.keys() - region.keys():
            if not user or not _is_transpose(user):
                wanted.add(tuple(range(x.rank)))
            elif not user.output.uses.keys() <= region.keys():
                wanted.add(_perm(user))
        change += sum(cost(x, permute(inverse(perm), order)) - cost(x, order) for order in wanted)
    return change


def _cost(x: Value, order: Perm, sizes: Mapping[str, int]) -> int:
    """The bytes that transposing moves. Moving only axes of length 1 counts too: it stands in other rewrites' way."""
    is_free = is_identity(order) or x.constant is not None
    return 0 if is_free else max(dims.static(dims.substitute(x.type.nbytes, sizes)), 1)


def _is_transpose(node: Node) -> bool:
    return isinstance(node.op, ops.Transpose)


def _perm(node: Node) -> Perm:
    assert isinstance(node.op, ops.Transpose)
    return node.op.perm


def _is_trivial(shape: Shape, perm: Perm) -> bool:
    """Whether a transpose moves only axes of length 1."""
    long_axes = [axis for axis in perm if shape[axis] != 1]
    return long_axes == sorted(long_axes)


def _reshape_for_trivial_transposes(graph: Graph) -> None:
    graph.rewrite(_reshape_for_trivial_transpose, {ops.Transpose})
    tidy(graph)


def _reshape_for_trivial_transpose(node: Node) -> Value | None:
    if isinstance(node.op, ops.Transpose) and _is_trivial(node.inputs[0].shape, node.op.perm):
        return node.inputs[0].reshape(node.output.shape)
    return None
