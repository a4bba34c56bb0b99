"""Which kernel computes which operator. One that gets none runs by its NumPy meaning, as a host step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lissom import ops
from lissom.ir import dims
from lissom.ir.dtypes import BOOL, F32, F64, DType, is_narrow
from lissom.ir.types import TensorType
from lissom.kernels import (
    arg_reduce,
    coupling,
    find,
    fractions,
    gather,
    group_norm,
    pointwise,
    ragged,
    reduce,
    resize,
    resize_bytes,
    scan,
    scatter,
    top_k,
)
from lissom.kernels.attention import attention, ragged_attention, visible_range
from lissom.kernels.core import arithmetic
from lissom.kernels.core.arithmetic import is_native
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.products import dequantizing, distances, matmul, recurrent, round_blocks, rounded
from lissom.kernels.random import threefry, twister
from lissom.kernels.sampling import deform_conv, grid_sample, regions
from lissom.kernels.selection import non_zero, suppression, unique
from lissom.kernels.sparse import csr
from lissom.kernels.trees import tree_ensemble
from lissom.kernels.windows import border, conv, conv_transpose, pool, sliding, winograd
from lissom.ops.fused import Attention, GroupNorm, VisibleRange, WideningMatMul, WideningResize
from lissom.ops.integer import DequantizingMatMul, IntegerConv, RoundBlocks, RoundedMatMul
from lissom.ops.ragged import LiveRanges, RaggedAttention, Repad, Unpad

# Called as generator(ctx, op, sink, *operands), with a tuple of sinks if there are several results.
Generator = Callable[..., None]


def choose(op: ops.Op, operands: Sequence[TensorType]) -> Generator | None:
    dtype = operands[0].dtype if operands else None
    is_number = dtype is not None and is_native(dtype) and dtype != BOOL
    match op:
        case ops.MatMul() | WideningMatMul() if is_number:
            return matmul.matmul
        case ops.SquaredDistances():
            return distances.squared_distances
        case RoundBlocks():
            return round_blocks.round_blocks
        case RoundedMatMul():
            return rounded.matmul
        case DequantizingMatMul():
            return dequantizing.matmul
        case ops.SparseMatMul() if is_number:
            return csr.sparse_matmul
        case ops.Conv(channels_last=True) if is_number and dims.is_static(operands[1].shape):
            return convolution
        case ops.ConvTranspose(channels_last=True) if is_number and conv_transpose.fits(op, operands[1]):
            return partial(conv_transpose.conv_transpose, conv=convolution)
        case ops.Pool() if is_number:
            return pool.pool
        case Attention():
            return attention
        case RaggedAttention():
            return ragged_attention
        case LiveRanges():
            return ragged.live_ranges
        case Unpad() if is_movable(operands[0].dtype):
            return _on_bits(ragged.unpad)
        case Repad() if is_movable(operands[0].dtype):
            return _on_bits(ragged.repad)
        case VisibleRange():
            return visible_range
        case ops.Reduce(kind="mean") if is_number and dtype not in (F32, F64):
            return reduce.integer_mean
        case ops.Reduce() if is_number or (is_native(operands[0].dtype) and op.kind in ("min", "max")):
            return reduce.reduce
        case ops.Softmax() if dtype in (F32, F64):
            return reduce.softmax
        case ops.Norm() if dtype in (F32, F64):
            return group_norm.norm
        case GroupNorm() if dtype in (F32, F64):
            return group_norm.group_norm
        case WideningResize():
            return resize_bytes.resize_bytes
        case ops.Resize(kind="nearest") if is_movable(operands[0].dtype):
            return _on_bits(resize.resize)
        case ops.Resize() if is_number:
            return resize.resize
        case ops.GridSample():
            return grid_sample.grid_sample
        case ops.DeformConv(channels_last=True) if dims.is_static(operands[1].shape):
            return deform_conv.deform_conv
        case ops.RoiAlign() | ops.RoiPool():
            return regions.pool_regions
        case ops.Gather() if is_movable(operands[0].dtype) and all(is_native(x.dtype) for x in operands[1:]):
            return _on_bits(gather.gather)
        case ops.Find() if is_number:
            return find.find
        case ops.Pad() if is_native(operands[0].dtype) or (
            is_narrow(operands[0].dtype) and op.picks_from((*operands,))
        ):
            return border.pad
        case ops.Scatter() if all(is_native(x.dtype) for x in operands[2:]) and (
            is_native(operands[0].dtype) or (op.combine == "replace" and is_movable(operands[0].dtype))
        ):
            return scatter.scatter
        case ops.Cumulative() if is_number:
            return scan.cumulative
        case ops.ArgReduce() if is_number:
            return arg_reduce.arg_reduce
        case ops.TopK() if is_number:
            return top_k.top_k
        case ops.Recurrent() if dtype in (F32, F64) and all(map(_is_positive, operands[1].shape)):
            return recurrent.recurrent
        case ops.TreeEnsemble():
            return tree_ensemble
        case ops.PairwiseCoupling():
            return coupling.pairwise_coupling
        case ops.NonZero():
            return non_zero.non_zero
        case ops.Unique() if is_native(operands[0].dtype):
            return unique.unique
        case ops.NonMaxSuppression() if dtype in (F32, F64):
            return suppression.non_max_suppression
        case ops.Random() if op.dtype in (F32, F64):
            return threefry.draw if op.seed is None else twister.draw
        case ops.SimplestFraction():
            return fractions.simplest_fraction
        case ops.Iota():
            return pointwise.iota
        case ops.Sizes() if is_native(op.dtype):
            return pointwise.sizes
    return None


def is_inline(op: ops.Op, operands: Sequence[TensorType]) -> bool:
    """Whether the operator can be a term of a formula."""
    return isinstance(op, ops.Pointwise) and arithmetic.has_code(op, [x.dtype for x in operands])


def slides(op: ops.Op | None) -> bool:
    """Whether the operator is a pool or, most likely, a depthwise convolution."""
    return isinstance(op, ops.Pool) or (isinstance(op, ops.Conv) and op.groups > 1)


def is_movable(dtype: DType) -> bool:
    """Whether elements are plain bits of a size that kernels can copy."""
    return dtype.kind not in "OSUT" and dtype.itemsize in (1, 2, 4, 8)


def _is_positive(dim: dims.Dim) -> bool:
    return isinstance(dim, int) and dim > 0


def convolution(ctx: KernelContext, op: ops.Conv, sink: Sink, x: View, w: View) -> None:
    # Guards hold the channels and the window to what the weights need, which are numbers.
    op = replace(op, window=replace(op.window, kernel=w.shape[1:-1]))
    x = x.expand((*x.shape[:-1], w.shape[-1] * op.groups))
    op, sink, x, w = conv.without_idle_axes(op, sink, x, w)
    takes_dots = isinstance(op, IntegerConv) and x.dtype != F32
    if op.is_depthwise(w.shape) and not takes_dots:
        sliding.depthwise(ctx, op, sink, x, w)
    elif conv.is_pointwise(op):
        conv.pointwise_conv(ctx, op, sink, x, w)
    elif transforms := winograd.choose(ctx, op, sink, w, x.dtype):
        winograd.winograd(ctx, op, sink, x, w, transforms)
    else:
        conv.direct_conv(ctx, op, sink, x, w)


def _on_bits(generate: Generator) -> Generator:
    """Wrap a kernel that only moves its first operand's elements, so that it takes any dtype."""

    def generate_for_any_dtype(ctx: KernelContext, op: Any, sink: Sink, data: View, *others: View) -> None:
        if not is_native(data.dtype):
            sink, data = Sink(sink.out.bits()), data.bits()
        generate(ctx, op, sink, data, *others)

    return generate_for_any_dtype
