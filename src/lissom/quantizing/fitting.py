"""Int8 weights for a layer whose inputs are known from samples, and the bias that corrects what error remains."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.calibration.layers import Layer
from lissom.graph import Value
from lissom.ir.dtypes import F32, Array
from lissom.lowerings.quantization import along
from lissom.quantizing.gptq import Hessian
from lissom.quantizing.integers import Grid, IntegerWeights, channel_axis, filters_of

# Other engines hold a bias as an int32, in steps of the layer's sums.
MOST_BIAS_STEPS = 1 << 30
# With more channels than this for each row, the rows say nothing of their covariance.
MOST_CHANNELS_PER_ROW = 4


@dataclass(frozen=True, eq=False)
class Inputs:
    """A tensor that is divided by a factor for each channel, and rounded to a grid."""

    grid: Grid
    # For each channel: the factor, the mean, and the mean once it is divided and rounded.
    by_channel: Array
    hessian: Hessian | None = None

    @classmethod
    def of(cls, rows: Array, factors: Array, grid: Grid) -> Inputs:
        rounded, hessian = grid.nearest(rows / factors), None
        by_channel = np.stack([factors, rows.mean(0), rounded.mean(0)], 1)
        if rows.shape[1] <= MOST_CHANNELS_PER_ROW * len(rows):
            # The bias takes up the mean. In steps, the squares cannot overflow.
            steps = (rounded - by_channel[:, 2]) / F32.type(grid.scale)
            hessian = Hessian(steps.T @ steps / len(rows), len(rows))
        return cls(grid, by_channel, hessian)


class FittedLayer:
    def __init__(self, layer: Layer, bits: int, inputs: Inputs) -> None:
        filters, hessian = filters_of(layer), inputs.hessian if layer.groups == 1 else None
        factors, means, rounded_means = inputs.by_channel.T.reshape(3, layer.groups, 1, 1, -1)
        least_scales = np.abs(layer.offsets) / (inputs.grid.scale * MOST_BIAS_STEPS)
        self._weights = IntegerWeights.of(layer, filters * factors, bits, least_scales, hessian)
        self._shift = (filters * means - self._weights.real * rounded_means).sum((2, 3), F32).ravel()

    def product(self, rounded: Value) -> Value:
        product = self._weights.product(rounded)
        return product + along(product.graph.constant(self._shift), product, channel_axis(self._weights.layer, product))
