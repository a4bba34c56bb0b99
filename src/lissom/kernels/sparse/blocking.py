"""How a product with pruned weights is cut up to fit the registers, the caches and the threads, and what it costs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from lissom.codegen import Target
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I64, Array
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.tasks import finish_time
from lissom.kernels.products.panels import Rows
from lissom.kernels.products.tile import LATENCY
from lissom.kernels.sparse.stream import GROUP, WORD_RANGE

# The sums of one column: enough to keep two multiply-add pipes full. A pair of columns fills four.
MOST_VECTORS = 2 * LATENCY
MOST_CELLS = 64
# A block of depth outgrows the first-level cache rather than give a column fewer weights than this.
FEWEST_WEIGHTS = 4
SMALLEST_CIRCLE, LARGEST_CIRCLE = 32, 96
# For each vector that goes in or out, and for each weight that a strip fetches.
TRANSPOSE_CYCLES, FETCH_CYCLES = 3, 0.7


@dataclass(frozen=True)
class Run:
    """The outputs that one lane computes in a strip. In a convolution they are adjacent, and share most inputs."""

    vectors: int
    # Those of the window's last axis, if inputs are shared.
    taps: int = 1
    stride: int = 1
    dilation: int = 1

    @property
    def cells(self) -> int:
        """How many input cells the run reads."""
        return (self.vectors - 1) * self.stride + (self.taps - 1) * self.dilation + 1


@dataclass(frozen=True)
class Blocking:
    """The blocking of a matrix [lines * run.taps * channels, columns]. A square is `lanes` channels of one line."""

    target: Target
    run: Run
    lines: int
    channels: int
    columns: int
    density: float
    # The squares in a block of depth, and the columns in a chunk.
    block: int
    chunk: int
    # How many adjacent columns are searched for a column's partner, or 0 for no pairing.
    circle: int
    # The number of strips is a multiple of this.
    ways: int = 1

    @classmethod
    def plan(cls, ctx: KernelContext, matrix: Array, rows: Rows) -> Blocking:
        """The fastest blocking for one thread. It fixes the order of each sum."""
        density, channels = np.count_nonzero(matrix) / matrix.size, dims.static(rows.channels)
        runs = [Run(vectors) for vectors in range(1, MOST_VECTORS + 1)]
        if (window := rows.window) and not ctx.sums_in_order:
            along = dims.static(window.kernel[-1]), window.strides[-1], window.dilations[-1]
            runs += [Run(run.vectors, *along) for run in runs]
        if not window and not isinstance(rows.count, int):
            # The tile shape for a product. A symbolic number of rows counts as large.
            rows = replace(rows, count=1 << 10)
        plans = (cls._fitted(ctx, run, matrix.shape, channels, density) for run in runs if run.cells <= MOST_CELLS)
        return min(plans, key=lambda plan: plan.cycles(ctx, rows))

    @classmethod
    def _fitted(cls, ctx: KernelContext, run: Run, shape: tuple[int, ...], channels: int, density: float) -> Blocking:
        (depth, columns), target, lanes = shape, ctx.target, ctx.target.lanes
        lines, square = depth // channels // run.taps, lanes * run.cells * lanes
        # The denser the weights, the more of the cache they take on their way through.
        cached = target.l1_bytes * (0.75 - density / 2) / (square * F32.itemsize)
        enough = FEWEST_WEIGHTS / max(density * lanes * run.taps, 1e-6)
        longest, squares = int(min(max(cached, enough, 1), WORD_RANGE // square - 1)), lines * -(-channels // lanes)
        block = math.ceil(squares / math.ceil(squares / longest))
        circle = _circle(columns, lanes) if columns_at_once(target, run.vectors) > 1 and not ctx.sums_in_order else 0
        widest = min(target.l2_bytes * 3 // 8 // (run.vectors * lanes * F32.itemsize), WORD_RANGE // 2)
        plan = cls(target, run, lines, channels, columns, density, block, columns, circle)
        return plan._in_chunks(math.ceil(columns / widest))

    def for_threads(self, ctx: KernelContext, rows: Rows) -> Blocking:
        """The fastest split among threads. Shorter strips are less efficient, and each chunk transposes inputs anew."""
        threads, images = ctx.threads, ctx.nominal(rows.pixels[0])
        chunkings = dict.fromkeys(self._in_chunks(n * math.ceil(self.chunks / n)) for n in range(1, 4 * threads - 2))
        divisors = [1] if rows.window else [n for n in range(1, threads + 1) if threads % n == 0]
        options = [replace(plan, ways=ways) for ways in divisors for plan in chunkings]

        def time(plan: Blocking) -> float:
            tasks = ctx.nominal(plan.strips(rows) * plan.chunks)
            return finish_time(threads, tasks, plan.cycles(ctx, rows) * images / tasks)

        return min(options, key=time)

    @property
    def lanes(self) -> int:
        return self.target.lanes

    @property
    def height(self) -> int:
        return self.run.vectors * self.lanes

    @property
    def pitch(self) -> int:
        """The elements of one channel in a block."""
        return self.run.cells * self.lanes

    @property
    def squares(self) -> int:
        return self.lines * math.ceil(self.channels / self.lanes)

    @property
    def blocks(self) -> int:
        return math.ceil(self.squares / self.block)

    @property
    def chunks(self) -> int:
        return math.ceil(self.columns / self.chunk)

    @property
    def starts(self) -> Array:
        """The first channel of each square in a line. The last overlaps the one before, if need be."""
        return np.minimum(np.arange(0, self.channels, self.lanes), self.channels - self.lanes)

    @property
    def places(self) -> Array:
        """Where each row of the matrix stands: in order of line, square, channel and tap."""
        within, lanes, taps = np.empty(self.channels, I64), self.lanes, self.run.taps
        within[np.add.outer(self.starts, np.arange(lanes)).ravel()] = np.arange(len(self.starts) * lanes)
        line, tap, channel = np.ix_(np.arange(self.lines), np.arange(taps), within)
        return np.ravel((line * len(self.starts) * lanes + channel) * taps + tap)

    @property
    def offsets(self) -> Array:
        """The offset in a block of the inputs for each of its places, and then that of the zeros after it."""
        channel, tap = np.divmod(np.arange(self.block * self.lanes * self.run.taps + 1), self.run.taps)
        return np.asarray(channel * self.pitch + tap * self.run.dilation * self.lanes)

    def runs(self, rows: Rows) -> Dim:
        """How many runs cover a convolution's output images."""
        return dims.product(rows.pixels[:-1]) * dims.ceildiv(rows.pixels[-1], self.run.vectors)

    def strips(self, rows: Rows) -> Dim:
        if rows.window:
            return dims.ceildiv(self.runs(rows), self.lanes)
        rounded = dims.ceildiv(rows.count, self.height * self.ways) * self.ways
        return dims.minimum(rounded, dims.ceildiv(rows.count, self.lanes))

    def cycles(self, ctx: KernelContext, rows: Rows) -> float:
        """The estimated cycles for `rows.count` rows."""
        run, strips = self.run, ctx.nominal(self.strips(rows))
        vectors = run.vectors if rows.window else math.ceil(ctx.nominal(rows.count) / self.lanes) / strips
        at_once = columns_at_once(self.target, math.ceil(vectors))
        least = 1.15 * LATENCY / at_once
        loads, pipes = self.target.loads, self.target.pipes
        alone, paired = max(1.2 * (vectors + 1) / loads, least), max(1.07 * vectors / pipes, least)
        # Well-chosen partners have some more in common than chance would give, and a round has two steps.
        in_rounds = min(2 * (self.density + 0.08), 1) if self.circle else 0
        each_weight = in_rounds * paired + (1 - in_rounds) * alone + FETCH_CYCLES
        each_visit = min(self.blocks, 2) * vectors + 8 / at_once
        weights = self.density * self.lines * run.taps * self.channels
        moved = self.chunks * self.squares * self.lanes * (run.cells - run.vectors + vectors) + self.columns * vectors
        each_strip = self.columns * (weights * each_weight + self.blocks * each_visit) + moved * TRANSPOSE_CYCLES
        return strips * each_strip / ctx.nominal(rows.pixels[0])

    def _in_chunks(self, count: int) -> Blocking:
        unit = self.circle or self.lanes
        return replace(self, chunk=unit * math.ceil(self.columns / count / unit))


def columns_at_once(target: Target, vectors: int) -> int:
    """How many columns to sum at once. A pair must fit the registers; a whole group only serves to hide latency."""
    return GROUP if GROUP * vectors <= target.pipes * LATENCY else 2 if 2 * vectors + 3 <= target.registers else 1


def _circle(columns: int, lanes: int) -> int:
    """How many adjacent columns to pair within: the size that best fits an even number of times, for threads."""
    if 2 * columns <= LARGEST_CIRCLE:
        return lanes * math.ceil(columns / lanes)
    return min(range(LARGEST_CIRCLE, SMALLEST_CIRCLE - 1, -lanes), key=lambda size: -columns % (2 * size))
