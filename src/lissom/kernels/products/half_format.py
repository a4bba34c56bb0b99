"""Rounding the rows and columns of a product to 16-bit integers.

Both are cut into runs. A run is stored as words of two int16, and then one word with the float32 step that they count.
The step bounds the run's Euclidean norm, so by Cauchy-Schwarz no sum of products overflows 32 bits. It hangs on
nothing outside the run, so neither do the results.

One step serves a whole run, so a channel in large units would drown the others. Its weights give it away by being
small. Where they do, rows are multiplied by `channel_scales` and weights are divided by them.

For a `MatrixStep`, which multiplies bytes, runs are in planes: each eight int16 are stored as their low bytes and then
their high bytes. Both count as signed, so a high byte is one more where the low one is negative.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.lanes import across, reinterpreted
from lissom.ir import dims
from lissom.ir.dtypes import F32, F64, I8, I16, I32, Array
from lissom.ir.slabs import SLAB_BYTES
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.view import View, collapse
from lissom.kernels.products.round_blocks import ROUNDER

# The error grows with the root of a run's length, and at this length it is still about that of float16.
LONGEST_RUN = 1024
# In steps. Rounding adds at most the root of LONGEST_RUN to a norm, and the square of that sum is below 2^31.
MOST_NORM, MOST_ELEMENT = 46300, 32767
# The elements in a plane, and the most that two signed bytes can hold.
PLANE, MOST_IN_PLANES = 8, 127 * 256 + 127
# Any sum times the step of such weights is finite.
LARGEST_WEIGHT = 2.0**64
TINY = 2.0**-126
INFINITY_BITS = 0x7F800000
# Squares are safe within this factor of 1, and `RESCALING` brings any other float32 near enough.
ORDINARY, RESCALING = 2.0**40, 2.0**94
# Scales bring the norm of each channel's weights this near to the median. Nearer makes real networks less accurate.
BALANCED_OCTAVES = 2
LEAST_SCALE = 2.0**-40
# NumPy is slow on shorter rows.
FEWEST_SLAB_COLUMNS = 64
# For each run, and for each vector of it.
RUN_CYCLES, VECTOR_CYCLES = 50, 4


@dataclass(frozen=True)
class Runs:
    """How `depth` elements are cut. The last run is padded with zeros."""

    depth: int
    in_planes: bool

    @property
    def count(self) -> int:
        return -(-self.depth // LONGEST_RUN)

    @property
    def words(self) -> int:
        """Of one run, without its step."""
        return -(-self.depth // (2 * self.count * self._unit)) * self._unit

    @property
    def pitch(self) -> int:
        return self.words + self._unit

    @property
    def most_element(self) -> int:
        return MOST_IN_PLANES if self.in_planes else MOST_ELEMENT

    @property
    def _unit(self) -> int:
        """The words that are loaded together."""
        return PLANE // 2 if self.in_planes else 1

    def cycles(self, lanes: int) -> float:
        """The time to round one row."""
        return self.count * RUN_CYCLES + self.depth / lanes * VECTOR_CYCLES

    def element(self, run: Pointer, at: Index) -> Val:
        """One int16 of a row's run."""
        return _from_planes(run + at // PLANE * self._unit, at) if self.in_planes else run.of(I16)[at]

    def weights(self, panel: Pointer, width: int, run: Index, at: Index) -> Val:
        """One weight of each of a vector of columns, as int32. Their run starts `run` words down the panel."""
        k = panel.k
        if self.in_planes:
            first = panel + (run + at // PLANE * self._unit) * width
            return k.vector([_from_planes(first + column * width, at) for column in range(k.lanes)]).to(I32)
        return panel.vector((run + at // 2) * width, k.lanes) << k.lift(16 - at % 2 * 16).to(I32) >> 16


def _from_planes(planes: Pointer, at: Index) -> Val:
    low, high = (planes.of(I8)[at % PLANE + first].to(I16) for first in (0, PLANE))
    return (high << 8) + low


def channel_scales(matrices: Array, channels: int) -> Array | None:
    """Powers of two, up to 1, that balance the channels of weights [..., taps * channels, columns], if any must."""
    energy = np.zeros(matrices.shape[-2])
    for slab in column_slabs(matrices):
        squares = np.square(slab, dtype=F64)
        # Each column has a step of its own, so all count alike.
        energy += np.einsum("dc,c->d", squares, 1 / (squares.sum(0) + TINY**2))
    norms = np.sqrt(energy.reshape(-1, channels).sum(0))
    octaves = np.log2(np.maximum(norms / norms.max(), LEAST_SCALE))
    octaves -= np.median(octaves)
    excess = np.rint(octaves - octaves.clip(-BALANCED_OCTAVES, BALANCED_OCTAVES))
    return np.exp2(excess - excess.max()).astype(F32) if excess.any() else None


def column_slabs(matrices: Array, unit: int = 1) -> Iterator[Array]:
    """Each matrix of [..., depth, columns] in pieces that stay in the cache, whose widths are multiples of `unit`."""
    depth, columns = matrices.shape[-2:]
    width = unit * math.ceil(max(SLAB_BYTES // (depth * F32.itemsize), FEWEST_SLAB_COLUMNS) / unit)
    for index, start in itertools.product(np.ndindex(matrices.shape[:-2]), range(0, columns, width)):
        yield matrices[index][:, start : start + width]


def rounded_columns(matrix: Array, runs: Runs, scales: Array | None) -> Array:
    """Weights [taps * depth, columns] as words [taps * runs * pitch, columns]."""
    if runs.in_planes:
        matrix = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % 4)))
    taps, columns = len(matrix) // runs.depth, matrix.shape[1]
    padded = np.zeros((taps, runs.count * 2 * runs.words, columns), F32)
    padded[:, : runs.depth] = matrix.reshape(taps, runs.depth, columns)
    if scales is not None:
        padded[:, : runs.depth] /= scales[:, None]
    weights = padded.reshape(-1, 2 * runs.words, columns)
    norms = np.sqrt(np.einsum("rdc,rdc->rc", weights, weights, dtype=F64))
    steps = np.maximum(np.maximum(norms / MOST_NORM, np.abs(weights).max(1) / runs.most_element), TINY).astype(F32)
    whole = np.rint(weights / steps[:, None]).astype(I16)
    # No weight becomes zero, since its product with an infinity would then be NaN.
    lost = np.flatnonzero(whole == 0)
    whole.flat[lost] = np.sign(weights.flat[lost])
    words = np.zeros((len(weights), runs.pitch, columns), I32)
    words[:, : runs.words] = (
        _planes(whole) if runs.in_planes else whole[:, 1::2].astype(I32) << 16 | whole[:, ::2].view(np.uint16)
    )
    words[:, runs.words] = steps.view(I32)
    return words.reshape(-1, columns)


def _planes(whole: Array) -> Array:
    """Weights [run, depth, columns] as words. Each vector of a step holds the planes of one of its four columns."""
    count, depth, columns = whole.shape
    # [run, step, element, vector, column] -> [run, step, column, vector, element]
    steps = whole.reshape(count, -1, PLANE, columns // 4, 4).swapaxes(2, 4)
    planes = np.empty((*steps.shape[:-1], 2 * PLANE), I8)
    planes[..., :PLANE], planes[..., PLANE:] = steps, (steps + 128) >> 8
    return planes.view(I32).reshape(count, depth // 2, columns)


def rounded_rows(ctx: KernelContext, x: View, runs: Runs, scales: View | None) -> View:
    """Dense rows [..., depth] as words [..., runs * pitch]. Products that share their rows share these too."""
    (rows,) = collapse([x], stop=x.rank - 1)
    if (key := (rows, scales)) not in ctx.dense_copies:
        ctx.dense_copies[key] = out = ctx.temporary(I32, (*rows.shape[:-1], runs.count * runs.pitch))
        detail = f"{dims.show(rows.shape)} to 16 bits{', channels scaled' if scales else ''}"
        with ctx.rearranging(x):
            ctx.launch("round", detail, 0, _round_rows, runs, out, rows, scales)
    return ctx.dense_copies[key].as_dense((*x.shape[:-1], runs.count * runs.pitch))


def _round_rows(ctx: KernelContext, k: Kernel, runs: Runs, out: View, x: View, scales: View | None) -> None:
    length = 2 * runs.words
    whole, left = divmod(runs.depth, length)
    for indices in ctx.nest(k, x.shape[:-1], runs.cycles(k.lanes)):
        row, words = k.tensor(x)[indices].base, k.tensor(out)[indices].base

        def round_run(run: Index, count: int) -> None:
            def load(span: Span) -> Val:
                span = span.at(run * length + span.start)
                return row.load(span) * k.pointer(scales).load(span) if scales else row.load(span)

            _round_run(k, load, count, words + run * runs.pitch, runs)

        for run in k.loop(whole):
            round_run(run, length)
        if left:
            round_run(whole, left)


def _round_run(k: Kernel, load: Callable[[Span], Val], length: int, out: Pointer, runs: Runs) -> None:
    # Several vectors at once hide the latency of the sums.
    lanes = k.lanes * (4 if length >= 16 * k.lanes else 2 if length > k.lanes else 1)
    largest, squares = map(k.variable, _measure(k, load, length, lanes))
    factor = k.variable(k.constant(1, F32))
    with k.when((largest.value > ORDINARY) | (largest.value < 1 / ORDINARY) & (largest.value > 0)):
        factor.value = k.select(largest.value > 1, k.constant(1 / RESCALING, F32), RESCALING)
        largest.value, squares.value = _measure(k, lambda span: load(span) * factor.value, length, k.lanes)
    by_norm, by_element = k.apply("sqrt", squares.value) * (1 / MOST_NORM), largest.value * (1 / runs.most_element)
    # The next float up, since a denormal step may have lost much by rounding.
    step = ((k.select(by_norm > by_element, by_norm, by_element) * (1 / factor.value)).bits_as(I32) + 1).bits_as(F32)
    inverse, halves = 1 / (step * factor.value), out.of(I16)
    is_finite = largest.value.bits_as(I32) < INFINITY_BITS
    with k.when(is_finite):
        for span in k.spans(length, lanes=lanes):
            halves.store(span, k.fma(load(span) * factor.value, inverse, ROUNDER).bits_as(I32).to(I16))
    with k.when(~is_finite):
        # The step is then NaN or infinite, and only the signs of the infinities matter.
        for span in k.spans(length):
            halves.store(span, (x := load(span)).equals(np.inf).to(I16) - x.equals(-np.inf).to(I16))
    for at in k.loop(2 * runs.words, length):
        halves[at] = 0
    for at in k.loop(2 * runs.words, step=PLANE) if runs.in_planes else ():
        # Adding 128 carries into the high byte, and flipping that bit again restores the low one.
        pairs = reinterpreted(halves.vector(at, PLANE) + 0x80 ^ 0x80, I8)
        planes = pairs.shuffle([*range(0, 2 * PLANE, 2), *range(1, 2 * PLANE, 2)])
        halves.store(Span.whole(at, PLANE), reinterpreted(planes, I16))
    out.of(F32)[runs.words] = k.select(is_finite, step, largest.value)


def _measure(k: Kernel, load: Callable[[Span], Val], length: int, lanes: int) -> tuple[Val, Val]:
    """The largest magnitude, which is NaN if any element is, and the sum of squares, which is never zero."""

    def larger(a: Val, b: Val) -> Val:
        return k.apply("smax", a, b)

    largest, squares = k.variable(k.constant(0, I32, lanes)), k.variable(k.constant(TINY, F32, lanes))
    for span in k.spans(length, lanes=lanes):
        vector = span.keep(load(span), 0)
        # As integers, magnitudes keep their order, and a NaN is the largest.
        largest.value = larger(largest.value, vector.bits_as(I32) & 0x7FFFFFFF)
        squares.add_product(vector, vector)
    return across(largest.value, larger).bits_as(F32), across(squares.value, operator.add)
