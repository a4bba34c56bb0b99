"""Int8 weights, and activations on grids that the samples decide.

Only what enters a layer is rounded. Activation functions and outputs keep their floats, which costs nothing in an
epilogue, so quantities of different scales are never forced onto one grid.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from lissom import ops
from lissom.calibration.layers import Layer
from lissom.calibration.progress import Progress
from lissom.calibration.samples import Samples
from lissom.graph import Graph, Node, Value
from lissom.ir.dtypes import F32, Array
from lissom.lowerings.quantization import along
from lissom.passes.rules import primitive
from lissom.quantizing.activations import Activations, observe
from lissom.quantizing.fitting import FittedLayer, Inputs
from lissom.quantizing.integers import channel_axis, fast_bits, why_int8_is_no_use
from lissom.quantizing.scheme import Rewriter, Scheme
from lissom.quantizing.smoothing import Encoding, best_encoding
from lissom.quantizing.webs import Web, find_webs, passed_on, sources_of

# New data goes beyond the extremes of the samples, and clipping costs far more than coarser steps.
HEADROOM = 1.4


class Static(Scheme):
    form = "int8"

    def __init__(self, graph: Graph, samples: Samples) -> None:
        self._graph, self._samples = graph, samples
        self._fitted: dict[Layer, tuple[FittedLayer, Web, Encoding]] = {}
        self._unbounded: set[Layer] = set()

    def reason_to_leave(self, layer: Layer) -> str | None:
        if layer in self._unbounded:
            return "not finite"
        is_known = isinstance(layer.input.shape[channel_axis(layer, layer.input)], int)
        return why_int8_is_no_use(layer) or (None if is_known else "cannot be fitted")

    def fit(self, layers: Sequence[Layer], progress: Progress) -> None:
        webs = find_webs(layers)
        observed = observe(self._graph, self._samples, [(x, web.axis) for web in webs for x in web.sources], progress)
        for web in webs:
            seen = {x: _with_headroom(x, observed.pop((x, web.axis))) for x in web.sources}
            if not all(x.is_finite for x in seen.values()):
                self._unbounded.update(web.layers)
                continue
            encoding = best_encoding(web, seen)
            inputs = {x: Inputs.of(seen[x].rows, encoding.factors[x], encoding.grid) for x in seen}
            for layer in web.layers:
                own = inputs.get(layer.input) or _passed_on(web, layer.input, inputs)
                self._fitted[layer] = FittedLayer(layer, fast_bits(layer), own), web, encoding

    def product(self, layer: Layer, x: Value) -> Value:
        fitted, web, encoding = self._fitted[layer]
        factors = web.reaching(layer.input, encoding.factors)
        return fitted.product(encoding.grid.rounded(_times(x, 1 / factors, web.axis)))

    def rewriter(self, layers: Collection[Layer]) -> Rewriter:
        """Round the sources, once for all their layers, so that the operators between move only bytes."""
        by_node = {layer.node: (layer, *self._fitted[layer]) for layer in layers}
        # An image that a convolution rounds is not also stored in floats for a skip connection.
        images = {x: self._fitted[layer][1:] for layer in layers if layer.conv for x in _sources(layer)}
        twins: dict[Value, Value] = {}
        made: dict[tuple[Value, Web], Value] = {}

        def rounded(x: Value, web: Web, encoding: Encoding) -> Value:
            if (x, web) not in made:
                if x.op and (operands := [rounded(y, web, encoding) for y in passed_on(x, web.axis)]):
                    smoothed = operands[0].graph.add(x.op, *operands)
                else:
                    smoothed = _times(twins[x], 1 / encoding.factors[x], web.axis)
                made[x, web] = encoding.grid.rounded(smoothed)
            return made[x, web]

        def restored(x: Value, web: Web, encoding: Encoding) -> Value:
            return _times(rounded(x, web, encoding), encoding.factors[x], web.axis)

        def rewrite(node: Node, twin: Node) -> Value | None:
            twins.update(zip(node.inputs, twin.inputs, strict=True))
            if node in by_node:
                layer, fitted, web, encoding = by_node[node]
                return fitted.product(rounded(layer.input, web, encoding))
            if _is_skip_connection(node) and not images.keys().isdisjoint(node.inputs):
                terms = (restored(x, *images[x]) if x in images else twins[x] for x in node.inputs)
                return twin.output.graph.add(node.op, *terms)
            return None

        return rewrite


def _with_headroom(x: Value, seen: Activations) -> Activations:
    is_bounded = x.producer is None or primitive(x) in ("clip", "sigmoid", "tanh")
    return seen if is_bounded else Activations(seen.rows, seen.extremes * F32.type(HEADROOM))


def _passed_on(web: Web, x: Value, inputs: Mapping[Value, Inputs]) -> Inputs:
    """What is known of a tensor that is made of several sources' channels."""
    by_channel = web.reaching(x, {source: known.by_channel for source, known in inputs.items()})
    return Inputs(next(iter(inputs.values())).grid, by_channel)


def _times(x: Value, factors: Array, axis: int) -> Value:
    return x if (factors == 1).all() else x * along(x.graph.constant(factors, F32), x, axis)


def _sources(layer: Layer) -> list[Value]:
    """What is rounded for a layer, but for the model's own inputs, which are there in floats anyway."""
    return [x for x in sources_of(layer.input, channel_axis(layer, layer.input)) if x.producer]


def _is_skip_connection(node: Node) -> bool:
    is_sum = isinstance(node.op, ops.Pointwise) and primitive(node.output) == "add"
    return is_sum and all(x.constant is None for x in node.inputs)
