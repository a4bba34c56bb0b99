"""Resampling. Positions are exact fractions, so no rounding error ever picks the wrong cell."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import Array
from lissom.ir.guards import Checks
from lissom.ir.types import Perm, T, TensorType
from lissom.ops.axis_map import AxisMap, all_but
from lissom.ops.base import Op, check_axes
from lissom.ops.reduce import spatial_format


@dataclass(frozen=True)
class Sampling:
    """Along `axis` there are `size` outputs; output i stands at input position (i * step + offset) / divisor."""

    axis: int
    size: Dim
    step: Dim
    offset: Dim
    divisor: Dim

    def rounded(self, how: Literal["floor", "ceil", "half_up", "half_down"]) -> Sampling:
        """The sampling whose floor is this one's position rounded `how`."""
        nudge = {"floor": 0, "ceil": 2 * self.divisor - 1, "half_up": self.divisor, "half_down": self.divisor - 1}[how]
        return Sampling(self.axis, self.size, 2 * self.step, 2 * self.offset + nudge, 2 * self.divisor)

    def __str__(self) -> str:
        return f"axis {self.axis}: {self.size} at (i*({self.step})+({self.offset}))/({self.divisor})"


@dataclass(frozen=True)
class Resize(Op):
    """Interpolate along some axes. `nearest` takes the floor of a position. Cells past an edge repeat the edge."""

    kind: Literal["nearest", "linear", "cubic"]
    samplings: tuple[Sampling, ...]
    cubic_coefficient: float = -0.75
    # Cells past an edge get no weight, and the others are scaled to make up for it.
    exclude_outside: bool = False
    # The filter widens by the step when shrinking.
    antialias: bool = False

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        check_axes(checks, [sampling.axis for sampling in self.samplings], x.rank)
        shape = list(x.shape)
        for sampling in self.samplings:
            checks.at_least(sampling.size, 0, "cannot resize to {} cells, below {}")
            checks.at_least(shape[sampling.axis], 1, "cannot resize an axis of {} cells: it needs {}")
            checks.at_least(sampling.divisor, dims.minimum(sampling.size, 1), "a scale of {} is below {}")
            shape[sampling.axis] = sampling.size
        return x.with_shape(shape)

    def evaluate(self, x: Array) -> Array:
        result = x if self.kind == "nearest" else x.astype(np.float64)
        for sampling in self.samplings:
            result = np.moveaxis(self._resample(np.moveaxis(result, sampling.axis, -1), sampling), -1, sampling.axis)
        if self.kind != "nearest" and dtypes.is_integer(x.dtype):
            result = np.clip(np.rint(result), *dtypes.limits(x.dtype))
        return result.astype(x.dtype, copy=False)

    def effort(self, *operands: TensorType) -> int:
        # Axes are resized in turn, so one may have grown before another shrinks.
        sizes = {sampling.axis: sampling.size for sampling in self.samplings}
        longest = (dims.maximum(length, sizes.get(axis, 1)) for axis, length in enumerate(operands[0].shape))
        return dims.static(dims.product(longest))

    def picks_from(self, operands: tuple[T, ...]) -> tuple[T, ...]:
        return operands if self.kind == "nearest" else ()

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but([sampling.axis for sampling in self.samplings], operands[0].rank)

    def permuted(self, perm: Perm) -> Op:
        moved = (replace(sampling, axis=perm.index(sampling.axis)) for sampling in self.samplings)
        return replace(self, samplings=tuple(sorted(moved, key=lambda sampling: sampling.axis)))

    def is_channels_last(self, rank: int) -> bool | None:
        return spatial_format(tuple(sampling.axis for sampling in self.samplings), rank)

    def _resample(self, x: Array, sampling: Sampling) -> Array:
        size, step, offset, divisor = dims.static_shape(
            (sampling.size, sampling.step, sampling.offset, sampling.divisor)
        )
        divisor, last = max(divisor, 1), x.shape[-1] - 1
        floor, remainder = np.divmod(np.arange(size) * step + offset, divisor)
        if self.kind == "nearest":
            return np.asarray(x[..., np.clip(floor, 0, last)])
        stretch = max(step / divisor, 1) if self.antialias else 1
        reach = int(np.ceil((1 if self.kind == "linear" else 2) * stretch))
        taps = np.arange(1 - reach, reach + 1)
        cells = floor[:, None] + taps
        weights = self._filter(np.abs(taps - remainder[:, None] / divisor) / stretch)
        if self.exclude_outside:
            weights = weights * ((cells >= 0) & (cells <= last))
        weights = weights / weights.sum(1, keepdims=True)
        terms = zip(np.clip(cells, 0, last).T, weights.T, strict=True)
        return np.asarray(sum(np.where(weight == 0, 0, x[..., cell] * weight) for cell, weight in terms))

    def _filter(self, distance: Array) -> Array:
        if self.kind == "linear":
            return np.asarray(np.maximum(1 - distance, 0))
        a = self.cubic_coefficient
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = ((distance - 5) * distance + 8) * distance * a - 4 * a
        return np.where(distance < 1, near, np.where(distance < 2, far, 0))
