"""Limits on the work and memory of reading a file, in which zeros, shared buffers and calls are almost free."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lissom.errors import ModelError
from lissom.formats.tflite.read import constants
from lissom.formats.tflite.schema import Subgraph, TensorRecord
from lissom.ir.dtypes import Array
from lissom.ir.guards import OpError
from lissom.ir.limits import FREE_ZERO_BYTES, MOST_CONJURED_BYTES, MOST_EXPANSION

# Inlining subgraphs may give this many operators, and this many for each one in the file.
FREE_OPERATORS, OPERATORS_PER_OPERATOR = 2000, 64


class Allowance:
    """The remaining budget of one read, shared by all its scopes."""

    def __init__(self, subgraphs: Sequence[Subgraph], file_bytes: int) -> None:
        held = [x for subgraph in subgraphs for x in subgraph.tensors if x.is_variable or constants.is_constant(x)]
        most = FREE_ZERO_BYTES + MOST_EXPANSION * file_bytes
        if (total := sum(map(_nbytes, held))) > most:
            largest = max(held, key=_nbytes)
            raise ModelError(
                f"a file of {file_bytes} bytes describes {total} bytes of constants and state; "
                f"the largest is tensor {largest.name!r}, with a shape of {list(largest.shape)}"
            )
        self.initial_bytes = 0
        self._foldable_bytes = most + MOST_CONJURED_BYTES
        self._most_operators = FREE_OPERATORS + OPERATORS_PER_OPERATOR * sum(len(s.operators) for s in subgraphs)
        self._operators = 0
        self._contents: dict[TensorRecord, Array] = {}

    def inline(self, subgraph: Subgraph) -> None:
        self._operators += len(subgraph.operators)
        if self._operators > self._most_operators:
            raise ModelError(f"the model has more than {self._most_operators} operators once its subgraphs are inlined")

    def keep(self, folded: Array) -> None:
        """Charge the budget for an operator's constant result, which lives as long as its scope."""
        self._foldable_bytes -= folded.nbytes
        if self._foldable_bytes < 0:
            raise OpError("the constants that are computed at load are far too large for a file of this size")

    def contents(self, tensor: TensorRecord) -> Array:
        """A constant's array, decoded and charged once for all calls of its subgraph."""
        if tensor not in self._contents:
            self._contents[tensor] = constants.contents(tensor)
        return self._contents[tensor]


def _nbytes(tensor: TensorRecord) -> int:
    """A tensor's size in bytes. An unsupported type is no error here, only where the tensor is used."""
    return max(math.prod(tensor.shape), 0) * (tensor.dtype.itemsize if tensor.has_dtype else 0)
