"""Int8 weights, and activations that are scaled as the model runs."""

from __future__ import annotations

from lissom.calibration.layers import Layer
from lissom.graph import Value, build, pointwise
from lissom.quantizing.integers import LEAST_SCALE, Grid, IntegerWeights, fast_bits, filters_of, why_int8_is_no_use
from lissom.quantizing.scheme import Scheme

# With fewer outputs, finding the input's scale takes longer than int8 saves.
FEWEST_OUTPUTS = 32
WHOLE_NUMBERS = Grid(1, 128)


class Dynamic(Scheme):
    """Int8 layers that scale each row or image by its own peak, so that no result depends on the rest of the batch."""

    form = "int8, dynamic"

    def reason_to_leave(self, layer: Layer) -> str | None:
        return why_int8_is_no_use(layer) or ("no gain" if layer.columns < FEWEST_OUTPUTS else None)

    def product(self, layer: Layer, x: Value) -> Value:
        peak = build.reduce("max", pointwise("abs", x), range(1, x.rank) if layer.conv else [-1])
        step = pointwise("max", peak / 127, LEAST_SCALE)
        weights = IntegerWeights.of(layer, filters_of(layer), fast_bits(layer))
        return weights.product(WHOLE_NUMBERS.rounded(x / step)) * step
