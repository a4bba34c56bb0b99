"""Following sizes through float arithmetic, as in PyTorch's `floor(float(height) / 2)`.

Only what floats compute without error is followed: fractions over a power of two, and one last division, whose
rounding cannot cross a whole number. Both hold for sizes that fit a float's mantissa.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lissom import ops
from lissom.graph.value import Value
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, F64, Array

# Tensors of dimensions are shapes, pads and the like, so they are short.
MOST_SIZES = 64
_LONGEST_DETOUR = 8
# A constant with more digits than this would use up the mantissa.
_FINEST = 256


@dataclass(frozen=True)
class Ratio:
    above: Dim
    below: Dim = 1

    @property
    def is_exact(self) -> bool:
        return isinstance(self.below, int) and self.below.bit_count() == 1


def _quotient(a: Ratio, b: Ratio) -> Ratio | None:
    return Ratio(a.above * b.below, a.below * b.above) if b.above != 0 and dims.at_least(b.above, 0) else None


_ARITHMETIC: dict[str, Callable[[Ratio, Ratio], Ratio | None]] = {
    "add": lambda a, b: Ratio(a.above * b.below + b.above * a.below, a.below * b.below),
    "sub": lambda a, b: Ratio(a.above * b.below - b.above * a.below, a.below * b.below),
    "mul": lambda a, b: Ratio(a.above * b.above, a.below * b.below),
    "div": _quotient,
}


def _truncated(x: Ratio) -> Dim:
    return dims.truncdiv(x.above, x.below)


_ROUNDINGS: dict[str, Callable[[Ratio], Dim]] = {
    "floor": lambda x: dims.floordiv(x.above, x.below),
    "ceil": lambda x: dims.ceildiv(x.above, x.below),
    "trunc": _truncated,
    "cast": _truncated,
}


def rounded(op: ops.Pointwise, x: Value) -> Array | None:
    """The dimensions that `op` makes of `x`, if it rounds and `x` is arithmetic on dimensions."""
    if op.primitive not in _ROUNDINGS or x.producer is None or isinstance(x.op, ops.Sizes):
        return None
    if op.primitive == "cast" and op.dtype not in (dtypes.I32, dtypes.I64):
        return None
    ratios = _traced(x, _LONGEST_DETOUR)
    return None if ratios is None else _mapped(_ROUNDINGS[op.primitive], ratios)


def _traced(x: Value, effort: int) -> Array | None:
    if not effort or x.dtype not in (F32, F64) or not isinstance(x.type.size, int) or x.type.size > MOST_SIZES:
        return None
    if x.constant is not None:
        return _mapped(_short_fraction, x.constant.astype(object))
    op = x.op
    if isinstance(op, ops.Sizes):
        return _mapped(Ratio, np.array(op.elements, object).reshape(op.shape))
    if isinstance(op, ops.Gather) and len(x.operands) == 2 and (indices := x.operands[1].constant) is not None:
        table = _traced(x.operands[0], effort - 1)
        return None if table is None else op.evaluate(table, indices)
    is_arithmetic = isinstance(op, ops.Pointwise) and op.primitive in (*_ARITHMETIC, "cast")
    if not (is_arithmetic or (isinstance(op, ops.Movement) and not op.symbols)):
        return None
    operands = []
    for operand in x.operands:
        if (traced := _traced(operand, effort - 1)) is None:
            return None
        operands.append(traced)
    if isinstance(op, ops.Movement):
        return op.evaluate_sizes(*operands)
    assert isinstance(op, ops.Pointwise)
    if op.primitive == "cast":
        return operands[0]
    is_exact = all(ratio.is_exact for operand in operands for ratio in operand.flat)
    return _mapped(_ARITHMETIC[op.primitive], *operands) if is_exact else None


def _short_fraction(number: float) -> Ratio | None:
    if not (number * _FINEST).is_integer():
        return None
    ratio = number.as_integer_ratio()
    return Ratio(*ratio) if abs(ratio[0]) <= _FINEST**2 else None


def _mapped(function: Callable[..., object], *arrays: Array) -> Array | None:
    result = np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)
    return None if any(element is None for element in result.flat) else result
