"""Duels between classes. File formats have no operator for pairwise coupling, so it is spelt out for them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lissom.graph import Value, build, control, pointwise
from lissom.graph.control import Body
from lissom.ir.dtypes import F32, I64
from lissom.ops import Op
from lissom.ops.coupling import MOST_SWEEPS, PairwiseCoupling


def duels(pairs: Value, classes: int) -> Value:
    """How far each class beats each other, as [classes, classes, samples].

    `pairs` is [samples, pairs], and says that for each pair's first class, from 0 to 1. The diagonal is that of the
    first pair's second class.
    """
    places = np.zeros((classes, classes), int)
    places[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    picked = build.gather(pairs.move_axis(1, 0), pairs.graph.constant(places + places.T), 0)
    return build.where(pairs.graph.constant(np.tri(classes, dtype=bool)[..., None]), 1 - picked, picked)


def by_sweeps(op: Op, pairs: Value) -> Value:
    assert isinstance(op, PairwiseCoupling)
    return _of_two_classes(op, pairs) if op.classes == 2 else _in_loops(op, pairs)


def _in_loops(op: PairwiseCoupling, pairs: Value) -> Value:
    """Samples lie on the last axis, so that vectors run across them."""
    graph, classes = pairs.graph, op.classes
    losses = (wins := duels(pairs, classes)).move_axis(1, 0)
    is_diagonal = graph.constant(np.eye(classes, dtype=bool)[..., None])
    q = build.where(is_diagonal, build.reduce("sum", build.where(is_diagonal, 0, losses * losses), [1]), -wins * losses)

    def sweep(body: Body, arguments: Sequence[Value]) -> Sequence[Value]:
        """Change each class in turn, and only then scale p to add up to 1 again."""
        p, matrix = arguments[2], body.capture(q)
        qp = build.reduce("sum", matrix * p, [1], keep_axes=False)
        pqp = build.reduce("sum", p * qp, [0], keep_axes=False)
        is_open = (build.reduce("max", pointwise("abs", qp - pqp), [0]) >= op.tolerance).cast(F32)
        goes_on = build.reduce("max", is_open, [1]) > 0

        def step(inner: Body, arguments: Sequence[Value]) -> Sequence[Value]:
            i, going, qp, pqp, total = arguments
            row, own = build.gather(inner.capture(matrix), i, 0), build.gather(qp, i, 0)
            change = (pqp / total - own) / (pivot := build.gather(row, i, 0))
            return going, qp + change * row, pqp + change * (change * pivot + 2 * own), total + change, change

        states = qp, pqp, build.full(body.graph, pqp.shape, 1, F32)
        *_, total, changes = control.loop(body.graph.constant(classes, I64), body.graph.constant(True), states, step)
        return goes_on, build.where(is_open > 0, (p + changes) / total, p)

    uniform = build.full(graph, wins.shape[1:], 1 / classes, F32)
    return control.loop(graph.constant(MOST_SWEEPS, I64), graph.constant(True), [uniform], sweep)[0].move_axis(0, 1)


def _of_two_classes(op: PairwiseCoupling, wins: Value) -> Value:
    """The sweeps without a loop. The chance that the first class wins is also the exact solution.

    Each step squares the distance from that, and no sample takes more than two sweeps.
    """
    losses = 1 - wins
    error = 0.5 - wins
    for _ in range(2):
        residual = pointwise("abs", error) * pointwise("max", wins + error, losses - error)
        swept = -_stepped(-_stepped(error, losses), wins)
        error = build.where(residual >= op.tolerance, swept, error)
    # NaN takes no sweep.
    return build.where(pointwise("is_nan", wins), 0.5, build.concat([wins + error, losses - error], 1))


def _stepped(error: Value, other: Value) -> Value:
    """The error of one class's probability after its step, given the exact probability of the other."""
    return other * (square := error * error) / (other * (other - error) + square)
