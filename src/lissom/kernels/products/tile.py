"""The register tile: a few rows times a few vectors of columns, with every partial sum in a register.

Matrix products, convolutions, Winograd and attention all come down to `multiply`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from lissom.codegen import Index, Pointer, Span, Target, Val
from lissom.codegen.arch.dots import Dot, plain
from lissom.codegen.lanes import joined
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import DType
from lissom.kernels.core import summation
from lissom.kernels.core.halves import wide, widened
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Destination, Result, Writer, store_all
from lissom.kernels.products import by_lane

# The cycles of a multiply-add, on most cores of the last decade.
LATENCY = 4
# Each row may need an address register of its own.
MOST_ROWS = 8
UNROLL = 4


@dataclass(frozen=True)
class TileShape:
    rows: int
    vectors: int
    lanes: int
    # Of one instruction, where a multiply-add of floats takes 1.
    cost: float = 1
    pipes: int = 2
    loads: int = 2
    # For a tile `by_lane`: the rows that share an instruction, and the vectors of sums that they keep for each vector.
    band: tuple[int, int] | None = None

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def cycles(self, rows: int, columns: int) -> float:
        """The time for each step of depth of a product with this many rows and columns."""
        tiles, vectors = math.ceil(rows / self.rows), math.ceil(columns / self.lanes)
        panels, narrow = divmod(vectors, self.vectors)
        height = rows / tiles
        return tiles * (panels * self._step(height, self.vectors) + (narrow and self._step(height, narrow)))

    @property
    def row_sums(self) -> int:
        """The vectors of sums that a single row keeps."""
        return self.vectors * (self.band[1] if self.band else 1)

    def __str__(self) -> str:
        return f"tile {self.rows}x{self.columns}"

    def _step(self, rows: float, vectors: int) -> float:
        together, words = self.band or (1, 1)
        loads = (rows / UNROLL + 1 if self.band else rows) + vectors
        rows = math.ceil(rows / together) * together if together > 1 else rows
        # Weights mostly come from the second-level cache, and loads and the loop itself are never quite free.
        busy = max(rows * vectors * self.cost, 2.5 * vectors) / self.pipes
        return max(busy, loads / self.loads, LATENCY / words) + 0.03 * loads


def choose_tile(target: Target, dtype: DType, rows: int, columns: int, dot: Dot | None = None) -> TileShape:
    dot = dot or plain(dtype)
    lanes, spare = target.lanes_of(dtype), target.registers - dot.words - dot.temporaries
    band = (dot.rows, dot.words) if by_lane.suits(target, dot) else None

    def tallest(vectors: int) -> int:
        if band:
            return by_lane.most_rows(target, dot, vectors)
        # A tile needs its sums, one step's weights and one row's inputs.
        height = spare // vectors - dot.words
        # An engine may do all of a step's loads first, so every row's input needs a register.
        return min((spare - vectors) // (vectors + 1), height) if target.arch.is_compiled_again else height

    sizes = [(min(tallest(v), MOST_ROWS, rows), v) for v in range(1, spare // (2 + dot.words) + 1)]
    # A single row need not keep the weights.
    sizes += [(1, target.pipes * LATENCY // (dot.words if band else 1))] * (rows == 1)
    shapes = [TileShape(*size, lanes, dot.cost, target.pipes, target.loads, band) for size in sizes]
    fitting = [shape for shape in shapes if shape.columns < columns + lanes]
    return min(fitting, key=lambda shape: shape.cycles(rows, columns))


@dataclass(frozen=True, eq=False)
class Depth:
    """The elements of a row that a product sums over: a run of `length` at each offset of some nested loops."""

    length: Index
    # The count and stride of each loop.
    loops: tuple[tuple[int, Index], ...] = ()
    stride: Index = 1
    # Whether a few elements past each run may be read.
    has_slack: bool = False


@dataclass(frozen=True, eq=False)
class Prefetch:
    """Memory to ask for while a tile runs: from `start` on, `pace` bytes for each step of depth.

    With several `streams`, which are `gap` bytes apart, each goes at that pace.
    """

    start: Pointer
    pace: Index
    streams: int = 1
    gap: Index = 0


def multiply(
    k: Kernel,
    rows: Sequence[Pointer],
    depth: Depth,
    panel: Pointer,
    pitch: Index,
    vectors: int,
    prefetch: Prefetch | None = None,
    beside: Sequence[Pointer] = (),
    dot: Dot | None = None,
    initial: Sequence[Val] | None = None,
    unrolls: bool = True,
    spans: Sequence[Span] = (),
) -> list[list[Val]]:
    """Multiply rows by a panel, and by any `beside` it, with `pitch` words for each step of depth.

    Sums run in order of depth, so the shape of a tile never changes a result. A panel that is not padded to whole
    vectors comes with their `spans`.
    """
    step = dot or plain(wide(panel.dtype))
    lanes = k.target.lanes_of(step.sums)
    spans, width = spans or [Span.whole(0, lanes)] * vectors, vectors * (1 + len(beside))
    is_along = isinstance(depth.stride, int) and depth.stride * rows[0].dtype.itemsize == step.word.itemsize
    if unrolls and by_lane.suits(k.target, step) and (is_along or _are_neighbours(rows)):
        lane_sums = by_lane.Sums(k, step, len(rows), width, initial)
        sums = lane_sums.bands
    else:
        lane_sums, initial = None, initial or [k.constant(0, step.sums, lanes)] * width
        sums = [[k.variable(value) for value in initial] for _ in rows]

    def walk(offset: Index, done: Index, start: Index, stop: Index, count: int) -> None:
        """Take the steps from `start` to `stop`, `count` at a time, of the run that begins at step `done`."""
        pace = prefetch.pace if prefetch else 0
        starts, panels = [row + offset for row in rows], [each + done * pitch for each in (panel, *beside)]
        fetched = prefetch and prefetch.start + done * pace
        for along, down, ahead in k.strided_loop(stop, start, count, (depth.stride, pitch, pace)):
            if prefetch and fetched:
                reach = count * pace if isinstance(pace, int) else 1
                for stream, line in itertools.product(range(prefetch.streams), range(0, reach, CACHE_LINE)):
                    (fetched + ahead + stream * prefetch.gap + line).prefetch()
            steps([each + along for each in starts], [each + down for each in panels], count)

    def load(panels: Sequence[Pointer], word: int, vector: int) -> Val:
        number, v = divmod(vector, len(spans))
        return widened(panels[number].load(spans[v].at(word * pitch + v * lanes)))

    def steps(starts: Sequence[Pointer], panels: Sequence[Pointer], count: int) -> None:
        if not lane_sums:
            broadcast_steps(starts, panels, count)
        elif is_along:
            lane_sums.add_along(starts, count, partial(load, panels))
        else:
            for i in range(count):
                lane_sums.add_across(starts[0] + i * depth.stride, i, partial(load, panels))

    def broadcast_steps(starts: Sequence[Pointer], panels: Sequence[Pointer], count: int) -> None:
        for words in (range(i, i + step.words) for i in range(0, count, step.words)):
            weights = [[load(panels, i, v) for i in words] for v in range(width)]
            for start, row_sums in zip(starts, sums, strict=True):
                inputs = [k.splat((start + i * depth.stride).word(step.word), lanes) for i in words]
                for total, weight in zip(row_sums, weights, strict=True):
                    total.value = step.add(total.value, inputs, weight)
                if step.temporaries:
                    # LLVM would start on all rows at once, and spill their products.
                    k.barrier()

    # One step of a large tile outweighs the loop already, and LLVM would spill registers to overlap several.
    is_small = len(sums) * len(sums[0]) <= 16 and not step.temporaries
    unroll = _unroll(depth.length) if unrolls and is_small and not k.arch.is_compiled_again else step.words
    unroll = max(lanes, 2 * step.words) if lane_sums else unroll
    every_sum = [total for row_sums in sums for total in row_sums]
    for taps, start, stop in summation.runs(k, every_sum, [count for count, _ in depth.loops], depth.length):
        offset: Index = 0
        run: Index = 0
        for tap, (count, stride) in zip(taps, depth.loops, strict=True):
            offset, run = offset + tap * stride, run * count + tap
        left = (stop - start) % unroll
        walk(offset, run * depth.length, start, stop - left, unroll)
        if isinstance(left, Val):
            walk(offset, run * depth.length, stop - left, stop, 1)
        elif left:
            walk(offset + (stop - left) * depth.stride, run * depth.length + stop - left, 0, left, left)
    return lane_sums.results() if lane_sums else [[total.value for total in row_sums] for row_sums in sums]


def _are_neighbours(rows: Sequence[Pointer]) -> bool:
    """Whether each row is known to start one element after the one before."""
    places = (row.shifted or (row, 0) for row in rows)
    return len({(base.ref, shift - number) for number, (base, shift) in enumerate(places)}) == 1


def _unroll(length: Index) -> int:
    """The unroll factor for a loop. It leaves no remainder if it can, since that is more code to compile."""
    options = (UNROLL, 3, 5) if isinstance(length, int) else ()
    return next((factor for factor in options if length % factor == 0), UNROLL)


def row_tiles(k: Kernel, count: Index, height: int) -> Iterator[tuple[Index, list[Index]]]:
    """Cut rows into tiles; give each one's number and rows. Where the count is only known later, rows may repeat."""
    if isinstance(count, int):
        tiles = math.ceil(count / height)
        short, tall_tiles = divmod(count, tiles)
        for start, stop, rows in ((0, tall_tiles, short + 1), (tall_tiles, tiles, short)):
            for tile in k.loop(stop, start):
                yield tile, [tile * rows + start + row for row in range(rows)]
        return
    # A last row or two are not worth a whole tile.
    low = min(2, height - 1)
    whole = k.select(count < height, 0, (count + (height - 1 - low)) // height)
    for tile in k.loop(whole):
        # The last tile reaches back, so that a tile's rows are always neighbours and share their address registers.
        top = k.minimum(tile * height, count - height)
        yield tile, [top + row for row in range(height)]
    for top in k.loop(count, whole * height, low) if low else ():
        yield whole, [k.minimum(top + row, count - 1) for row in range(low)]


def column_panels(
    k: Kernel, shape: TileShape, columns: Dim, start: Index, stop: Index
) -> Iterator[tuple[Index, list[Span]]]:
    """Visit a range of panels; give each one's number and the columns that its vectors hold."""
    whole, left = k.size(columns // shape.columns), k.size(columns % shape.columns)
    lanes, exact = shape.lanes, isinstance(left, int) and left == 0
    if not dims.at_least(shape.columns - 1, columns):
        for panel in k.loop(stop if exact else k.minimum(stop, whole), start):
            yield panel, [Span.whole(panel * shape.columns + v * lanes, lanes) for v in range(shape.vectors)]
    for _ in k.provided(not exact and stop > whole):
        vectors = math.ceil(left / lanes) if isinstance(left, int) else shape.vectors
        first = whole * shape.columns
        yield whole, [Span(first + v * lanes, k.minimum(left - v * lanes, lanes), lanes) for v in range(vectors)]


def store_tile(k: Kernel, sums: Sequence[Sequence[Val]], spans: Sequence[Span], rows: Sequence[Destination]) -> None:
    """Store each row of sums, leaving out the vectors that hold no column."""
    results = [
        [(to, span, total) for span, total in zip(spans, row, strict=True)] for to, row in zip(rows, sums, strict=True)
    ]
    if all(isinstance(span.count, int) for span in spans):
        store_all([result for row in results for result in _in_pairs(row)], len(spans))
        return
    for v, span in enumerate(spans):
        with k.when(span.count > 0):
            store_all([row[v] for row in results], 1)


def _in_pairs(row: list[Result]) -> list[Result]:
    """Join neighbouring vectors that end as bytes, since two are packed for the price of one."""
    to = row[0][0]
    if not isinstance(to, Writer) or not to.packs:
        return row
    whole = sum(span.is_whole for _, span, _ in row) // 2 * 2
    pairs = zip(row[:whole:2], row[1:whole:2], strict=True)
    return [(to, Span.whole(at.start, 2 * at.lanes), joined([a, b])) for (_, at, a), (*_, b) in pairs] + row[whole:]


def prefetch_pace(k: Kernel, panel_pitch_bytes: int, tiles: Index) -> Index:
    """The bytes of the next panel to fetch in each step, so that `tiles` passes over this one fetch it all."""
    return k.minimum((panel_pitch_bytes + tiles - 1) // tiles, CACHE_LINE // UNROLL)
