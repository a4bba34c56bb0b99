"""Which form a product's right-hand side takes: panels of floats, integers or rounded floats, or a sparse stream."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from lissom.codegen.arch.dots import Dot
from lissom.ir.dtypes import F32, Array
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.halves import wide
from lissom.kernels.core.view import View
from lissom.kernels.products.half import HalfPanels, half_cycles, may_round
from lissom.kernels.products.integer import Choice, IntegerPanels, choose_dot
from lissom.kernels.products.panels import FEW_ROWS, Packed, Rows, dense_cycles, pack_for
from lissom.kernels.sparse.matrix import SparseMatrix, plan_sparse
from lissom.ops import Op
from lissom.ops.integer import IntegerProduct

# The estimates are rough, so a narrow lead is not trusted.
WORTH_IT = 0.9
# With fewer weights, a single row would not repay the step that rounds it.
FEWEST_HALF_WEIGHTS = 1 << 12


class HalfChoice(NamedTuple):
    dot: Dot
    cycles: float


def zero_of(op: Op) -> int | None:
    return op.zero if isinstance(op, IntegerProduct) else None


def pack_cheapest(ctx: KernelContext, matrix: View, rows: Rows) -> Packed | SparseMatrix:
    """Pack [..., depth, columns] in whichever form multiplies these rows faster."""
    if half := choose_half(ctx, matrix, rows):
        return HalfPanels.pack(ctx, _constant(matrix), rows, half.dot)
    plan, (dense, choice) = plan_sparse(ctx, matrix, rows), _dense(ctx, matrix, rows)
    sparse = plan and plan.cycles(ctx, rows)
    if plan and sparse and sparse < WORTH_IT * dense:
        weights = _matrices(matrix)[0].astype(wide(matrix.dtype), copy=False)
        return SparseMatrix.pack(plan.for_threads(ctx, rows), weights, rows, sparse / dense)
    panels = IntegerPanels.pack(ctx, _matrices(matrix), rows, choice) if choice else pack_for(ctx, matrix, rows.count)
    reason = f"{panels.reason} (dense; sparse would cost {sparse / dense:.2f}x)".lstrip() if sparse else panels.reason
    return replace(panels, reason=reason)


def fewest_cycles(ctx: KernelContext, matrix: View, rows: Rows) -> float:
    plan = plan_sparse(ctx, matrix, rows)
    return min(plan.cycles(ctx, rows) if plan else math.inf, _dense(ctx, matrix, rows)[0])


def choose_half(ctx: KernelContext, matrix: View, rows: Rows) -> HalfChoice | None:
    """The instruction and the cycles of a product at half precision, if that is allowed and beats the other forms.

    The choice changes results, so it is made for one image or for a usual number of rows, whatever the batch.
    """
    if not ctx.half or not (dot := ctx.target.arch.half_dot) or (weights := matrix.constant) is None:
        return None
    if rows.zero is not None or not rows.dtype == wide(matrix.dtype) == F32 or weights.size < FEWEST_HALF_WEIGHTS:
        return None
    # A border would fill or negate words, and a layer that may run row by row has the size that the threads give it.
    if rows.window and (rows.window.border or ctx.sums_in_order):
        return None
    usual = replace(rows, pixels=(1, *rows.pixels[1:])) if rows.window else replace(rows, count=FEW_ROWS)
    cycles = half_cycles(ctx, dot, usual, *weights.shape[-2:])
    is_faster = cycles < WORTH_IT * fewest_cycles(ctx, matrix, usual)
    return HalfChoice(dot, cycles) if is_faster and may_round(weights) else None


def _dense(ctx: KernelContext, matrix: View, rows: Rows) -> tuple[float, Choice | None]:
    if rows.zero is None:
        count, depth, columns = map(ctx.nominal, (rows.count, *matrix.shape[-2:]))
        return dense_cycles(ctx, wide(matrix.dtype), count, depth, columns), None
    choice = choose_dot(ctx, _matrices(matrix), rows)
    return choice.cycles, choice


def _matrices(matrix: View) -> Array:
    array = _constant(matrix)
    return array.reshape(-1, *array.shape[-2:])


def _constant(matrix: View) -> Array:
    array = matrix.constant
    assert array is not None
    return array
