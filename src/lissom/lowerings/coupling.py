"""Pairwise coupling as loops, for file formats, which have no operator for it. Samples lie on the last axis."""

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


def coupled_in_loops(op: Op, pairs: Value) -> Value:
    assert isinstance(op, PairwiseCoupling)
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
