"""Real numbers as 8-bit integers: a grid for activations, and a scale for each output's weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.calibration.layers import Layer
from lissom.graph import Graph, Value
from lissom.graph.weights import are_written
from lissom.ir.dtypes import F32, I8, U8, Array
from lissom.lowerings.quantization import dequantize, quantize
from lissom.quantizing.gptq import Hessian, largest_of, with_feedback

STEPS, LARGEST_WEIGHT = 255, 127
# A smaller scale, or its product with another, could be a denormal.
LEAST_SCALE = 2.0**-60
# Integer dot products take several input channels at once, and must repay the rounding of their input.
FEWEST_CHANNELS, FEWEST_WEIGHTS = 8, 256


@dataclass(frozen=True)
class Grid:
    """The 256 numbers `(stored - zero) * scale`."""

    scale: float
    zero: int

    @classmethod
    def over(cls, low: float, high: float) -> Grid:
        """The grid that spans a range and 0, which padding needs exactly."""
        low, high = min(low, 0), max(high, 0)
        scale = float(F32.type(max((high - low) / STEPS, LEAST_SCALE) if high > low else 1))
        return cls(scale, round(-low / scale))

    def nearest(self, x: Array) -> Array:
        result: Array = np.clip(np.rint(x / F32.type(self.scale)), -self.zero, STEPS - self.zero) * F32.type(self.scale)
        return result

    def rounded(self, x: Value) -> Value:
        scale, zero = x.graph.constant(self.scale, F32), x.graph.constant(self.zero, U8)
        return dequantize(quantize(x, scale, zero, "half_even"), scale, zero)


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    """A layer's weights as int8 in the shape of `filters_of`, and a scale for each output."""

    layer: Layer
    stored: Array
    scales: Array

    @classmethod
    def of(
        cls, layer: Layer, filters: Array, bits: int, least_scales: Array | float = 0, hessian: Hessian | None = None
    ) -> IntegerWeights:
        """Round the filters to so many bits: by GPTQ given an ungrouped layer's Hessian, else to the nearest."""
        scales = np.abs(filters).max((2, 3), keepdims=True) / largest_of(bits)
        floor = np.broadcast_to(np.maximum(least_scales, LEAST_SCALE), layer.columns).reshape(scales.shape)
        scales = np.maximum(scales, floor).astype(F32)
        if hessian is None:
            return cls(layer, np.rint(filters / scales).astype(I8), scales)
        matrix, by_tap = filters.reshape(-1, layer.channels).T, scales.repeat(filters.shape[2])[None]
        return cls(layer, with_feedback(matrix, by_tap, bits, layer.channels, hessian).T.reshape(filters.shape), scales)

    @property
    def real(self) -> Array:
        real: Array = self.stored * self.scales
        return real

    def dequantized(self, graph: Graph) -> Value:
        layer, matrix = self.layer, self.stored.reshape(self.layer.columns, -1).T
        stored, axis = (layer.arranged(matrix), 0) if layer.conv else (matrix, 1)
        weights = graph.constant(np.ascontiguousarray(stored))
        weights.name = layer.weights.name
        return dequantize(weights, graph.constant(self.scales.ravel()), axis=axis)

    def product(self, x: Value) -> Value:
        return x.graph.add(self.layer.node.op, x, self.dequantized(x.graph)).with_rank(self.layer.node.output.rank)


def filters_of(layer: Layer) -> Array:
    """A layer's weights as [groups, a group's outputs, taps, a group's channels]."""
    return layer.matrix.T.reshape(layer.groups, layer.columns // layer.groups, -1, layer.channels)


def fast_bits(layer: Layer) -> int:
    """The bits to give a layer's weights: 7, or 8 where Winograd's method widens them anyway.

    Without VNNI, x86 adds byte products in 16 bits. 8-bit weights can overflow that, and avoiding it is slow.
    """
    window = layer.conv.window if layer.conv else None
    is_winograd = window and set(window.strides) == {1} and 1 not in window.kernel
    return 8 if is_winograd else 7


def channel_axis(layer: Layer, x: Value) -> int:
    """Where the layer's input or result has its channels."""
    return 1 if layer.conv and not layer.conv.channels_last else x.rank - 1


def why_int8_is_no_use(layer: Layer) -> str | None:
    if are_written(layer.matrix, -1):
        return "not learned"
    return "no gain" if layer.channels < FEWEST_CHANNELS or layer.depth * layer.columns < FEWEST_WEIGHTS else None
