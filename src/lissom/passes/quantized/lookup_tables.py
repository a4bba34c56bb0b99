"""A costly function between 8-bit integers is a table of 256 entries."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.graph import Graph, Value, build, folding
from lissom.ir.dtypes import I8, U8, Array
from lissom.ops.quantize import Affine
from lissom.passes.rules import Rules, primitive

rules = Rules()

# These fuse into a kernel's epilogue for less than a pass over memory would cost.
CHEAP = {"add", "sub", "mul", "min", "max", "neg", "abs", "relu", "prelu", "clip", "where", "less", "cast"}
MOST_NODES = 32


def tabulate(graph: Graph) -> None:
    graph.rewrite(rules.replacement)


@rules.on(ops.Quantize)
def function_of_one_byte(result: Value, *_: Value) -> Value | None:
    sources: set[Value] = set()
    values: dict[Value, Array] = {}

    def evaluated(value: Value, depth: int = 0) -> Array | None:
        """The value for each of the source's 256 bit patterns."""
        if value.constant is not None:
            return value.constant.reshape(1) if value.constant.size == 1 else None
        if value.dtype in (I8, U8) and value is not result:
            sources.add(value)
            return np.arange(256, dtype=U8).view(value.dtype)
        if value not in values:
            op = value.op
            if not isinstance(op, ops.Pointwise | Affine) or getattr(op, "blocks", None) or depth > MOST_NODES:
                return None
            operands = []
            for operand in value.operands:
                if (array := evaluated(operand, depth + 1)) is None:
                    return None
                operands.append(array)
            (values[value],) = folding.evaluate(op, operands)
        return values[value]

    table = evaluated(result) if result.dtype in (I8, U8) else None
    if table is None or len(sources) != 1 or all(primitive(value) in (None, *CHEAP) for value in values):
        return None
    return build.gather(result.graph.constant(table), sources.pop(), 0)
