"""Several convolutions in one step, a row of the image at a time, so that what lies between them stays in the cache.

Each layer's ordinary kernel is generated for a single row. The last layer asks for the rows that it needs, and the one
before it computes those that are new into a small buffer, which slides down the image.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lissom.codegen import Index, Pointer
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.dtypes import I64, U8
from lissom.ir.types import TensorType, replace_at
from lissom.kernels.core.context import KernelContext, Launch
from lissom.kernels.core.kernel import FAILURE_WORDS, Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.tasks import Axis
from lissom.kernels.core.view import Buffer, View
from lissom.kernels.pointwise import dense
from lissom.kernels.products.packing import zero_of
from lissom.ops import Conv
from lissom.ops.fused import Formula

# A buffer is moved up after at most this many steps down the image.
MOST_STEPS = 8
# The share of a task's work that the task above it may do as well.
MOST_REPEATED = 0.05


@dataclass(frozen=True)
class FusedLayer:
    op: Conv
    weights: View
    formula: Formula
    operands: tuple[View, ...]
    result: TensorType

    @property
    def span(self) -> int:
        return dims.static(self.op.window.spans[0])

    @property
    def stride(self) -> int:
        return self.op.window.strides[0]


def fuse_rows(ctx: KernelContext, layers: Sequence[FusedLayer], x: View, out: View, conv: Callable[..., None]) -> None:
    """`conv` generates one layer."""
    # A guard holds the channels to what the weights need, which is a number.
    x = x.expand((*x.shape[:-1], layers[0].weights.shape[-1] * layers[0].op.groups))
    _, line, pixel, _ = x.strides
    if not (x.has_dense_rows and dims.at_least(pixel, x.shape[3]) and dims.at_least(line, x.shape[2] * pixel)):
        x = dense(ctx, x)
    images = [x, *(View.staggered(layer.result) for layer in layers[:-1]), out]
    stages = [_Stage.generate(ctx, *each, conv) for each in zip(layers, images, images[1:], strict=False)]
    (batch, height), launches = out.shape[:2], [launch for stage in stages for launch in stage.launches]
    detail = " | ".join(f"{launch.kernel} {launch.detail}" for launch in launches)
    flops = sum(2 * layer.result.size * dims.product(layer.weights.shape[1:]) for layer in layers)

    def cycles(_: int, rows: int) -> float:
        """A task computes the rows above its first anew, in all layers but the last."""
        total = 0.0
        for layer in reversed(layers):
            total += rows * row_cycles(ctx, layer.result.shape, layer.weights.shape)
            rows = (rows - 1) * layer.stride + layer.span
        return total

    _, each = ctx.split(cycles, Axis(batch, most=1), Axis(height))
    if not isinstance(height, int):
        # Where the image turns out low, a task for each thread computes the fewest rows twice.
        per_row = cycles(1, 2) - cycles(1, 1)
        fewest = math.ceil((cycles(1, 1) / per_row - 1) / MOST_REPEATED)
        each = dims.maximum(each, dims.minimum(dims.ceildiv(height, ctx.threads), fewest))
    with ctx.kernel("row by row", detail, flops) as k:
        item, part = k.tasks(batch, dims.ceildiv(height, each))
        scratch = k.scratch(U8, dims.maximum(0, *(launch.scratch_bytes for launch in launches)))
        source: _Input = _Given(k, layers[0], x, item)
        for stage, following, image in zip(stages, layers[1:], images[1:], strict=False):
            source = _Sliding(ctx, k, following, image, _Caller(k, stage, source, item, scratch))
        last, (first, count) = _Caller(k, stages[-1], source, item, scratch), k.share(part, each, height)
        for row in k.loop(first + count, first):
            last.compute(row, k.tensor(out)[item, row].base)


def row_cycles(ctx: KernelContext, result: Shape, weights: Shape) -> float:
    """The time for one row of a layer's result."""
    vectors = ctx.nominal(dims.product(result[2:])) / ctx.target.lanes
    return vectors * (ctx.nominal(dims.product(weights[1:])) + 8) / ctx.target.pipes


@dataclass(frozen=True)
class _Stage:
    """A layer's steps for one row."""

    layer: FusedLayer
    launches: list[Launch]
    # These stand for the rows of the input, the output and the formula's operands.
    rows: list[Buffer]

    @classmethod
    def generate(cls, ctx: KernelContext, layer: FusedLayer, x: View, out: View, conv: Callable[..., None]) -> _Stage:
        def rows(image: View, count: int = 1) -> View:
            return replace(image, buffer=Buffer(0, external=True), shape=(1, count, *image.shape[2:]), offset=0)

        window, inner = layer.op.window, replace(ctx, threads=1, launches=[], dense_copies={})
        op = replace(layer.op, window=replace(window, pads=replace_at(window.pads, 0, (0, 0))))
        views = [rows(x, layer.span), *map(rows, (out, *layer.operands))]
        conv(inner, op, Sink(views[1], tuple(views[2:]), layer.formula), views[0], layer.weights)
        return cls(layer, inner.launches, [view.buffer for view in views])


class _Caller:
    def __init__(self, k: Kernel, stage: _Stage, source: _Input, item: Index, scratch: Pointer) -> None:
        self.k, self.stage, self.source, self.item, self.scratch = k, stage, source, item, scratch

    def compute(self, row: Index, into: Pointer) -> None:
        k, layer = self.k, self.stage.layer
        inputs = self.source.rows(row * layer.stride - k.size(layer.op.window.pads[0][0]))
        operands = (k.tensor(view)[self.item, row].base for view in layer.operands)
        bases = dict(zip(self.stage.rows, (inputs, into, *operands), strict=True))
        for launch in self.stage.launches:
            self._call(launch, bases)

    def _call(self, launch: Launch, bases: dict[Buffer, Pointer]) -> None:
        """Call a layer's kernel with a frame of its own, which holds a zero and then each argument."""
        k, zero = self.k, FAILURE_WORDS
        frame, table = k.local(I64, zero + 1 + len(launch.arguments)), []
        frame[zero] = 0
        for slot, argument in enumerate(launch.arguments, zero + 1):
            if (buffer := argument.buffer) is None:
                frame[slot] = k.size(argument.offset)
            else:
                if buffer not in bases:
                    whole = View(buffer, U8, (buffer.nbytes,), (1,))
                    bases[buffer] = k.pointer(whole) if buffer.is_constant else k.scratch(U8, buffer.nbytes)
                (frame + slot).point_to(bases[buffer].of(U8) + k.size(argument.offset))
            table.append((slot, zero, 0) if buffer else (zero, slot, 0))
        words = k.pointer(View.of(np.array(table, I64)))
        for task in k.loop(k.size(launch.tasks)):
            k.call(launch.symbol, "void", frame, words, k.lift(task), self.scratch)


class _Input:
    """The image that a layer reads, with a buffer of `count` rows that has the same strides."""

    def __init__(self, k: Kernel, layer: FusedLayer, image: View, count: int) -> None:
        self.k, self.layer, self.image, self.height = k, layer, image, k.size(image.shape[1])
        self.length = dims.maximum(image.strides[1], image.shape[2] * dims.maximum(image.strides[2], image.shape[3]))
        self.buffer = Strided(k.scratch(image.dtype, count * self.length), k.sizes(image.strides[1:]))

    def rows(self, first: Index) -> Pointer:
        """The address of the rows that the layer's window spans, padding included."""
        raise NotImplementedError

    def fill(self, slot: Index, row: Index, with_row: Callable[[], None]) -> None:
        k, is_padded = self.k, self.layer.op.window.pads[0] != (0, 0)
        for _ in k.provided(not is_padded or (row >= 0) & (row < self.height)):
            with_row()
        for _ in k.provided(is_padded and (row < 0) | (row >= self.height)):
            for span in k.spans(k.size(self.length), lanes=k.target.lanes_of(self.image.dtype)):
                self.buffer[slot].base.store(span, k.constant(zero_of(self.layer.op) or 0, self.image.dtype))

    def copy(self, source: Pointer, into: Pointer, count: Index) -> None:
        for span in self.k.spans(count, lanes=self.k.target.lanes_of(source.dtype)):
            into.store(span, source.load(span))


class _Given(_Input):
    """An image that is there already. Only a window that reaches into the padding is copied."""

    def __init__(self, k: Kernel, layer: FusedLayer, image: View, item: Index) -> None:
        super().__init__(k, layer, image, layer.span)
        self.item = item

    def rows(self, first: Index) -> Pointer:
        k, image, whole = self.k, self.image, self.k.tensor(self.image)[self.item]
        if self.layer.op.window.pads[0] == (0, 0):
            return whole[first].base
        used = k.size((image.shape[2] - 1) * image.strides[2] + image.shape[3])
        is_outside = (k.lift(first) < 0) | (first + self.layer.span > self.height)
        with k.when(is_outside):
            for slot in k.loop(self.layer.span):
                self.fill(slot, first + slot, lambda: self.copy(whole[first + slot].base, self.buffer[slot].base, used))
        return whole[first].base.unless(is_outside, self.buffer.base)


class _Sliding(_Input):
    """An image whose rows are computed as they are asked for, which must be from the top down."""

    def __init__(self, ctx: KernelContext, k: Kernel, layer: FusedLayer, image: View, producer: _Caller) -> None:
        fitting = ctx.target.l2_bytes // 3 // ctx.nominal(image.strides[1] * image.dtype.itemsize)
        steps = min(max((fitting - layer.span) // layer.stride, 1), MOST_STEPS) if layer.span > layer.stride else 0
        self.count, self.producer = layer.span + steps * layer.stride, producer
        super().__init__(k, layer, image, self.count)
        # The buffer holds the rows from `start` to `end`.
        self.start, self.end = (k.variable(-(1 << 40)) for _ in range(2))

    def rows(self, first: Index) -> Pointer:
        k, stop = self.k, first + self.layer.span
        self.end.value = k.maximum(self.end.value, first)
        with k.when(stop - self.start.value > self.count):
            self.copy(self._at(first), self.buffer.base, (self.end.value - first) * self.buffer.strides[0])
            self.start.value = first
        for row in k.loop(stop, self.end.value):
            self.fill(row - self.start.value, row, lambda: self.producer.compute(row, self._at(row)))
        self.end.value = stop
        return self._at(first)

    def _at(self, row: Index) -> Pointer:
        return self.buffer[row - self.start.value].base
