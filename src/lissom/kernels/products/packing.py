"""Which form a product's right-hand side takes: dense panels, of floats or integers, or a sparse stream."""

from __future__ import annotations

import math
from dataclasses import replace

from lissom.ir.dtypes import Array
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.halves import wide
from lissom.kernels.core.view import View
from lissom.kernels.products.integer import Choice, IntegerPanels, choose_dot
from lissom.kernels.products.panels import Packed, Rows, dense_cycles, pack_for
from lissom.kernels.sparse.matrix import SparseMatrix, plan_sparse
from lissom.ops import Op
from lissom.ops.integer import IntegerProduct

# The estimates are rough, so a narrow lead is not trusted.
WORTH_IT = 0.9


def zero_of(op: Op) -> int | None:
    return op.zero if isinstance(op, IntegerProduct) else None


def pack_cheapest(ctx: KernelContext, matrix: View, rows: Rows) -> Packed | SparseMatrix:
    """Pack [..., depth, columns] in whichever form multiplies these rows faster."""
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


def _dense(ctx: KernelContext, matrix: View, rows: Rows) -> tuple[float, Choice | None]:
    if rows.zero is None:
        count, depth, columns = map(ctx.nominal, (rows.count, *matrix.shape[-2:]))
        return dense_cycles(ctx, wide(matrix.dtype), count, depth, columns), None
    choice = choose_dot(ctx, _matrices(matrix), rows)
    return choice.cycles, choice


def _matrices(matrix: View) -> Array:
    array = matrix.constant
    assert array is not None
    return array.reshape(-1, *array.shape[-2:])
