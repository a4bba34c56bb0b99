"""Reading a model at sizes other than those that its file fixes.

A first axis of 1 is a batch, which is widened after reading. For any other size the file is read again, and refused
where a constant in it stands for the old size.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

from lissom import ops
from lissom.errors import ModelError, UnsupportedError
from lissom.formats.request import FixedSizeError, Request
from lissom.graph import Graph, Node, Value, build
from lissom.graph.control import ControlFlow
from lissom.graph.structure import Unpinned
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.types import replace_at
from lissom.ops.axis_map import reshaping
from lissom.passes.widen_batch import widen_batch

Read = Callable[[Request], Graph]
Shapes = Mapping[str, Sequence[int | None]]


def read_resized(read: Read, request: Request) -> Graph:
    """The graph for a request whose shapes may contradict the file's."""
    misfits: list[FixedSizeError] = []
    while True:
        own = {misfit.name: misfit.shape for misfit in misfits}
        try:
            graph = read(replace(request, shapes={**request.shapes, **own}))
            return _resized(graph, read, request, own) if own else graph
        except FixedSizeError as misfit:
            if 0 in request.shapes[misfit.name]:
                raise
            misfits.append(misfit)
        except (ModelError, Unpinned) as error:
            if not misfits:
                raise
            misfits[0].obstacle = str(error)
            raise misfits[0] from None


def _resized(graph: Graph, read: Read, request: Request, own: Shapes) -> Graph:
    """The graph at the requested sizes, given the one at the file's `own`."""
    changes = {
        (name, axis): (old, int(new))
        for name, shape in own.items()
        for axis, (old, new) in enumerate(zip(shape, request.shapes[name], strict=True))
        if old is not None and new not in (None, old)
    }
    count = next((new for (_, axis), (old, new) in changes.items() if (axis, old) == (0, 1)), 1)
    # A recurrent state has the batch further in. The first such axis counts.
    axes = {name: axis for (name, axis), sizes in reversed(changes.items()) if sizes == (1, count)}
    if others := {(name, axis): sizes for (name, axis), sizes in changes.items() if axes.get(name) != axis}:
        shapes = {name: replace_at(request.shapes[name], axis, 1) for name, axis in axes.items()}
        for_one = replace(request, shapes={**request.shapes, **shapes}, resize=True)
        graph = read(for_one)
        _check_constants(read, for_one, others)
    if axes:
        _widen(graph, axes, count, cache(lambda: _if_readable(read, replace(request, resize=True))))
    return graph


def _widen(graph: Graph, axes: Mapping[str, int], count: int, read_anew: Callable[[], Graph | None]) -> None:
    """Widen the batch. Where an output has no one obvious axis for it, the file at the new sizes says what it means."""
    single = dict(graph.outputs)
    for name, possible in widen_batch(graph, axes, count).items():
        x, widened = single[name], graph.outputs[name]
        shapes = [replace_at(x.shape, axis, count) for axis in possible if x.shape[axis] == 1]
        if not possible or (possible[0] == 0 and len(shapes) == 1):
            continue
        anew = read_anew()
        meant = anew.outputs[name].shape if anew else None
        if meant is not None and meant in (*shapes, widened.shape):
            graph.output(name, widened.reshape(meant))
        elif not shapes or (anew and possible[0] != 0):
            raise ModelError(f"{x.producer.label if x.producer else name} leaves no axis for a batch")


def _if_readable(read: Read, request: Request) -> Graph | None:
    with contextlib.suppress(ModelError, UnsupportedError):
        return read(request)
    return None


def _check_constants(read: Read, request: Request, changes: Mapping[tuple[str, int], tuple[int, int]]) -> None:
    """Refuse a node that would go on working by the old sizes. Reading with those sizes open shows which do."""
    opened = {name: [axis for other, axis in changes if other == name] for name, _ in changes}
    graph = read(replace(request, opened=opened))
    symbols = {str(graph.signature[name].shape[axis]): sizes for (name, axis), sizes in changes.items()}
    change = _Change(*({symbol: sizes[side] for symbol, sizes in symbols.items()} for side in (0, 1)))
    seen: set[tuple[Dim, Dim]] = set()
    # The values that come from a sum of another length now, each with that sum's old length.
    sums: dict[Value, int] = {}
    for node in graph.nodes:
        lengths = [length for x in node.inputs for length in x.shape]
        seen.update(map(change, lengths))
        count = max((sums.get(x, 0) for x in node.inputs), default=0)
        if (count and _averages(node, count)) or (change.reaches(lengths) and not _follows(node, change, seen)):
            raise ModelError(f"{node.label} may be written for the old sizes")
        old, new = change(_terms(node))
        if old != new and isinstance(old, int):
            sums[node.output] = old
        elif count and isinstance(node.op, ops.Pointwise | ops.Reduce | ops.Reshape | ops.Transpose):
            sums[node.output] = count


@dataclass(frozen=True)
class _Change:
    old: Mapping[str, int]
    new: Mapping[str, int]

    def __call__(self, length: Dim) -> tuple[Dim, Dim]:
        """A length at the file's sizes, and at those that were asked for."""
        return dims.substitute(length, self.old), dims.substitute(length, self.new)

    def reaches(self, lengths: Sequence[Dim]) -> bool:
        return not dims.symbols(lengths).isdisjoint(self.old)


def _terms(node: Node) -> Dim:
    """How many terms a node adds up for each result."""
    match node.op:
        case ops.Reduce("sum", axes):
            return dims.product(node.inputs[0].shape[axis] for axis in axes)
        case ops.MatMul():
            return node.inputs[0].shape[-1]
    return 1


def _averages(node: Node, count: int) -> bool:
    """Whether a node divides by a constant multiple of `count`, as a mean does, or by one less, as a variance does."""
    if not isinstance(node.op, ops.Pointwise) or node.op.primitive not in ("mul", "div"):
        return False
    number = node.inputs[1].scalar or node.inputs[0].scalar or 1
    divisor = abs(number if node.op.primitive == "div" else 1 / number)
    if count < 2 or not 1.5 < divisor < math.inf or not math.isclose(divisor, whole := round(divisor), rel_tol=1e-6):
        return False
    return whole % count == 0 or whole == count - 1


def _follows(node: Node, change: _Change, seen: Container[tuple[Dim, Dim]]) -> bool:
    """Whether a node does at the new sizes what it did at the old."""
    shape = node.inputs[0].shape
    match node.op:
        case ops.Reshape(target):
            return _regroups_alike(shape, target, change, seen)
        case ops.Slice() as op:
            # What reached the end must still reach it.
            for axis, (start, count, step) in op.cuts(node.inputs[0].type).items():
                old, new = change((shape[axis] - 1 - start - (count - 1) * max(step, 0)) // abs(step))
                if old == 0 != new:
                    return False
            return True
        case ops.Gather(first):
            ends = ((change(length), x.constant) for length, x in zip(shape[first:], node.inputs[1:], strict=False))
            return not any(old != new and picks is not None and old - 1 in picks for (old, new), picks in ends)
        case ops.Resize(samplings=samplings):
            return all(change.reaches([x.size]) or not change.reaches([shape[x.axis]]) for x in samplings)
        case ops.Pool() as op:
            # A window of fixed size that covered the whole image.
            sides = (build.spatial_size(x, op.channels_last) for x in (node.inputs[0], node.output))
            axes = zip(*sides, op.window.kernel, strict=True)
            return not any(change.reaches([x]) and change(y)[0] == 1 and isinstance(k, int) for x, y, k in axes)
    # Bodies and declared shapes cannot be checked in this way.
    return not (isinstance(node.op, ControlFlow) or node.op.fallback_for)


def _regroups_alike(shape: Shape, target: Shape, change: _Change, seen: Container[tuple[Dim, Dim]]) -> bool:
    """Whether a reshape's -1, if it has one, stands for the very axes that have changed."""
    if not change.reaches(target):
        return False
    old_shape, new_shape = zip(*map(change, shape), strict=True)
    old_target, new_target = zip(*map(change, target), strict=True)
    for axis, link in reshaping(old_shape, old_target).items():
        source = link.sources[0] or 0
        if dims.product(new_shape[:source]) != dims.product(new_target[:axis]):
            return False
        if not link.regrouped and new_shape[source] != new_target[axis]:
            return False
    # A new length is made of whole axes, or is one that an earlier reshape merged.
    runs = [change(dims.product(shape[start:end])) for start, end in combinations(range(len(shape) + 1), 2)]
    return all(
        old == new or (old, new) in seen or any(a and old % a == 0 and old * b == new * a for a, b in runs)
        for old, new in map(change, target)
    )
