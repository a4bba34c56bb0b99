"""Weights of 4 or 8 bits, with activations that stay floats between the layers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import ml_dtypes
import numpy as np

from lissom.calibration.flow import Flow, with_states
from lissom.calibration.layers import Layer
from lissom.calibration.moments import DEEPEST
from lissom.calibration.progress import Progress
from lissom.calibration.rows import LayerRows, measured
from lissom.calibration.samples import Samples
from lissom.calibration.spool import Spool
from lissom.graph import Graph, Value
from lissom.graph.weights import are_written
from lissom.ir.dtypes import F32, Array
from lissom.lowerings.quantization import dequantize
from lissom.quantizing.gptq import Hessian, Rounded, rounded
from lissom.quantizing.scheme import Scheme

# The shortest block that both ONNX Runtime and LiteRT have kernels for.
BLOCK = 32


class BlockWeights(Scheme):
    """Products get blocks along their depth.

    No engine convolves with blocks, so a convolution gets int8 for each channel, which only makes the file smaller.
    """

    def __init__(self, graph: Graph, samples: Samples | None, bits: int) -> None:
        self._graph, self._samples, self._bits = graph, samples, bits
        self.form = f"int{bits} blocks"
        self._rounded: dict[Layer, Rounded] = {}

    def form_of(self, layer: Layer) -> str:
        return "int8 weights" if layer.conv else self.form

    def reason_to_leave(self, layer: Layer) -> str | None:
        if are_written(layer.matrix, -1):
            return "not learned"
        return "too shallow" if layer.depth < BLOCK else None

    def fit(self, layers: Sequence[Layer], progress: Progress) -> None:
        self._rounded.clear()
        progress("Rounding", 0, len(layers))
        for layer, hessian in self._hessians(layers):
            bits, block = (8, layer.depth) if layer.conv else (self._bits, BLOCK)
            self._rounded[layer] = rounded(layer.matrix, bits, block, hessian)
            progress("Rounding", len(self._rounded), len(layers))

    def product(self, layer: Layer, x: Value) -> Value:
        graph, weights = x.graph, self._rounded[layer]
        if layer.conv:
            steps = graph.constant(layer.arranged(weights.steps))
            real = dequantize(steps, graph.constant(weights.scales[0]))
            return graph.add(layer.conv, x.cast(F32), real).cast(x.dtype)
        steps = graph.constant(weights.steps.astype(ml_dtypes.int4 if self._bits == 4 else np.int8, copy=False))
        real = dequantize(steps, graph.constant(weights.scales), None, 0, BLOCK, allows_rounding=True)
        return (x.cast(F32) @ real).cast(x.dtype).with_rank(layer.node.output.rank)

    def _hessians(self, layers: Sequence[Layer]) -> Iterator[tuple[Layer, Hessian | None]]:
        """Yield each layer with the Hessian of what reaches it through the layers that have been rounded so far."""
        graph, samples = self._graph, self._samples
        if samples is None:
            yield from ((layer, None) for layer in layers)
            return
        fitting = Spool(with_states(graph, samples)) if graph.state else samples.fitting
        rows, flow = LayerRows(graph, fitting), Flow(graph, fitting)
        changes: dict[Value, Array] = {}
        for group in rows.groups(layers):
            first, hessian = group[0], None
            # Eight bits for each channel gain too little to be worth gathering a convolution's patches.
            if not first.conv and first.depth <= DEEPEST:
                tensors = zip(fitting, flow.advance([first.input], changes), strict=True)
                inputs = (rows.chosen(first, actual[first.input], feeds)[0] for feeds, actual in tensors)
                moments = measured(first, ((x, x[:, :0]) for x in inputs), columns=0)
                hessian = Hessian(moments.products(slice(0), centred=False)[0], moments.rows)
            for layer in group:
                yield layer, hessian
                changes |= layer.changes(self._rounded[layer].matrix)
