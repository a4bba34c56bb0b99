"""Norms, with their scales and shifts."""

from __future__ import annotations

from lissom import ops
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter, fusion
from lissom.formats.onnx.write.exporters.patterns import either_way, operands_of, unshaped, varies_along
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes
from lissom.ir.dtypes import F16, F32


@fusion("add")
def shifted_norm(out: OnnxEmitter, op: ops.Pointwise, *operands: Value) -> Tensor | None:
    for scaled, shift in either_way(*operands):
        for normal, scale in either_way(*operands_of(scaled, "mul")):
            if isinstance(normal.op, ops.Norm):
                return _layer(out, normal.op, normal.operands[0], scale, shift)
    return None


@fusion("mul")
def scaled_norm(out: OnnxEmitter, op: ops.Pointwise, *operands: Value) -> Tensor | None:
    for normal, scale in either_way(*operands):
        if isinstance(normal.op, ops.Norm):
            return _layer(out, normal.op, normal.operands[0], scale, None)
    return None


@exporter(ops.Norm)
def norm(out: OnnxEmitter, op: ops.Norm, x: Value) -> Tensor:
    if layer := _layer(out, op, x, build.full(x.graph, [1] * x.rank, 1, x.dtype), None):
        return layer
    wide = x.cast(F32) if dtypes.is_short_float(x.dtype) else x
    deviation = wide - build.reduce("mean", wide, op.axes) if op.centred else wide
    variance = build.reduce("mean", deviation * deviation, op.axes)
    return (deviation / pointwise("sqrt", variance + op.epsilon)).cast(x.dtype)


def _layer(out: OnnxEmitter, op: ops.Norm, x: Value, scale: Value, shift: Value | None) -> str | None:
    """The one node that normalises, scales and shifts, if there is one."""
    axes, given = sorted(op.axes), [scale, shift] if shift else [scale]
    if not axes or axes != list(range(axes[0], x.rank)):
        return None
    if all(varies_along(operand, x, axes) for operand in given):
        shaped = [unshaped(operand).reshape(operand.shape[axes[0] :]).expand(x.shape[axes[0] :]) for operand in given]
        attributes = {"axis": axes[0] - x.rank, "epsilon": float(op.epsilon)}
        if op.centred and out.opset >= 17:
            return out.emit("LayerNormalization", x, *shaped, **attributes)
        if not op.centred and not shift and out.opset >= 23:
            return out.emit("RMSNormalization", x, *shaped, **attributes)
    if op.centred and axes[0] == 2 and x.dtype in (F16, F32) and all(varies_along(y, x, [1]) for y in given):
        pair = scale, shift or x.graph.constant(0, x.dtype)
        vectors = (operand.reshape([operand.type.size]).expand(x.shape[1:2]) for operand in pair)
        return out.emit("InstanceNormalization", x, *vectors, epsilon=float(op.epsilon))
    return None
