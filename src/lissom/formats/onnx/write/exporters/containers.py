"""Sequences and optionals."""

from __future__ import annotations

from lissom.formats.onnx import declarations
from lissom.formats.onnx.opsets import element_code
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.graph import Value
from lissom.ir.types import ContainerType
from lissom.ops import containers

_OPERATORS: dict[type[containers.ContainerOp], str] = {
    containers.SequenceLength: "SequenceLength",
    containers.SequenceAt: "SequenceAt",
    containers.SequenceInsert: "SequenceInsert",
    containers.SequenceErase: "SequenceErase",
    containers.HasElement: "OptionalHasElement",
    containers.GetElement: "OptionalGetElement",
}


@exporter(*_OPERATORS)
def namesake(out: OnnxEmitter, op: containers.ContainerOp, *operands: Value) -> Tensor:
    return out.emit(_OPERATORS[type(op)], *operands)


@exporter(containers.MakeSequence)
def make_sequence(out: OnnxEmitter, op: containers.MakeSequence, *elements: Value) -> Tensor:
    assert isinstance(op.result, ContainerType)
    if elements:
        return out.emit("SequenceConstruct", *elements)
    return out.emit("SequenceEmpty", dtype=element_code(op.result.content.dtype))


@exporter(containers.SplitToSequence)
def split(out: OnnxEmitter, op: containers.SplitToSequence, x: Value, lengths: Value) -> Tensor:
    return out.emit("SplitToSequence", x, lengths if op.keep_axis else "", axis=op.axis, keepdims=int(op.keep_axis))


@exporter(containers.ConcatSequence)
def concat(out: OnnxEmitter, op: containers.ConcatSequence, sequence: Value) -> Tensor:
    return out.emit("ConcatFromSequence", sequence, axis=op.axis, new_axis=int(op.new_axis))


@exporter(containers.MakeOptional)
def make_optional(out: OnnxEmitter, op: containers.MakeOptional, *present: Value) -> Tensor:
    assert isinstance(op.result, ContainerType)
    return out.emit("Optional", *present, type=None if present else declarations.type_proto(op.result.content))
