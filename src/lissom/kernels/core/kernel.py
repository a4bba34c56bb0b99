"""One kernel being written: a function that does one task of one step.

It is called as `kernel(frame, arguments, task, scratch)`. The frame holds every base address and size of a call;
an argument is three numbers, and stands for frame[first] + frame[second] + third. So equal code serves any
buffers, and whatever is static is baked in.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lissom.codegen import Emitter, Flag, Index, Pointer, Span, Target, Val
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64, U8, DType
from lissom.kernels.core.view import Buffer, View

PARAMETERS = "ptr %frame, ptr %arguments, i64 %task, ptr %scratch"
ARGUMENT_WORDS = 3
# A failing kernel sets the frame's first word, and leaves the two numbers of its complaint after it.
FAILURE_WORDS = 3


@dataclass(frozen=True)
class Argument:
    """An address, `offset` bytes into a buffer; or, with no buffer, a size."""

    buffer: Buffer | None
    offset: Dim


@dataclass(frozen=True, eq=False)
class ShortRows:
    """Some `rows` of `width` elements, end to end in one vector of `lanes`."""

    rows: Span
    width: int
    lanes: int

    @property
    def flat(self) -> Span:
        return Span(self.rows.start * self.width, self.rows.count * self.width, self.lanes)

    @property
    def column(self) -> Span:
        return Span(self.rows.start, self.rows.count, self.lanes)


@dataclass(frozen=True, eq=False)
class Strided:
    """A view, inside a kernel."""

    base: Pointer
    strides: tuple[Index, ...]

    def __getitem__(self, indices: Index | Sequence[Index]) -> Strided:
        """Fix the leading axes."""
        indices = [indices] if isinstance(indices, (int, Val)) else indices
        offset: Index = 0
        for index, stride in zip(indices, self.strides, strict=False):
            if isinstance(stride, Val) or stride:
                offset = offset + index * stride
        return Strided(self.base + offset, self.strides[len(indices) :])

    def from_row(self, first: Index) -> Strided:
        return Strided(self[first].base, self.strides)

    def load(self, span: Span) -> Val:
        (stride,) = self.strides
        return self.base.load(span, stride)

    def store(self, span: Span, vector: Val) -> None:
        (stride,) = self.strides
        # Stride 0 marks an axis of length 1.
        self.base.store(span, vector, stride if isinstance(stride, Val) else stride or 1)

    def load_rows(self, block: ShortRows) -> Val:
        k, (down, along), width = self.base.k, self.strides, block.width
        cells = [divmod(lane, width) for lane in range(block.lanes)]
        if self.strides == (width, 1):
            return self.base.load(block.flat)
        if along == 0 or width == 1:
            return self.base.load(block.column, down).shuffle([row for row, _ in cells])
        if down == 0:
            return self.base.load(Span(0, width, block.lanes), along).shuffle([column for _, column in cells])
        rows = block.rows
        return k.vector([self[rows.start + k.minimum(row, rows.count - 1), column].base[0] for row, column in cells])

    def store_rows(self, block: ShortRows, vector: Val) -> None:
        k, rows, width = self.base.k, block.rows, block.width
        vector = k.splat(vector, block.lanes)
        if self.strides == (width, 1):
            self.base.store(block.flat, vector)
        elif width == 1:
            Strided(self.base, self.strides[:1]).store(block.column, vector)
        else:
            for row in range(rows.lanes):
                for _ in k.provided(row < rows.count):
                    own = vector.shuffle(list(range(row * width, (row + 1) * width)))
                    self[rows.start + row].store(Span.whole(0, width), own)


class Kernel(Emitter):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.arguments: dict[Argument, Pointer | Val] = {}
        self.task_count: Dim = 1
        self.scratch_bytes: Dim = 0
        self.complaint = ""
        # The bytes that all tasks together read or write through each address, however often.
        self.traffic: dict[Argument, Dim] = {}
        self._frame = Pointer(self, I64, "%frame")

    def size(self, dim: Dim) -> Index:
        if isinstance(dim, int):
            return dim
        size = self._argument(Argument(None, dim))
        assert isinstance(size, Val)
        return size

    def sizes(self, shape: Sequence[Dim]) -> tuple[Index, ...]:
        return tuple(map(self.size, shape))

    def pointer(self, view: View, touched: Dim | None = None) -> Pointer:
        """`touched` counts the elements that the step uses, if it skips some."""
        argument = Argument(view.buffer, view.offset * view.dtype.itemsize)
        self.traffic[argument] = (view.distinct if touched is None else touched) * view.dtype.itemsize
        address = self._argument(argument)
        assert isinstance(address, Pointer)
        return address.of(view.dtype)

    def tensor(self, view: View, touched: Dim | None = None) -> Strided:
        return Strided(self.pointer(view, touched), self.sizes(view.strides))

    def scratch(self, dtype: DType, count: Dim) -> Pointer:
        """Memory of this thread's own, which keeps nothing from one task to the next."""
        start = self.scratch_bytes
        self.scratch_bytes = start + dims.ceildiv(count * dtype.itemsize, CACHE_LINE) * CACHE_LINE
        return (Pointer(self, U8, "%scratch") + self.size(start)).of(dtype)

    def tasks(self, *counts: Dim) -> tuple[Index, ...]:
        """Run the kernel once for each cell of a grid, and give this task's cell. Neighbours share a thread."""
        self.task_count = dims.product(counts)
        return self.unravel(Val(self, I64, None, "%task"), self.sizes(counts))

    def unravel(self, flat: Index, lengths: Sequence[Index]) -> tuple[Index, ...]:
        indices: list[Index] = [0] * len(lengths)
        moving = [axis for axis, length in enumerate(lengths) if isinstance(length, Val) or length > 1]
        for axis in reversed(moving):
            indices[axis], flat = (flat, 0) if axis == moving[0] else (flat % lengths[axis], flat // lengths[axis])
        return tuple(indices)

    def share(self, part: Index, each: Dim, total: Dim) -> tuple[Index, Index]:
        """The start and length of one of the parts of `each` that `total` is cut into."""
        if dims.at_least(each, total):
            return 0, self.size(total)
        start = part * self.size(each)
        return start, self.size(each) if total % each == 0 else self.minimum(self.size(each), self.size(total) - start)

    def spans_of_share(self, count: Index, total: Dim, lanes: int) -> Iterator[Span]:
        """Cover a share's length. Shares are whole vectors, so only the last has a remainder, which is the total's."""
        left = self.size(total % lanes)
        for start in self.loop(count - lanes + 1, step=lanes):
            yield Span.whole(start, lanes)
        for _ in self.provided(isinstance(left, Val) or left > 0):
            for _ in self.provided(count % lanes > 0):
                yield Span(count - left, left, lanes)

    def require(self, condition: Flag, complaint: str, left: Index, right: Index) -> None:
        """End the call with an InputError unless the condition holds. The complaint has a `{}` for each number."""
        self.complaint = complaint
        with self.when(~self.lift(condition)):
            for word, number in enumerate((1, left, right)):
                self._frame[word] = number
            self.leave()

    def _argument(self, argument: Argument) -> Pointer | Val:
        if argument not in self.arguments:
            with self.prologue():
                words = Pointer(self, I64, "%arguments") + ARGUMENT_WORDS * len(self.arguments)
                offset = self._frame[words[1]] + words[2]
                self.arguments[argument] = (self._frame + words[0]).follow(U8) + offset if argument.buffer else offset
        return self.arguments[argument]
