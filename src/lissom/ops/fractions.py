"""The fractions that floats stand for."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lissom.ir.dtypes import F32, I64, Array
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType
from lissom.ops.base import Op

# Positions are computed in int64, so no fraction may be finer than this, or larger.
FINEST = 1 << 24


def simplest_fraction(number: np.floating) -> Fraction:
    """The fraction that a file's author meant: the first convergent that rounds to this float."""
    if number < 0:
        return -simplest_fraction(-number)
    rest, earlier, latest = Fraction(float(number)), (0, 1), (1, 0)
    while True:
        whole = int(rest)
        earlier, latest = latest, (whole * latest[0] + earlier[0], whole * latest[1] + earlier[1])
        if latest[1] > FINEST:
            return Fraction(*earlier)
        if type(number)(latest[0] / latest[1]) == number:
            return Fraction(*latest)
        rest = 1 / (rest - whole)


@dataclass(frozen=True)
class SimplestFraction(Op):
    """The numerators and denominators of a float32 vector's simplest fractions. NaN and vast numbers give 1 / 0."""

    def infer(self, checks: Checks, x: TensorType) -> tuple[TensorType, ...]:
        checks.require(x.dtype == F32 and x.rank == 1, f"expected a float32 vector, not {x}")
        return (TensorType(I64, x.shape),) * 2

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        ratios = [simplest_fraction(number).as_integer_ratio() if abs(number) < FINEST else (1, 0) for number in x]
        return tuple(np.array(ratios, I64).reshape(-1, 2).T.copy())
