"""Pairwise coupling. Each lane holds one sample, and a vector is swept until all of its samples have stopped."""

from __future__ import annotations

from lissom.codegen import Index, Span, Val, maths
from lissom.codegen.lanes import in_any_lane
from lissom.ir import dims
from lissom.ir.dtypes import F32
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops.coupling import MOST_SWEEPS, PairwiseCoupling

# For the cost model.
USUAL_SWEEPS, STEP_CYCLES = 4, 40


class Vectors:
    """An array of whole vectors, in scratch."""

    def __init__(self, k: Kernel, count: int) -> None:
        self.base, self.lanes = k.scratch(F32, count * k.lanes), k.lanes

    def __getitem__(self, index: Index) -> Val:
        return self.base.vector(index * self.lanes, self.lanes)

    def __setitem__(self, index: Index, vector: Val) -> None:
        self.base.store(Span.whole(index * self.lanes, self.lanes), vector)


def pairwise_coupling(ctx: KernelContext, op: PairwiseCoupling, sink: Sink, wins: View) -> None:
    classes, (samples, _) = op.classes, wins.shape
    with ctx.kernel("pairwise coupling", sink.describe(dims.show(sink.shape))) as k:
        source, out = k.tensor(wins.transpose((1, 0))), sink.map(lambda view: view.transpose((1, 0))).open(k)
        q, p, qp = Vectors(k, classes * classes), Vectors(k, classes), Vectors(k, classes)
        cycles = USUAL_SWEEPS * classes * (2 * classes + STEP_CYCLES)
        for (part,) in ctx.nest(k, (dims.ceildiv(samples, k.lanes),), cycles):
            span = Span(part * k.lanes, k.minimum(k.size(samples) - part * k.lanes, k.lanes), k.lanes)
            _fill(k, classes, source, span, q)
            _solve(k, op, q, p, qp)
            for i in k.loop(classes):
                out[i].store(span, p[i])


def _fill(k: Kernel, classes: int, wins: Strided, span: Span, q: Vectors) -> None:
    """Write the matrix Q. An unused lane gets even chances, which need no sweep."""
    pair = k.variable(0)
    for i in k.loop(classes):
        q[i * classes + i] = k.constant(0, F32)
    for i in k.loop(classes - 1):
        diagonal = k.variable(q[i * classes + i])
        for j in k.loop(classes, i + 1):
            loss = 1.0 - (win := span.keep(wins[pair.value].load(span), 0.5))
            q[i * classes + j] = q[j * classes + i] = -win * loss
            q[j * classes + j] += win * win
            diagonal.add_product(loss, loss)
            pair.value += 1
        q[i * classes + i] = diagonal.value


def _solve(k: Kernel, op: PairwiseCoupling, q: Vectors, p: Vectors, qp: Vectors) -> None:
    classes, zeros = op.classes, k.constant(0, F32, k.lanes)
    for i in k.loop(classes):
        p[i] = zeros + 1 / classes
    sweeps_left = k.variable(MOST_SWEEPS)
    with k.while_(lambda: sweeps_left.value > 0):
        pqp, residual = k.variable(zeros), k.variable(zeros)
        for i in k.loop(classes):
            qp[i] = zeros
        for j in k.loop(classes):
            _add_row(k, classes, q, j, p[j], qp)
        for i in k.loop(classes):
            pqp.add_product(p[i], qp[i])
        for i in k.loop(classes):
            residual.value = maths.maximum(maths.magnitude(qp[i] - pqp.value), residual.value)
        goes_on = in_any_lane(is_open := residual.value >= op.tolerance)
        sweeps_left.value = k.select(goes_on, sweeps_left.value - 1, 0)
        with k.when(goes_on):
            # Only after the last class is p scaled to add up to 1 again.
            total = k.variable(zeros + 1.0)
            for i in k.loop(classes):
                own, pivot = qp[i], q[i * classes + i]
                change = k.select(is_open, (pqp.value / total.value - own) / pivot, 0)
                pqp.add_product(change, change * pivot + own * 2.0)
                total.value += change
                p[i] += change
                _add_row(k, classes, q, i, change, qp)
            for i in k.loop(classes):
                p[i] /= total.value


def _add_row(k: Kernel, classes: int, q: Vectors, row: Index, factor: Val, qp: Vectors) -> None:
    for column in k.loop(classes):
        qp[column] = k.fma(factor, q[row * classes + column], qp[column])
