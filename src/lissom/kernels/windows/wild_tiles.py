"""Noticing a Winograd tile that holds an outlier, an infinity or a NaN, and convolving it window by window."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from lissom.codegen import Index, Span, Val, maths
from lissom.codegen.lanes import across
from lissom.graph.weights import without_denormals
from lissom.ir import dims
from lissom.ir.dtypes import F32, Array
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Writer
from lissom.kernels.core.view import View
from lissom.kernels.products import tile
from lissom.kernels.products.panels import packed_array
from lissom.kernels.products.tile import Depth

# A tile is wild if its cells are, in the root mean square, this many times larger than those of one of its windows.
WILD = 32
# Independent sums of squares, which hide the latency of adding to them.
CHAINS = 2
# The direct convolution takes this many vectors of outputs, and pixels, at once.
VECTORS, MOST_PIXELS = 2, 4


@dataclass(frozen=True)
class DirectConv:
    """What a layer keeps for its wild tiles."""

    kernel: tuple[int, ...]
    outputs: int
    # The plain weights: [panel, taps * inputs, columns].
    panels: View
    # How much each input channel counts: the sum of its squared weights, over the largest such sum.
    importance: View

    @classmethod
    def pack(cls, ctx: KernelContext, weights: Array) -> DirectConv:
        outputs, *kernel, inputs = weights.shape
        by_input = weights.reshape(-1, inputs) / np.abs(weights).max()
        squares = np.einsum("ij,ij->j", by_input, by_input)
        panels = packed_array(weights.reshape(outputs, -1).T, VECTORS * ctx.target.lanes)
        return cls(tuple(kernel), outputs, View.of(panels), View.of(without_denormals(squares / squares.max())))

    def convolve(
        self, k: Kernel, cells: Strided, counts: Sequence[Index], out: Writer, corner: Sequence[Index]
    ) -> None:
        """Write the outputs of the tile at `corner`, of which there are `counts` along the axes."""
        panels, _, columns = dims.static_shape(self.panels.shape)
        depth = Depth(k.size(self.importance.size), tuple(zip(self.kernel, cells.strides, strict=False)))
        sums = Strided(k.scratch(F32, MOST_PIXELS * panels * columns), (panels * columns, 1))
        for line in k.grid(counts[:-1]):
            for first in k.loop(counts[-1], step=MOST_PIXELS):
                count = k.minimum(counts[-1] - first, MOST_PIXELS)
                rows = [cells[*line, first + k.minimum(x, count - 1)].base for x in range(MOST_PIXELS)]
                for panel in k.loop(panels):
                    weights = k.tensor(self.panels, touched=0)[panel].base
                    spans = [Span.whole(panel * columns + v * k.lanes, k.lanes) for v in range(VECTORS)]
                    totals = tile.multiply(k, rows, depth, weights, columns, VECTORS, unrolls=False)
                    tile.store_tile(k, totals, spans, [sums[x] for x in range(MOST_PIXELS)])
                for x in k.loop(count):
                    place = [start + index for start, index in zip(corner, (*line, first + x), strict=True)]
                    for span in k.spans(self.outputs):
                        out[place].store(span, sums[x].load(span))


class Energy:
    """The sum of a tile's squared cells, with each channel weighted by its importance."""

    def __init__(self, k: Kernel, direct: DirectConv) -> None:
        self.k, self.importance, self.channels = k, k.tensor(direct.importance), k.size(direct.importance.size)
        self.total = k.variable(k.constant(0, F32, k.lanes))
        self._chains: list[Val] = []

    def include(self, cell: Val) -> None:
        is_new = len(self._chains) < CHAINS
        self._chains.append(cell * cell if is_new else self.k.fma(cell, cell, self._chains.pop(0)))

    def close(self, span: Span) -> None:
        """Add the cells included so far, which are of this span of channels."""
        self.total.add_product(span.keep(reduce(operator.add, self._chains), 0), self.importance.load(span))
        self._chains.clear()

    def is_wild(self, probes: Sequence[Strided], cells: int) -> Val:
        """Whether a tile of so many cells dwarfs any of these, or is not finite."""
        k = self.k
        sums = [k.variable(k.constant(0, F32, k.lanes)) for _ in probes]
        for span in k.spans(self.channels):
            importance = self.importance.load(span)
            for total, probe in zip(sums, probes, strict=True):
                cell = span.keep(probe.load(span), 0)
                total.add_product(cell * cell, importance)
        quietest = reduce(maths.at_most, (across(total.value, operator.add) for total in sums))
        # A difference, since two infinities must not compare as equal.
        return ~(across(self.total.value, operator.add) - quietest * (cells * WILD**2) <= 0)
