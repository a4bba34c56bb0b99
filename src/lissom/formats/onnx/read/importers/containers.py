"""Sequences and optionals. Where their contents are known while reading, they leave no trace in the graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from types import NotImplementedType

import onnx

from lissom.errors import UnsupportedError
from lissom.formats.onnx import declarations
from lissom.formats.onnx.attributes import Subgraph
from lissom.formats.onnx.read.registry import AnyValue, Context, importer
from lissom.graph import Graph, Value, build, structure
from lissom.ir.dtypes import BOOL, F32, I64, DType
from lissom.ir.guards import OpError
from lissom.ir.types import OptionalType, Outline, SequenceType, TensorType, common_content, content_of, replace_at
from lissom.ops import containers

# A split into more parts than this happens as the model runs, not as one node for each.
MOST_UNROLLED_PARTS = 1024


@importer("SequenceEmpty")
def sequence_empty(*, node: Context, dtype: DType = F32) -> Value:
    return _sequence(node.graph, dtype, [])


@importer("SequenceConstruct")
def sequence_construct(first: Value, *others: Value) -> Value:
    return _sequence(first.graph, first.dtype, [first, *others])


@importer("SequenceLength")
def sequence_length(sequence: AnyValue) -> Value:
    _outline(sequence)
    if isinstance(sequence.op, containers.MakeSequence):
        return sequence.graph.constant(len(sequence.operands), I64)
    return sequence.graph.add(containers.SequenceLength(TensorType(I64, ())), sequence)


@importer("SequenceAt")
def sequence_at(sequence: AnyValue, position: Value) -> Value:
    outline, position = _outline(sequence), _position(position)
    if isinstance(sequence.op, containers.MakeSequence) and position.scalar is not None:
        return sequence.operands[containers.place(int(position.scalar), len(sequence.operands))]
    return sequence.graph.add(containers.SequenceAt(_element_type(sequence.graph, outline)), sequence, position)


@importer("SequenceInsert")
def sequence_insert(sequence: AnyValue, element: Value, position: Value | None) -> Value:
    outline, where = _outline(sequence), [_position(position)] if position else []
    grown = SequenceType(content=common_content(outline, content_of(element.type)))
    if isinstance(sequence.op, containers.MakeSequence) and all(x.scalar is not None for x in where):
        elements = list(sequence.operands)
        at = structure.ints_of(where[0])[0] if where else len(elements)
        elements.insert(containers.place(at, len(elements), is_gap=True), element)
        return sequence.graph.add(containers.MakeSequence(grown), *elements)
    return sequence.graph.add(containers.SequenceInsert(grown), sequence, element, *where)


@importer("SequenceErase")
def sequence_erase(sequence: AnyValue, position: Value | None) -> Value:
    outline, position = _outline(sequence), _position(position or sequence.graph.constant(-1))
    if isinstance(sequence.op, containers.MakeSequence) and position.scalar is not None:
        at = containers.place(int(position.scalar), len(sequence.operands))
        return _sequence(sequence.graph, outline.dtype, replace_at(sequence.operands, at))
    return sequence.graph.add(containers.SequenceErase(sequence.type), sequence, position)


@importer("SplitToSequence")
def split_to_sequence(x: Value, split: Value | None, *, axis: int = 0, keepdims: bool = True) -> Value:
    axis, keep_axis = x.axis(axis), keepdims or split is not None
    lengths, total = split or x.graph.constant(1), x.shape[axis]
    if lengths.rank == 1 and structure.is_known(lengths):
        return _sequence(x.graph, x.dtype, build.split(x, axis, structure.dims_of(lengths)))
    each = int(lengths.scalar or 0)
    if each > 0 and isinstance(total, int) and total <= each * MOST_UNROLLED_PARTS:
        parts = [x.narrow(axis, start, min(each, total - start)) for start in range(0, total, each)]
        return _sequence(x.graph, x.dtype, [part if keep_axis else part.squeeze(axis) for part in parts])
    known = [dim if isinstance(dim, int) else None for dim in x.shape]
    outline = Outline(x.dtype, replace_at(known, axis, *[None] * keep_axis))
    return x.graph.add(containers.SplitToSequence(SequenceType(content=outline), axis, keep_axis), x, lengths.cast(I64))


@importer("ConcatFromSequence")
def concat_from_sequence(sequence: AnyValue, *, node: Context, axis: int, new_axis: bool = False) -> Value:
    outline = _outline(sequence)
    if isinstance(sequence.op, containers.MakeSequence) and sequence.operands:
        return build.concat([x.unsqueeze(axis) if new_axis else x for x in sequence.operands], axis)
    shape = list(_element_type(node.graph, outline).shape)
    rank = len(shape) + new_axis
    node.require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    axis %= rank
    shape[axis : axis + (not new_axis)] = [node.graph.symbol()]
    return node.graph.add(containers.ConcatSequence(TensorType(outline.dtype, tuple(shape)), axis, new_axis), sequence)


@importer("SequenceMap")
def sequence_map(
    sequence: AnyValue, *others: AnyValue, node: Context, body: Subgraph
) -> list[Value] | NotImplementedType:
    """The body inlined for each known element, which may differ in rank. PyTorch's `hstack` exports so."""
    sequences = [sequence, *(x for x in others if isinstance(x.type, SequenceType))]
    if not all(isinstance(x.op, containers.MakeSequence) and x.operands for x in sequences):
        return NotImplemented  # type: ignore[no-any-return]
    node.require(len({len(x.operands) for x in sequences}) == 1, "the sequences differ in length")
    results = []
    for index in range(len(sequence.operands)):
        scope = node.scope.within(None)
        scope.path += f"{index}/"
        results.append(scope.inline(body, [x.operands[index] if x in sequences else x for x in (sequence, *others)]))
    return [_sequence(node.graph, elements[0].dtype, elements) for elements in zip(*results, strict=True)]


@importer("Optional")
def optional(element: AnyValue | None, *, node: Context, type: onnx.TypeProto | None = None) -> Value:
    if element:
        known = OptionalType(content=content_of(element.type))
        return node.graph.add(containers.MakeOptional(known, (element.type,)), element)
    if type is None:
        raise OpError("an empty optional needs the attribute 'type'")
    return node.graph.add(containers.MakeOptional(OptionalType(content=declarations.content_type(type)), ()))


@importer("OptionalHasElement")
def optional_has_element(optional: AnyValue | None, *, node: Context) -> Value:
    if optional is None or not isinstance(optional.type, OptionalType):
        return node.graph.constant(optional is not None)
    if isinstance(optional.op, containers.MakeOptional):
        return node.graph.constant(bool(optional.operands))
    return node.graph.add(containers.HasElement(TensorType(BOOL, ())), optional)


@importer("OptionalGetElement")
def optional_get_element(optional: AnyValue) -> Value:
    if not isinstance(optional.type, OptionalType):
        return optional
    if isinstance(optional.op, containers.MakeOptional) and optional.operands:
        return optional.operands[0]
    return optional.graph.add(containers.GetElement(_element_type(optional.graph, optional.type.content)), optional)


def _sequence(graph: Graph, dtype: DType, elements: Sequence[Value]) -> Value:
    vacant: Outline | TensorType = Outline(dtype, None, is_vacant=True)
    content = reduce(common_content, (content_of(x.type) for x in elements), vacant)
    return graph.add(containers.MakeSequence(SequenceType(content=content)), *elements)


def _outline(sequence: Value) -> Outline:
    if not (isinstance(sequence.type, SequenceType) and isinstance(sequence.type.content, Outline)):
        raise OpError(f"expected a sequence of tensors, not {sequence.type}")
    return sequence.type.content


def _position(position: Value) -> Value:
    return position.cast(I64).reshape(())


def _element_type(graph: Graph, content: Outline | TensorType) -> TensorType:
    if not isinstance(content, Outline):
        return content
    if content.shape is None:
        raise UnsupportedError(f"{graph.checks.origin}: the rank of an element is only known as the model runs")
    return TensorType(content.dtype, tuple(graph.symbol() if dim is None else dim for dim in content.shape))
