"""Random numbers."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from lissom.ir import dtypes
from lissom.ir.dtypes import F32, F64, U32, Array, DType
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType
from lissom.ops.base import Op


@dataclass(frozen=True)
class Random(Op):
    """New numbers on every call, in the shape of the operand: standard normal, or uniform in [0, 1).

    With a seed, the calls follow one sequence from its start. Without, each call draws its own seed from the
    operating system, so that forked workers never share numbers.
    """

    distribution: Literal["uniform", "normal"]
    dtype: DType
    seed: float | None = None
    # Names the source node, where its label may not. All the programs of a model draw from one stream for it.
    stream: str = field(default="", repr=False)

    foldable = False

    # Two draws are never the same draw, so nothing may merge them.
    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def infer(self, checks: Checks, like: TensorType) -> TensorType:
        checks.require(dtypes.is_float(self.dtype), f"random numbers must be floats, not {self.dtype}")
        return TensorType(self.dtype, like.shape)

    def evaluate(self, like: Array) -> Array:
        source = np.random.default_rng() if self.seed is None else self._sequence
        if self.distribution == "normal":
            return source.standard_normal(like.shape).astype(self.dtype)
        numbers = source.random(like.shape).astype(self.dtype)
        # Rounding can reach 1.
        numbers[numbers == 1] = 0
        return numbers

    def stream_key(self, origin: tuple[str, ...]) -> str:
        """The name of the generator's state, for a node with this origin."""
        return str((self.stream or origin, self.distribution, self.dtype.name, self.seed))

    @property
    def whole_seed(self) -> int:
        """The seed as 32 bits."""
        seed = np.array(self.seed, F64)
        is_natural = float(seed).is_integer() and 0 <= seed < 1 << 32
        return int(seed if is_natural else seed.astype(F32).view(U32))

    @cached_property
    def _sequence(self) -> np.random.RandomState:
        # NumPy promises never to change this generator's numbers.
        return np.random.RandomState(self.whole_seed)
