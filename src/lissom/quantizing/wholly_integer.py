"""Every tensor on a grid, for processors without floats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from lissom import ops
from lissom.calibration.layers import Layer
from lissom.calibration.progress import Progress
from lissom.calibration.samples import Samples
from lissom.errors import UnsupportedError
from lissom.graph import Graph, Node, Value
from lissom.ir.dtypes import F32, Array
from lissom.passes.rules import is_private, primitive
from lissom.quantizing.activations import Activations, Site, best_grid, observe
from lissom.quantizing.fitting import FittedLayer, Inputs
from lissom.quantizing.integers import LARGEST_WEIGHT, STEPS, Grid, channel_axis
from lissom.quantizing.scheme import Rewriter, Scheme

# A part of a joined tensor is lost if its whole range takes fewer steps of the grid.
FEWEST_STEPS = 8
# Beyond this, a number is a mask, and no measurement.
LARGEST = 1e20


class WhollyInteger(Scheme):
    form = "int8"

    def __init__(self, graph: Graph, samples: Samples) -> None:
        self._graph, self._samples = graph, samples
        self._grids: dict[Value, Grid] = {}
        self._fitted: dict[Node, FittedLayer] = {}
        self._biases: set[Value | None] = set()

    def fit(self, layers: Sequence[Layer], progress: Progress) -> None:
        self._biases = {layer.bias for layer in layers}
        tensors = [x for x in _real_tensors(self._graph) if not self._is_fused(x)]
        inputs = {layer: (layer.input, channel_axis(layer, layer.input)) for layer in layers}
        sites: list[Site] = [*((x, None) for x in tensors), *inputs.values()]
        seen = observe(self._graph, self._samples, dict.fromkeys(sites), progress)
        for x in tensors:
            _check_bounded(x, seen[x, None].extremes)
        for web in _sharing_a_grid(tensors):
            self._grids |= dict.fromkeys(web, best_grid([seen[x, None].thinned() for x in web], [1] * len(web)))
        for x in (x for x in tensors if isinstance(x.op, ops.Concat)):
            _check_joined(x, self._grids[x], [seen[y, None] for y in x.operands if y in self._grids])
        for layer, site in inputs.items():
            if (grid := self._grids.get(layer.input)) is None:
                raise UnsupportedError(f"no wholly integer model is possible: {layer.node.label} has a constant input")
            rows = seen[site].rows
            self._fitted[layer.node] = FittedLayer(layer, 8, Inputs.of(rows, np.ones(rows.shape[1], F32), grid))

    def rewriter(self, layers: Collection[Layer]) -> Rewriter:
        rounded: dict[Value, Value] = {}

        def operand(x: Value, twin: Value, user: Node) -> Value:
            if x not in rounded and x.producer is None and x in self._grids:
                rounded[x] = self._grids[x].rounded(twin)
            if x.constant is not None and x.dtype == F32 and x not in self._biases and _takes_integers(user, x):
                return _rounded_constant(twin, user)
            return rounded.get(x, twin)

        def rewrite(node: Node, twin: Node) -> Value | Sequence[Value]:
            operands = [operand(x, y, node) for x, y in zip(node.inputs, twin.inputs, strict=True)]
            fitted, graph = self._fitted.get(node), twin.outputs[0].graph
            results = [fitted.product(operands[0])] if fitted else graph.add_many(node.op, *operands)
            pairs = zip(node.outputs, results, strict=True)
            return [self._grids[x].rounded(y) if x in self._grids else y for x, y in pairs]

        return rewrite

    def _is_fused(self, x: Value) -> bool:
        """Whether an integer kernel goes on to the tensor's only user before it rounds."""
        if not is_private(x) or not (user := next(iter(x.uses))) or len(user.outputs) != 1:
            return False
        is_clamp = primitive(user.output) == "relu" or (
            primitive(user.output) == "clip" and [y.scalar for y in user.inputs[1:]] in ([0, 6], [-1, 1])
        )
        is_sum = primitive(x) == "add" or isinstance(x.op, ops.Conv | ops.MatMul)
        return (is_clamp and is_sum) or not self._biases.isdisjoint(user.inputs)


def _real_tensors(graph: Graph) -> list[Value]:
    """The float tensors that depend on the values of the inputs."""
    found = dict.fromkeys(graph.inputs.values())
    for node in graph.nodes:
        if any(x in found for x in node.inputs):
            found |= dict.fromkeys(node.outputs)
    return [x for x in found if x.dtype == F32 and x.uses]


def _sharing_a_grid(tensors: Sequence[Value]) -> list[list[Value]]:
    """Group each tensor with what is only moved out of it, and a join with the parts that nothing else reads."""
    leaders = {x: x for x in tensors}

    def leader(x: Value) -> Value:
        while leaders[x] is not x:
            x = leaders[x]
        return x

    for x in tensors:
        for part in (y for y in x.picked_from if y in leaders):
            if len(x.picked_from) == 1 or is_private(part):
                leaders[leader(part)] = leader(x)
    webs = defaultdict(list)
    for x in tensors:
        webs[leader(x)].append(x)
    return list(webs.values())


def _takes_integers(user: Node, constant: Value) -> bool:
    is_arithmetic = len(user.outputs) == 1 and primitive(user.output) in ("add", "sub", "mul", "prelu")
    is_table = isinstance(user.op, ops.Gather) and constant is user.inputs[0]
    return is_arithmetic or is_table or isinstance(user.op, ops.MatMul | ops.ConvTranspose)


def _rounded_constant(x: Value, user: Node) -> Value:
    assert x.constant is not None
    _check_bounded(user.outputs[0], x.constant)
    low, high = float(x.constant.min(initial=0)), float(x.constant.max(initial=0))
    if isinstance(user.op, ops.MatMul | ops.ConvTranspose):
        # Products take only symmetric weights.
        return Grid(Grid.over(0, max(-low, high)).scale * STEPS / LARGEST_WEIGHT, 128).rounded(x)
    return Grid.over(low, high).rounded(x)


def _check_bounded(x: Value, values: Array) -> None:
    if not np.abs(values).max(initial=0) < LARGEST:
        raise _prevented(x, "holds infinities, NaN or huge numbers, or no sample reaches it")


def _check_joined(x: Value, grid: Grid, parts: Sequence[Activations]) -> None:
    spans = [span for part in parts if (span := float(np.ptp(part.extremes)))]
    if spans and min(spans) < FEWEST_STEPS * grid.scale:
        raise _prevented(x, f"joins values that span {min(spans):.3g} with others that span {max(spans):.3g}")


def _prevented(x: Value, reason: str) -> UnsupportedError:
    name = f"tensor {x.name!r}" if x.name or not x.producer else f"the result of {x.producer.label}"
    return UnsupportedError(f"no wholly integer model is possible: {name} {reason}")
