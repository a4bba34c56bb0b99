"""A TFLite file as plain data. Indices between these records have been checked."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lissom.errors import UnsupportedError
from lissom.ir import dtypes
from lissom.ir.dtypes import Array, DType

MOST_AXES = 16
COMPLEX64 = np.dtype(np.complex64)

# By the number that the file uses for each.
TENSOR_TYPES: dict[int, DType] = {
    0: dtypes.F32,
    1: dtypes.F16,
    2: dtypes.I32,
    3: dtypes.U8,
    4: dtypes.I64,
    6: dtypes.BOOL,
    7: dtypes.I16,
    8: COMPLEX64,
    9: dtypes.I8,
    10: dtypes.F64,
    12: dtypes.U64,
    13: dtypes.I32,  # RESOURCE: the number of a variable
    15: dtypes.U32,
    16: dtypes.U16,
}
FLOAT16, INT8, RESOURCE, INT4, BFLOAT16 = 1, 9, 13, 17, 18
# The number of BlockwiseQuantization among the kinds of details.
BLOCKWISE = 2
# These are in ml_dtypes, which takes longer to import than a warm load takes.
_NARROW_TYPES = {INT4: "int4", BFLOAT16: "bfloat16"}
_REFUSED_TYPES = {5: "STRING", 11: "COMPLEX128", 14: "VARIANT"}


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point), with one pair for the tensor or one for each index along `axis`."""

    scale: Array
    zero_point: Array
    axis: int
    # If not 0, the tensor is a matrix, and `scale` has one for each run of this many elements in a row.
    block: int = 0
    allows_rounding: bool = False


@dataclass(frozen=True, eq=False)
class Level:
    """One level of a sparse tensor: every index below `size`, or for each parent the `indices` in its segment."""

    size: int
    segments: Array | None = None
    indices: Array | None = None


@dataclass(frozen=True, eq=False)
class Sparsity:
    # The axis that each level walks. Axes beyond the tensor's rank lie within a block.
    traversal_order: tuple[int, ...]
    # The tensor's axis that each axis of a block subdivides.
    block_map: tuple[int, ...]
    levels: tuple[Level, ...]


@dataclass(frozen=True, eq=False)
class TensorRecord:
    name: str
    type: int
    shape: tuple[int, ...]
    # The shape with None for each dimension that the caller may choose.
    signature: tuple[int | None, ...]
    data: memoryview
    quantization: Quantization | None
    sparsity: Sparsity | None
    is_variable: bool
    # False for a tensor of unknown rank, and for every tensor of a file that is older than this field.
    has_rank: bool

    @property
    def has_dtype(self) -> bool:
        return self.type in TENSOR_TYPES or self.type in _NARROW_TYPES

    @property
    def dtype(self) -> DType:
        if self.type in _NARROW_TYPES:
            narrow: DType = np.dtype(getattr(importlib.import_module("ml_dtypes"), _NARROW_TYPES[self.type]))
            return narrow
        if self.type not in TENSOR_TYPES:
            kind = _REFUSED_TYPES.get(self.type, f"number {self.type}")
            raise UnsupportedError(f"tensor {self.name!r} has type {kind}, which is not supported")
        return TENSOR_TYPES[self.type]


@dataclass(frozen=True, eq=False)
class Operator:
    # A builtin's name, such as "CONV_2D", or a custom operator's own.
    kind: str
    is_custom: bool
    # None stands for an optional input that is left out.
    inputs: tuple[TensorRecord | None, ...]
    outputs: tuple[TensorRecord, ...]
    # The fields of the options table, under the schema's names.
    options: Mapping[str, Any]
    custom_options: bytes
    # Tensors that only lend their scales to steps inside the operator.
    intermediates: tuple[TensorRecord, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.kind} {self.outputs[0].name!r}" if self.outputs else self.kind

    @property
    def subgraphs(self) -> list[int]:
        return [index for field, index in self.options.items() if field.endswith("subgraph_index")]


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: tuple[TensorRecord, ...]
    inputs: tuple[TensorRecord, ...]
    outputs: tuple[TensorRecord, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True, eq=False)
class Signature:
    key: str
    subgraph: int
    inputs: Mapping[str, TensorRecord]
    outputs: Mapping[str, TensorRecord]


@dataclass(frozen=True, eq=False)
class File:
    subgraphs: tuple[Subgraph, ...]
    signatures: tuple[Signature, ...]
    metadata: Mapping[str, memoryview]

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[self.signatures[0].subgraph if self.signatures else 0]

    def is_unranked(self, tensor: TensorRecord) -> bool:
        """Whether a tensor may have any rank. In a file that is older than `has_rank`, an empty shape is a scalar's."""
        return not (tensor.shape or tensor.has_rank or self._predates_ranks)

    @cached_property
    def _predates_ranks(self) -> bool:
        tensors = [tensor for subgraph in self.subgraphs for tensor in subgraph.tensors]
        return not any(x.has_rank for x in tensors) and any(x.shape and not x.data for x in tensors)

    def reached_from(self, starts: Iterable[Subgraph]) -> list[Subgraph]:
        """These subgraphs, and those that they call."""
        reached = list(dict.fromkeys(starts))
        seen = set(reached)
        for subgraph in reached:
            for called in (self.subgraphs[index] for operator in subgraph.operators for index in operator.subgraphs):
                if called not in seen:
                    seen.add(called)
                    reached.append(called)
        return reached
