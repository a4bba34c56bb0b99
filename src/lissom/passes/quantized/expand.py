"""Quantize and Dequantize as pointwise arithmetic, which fuses into its neighbours."""

from __future__ import annotations

from dataclasses import dataclass, field

from lissom import ops
from lissom.graph import Graph, Node, Value, build, pointwise
from lissom.ir.dtypes import F32, F64, I32, I64, is_float, is_narrow
from lissom.lowerings.quantization import spread
from lissom.ops.quantize import Affine, integer_range
from lissom.passes.quantized.magnitudes import magnitudes
from lissom.passes.quantized.requantize import Linear, Requantizer
from lissom.passes.tidy import tidy

# Beyond any 16-bit integer less any zero point.
FAR = 1 << 18


def expand_quantization(graph: Graph, exact: bool) -> None:
    """Spell Quantize and Dequantize as arithmetic. Unless `exact`, consecutive scales are multiplied at load."""
    rounds = not exact and any(isinstance(node.op, ops.Quantize) for node in graph.nodes)
    if graph.rewrite(_Expansion(exact, Requantizer(magnitudes(graph) if rounds else {})).replacement):
        tidy(graph)


@dataclass
class _Expansion:
    exact: bool
    requantizer: Requantizer
    # Tensors that are only ever dequantised need not be stored: each one's steps from its zero point, as floats.
    unstored: dict[Value, tuple[Value, float]] = field(default_factory=dict)

    def replacement(self, node: Node) -> Value | None:
        if isinstance(node.op, ops.Quantize):
            return self._quantize(node.op, node.output, *node.inputs)
        return self._dequantize(node.op, *node.inputs) if isinstance(node.op, ops.Dequantize) else None

    def _quantize(self, op: ops.Quantize, result: Value, x: Value, scale: Value, zero: Value) -> Value:
        scale, zero, (low, high) = _spread(op, scale, x), _spread(op, zero, x), integer_range(zero.dtype)
        if x.dtype not in (F32, F64):
            # The ratio is rounded to the operands' own type first.
            x, scale = (x.cast(F32) / scale.cast(F32)).cast(x.dtype).cast(F32), x.graph.constant(1, F32)
        if zero.dtype.itemsize > 2 or x.dtype != F32:
            offset = zero.cast(F64)
            ratio = pointwise("clip", _without_nan((x / scale).cast(F64)), low - offset, high - offset)
            return (_rounded(op, ratio) + offset).cast(I64).cast(zero.dtype)
        as_written = self.exact or zero.scalar is None or is_narrow(zero.dtype)
        scaled = None if as_written else self.requantizer.scaled(x, scale, zero)
        if zero.scalar is not None and all(_dequantizes(user, result) for user in result.uses):
            if scaled:
                steps = scaled.steps()
            else:
                steps = _rounded(op, pointwise("clip", _without_nan(x / scale), low - zero.scalar, high - zero.scalar))
            stored = (steps + zero.scalar).cast(I32).cast(zero.dtype)
            self.unstored[stored] = steps, zero.scalar
            return stored
        if scaled:
            return scaled.stored(ties_matter=op.rounding == "half_even")
        ratio = pointwise("clip", _without_nan(x / scale), -FAR, FAR)
        whole = pointwise("nearest", ratio) if op.rounding == "half_even" else _rounded(op, ratio).cast(I32)
        return pointwise("clip", whole + zero.cast(I32), low, high).cast(zero.dtype)

    def _dequantize(self, op: ops.Dequantize, x: Value, scale: Value, zero: Value) -> Value:
        if scale.dtype not in (F32, F64, I32):
            return self._dequantize(op, x, scale.cast(F32), zero).cast(scale.dtype)
        scale, zero = _spread(op, scale, x), _spread(op, zero, x)
        if is_float(x.dtype):
            exact = scale.dtype if x.dtype.itemsize <= 2 else F64
            return (x.cast(exact) - zero.cast(exact)).cast(scale.dtype) * scale
        if x.dtype.itemsize > 2 or scale.dtype != F32:
            whole = I32 if x.dtype.itemsize <= 2 else I64
            return (x.cast(whole) - zero.cast(whole)).cast(scale.dtype) * scale
        source, taken = self.unstored.get(x, (x, 0))
        zero = zero.cast(F32) - taken
        if source is not x and zero.scalar == 0:
            # Rounding in floats can give -0, which no integer stands for. Adding 0 makes it 0.
            real = pointwise("multiply_add", source, scale, 0)
        else:
            real = (source.cast(F32) - zero) * scale
        self.requantizer.note(real, Linear.of(source, 1 << 8 * x.dtype.itemsize, zero, scale))
        return real


def _dequantizes(user: Node | None, stored: Value) -> bool:
    return (
        user is not None
        and isinstance(user.op, ops.Dequantize)
        and user.inputs[0] is stored
        and user.output.dtype == F32
    )


def _without_nan(ratio: Value) -> Value:
    return build.where(pointwise("is_nan", ratio), 0, ratio)


def _rounded(op: ops.Quantize, ratio: Value) -> Value:
    if op.rounding == "half_even":
        return pointwise("round", ratio)
    # Adding a half would round the number just below one half up.
    return pointwise("trunc", ratio * 2) - pointwise("trunc", ratio)


def _spread(op: Affine, parameter: Value, x: Value) -> Value:
    return spread(parameter, x, op.blocks.axis, op.blocks.size) if op.blocks else parameter
