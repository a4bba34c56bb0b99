"""The scale and the bias of an integer product as one multiply-add, where a float function follows them."""

from __future__ import annotations

from lissom.graph import Graph, Value, pointwise
from lissom.ir.dtypes import F32
from lissom.ops.integer import IntegerProduct
from lissom.passes.rules import Rules, is_private, primitive, split_constant

rules = Rules()


def scale_sums(graph: Graph) -> None:
    graph.rewrite(rules.replacement, rules.operators)


@rules.on("add")
def with_bias(result: Value, *_: Value) -> Value | None:
    if result.dtype != F32 or not (parts := split_constant(result, "add")) or not is_private(parts[0]):
        return None
    scaled, bias = parts
    if (factors := split_constant(scaled, "mul")) and _are_sums(factors[0]):
        return pointwise("multiply_add", *factors, bias)
    if primitive(scaled) == "multiply_add" and _are_sums(scaled.operands[0]):
        sums, scale, shift = scaled.operands
        return pointwise("multiply_add", sums, scale, shift + bias) if shift.constant is not None else None
    return None


def _are_sums(value: Value) -> bool:
    return isinstance((value.operands[0] if primitive(value) == "cast" else value).op, IntegerProduct)
