"""The last resort, for strings and images: one operator that keeps a node as it is.

Python runs it, by one of our `routines` or else by `onnx.reference`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import NodeProto, TypeProto
from onnx.defs import OpSchema

from lissom import ops
from lissom.errors import UnsupportedError
from lissom.formats.onnx import declarations
from lissom.formats.onnx.attributes import Attributes
from lissom.formats.onnx.routines import Routine, find_routine
from lissom.formats.onnx.tensors import TensorReader
from lissom.graph import Graph, Value
from lissom.ir import dims
from lissom.ir.dims import Expr
from lissom.ir.dtypes import Array
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import ContainerType, Outline, TensorType, boxed, unboxed

MOST_TRIAL_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Fallback(ops.Op):
    foldable: ClassVar[bool] = False

    operator: str
    opset: int
    # The serialised node. It names its inputs and outputs by position.
    node: bytes = field(repr=False)
    operands: tuple[TensorType, ...] = field(repr=False)
    results: tuple[TensorType, ...] = field(repr=False)

    @property
    def fallback_for(self) -> str:
        return self.operator

    @property
    def defines(self) -> tuple[Expr, ...]:
        return tuple(dim for result in self.results for dim in result.shape if isinstance(dim, Expr))

    def infer(self, checks: Checks, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def evaluate(self, *arrays: Array) -> tuple[Array, ...]:
        operands = list(map(unboxed, arrays, self.operands))
        try:
            results = (_routine(self.node) or _reference(self.node, self.opset))(*operands)
        except OpError:
            raise
        except Exception as error:  # The reference implementation, NumPy and Pillow raise whatever they like.
            raise OpError(f"the fallback failed: {error}") from error
        return tuple(_conformed(result, known) for result, known in zip(results, self.results, strict=False))


def can_run(schema: OpSchema) -> bool:
    if find_routine(schema.domain, schema.name):
        return True
    from onnx.reference import ops as standard
    from onnx.reference.ops import aionnx_preview_training

    packages = {"": standard, "ai.onnx.preview.training": aionnx_preview_training}
    if any(attribute.type == OpSchema.AttrType.GRAPH for attribute in schema.attributes.values()):
        return False
    try:
        return schema.domain in packages and bool(
            packages[schema.domain].load_op(schema.domain, schema.name, schema.since_version)
        )
    except (NotImplementedError, RuntimeError, ValueError):
        return False


def add(
    graph: Graph, schema: OpSchema, source: NodeProto, inputs: Sequence[Value | None], hints: Mapping[str, TypeProto]
) -> Sequence[Value]:
    operands = [x for x in inputs if x]
    names = iter(f"in{i}" for i in range(len(operands)))
    node = NodeProto(op_type=source.op_type, domain=schema.domain, attribute=source.attribute)
    node.input.extend(next(names) if x else "" for x in inputs)
    node.output.extend(f"out{i}" for i in range(len(source.output)))
    op = Fallback(schema.name, schema.since_version, node.SerializeToString(), tuple(x.type for x in operands), ())
    if routine := _routine(op.node):
        results = [_outlined_type(graph, outline) for outline in routine.results(*op.operands)][: len(source.output)]
    else:
        results = _reference_types(graph, schema, op, [hints.get(name) for name in source.output])
    return graph.add_many(replace(op, results=tuple(results)), *operands)


def _outlined_type(graph: Graph, outline: Outline) -> TensorType:
    return TensorType(outline.dtype, tuple(graph.symbol() if dim is None else dim for dim in outline.shape or ()))


def _reference_types(
    graph: Graph, schema: OpSchema, op: Fallback, hints: Sequence[TypeProto | None]
) -> list[TensorType]:
    node = NodeProto.FromString(op.node)
    types = {f"in{i}": declarations.type_proto(known) for i, known in enumerate(op.operands)}
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise OpError(str(error)) from None
    results = []
    for position, (output, hint) in enumerate(zip(node.output, hints, strict=True)):
        claims = [claim for claim in (inferred.get(output), hint) if claim and _gives_rank(claim)]
        results.append(_result_type(graph, claims[0] if claims else _tried(op, position, graph.checks.origin)))
    return results


def _gives_rank(claim: TypeProto) -> bool:
    return claim.WhichOneof("value") not in (None, "tensor_type") or claim.tensor_type.HasField("shape")


def _tried(op: Fallback, position: int, label: str) -> TypeProto:
    """The type of an output that is neither inferable nor declared, from a trial on a blank sample."""
    refusal = UnsupportedError(f"{label}: the rank of the result is neither declared nor inferable")
    shapes = [[dim if isinstance(dim, int) else 1 for dim in known.shape] for known in op.operands]
    if any(math.prod(shape) > MOST_TRIAL_ELEMENTS for shape in shapes):
        raise refusal
    blanks = (
        np.full(shape, "" if x.dtype.hasobject else 0, x.dtype) for x, shape in zip(op.operands, shapes, strict=True)
    )
    try:
        with np.errstate(all="ignore"):
            result = _reference(op.node, op.opset)(*blanks)[position]
        return declarations.type_proto(TensorType(result.dtype, result.shape))
    except Exception as error:
        raise refusal from error


def _result_type(graph: Graph, claim: TypeProto) -> TensorType:
    """A type with the claimed rank, which every call checks, and with open sizes, which the result defines."""
    if not claim.HasField("tensor_type"):
        return declarations.container_type(claim)
    dtype, shape = declarations.tensor_type(claim)
    return TensorType(dtype, tuple(graph.symbol() for _ in shape or ()))


@lru_cache(maxsize=64)
def _routine(serialised: bytes) -> Routine | None:
    node = NodeProto.FromString(serialised)
    kind = find_routine(node.domain, node.op_type)
    return kind.of(Attributes(node.attribute, TensorReader())) if kind else None


@lru_cache(maxsize=64)
def _reference(serialised: bytes, opset: int) -> Callable[..., Sequence[Any]]:
    """A function from the node's operands to its results."""
    from onnx.reference import ReferenceEvaluator

    node = NodeProto.FromString(serialised)
    evaluator: Any = ReferenceEvaluator(node, opsets={node.domain: opset})
    return lambda *operands: evaluator.run(list(node.output), {f"in{i}": x for i, x in enumerate(operands)})


def _conformed(result: Any, known: TensorType) -> Array:
    if isinstance(known, ContainerType):
        return boxed(result, known)
    array = np.asarray(result).astype(known.dtype, copy=False)
    if array.ndim != known.rank:
        raise OpError(f"the fallback gave the shape {dims.show(array.shape)} for a result of rank {known.rank}")
    return array
