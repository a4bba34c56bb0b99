"""The last resort: one operator that hands a node to `onnx.reference`, for strings, images and classical models."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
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
from lissom.graph import Graph, Value
from lissom.ir import dims
from lissom.ir.dims import Expr
from lissom.ir.dtypes import Array
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import ContainerType, TensorType, boxed, unboxed

MOST_TRIAL_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Fallback(ops.Op):
    is_fallback: ClassVar[bool] = True
    foldable: ClassVar[bool] = False

    operator: str
    opset: int
    # The serialised node. It names its inputs and outputs by position.
    node: bytes = field(repr=False)
    operands: tuple[TensorType, ...] = field(repr=False)
    results: tuple[TensorType, ...] = field(repr=False)

    @property
    def defines(self) -> tuple[Expr, ...]:
        return tuple(dim for result in self.results for dim in result.shape if isinstance(dim, Expr))

    def infer(self, checks: Checks, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def evaluate(self, *arrays: Array) -> tuple[Array, ...]:
        feeds = {f"in{i}": unboxed(*pair) for i, pair in enumerate(zip(arrays, self.operands, strict=True))}
        try:
            results = _evaluator(self.node, self.opset).run([f"out{i}" for i in range(len(self.results))], feeds)
        except Exception as error:  # The reference implementation raises whatever it likes.
            raise OpError(f"onnx.reference failed: {error}") from error
        return tuple(_conformed(result, known) for result, known in zip(results, self.results, strict=True))


def can_run(schema: OpSchema) -> bool:
    from onnx.reference import ops as standard
    from onnx.reference.ops import aionnx_preview_training, aionnxml

    packages = {"": standard, "ai.onnx.ml": aionnxml, "ai.onnx.preview.training": aionnx_preview_training}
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
    types = {f"in{i}": declarations.type_proto(x.type) for i, x in enumerate(operands)}
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise OpError(str(error)) from None
    op = Fallback(schema.name, schema.since_version, node.SerializeToString(), tuple(x.type for x in operands), ())
    results = []
    for name, output in zip(source.output, node.output, strict=True):
        claims = [claim for claim in (inferred.get(output), hints.get(name)) if claim and _gives_rank(claim)]
        results.append(_result_type(graph, claims[0] if claims else _tried(op, output, graph.checks.origin)))
    return graph.add_many(replace(op, results=tuple(results)), *operands)


def _gives_rank(claim: TypeProto) -> bool:
    return claim.WhichOneof("value") not in (None, "tensor_type") or claim.tensor_type.HasField("shape")


def _tried(op: Fallback, output: str, label: str) -> TypeProto:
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
            (result,) = _evaluator(op.node, op.opset).run([output], {f"in{i}": x for i, x in enumerate(blanks)})
        return declarations.type_proto(TensorType(result.dtype, result.shape))
    except Exception as error:
        raise refusal from error


def _result_type(graph: Graph, claim: TypeProto) -> TensorType:
    """Only the rank is taken on trust, and checked on every call. Sizes are read off the result."""
    if not claim.HasField("tensor_type"):
        return declarations.container_type(claim)
    dtype, shape = declarations.tensor_type(claim)
    return TensorType(dtype, tuple(graph.symbol() for _ in shape or ()))


@lru_cache(maxsize=64)
def _evaluator(serialised: bytes, opset: int) -> Any:
    from onnx.reference import ReferenceEvaluator

    node = NodeProto.FromString(serialised)
    return ReferenceEvaluator(node, opsets={node.domain: opset})


def _conformed(result: Any, known: TensorType) -> Array:
    if isinstance(known, ContainerType):
        return boxed(result, known)
    array = np.asarray(result).astype(known.dtype, copy=False)
    if array.ndim != known.rank:
        raise OpError(f"onnx.reference gave the shape {dims.show(array.shape)} for a result of rank {known.rank}")
    return array
