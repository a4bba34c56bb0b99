"""Embedding tables as int8, with a scale for each row. They are often half of a text model's size."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lissom import ops
from lissom.calibration.layers import Layer
from lissom.graph import Graph, Value, build
from lissom.ir import dims
from lissom.ir.dtypes import F32, I8, is_short_float
from lissom.quantizing.integers import LARGEST_WEIGHT, LEAST_SCALE

FEWEST_ELEMENTS, FEWEST_COLUMNS = 1 << 16, 32
# A smaller share of the model's weights, such as a table of rotary angles, is not worth any error.
LEAST_SHARE = 0.005


class Table(Layer):
    """A lookup, which is a product with one-hot rows."""

    @property
    def input(self) -> Value:
        return self.node.inputs[1]

    @property
    def weights(self) -> Value:
        return self.node.inputs[0]

    def rows(self, indices: Value) -> Value:
        """Only the gathered rows are dequantised, in any engine."""
        scales = np.maximum(np.abs(self.matrix).max(1, keepdims=True) / LARGEST_WEIGHT, F32.type(LEAST_SCALE))
        stored, steps = (indices.graph.constant(x) for x in (np.rint(self.matrix / scales).astype(I8), scales))
        return (build.gather(stored, indices, 0).cast(F32) * build.gather(steps, indices, 0)).cast(self.weights.dtype)


def find_tables(graph: Graph) -> Iterator[Table]:
    constants = {x for node in graph.nodes for x in node.inputs if x.constant is not None}
    fewest = max(FEWEST_ELEMENTS, LEAST_SHARE * sum(dims.static(x.type.size) for x in constants))
    for node in graph.nodes:
        if node.op == ops.Gather(0) and len(node.inputs) == 2:
            table, indices = node.inputs
            is_matrix = (
                table.constant is not None and table.rank == 2 and (table.dtype == F32 or is_short_float(table.dtype))
            )
            is_large = is_matrix and dims.static(table.type.size) >= fewest
            if is_large and dims.static(table.shape[1]) >= FEWEST_COLUMNS and indices.constant is None:
                yield Table(node, None, node.output)
