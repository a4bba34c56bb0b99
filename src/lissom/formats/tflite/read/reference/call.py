"""A quantised operator as its reference spelling sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lissom.formats.tflite.options import Activation
from lissom.formats.tflite.read import quantized
from lissom.formats.tflite.read.reference.fixed_point import Multiplier, round_away
from lissom.formats.tflite.read.registry import Context
from lissom.formats.tflite.schema import Quantization, TensorRecord
from lissom.graph import Value, pointwise
from lissom.ir.dtypes import I16, I32, I64, Array, is_integer
from lissom.ir.guards import OpError
from lissom.lowerings import quantization
from lissom.ops.quantize import integer_range

BOUNDS = {
    Activation.NONE: (-np.inf, np.inf),
    Activation.RELU: (0, np.inf),
    Activation.RELU_N1_TO_1: (-1, 1),
    Activation.RELU6: (0, 6),
}


@dataclass(frozen=True)
class Call(Context):
    """One quantised operator's operands and scales. Scales are float64, in which most kernels combine them."""

    importer: Callable[..., Any]
    operands: Sequence[Value | None]
    options: Mapping[str, Any]
    activation: Activation

    def has(self, position: int) -> bool:
        return position < len(self.operands) and self.operands[position] is not None

    def stored(self, position: int = 0) -> Value:
        return self.scope.stored(self.input(position))

    def steps(self, position: int = 0) -> Value:
        """An input less its zero point, as int64."""
        return self.stored(position).cast(I64) - self.zero(position)

    def centred(self, position: int) -> Value:
        """An input less its zero point, as a factor of an integer product."""
        x, given = self.stored(position), self._quantization(self.input(position))
        zero = given.zero_point if np.ptp(given.zero_point) else given.zero_point[:1]
        return quantization.centred(x, self.graph.constant(zero.astype(x.dtype)), given.axis)

    def zero(self, position: int = 0) -> int:
        return quantized.stored_zero(self.input(position))

    def scale(self, position: int = 0) -> np.float64:
        return self.scale_of(self.input(position))

    def channel_scales(self, position: int, axis: int) -> Array:
        """One scale, or one for each index along the axis."""
        x, given = self.stored(position), self._quantization(self.input(position))
        if len(given.scale) > 1 and (x.axis(given.axis), len(given.scale)) != (x.axis(axis), x.shape[x.axis(axis)]):
            self.refuse(f"with exact=True, {len(given.scale)} scales along axis {given.axis} of {x.type}")
        return given.scale

    @property
    def output_scale(self) -> np.float64:
        return self.scale_of(self.output())

    def scale_of(self, tensor: TensorRecord) -> np.float64:
        scales = self._quantization(tensor).scale
        if len(scales) > 1:
            self.refuse(f"a scale for each channel of {tensor.name!r}")
        return np.float64(scales[0])

    def multiplier(self, real: Any) -> Multiplier:
        return Multiplier.of(self.graph, real)

    def imported(self, *operands: Value | None) -> Value:
        """What the operator's importer makes of other operands, before any activation."""
        result: Value = self.importer(*operands, **self.options)
        return result

    def finish(self, steps: Value, bounds: tuple[float, float] | None = None) -> Value:
        """The output: `steps` plus the zero point, clamped to `bounds`."""
        zero = quantized.stored_zero(self.output())
        low, high = self.limits(bounds)
        return (pointwise("clip", steps, low - zero, high - zero).cast(I32) + zero).cast(self.output().dtype)

    def saturate(self, stored: Value) -> Value:
        """The output: `stored`, which includes the zero point, clamped to the activation's range."""
        limits = self.limits()
        if stored.dtype != self.output().dtype:
            stored = stored.cast(I32 if stored.dtype.itemsize <= 4 else I64)
        elif limits == integer_range(stored.dtype):
            return stored
        return pointwise("clip", stored, *limits).cast(self.output().dtype)

    def limits(self, bounds: tuple[float, float] | None = None) -> tuple[int, int]:
        """The stored numbers that real bounds allow; by default, those of the fused activation."""
        output = self.output()
        fits = is_integer(output.dtype) and output.dtype.itemsize <= 4
        self.require(fits, f"quantised inputs cannot give {output.dtype}")
        bounds = bounds or BOUNDS.get(self.activation) or self.refuse(f"the fused activation {self.activation.name}")
        if bounds == BOUNDS[Activation.NONE]:
            return integer_range(output.dtype)
        ends = round_away(np.array(bounds, np.float32) / np.float32(self.output_scale)) + quantized.stored_zero(output)
        low, high = np.clip(ends, *integer_range(output.dtype))
        return int(low), int(high)

    def _quantization(self, tensor: TensorRecord) -> Quantization:
        if not quantized.is_quantized(tensor):
            raise OpError(f"tensor {tensor.name!r} must be quantised, as the operator's others are")
        return quantized.checked_quantization(tensor)


# It gives None where the operator's importer is exact already.
Spelling: TypeAlias = Callable[[Call], Value | None]
Condition: TypeAlias = Callable[[Call], bool]

SPELLINGS: dict[str, tuple[Spelling, Condition]] = {}


def spelling(*operators: str, by_default: Condition = lambda _: False) -> Callable[[Spelling], Spelling]:
    """Register the reference spelling of some operators, and when a read that is not exact takes it too."""

    def register(function: Spelling) -> Spelling:
        SPELLINGS.update(dict.fromkeys(operators, (function, by_default)))
        return function

    return register


def holds_steps(tensor: TensorRecord | None) -> bool:
    """Whether a tensor is quantised, and no mere bias or index."""
    return tensor is not None and quantized.is_quantized(tensor) and tensor.dtype.itemsize <= 2


def always(_: Call) -> bool:
    return True


def if_int16(call: Call) -> bool:
    return call.input(0).dtype == I16


def if_rescaled(call: Call) -> bool:
    """Whether the input's and output's scales differ, which some kernels ignore."""
    return not quantized.are_alike(call.input(0), call.output())
