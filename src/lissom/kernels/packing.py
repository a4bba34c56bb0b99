"""Which form a product's right-hand side takes: dense panels, of floats or integers, or a sparse stream."""

from __future__ import annotations

import math
from dataclasses import replace

from lissom.ir.dtypes import Array
from lissom.kernels.integer import Choice, IntegerPanels, choose_dot
from lissom.kernels.panels import Packed, Rows, dense_cycles, pack_for
from lissom.kernels.site import Site
from lissom.kernels.sparse import WORTH_IT, SparsePanels, sparse_cycles
from lissom.kernels.view import View
from lissom.ops import Op
from lissom.ops.integer import IntegerProduct


def zero_of(op: Op) -> int | None:
    return op.zero if isinstance(op, IntegerProduct) else None


def pack_cheapest(site: Site, matrix: View, rows: Rows) -> Packed:
    """Pack [..., depth, columns] in whichever form multiplies these rows faster."""
    sparse, (dense, choice) = sparse_cycles(site, matrix, rows), _dense(site, matrix, rows)
    if sparse and sparse < WORTH_IT * dense:
        return SparsePanels.pack(site, _matrices(matrix)[0], rows, sparse / dense)
    panels = IntegerPanels.pack(site, _matrices(matrix), rows, choice) if choice else pack_for(site, matrix, rows.count)
    reason = f"{panels.reason} (dense; sparse would cost {sparse / dense:.2f}x)".lstrip() if sparse else panels.reason
    return replace(panels, reason=reason)


def fewest_cycles(site: Site, matrix: View, rows: Rows) -> float:
    return min(sparse_cycles(site, matrix, rows) or math.inf, _dense(site, matrix, rows)[0])


def _dense(site: Site, matrix: View, rows: Rows) -> tuple[float, Choice | None]:
    if rows.zero is None:
        count, depth, columns = map(site.nominal, (rows.count, *matrix.shape[-2:]))
        return dense_cycles(site, matrix.dtype, count, depth, columns), None
    choice = choose_dot(site, _matrices(matrix), rows)
    return choice.cycles, choice


def _matrices(matrix: View) -> Array:
    array = matrix.constant
    assert array is not None
    return array.reshape(-1, *array.shape[-2:])
