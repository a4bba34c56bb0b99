"""What a kernel generator works with: the target, sizes to plan for, memory, and a place to put its steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from lissom.codegen import Index, Span, Target
from lissom.codegen.module import Module
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr, Shape
from lissom.ir.dtypes import Array, DType
from lissom.ir.types import TensorType
from lissom.kernels.core import tasks
from lissom.kernels.core.kernel import PARAMETERS, Argument, Kernel
from lissom.kernels.core.outline import Outline
from lissom.kernels.core.tasks import Axis
from lissom.kernels.core.view import Buffer, View
from lissom.ops.keys import Keys
from lissom.runtime.weights import PackWriter


@dataclass(frozen=True)
class Count:
    """A size that a kernel leaves in memory, and that is never above `most`."""

    symbol: Expr
    view: View
    most: Dim


@dataclass(frozen=True)
class Launch:
    """One step of a program: a kernel, run `tasks` times."""

    kernel: str
    symbol: str
    arguments: tuple[Argument, ...]
    tasks: Dim
    scratch_bytes: Dim
    nbytes: Dim
    complaint: str
    detail: str = ""
    nodes: tuple[str, ...] = ()
    flops: Dim = 0
    weights: int = 0
    zeros: int = 0
    count: Count | None = None
    # The operand that it only helps to copy into a temporary, in another order.
    rearranges: View | None = None
    # The strings whose code the complaint's number is.
    vocabulary: Keys | None = None
    # The arguments that lie in its node's results.
    writes: tuple[Argument, ...] = ()


@dataclass
class KernelContext:
    module: Module
    weights: PackWriter
    # Only steers how work is cut into tasks, which never changes a result.
    threads: int
    exact: bool
    nominal_sizes: dict[str, int]
    sparse: bool
    # Of the whole model.
    weight_bytes: int
    # Whether products may round their operands to 16 bits.
    half: bool = False
    # The bytes that the program's layers have so far taken of Winograd's allowance.
    expansions: list[int] = field(default_factory=list)
    # Set where the choice of kernel hangs on the threads: then each must add in the order of a dense product.
    sums_in_order: bool = False
    # Whether the model attends to a cache, and so its products often have a row for each of a few texts.
    is_decoding: bool = False
    nodes: tuple[str, ...] = ()
    launches: list[Launch] = field(default_factory=list)
    # Copies that later steps may share: dense ones by their views, and rounded ones by their views and scales.
    dense_copies: dict[Hashable, View] = field(default_factory=dict)
    # The states of random generators, by their keys, with how each starts and whether that is seeded.
    streams: dict[str, tuple[View, Array, bool]] = field(default_factory=dict)
    # The kernels written so far, by their outlines.
    written: dict[Hashable, tuple[Launch, list[Buffer]]] = field(default_factory=dict)

    @property
    def target(self) -> Target:
        return self.module.target

    @property
    def weight_bytes_per_cycle(self) -> int:
        """A small model's weights wait in the last cache between calls; a large one's come from main memory."""
        return 16 if self.weight_bytes < 12 << 20 else 5

    def nominal(self, dim: Dim) -> int:
        """A likely value of a size. It may steer choices, but the code must be right for every value."""
        return max(dims.static(dims.substitute(dim, self.nominal_sizes)), 1)

    def temporary(self, dtype: DType, shape: Sequence[Dim]) -> View:
        return View.new(TensorType(dtype, tuple(shape)))

    def measure(self, symbol: Expr, count: View, most: Dim) -> None:
        """Give a symbol the integer that the last launch leaves in `count`. Only later launches can use that size."""
        self.launches[-1] = replace(self.launches[-1], count=Count(symbol, count, most))

    @contextmanager
    def rearranging(self, operand: View) -> Iterator[None]:
        """Say that the launches in this block only fill a temporary from an operand, so a loop need not repeat them."""
        first = len(self.launches)
        yield
        self.launches[first:] = [replace(launch, rearranges=operand) for launch in self.launches[first:]]

    def stream(self, key: str, initial: Array, is_seeded: bool) -> View:
        """A random generator's state, for kernels to advance. Unless seeded, each call starts it from random bytes."""
        view = View.new(TensorType(initial.dtype, initial.shape), external=True)
        return self.streams.setdefault(key, (view, initial, is_seeded))[0]

    @contextmanager
    def kernel(self, name: str, detail: str = "", flops: Dim = 0) -> Iterator[Kernel]:
        """Write a kernel and append a step that runs it."""
        yield (k := Kernel(self.target))
        self._append(self._defined(name, k), detail, flops, {})

    def launch(self, name: str, detail: str, flops: Dim, write: Callable[..., None], *operands: object) -> None:
        """As `kernel` around `write(self, k, *operands)`, which is skipped if it has had operands like these before."""
        outline = Outline(operands)
        if (key := (write, name, self.threads, self.sums_in_order, self.is_decoding, outline.key)) not in self.written:
            copies, blanks = outline.copy()
            write(self, k := Kernel(self.target), *copies)
            self.written[key] = self._defined(name, k), blanks
        launch, blanks = self.written[key]
        self._append(launch, detail, flops, dict(zip(blanks, outline.buffers, strict=True)))

    def _defined(self, name: str, k: Kernel) -> Launch:
        k.leave()
        symbol, nbytes = self.module.kernel(name.replace(" ", "_"), PARAMETERS, k), sum(k.traffic.values())
        return Launch(name, symbol, tuple(k.arguments), k.task_count, k.scratch_bytes, nbytes, k.complaint)

    def _append(self, launch: Launch, detail: str, flops: Dim, real: Mapping[Buffer, Buffer]) -> None:
        arguments = tuple(
            Argument(x.buffer and self.stored(real.get(x.buffer, x.buffer)), x.offset) for x in launch.arguments
        )
        self.launches.append(replace(launch, arguments=arguments, detail=detail, nodes=self.nodes, flops=flops))

    def stored(self, buffer: Buffer) -> Buffer:
        """The buffer without a constant's data, which goes to the weights now, and so can soon be freed."""
        if buffer.data is None:
            return buffer
        buffer.weight = buffer.weight or self.weights.add([buffer.data])
        return Buffer(buffer.nbytes, weight=buffer.weight)

    def split(self, cost: tasks.Cost, *axes: Axis) -> list[Dim]:
        """The length of a task along each axis. `cost` takes such lengths, and gives the task's cycles."""
        return tasks.split(self.threads, self.nominal, cost, axes)

    def chunk(self, count: Dim, cycles_each: float, among: int = 1) -> Dim:
        """How many of `count` equal items one task should take, when there are `among` such counts to share out."""
        return self.split(lambda _, items: items * cycles_each, Axis(among, most=1), Axis(count))[1]

    def ways(self, cycles: float) -> int:
        """The most tasks that this much work is worth cutting into."""
        most = self.threads * tasks.ROUNDS[-1] if self.threads > 1 else 1
        return max(min(int(cycles // tasks.TASK_CYCLES), most), 1)

    def nest(self, k: Kernel, shape: Shape, cycles_each: float) -> Iterator[tuple[Index, ...]]:
        """Visit every index of `shape`, sharing the outer ones out as tasks."""
        if not shape:
            yield ()
            return
        lengths = [self.nominal(length) for length in shape]
        ways = self.ways(math.prod(lengths) * cycles_each)
        cut = next((axis for axis in range(len(shape)) if math.prod(lengths[: axis + 1]) >= ways), len(shape) - 1)
        if ways == 1 and not dims.is_static(shape):
            cut = max(range(len(shape)), key=lambda axis: lengths[axis] * (not isinstance(shape[axis], int)))
        each = self.chunk(shape[cut], math.prod(lengths[cut + 1 :]) * cycles_each, math.prod(lengths[:cut]))
        *outer, part = k.tasks(*shape[:cut], dims.ceildiv(shape[cut], each))
        start, count = k.share(part, each, shape[cut])
        for index, *inner in k.grid([count, *k.sizes(shape[cut + 1 :])]):
            yield (*outer, start + index, *inner)

    def rows(
        self, k: Kernel, shape: Shape, cycles_each: float, lanes: int
    ) -> Iterator[tuple[tuple[Index, ...], Iterator[Span]]]:
        """As `nest`, but the last axis comes as spans of `lanes`, each of which costs `cycles_each`."""
        *outer, length = shape
        row_cycles = self.nominal(length) / lanes * cycles_each
        if self.nominal(dims.product(outer)) >= self.ways(self.nominal(dims.product(outer)) * row_cycles):
            for indices in self.nest(k, tuple(outer), row_cycles + 2):
                yield indices, k.spans(k.size(length), lanes=lanes)
            return
        # Whole cache lines, so that no two threads write to one.
        unit = 16 * lanes
        each = unit * self.chunk(dims.ceildiv(length, unit), 16 * cycles_each, self.nominal(dims.product(outer)))
        *leading, part = k.tasks(*outer, dims.ceildiv(length, each))
        start, count = k.share(part, each, length)
        yield tuple(leading), (span.at(start + span.start) for span in k.spans(count, lanes=lanes))
