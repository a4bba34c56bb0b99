"""A TFLite model while it is being written: builtin operators on tensors, still open to change."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from lissom.formats.tflite.schema import Sparsity
from lissom.ir.dims import Shape
from lissom.ir.dtypes import F32, I8, Array, DType
from lissom.ir.types import TensorType


@dataclass(frozen=True)
class Grid:
    """Quantisation parameters: real = scale * (stored - zero), per tensor or along `axis`."""

    dtype: DType
    scales: tuple[float, ...]
    zeros: tuple[int, ...]
    axis: int = 0

    @property
    def is_uniform(self) -> bool:
        return len(self.scales) == 1

    def held_in(self, dtype: DType) -> Grid:
        """The same numbers in int8, or in uint8."""
        shift = 0 if dtype == self.dtype else -128 if dtype == I8 else 128
        return Grid(dtype, self.scales, tuple(zero + shift for zero in self.zeros), self.axis)

    def nearest(self, real: Array) -> Array:
        limits = np.iinfo(self.dtype)
        steps = np.rint(real.astype(float) / self.scales[0]) + self.zeros[0]
        return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype)

    def holds(self, real: Array) -> bool:
        return np.array_equal((self.nearest(real).astype(F32) - self.zeros[0]) * np.float32(self.scales[0]), real)


@dataclass(frozen=True)
class BlockScales:
    """A matrix's scales, one for each `size` elements of a row."""

    scales: DraftTensor
    size: int


@dataclass(eq=False)
class DraftTensor:
    dtype: DType
    shape: Shape
    # A constant's elements; those that are stored, if it is sparse; two to a byte, if it has blocks.
    data: Array | None = None
    grid: Grid | None = None
    name: str = ""
    sparsity: Sparsity | None = None
    # A variable's handle.
    is_resource: bool = False
    blocks: BlockScales | None = None

    @classmethod
    def of(cls, data: Any, dtype: DType | None = None, grid: Grid | None = None) -> Self:
        array = np.asarray(data, dtype)
        return cls(array.dtype, array.shape, array, grid)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)


@dataclass(eq=False)
class DraftOperator:
    kind: str
    inputs: list[DraftTensor]
    outputs: list[DraftTensor]
    # Under the schema's names. A field that numbers a subgraph holds the subgraph.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def subgraphs(self) -> list[DraftSubgraph]:
        return [option for option in self.options.values() if isinstance(option, DraftSubgraph)]


@dataclass(eq=False)
class DraftSubgraph:
    inputs: list[DraftTensor] = field(default_factory=list)
    outputs: list[DraftTensor] = field(default_factory=list)
    operators: list[DraftOperator] = field(default_factory=list)

    def tensors(self) -> list[DraftTensor]:
        used = [x for operator in self.operators for x in (*operator.inputs, *operator.outputs)]
        scales = (x.blocks.scales for x in used if x.blocks)
        return list(dict.fromkeys([*self.inputs, *used, *self.outputs, *scales]))

    def readers(self) -> dict[DraftTensor, list[DraftOperator | None]]:
        """The operators that read each tensor. None stands for the caller."""
        readers: dict[DraftTensor, list[DraftOperator | None]] = defaultdict(list)
        for operator in self.operators:
            for x in operator.inputs:
                readers[x].append(operator)
        for x in self.outputs:
            readers[x].append(None)
        return readers

    def prune(self) -> None:
        """Drop the operators that nothing needs. One without results is there for its effect."""
        needed, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            if not operator.outputs or not needed.isdisjoint(operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        self.operators = kept[::-1]

    def with_callees(self) -> list[DraftSubgraph]:
        called = (subgraph for operator in self.operators for subgraph in operator.subgraphs)
        return [self, *(each for subgraph in called for each in subgraph.with_callees())]


# Where each layer has its image or rows, its weights and its bias among its inputs.
LAYERS = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "CONV_3D": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
    "CONV_3D_TRANSPOSE": (2, 1, 3),
}
