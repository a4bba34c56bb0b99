"""Each class's probability from those of the pairs of classes, by the second method of Wu, Lin and Weng (2004).

It minimises p Q p by Gauss-Seidel sweeps. A sample stops as early as in LIBSVM, since that result, and not the exact
solution, is what users know. Samples lie on the last axis, so that vectors run across them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lissom.graph import Value, build, control, pointwise
from lissom.graph.control import Body
from lissom.ir import dims
from lissom.ir.dtypes import F32, I64

MOST_SWEEPS = 100
# Divided by the number of classes, the residual at which a sample stops.
TOLERANCE = 0.005


def coupled(wins: Value, losses: Value) -> Value:
    """The probabilities as [classes, samples], from those with which class i beats j, and loses to it, at [i, j]."""
    graph, classes = wins.graph, dims.static(wins.shape[0])
    is_diagonal = graph.constant(np.eye(classes, dtype=bool)[..., None])
    q = build.where(is_diagonal, build.reduce("sum", build.where(is_diagonal, 0, losses * losses), [1]), -wins * losses)

    def sweep(body: Body, arguments: Sequence[Value]) -> Sequence[Value]:
        """Change each class in turn, and only then scale p to add up to 1 again."""
        p, matrix = arguments[2], body.capture(q)
        qp = build.reduce("sum", matrix * p, [1], keep_axes=False)
        pqp = build.reduce("sum", p * qp, [0], keep_axes=False)
        is_open = (build.reduce("max", pointwise("abs", qp - pqp), [0]) >= TOLERANCE / classes).cast(F32)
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
    return control.loop(graph.constant(MOST_SWEEPS, I64), graph.constant(True), [uniform], sweep)[0]


def coupled_pair(wins: Value) -> tuple[Value, Value]:
    """The same for two classes, from the probability that the first wins, which is also the exact solution.

    Each step squares the distance from that, and no sample takes more than two sweeps.
    """
    losses = 1 - wins
    error = 0.5 - wins
    for _ in range(2):
        residual = pointwise("abs", error) * pointwise("max", wins + error, losses - error)
        swept = -_stepped(-_stepped(error, losses), wins)
        error = build.where(residual >= TOLERANCE / 2, swept, error)
    return wins + error, losses - error


def _stepped(error: Value, other: Value) -> Value:
    """The error of one class's probability after its step, given the exact probability of the other."""
    return other * (square := error * error) / (other * (other - error) + square)
