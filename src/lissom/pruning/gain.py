"""What the compiler's cost model expects of a layer with some share of zeros."""

from __future__ import annotations

import bisect
from dataclasses import replace

import numpy as np

from lissom.calibration.layers import Layer
from lissom.codegen.module import Module
from lissom.codegen.target import host
from lissom.graph import Graph
from lissom.ir import dims
from lissom.ir.dtypes import F32, Array, is_short_float
from lissom.ir.types import TensorType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.products.packing import WORTH_IT, fewest_cycles
from lissom.kernels.products.panels import Rows, dense_cycles
from lissom.kernels.windows import conv, winograd
from lissom.ops import Conv
from lissom.passes.nominal import nominal_sizes
from lissom.runtime.weights import PackWriter

# The sparsities searched for the break-even point between a sparse convolution and Winograd.
STEPS = np.linspace(0, 0.99, 64).tolist()


class Gains:
    """Estimates for this processor, at the sizes that `load` would plan for."""

    def __init__(self, graph: Graph) -> None:
        read = {x for node in graph.nodes for x in node.inputs}
        weight_bytes = sum(x.constant.nbytes for x in read if x.constant is not None)
        self._ctx = KernelContext(Module(host()), PackWriter(), 1, False, nominal_sizes(graph), True, weight_bytes)
        self._dense: dict[Layer, float] = {}

    def saved(self, layer: Layer, sparsity: float) -> float:
        """The cycles that pruning saves, or 0 if the compiler would still pick the dense kernel."""
        if layer.weights.dtype != F32 and not is_short_float(layer.weights.dtype):
            return 0
        dense, sparse = self.dense(layer), self._cycles(layer, sparsity)
        return dense - sparse if sparse < WORTH_IT * dense else 0

    def dense(self, layer: Layer) -> float:
        if layer not in self._dense:
            cycles = dense_cycles(self._ctx, F32, self._ctx.nominal(_rows(layer)), layer.depth, layer.columns)
            if self._is_winograd(layer, 0):
                # The compiler only says which kernel wins, so Winograd's cost is taken at the break-even point.
                draw = bisect.bisect_left(STEPS[:-1], True, key=lambda zeros: not self._is_winograd(layer, zeros))
                cycles = WORTH_IT * min(cycles, self._cycles(layer, STEPS[draw]))
            self._dense[layer] = cycles
        return self._dense[layer]

    def _cycles(self, layer: Layer, sparsity: float) -> float:
        matrix = View.of(_stand_in(layer, sparsity).T)
        if not (windowed := _windowed(layer)):
            return fewest_cycles(self._ctx, matrix, Rows(_rows(layer), F32, layer.channels, layer.channels))
        op, result = windowed
        rows = conv.conv_rows(op, result, F32, layer.channels)
        return self._ctx.nominal(result[0]) * fewest_cycles(self._ctx, matrix, rows)

    def _is_winograd(self, layer: Layer, sparsity: float) -> bool:
        if not (windowed := _windowed(layer)):
            return False
        op, result = windowed
        weights = _stand_in(layer, sparsity).reshape(layer.columns, *dims.static_shape(op.window.kernel), -1)
        return (
            winograd.choose(
                replace(self._ctx, expansions=[]), op, Sink(View.new(TensorType(F32, result))), View.of(weights)
            )
            is not None
        )


def _windowed(layer: Layer) -> tuple[Conv, dims.Shape] | None:
    """A convolution that is more than a matrix product, and its result's shape, both with channels last."""
    if not (op := layer.conv) or conv.is_pointwise(op):
        return None
    batch, size, columns = op.split(layer.result.graph.checks, layer.result.type)
    return replace(op, channels_last=True), (batch, *size, columns)


def _rows(layer: Layer) -> dims.Dim:
    return dims.floordiv(layer.result.type.size, layer.columns)


def _stand_in(layer: Layer, sparsity: float) -> Array:
    """Weights [columns, depth] with so many zeros, and otherwise as varied as learned ones."""
    kept = np.arange(layer.depth) >= round(sparsity * layer.depth)
    return np.tile(kept * np.geomspace(1, np.e, layer.depth, dtype=F32), (layer.columns, 1))
