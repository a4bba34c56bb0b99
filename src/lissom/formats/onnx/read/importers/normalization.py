"""Normalisation layers, and dropout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from lissom import ops
from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers.arithmetic import widened
from lissom.formats.onnx.read.importers.random import draw
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise, structure
from lissom.ir.dtypes import F32, F64, DType


@importer("BatchNormalization", since=7)
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    node: Context,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
) -> list[Value]:
    if node.opset < 14 and any(node.outputs[1:]):
        node.refuse("training mode before opset 14")
    image = widened(x.unsqueeze(1) if x.rank == 1 else x)
    running = []
    if training_mode:
        others = [axis for axis in range(image.rank) if axis != 1]
        batch = [moment.squeeze(*others) for moment in _moments(image, others)]
        running = [
            old * momentum + new.cast(old.dtype) * (1 - momentum)
            for old, new in zip((mean, variance), batch, strict=True)
        ]
        mean, variance = batch
    scale, bias, mean, variance = (vector.cast(image.dtype) for vector in (scale, bias, mean, variance))
    factor = scale / pointwise("sqrt", variance + epsilon)
    shift = bias - mean * factor
    if spatial:
        factor, shift = (build.per_channel(vector, image, channels_last=False) for vector in (factor, shift))
    return [(image * factor + shift).cast(x.dtype).reshape(x.shape), *running]


@importer("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return _per_channel_affine(_normalized(x, range(2, x.rank), epsilon), scale, bias)


@importer("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    node: Context,
    num_groups: USize,
    epsilon: float = 1e-5,
    stash_type: DType = F32,
) -> Value:
    node.require(x.rank >= 2 and num_groups > 0, f"cannot divide {x.type} into {num_groups} groups")
    groups = x.reshape((x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    normal = _normalized(groups, range(2, groups.rank), epsilon)
    # Opset 18 has a scale for each group, opset 21 one for each channel.
    if node.opset < 21 and scale.type.size == num_groups:
        scale, bias = (v.reshape((-1, 1)).expand(groups.shape[1:3]).reshape(x.shape[1:2]) for v in (scale, bias))
    return _per_channel_affine(normal.reshape(x.shape), scale, bias)


@importer("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    node: Context,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = F32,
) -> list[Value]:
    axes = range(x.axis(axis), x.rank)
    y = _normalized(x, axes, epsilon) * scale
    results = [y + bias if bias else y]
    if any(node.outputs[1:]):
        mean, variance = _moments(x.cast(stash_type), axes)
        results += [mean, 1 / pointwise("sqrt", variance + epsilon)]
    return results


@importer("RMSNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType = F32
) -> Value:
    return _normalized(x, range(x.axis(axis), x.rank), epsilon, centred=False).cast(scale.dtype) * scale


@importer("MeanVarianceNormalization")
def mean_variance_normalization(x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    wide = widened(x)
    mean, variance = _moments(wide, axes or range(x.rank))
    return ((wide - mean) / (pointwise("sqrt", variance) + epsilon)).cast(x.dtype)


@importer("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    wide = widened(x)
    total = build.reduce("sum", pointwise("abs", wide) if p == 1 else wide * wide, [axis])
    length = total if p == 1 else pointwise("sqrt", total)
    return (wide / build.where(pointwise("equal", length, 0), 1, length)).cast(x.dtype)


@importer("Dropout", since=7)
def dropout_7(x: Value, *, node: Context, ratio: float = 0.5) -> list[Value]:
    kept = node.graph.constant(True, x.dtype if node.opset < 10 else None)
    return [x, kept.expand(x.shape)] if node.wants(1) else [x]


@importer("Dropout", since=12)
def dropout(
    x: Value, ratio: Value | None, training_mode: Value | None, *, node: Context, seed: int | None = None
) -> list[Value]:
    if not (training_mode and structure.constant_of(training_mode).any()):
        return dropout_7(x, node=node)
    share = (ratio or node.graph.constant(0.5)).reshape(()).cast(F64)
    kept = draw(node, "uniform", x, F64, seed) >= share
    return [build.where(kept, x / (1 - share).cast(x.dtype), 0), kept]


def _normalized(x: Value, axes: Iterable[int], epsilon: float, centred: bool = True) -> Value:
    """A Norm node. It sums in at least float32, which is all that any `stash_type` in use asks for."""
    return x.graph.add(ops.Norm(tuple(axes), epsilon, centred), x)


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = build.reduce("mean", x, axes)
    deviation = x - mean
    return mean, build.reduce("mean", deviation * deviation, axes)


def _per_channel_affine(x: Value, scale: Value, bias: Value) -> Value:
    return x * build.per_channel(scale, x, channels_last=False) + build.per_channel(bias, x, channels_last=False)
