"""GridSample, DeformConv, RoiAlign and MaxRoiPool. Where the opset or ONNX Runtime lacks one, it becomes gathers."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter, fusion
from lissom.formats.onnx.write.exporters.convolution import window_attributes
from lissom.graph import Value, build
from lissom.ir import dims
from lissom.ir.dtypes import F32, I64
from lissom.ir.types import to_channels_first
from lissom.lowerings.sampling import SAMPLERS, by_gathering
from lissom.ops.conv import OnImages

# ONNX Runtime has no kernel for later versions of RoiAlign and MaxRoiPool.
NEWEST_FOR_REGIONS = 21


@fusion(*SAMPLERS)
def channels_first(out: OnnxEmitter, op: OnImages, x: Value, *others: Value) -> Tensor | None:
    if not op.channels_last:
        return None
    moved = (each.move_axis(-1, 1) if each.rank == x.rank else each for each in (x, *others))
    return out.graph.add(replace(op, channels_last=False), *moved).move_axis(1, -1)  # type: ignore[call-arg]


@exporter(ops.GridSample)
def grid_sample(out: OnnxEmitter, op: ops.GridSample, x: Value, grid: Value) -> Tensor:
    is_plain = x.rank == 4 and x.dtype == F32
    is_known = out.opset >= 20 and (x.rank == 4 or (x.rank == 5 and op.interpolation != "cubic"))
    if x.dtype != grid.dtype or not (is_known or (is_plain and out.opset >= 16)):
        return _gathered(out, op, x, grid)
    mode = op.interpolation if out.opset >= 20 or op.interpolation == "nearest" else f"bi{op.interpolation}"
    points = grid.move_axis(1, -1)
    if isinstance(grid.op, ops.Transpose) and grid.op.perm == to_channels_first(grid.rank):
        points = grid.operands[0]
    return out.emit("GridSample", x, points, mode=mode, padding_mode=op.padding, align_corners=int(op.aligned))


@exporter(ops.DeformConv)
def deform_conv(out: OnnxEmitter, op: ops.DeformConv, x: Value, w: Value, offsets: Value, *mask: Value) -> Tensor:
    pads = [pair[side] for side in (0, 1) for pair in op.window.pads]
    if out.opset < 19 or x.rank != 4 or x.dtype != offsets.dtype or not dims.is_static(pads):
        return _gathered(out, op, x, w, offsets, *mask)
    attributes = {**window_attributes(op.window), "pads": pads, "group": op.groups, "offset_group": op.offset_groups}
    return out.emit("DeformConv", x, w, offsets, "", *mask, **attributes)


@exporter(ops.RoiAlign)
def roi_align(out: OnnxEmitter, op: ops.RoiAlign, x: Value, boxes: Value, images: Value) -> Tensor:
    if x.dtype != boxes.dtype or (op.centred and out.opset < 16) or out.opset > NEWEST_FOR_REGIONS:
        return _gathered(out, op, x, boxes, images)
    coordinates = "half_pixel" if op.centred else "output_half_pixel"
    return out.emit(
        "RoiAlign",
        x,
        boxes,
        images.cast(I64),
        coordinate_transformation_mode=coordinates if out.opset >= 16 else None,
        mode="avg" if op.kind == "mean" else "max",
        output_height=op.bins[0],
        output_width=op.bins[1],
        sampling_ratio=op.ratio,
        spatial_scale=float(op.scale),
    )


@exporter(ops.RoiPool)
def roi_pool(out: OnnxEmitter, op: ops.RoiPool, x: Value, boxes: Value, images: Value) -> Tensor:
    if (x.dtype, boxes.dtype, op.kind) != (F32, F32, "max") or out.opset > NEWEST_FOR_REGIONS:
        return _gathered(out, op, x, boxes, images)
    numbered = build.concat([images.cast(F32).unsqueeze(1), boxes], 1)
    return out.emit("MaxRoiPool", x, numbered, pooled_shape=op.bins, spatial_scale=float(op.scale))


def _gathered(out: OnnxEmitter, op: ops.Op, *operands: Value) -> Value:
    known = set(out.graph.nodes)
    result = by_gathering(op, *operands)
    # Nodes are written when their results are needed, but one that measures a size is needed only for that.
    for node in [node for node in out.graph.nodes if node.op.defines and node not in known]:
        out.name(node.outputs[0])
    return result
