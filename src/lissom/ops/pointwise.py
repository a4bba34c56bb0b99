"""Arithmetic on each element by itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.ir import dtypes
from lissom.ir.dtypes import BOOL, Array, DType, converted, widened
from lissom.ir.guards import Checks
from lissom.ir.types import Perm, TensorType
from lissom.ops.axis_map import AxisMap, broadcasting
from lissom.ops.base import Op, check_same_dtype
from lissom.ops.primitives import ALL_PRIMITIVES


@dataclass(frozen=True)
class Pointwise(Op):
    """One primitive on operands of one rank, which broadcast. `dtype` is the type that the primitive works in."""

    primitive: str
    dtype: DType

    @property
    def name(self) -> str:
        return self.primitive.title().replace("_", "")

    @property
    def result_dtype(self) -> DType:
        gives = ALL_PRIMITIVES[self.primitive].gives
        return self.dtype if gives is None else gives

    def infer(self, checks: Checks, *operands: TensorType) -> TensorType:
        primitive = ALL_PRIMITIVES[self.primitive]
        checks.require(len(operands) == primitive.arity, f"{self.primitive} takes {primitive.arity} operands")
        checks.require(len({x.rank for x in operands}) == 1, "operands must have one rank")
        if not primitive.domain.admits(self.dtype):
            checks.require(False, f"{self.primitive} needs {primitive.domain.value}, not {self.dtype}")
        if self.primitive == "where":
            checks.require(operands[0].dtype == BOOL, f"a condition must be bool, not {operands[0].dtype}")
            check_same_dtype(checks, *operands[1:])
        elif self.primitive == "bitcast":
            checks.require(operands[0].dtype.itemsize == self.dtype.itemsize, "a bit cast must keep the width")
        else:
            check_same_dtype(checks, *operands)
        return TensorType(self.result_dtype, checks.broadcast(*(x.shape for x in operands)))

    def evaluate(self, *operands: Array) -> Array:
        if self.primitive == "bitcast":
            # Kernels count on a bool's byte being 0 or 1.
            return operands[0].view(np.uint8).astype(BOOL) if self.dtype == BOOL else operands[0].view(self.dtype)
        result = ALL_PRIMITIVES[self.primitive].meaning(*map(widened, operands))
        return converted(np.asarray(result), self.result_dtype)

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        meaning = ALL_PRIMITIVES[self.primitive].on_sizes
        # Dimensions are signed, whole and unbounded; a type that is not would have to wrap or round.
        holds_sizes = self.dtype.itemsize >= 4 and dtypes.is_signed(self.dtype)
        if meaning is None or not holds_sizes or (self.primitive == "div" and dtypes.is_float(self.dtype)):
            return None
        result = np.asarray(np.frompyfunc(meaning, len(arrays), 1)(*arrays), object)
        return None if any(element is None for element in result.flat) else result

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return broadcasting(*(x.shape for x in operands))

    def permuted(self, perm: Perm) -> Op:
        return self

    def describe(self) -> str:
        return ""
