"""A program's steps in order, and where in that order each size becomes known.

Symbols are the program's variables. Each is settled by one `Prepare` step, which works out all the sizes and offsets
that follow from it and from the symbols before it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from lissom import ops
from lissom.graph import Graph
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr
from lissom.ir.guards import Guard
from lissom.ir.types import TensorType
from lissom.kernels.core.context import KernelContext, Launch
from lissom.kernels.core.view import Buffer, View
from lissom.passes.nominal import LENGTH


@dataclass(frozen=True)
class Element:
    """An integer or bool that an earlier step left in memory. A negative one is an error, unless it is clipped to 0."""

    view: View
    is_clipped: bool = False


# What a step gives to some symbols. All the values are worked out before any symbol changes.
Assignments: TypeAlias = "dict[Expr, Dim | Element]"


@dataclass(eq=False)
class Block:
    """A part of the arena that is given its place while the program runs."""

    start: Expr
    end: Expr
    nbytes: Dim
    # If this block has room for `nbytes`, it is taken over. If not, the new one gets twice the room.
    grows_from: Block | None = None
    # The blocks that are in use when it is placed.
    neighbours: list[Block] = field(default_factory=list)


@dataclass(eq=False)
class Prepare:
    """A step that assigns symbols, checks guards, places blocks, works out sizes and may jump, in this order."""

    name: str
    nodes: tuple[str, ...]
    assigns: Assignments = field(default_factory=dict)
    guards: list[Guard] = field(default_factory=list)
    places: list[Block] = field(default_factory=list)
    # It goes to the target if the condition is positive.
    target: Prepare | None = None
    condition: Dim = 1


@dataclass(frozen=True, eq=False)
class HostStep:
    op: ops.Op
    nodes: tuple[str, ...]
    operands: tuple[View, ...]
    results: tuple[View, ...]


@dataclass(frozen=True)
class Output:
    """A tensor that the caller allocates, no earlier than at the given step."""

    view: View
    earliest: Prepare


class Schedule:
    def __init__(self, ctx: KernelContext, graph: Graph) -> None:
        self.ctx, self._graph = ctx, graph
        # It runs before the others, and only when the shapes of the inputs have changed.
        self.first = Prepare("prepare", ())
        self.given = dims.symbols(dim for kind in graph.signature.values() for dim in kind.shape)
        self.steps: list[Launch | Prepare | HostStep] = []
        self.guards: list[Guard] = []
        self.outputs: dict[Buffer, Output] = {}
        self.blocks: dict[Buffer, Block] = {}
        # The buffers whose blocks are still to be placed, and the earliest step at which each may be.
        self.floating: dict[Buffer, Prepare] = {}
        # Buffers that nothing may be written to before some step.
        self.held_back: dict[Buffer, Prepare] = {}
        # For some symbols, a size that they never exceed.
        self.bounds: dict[Expr, Dim] = {}
        self._tensors: dict[Buffer, int] = {}
        self._order = {self.first: 0}
        self._settlers = dict.fromkeys(sorted(self.given), self.first)

    @property
    def prepares(self) -> list[Prepare]:
        return list(self._order)

    @property
    def symbols(self) -> list[str]:
        """All that have a value at some time."""
        return list(dict.fromkeys([*self._settlers, *(str(x) for step in self._order for x in step.assigns)]))

    def symbol(self, like: str | None = None, nominal: int = LENGTH) -> Expr:
        symbol = self._graph.symbol(like)
        self.ctx.nominal_sizes[str(symbol)] = nominal
        return symbol

    def add(self, step: Prepare | HostStep) -> None:
        self.flush()
        self.steps.append(step)
        if isinstance(step, Prepare):
            self._order[step] = len(self._order)

    def settle(self, step: Prepare, *others: Expr) -> Prepare:
        """Add a step that settles the symbols that it assigns, and these others, which steps before it assign."""
        self.add(step)
        self.settled_by(step, [*step.assigns, *others])
        return step

    def settled_by(self, step: Prepare, symbols: Iterable[Expr]) -> None:
        self._settlers |= dict.fromkeys(map(str, symbols), step)

    def flush(self) -> None:
        """Take over the launches that kernels have added to the context."""
        launches, self.ctx.launches = self.ctx.launches, []
        for launch in launches:
            self.steps.append(launch)
            if count := launch.count:
                self.settle(Prepare("prepare", launch.nodes, {count.symbol: Element(count.view)}))
                self.bounds[count.symbol] = count.most

    def add_host_step(self, op: ops.Op, operands: Sequence[View], results: Sequence[View]) -> None:
        self.add(HostStep(op, self.ctx.nodes, tuple(operands), tuple(results)))
        if op.defines:
            self.settle(Prepare("prepare", self.ctx.nodes), *op.defines)

    def settler(self, sizes: Iterable[Dim], earliest: Prepare | None = None) -> Prepare:
        """The step after which all these sizes are known."""
        steps = [earliest or self.first, *(self._settlers[name] for name in dims.symbols(sizes))]
        return max(steps, key=self._order.__getitem__)

    def knows(self, symbols: Iterable[str]) -> bool:
        return all(name in self._settlers for name in symbols)

    def is_settled_before(self, view: View, step: Prepare) -> bool:
        return self._order[self.settler([view.offset, *view.shape, *view.strides])] < self._order[step]

    def is_ready(self, view: View, defined: Iterable[Expr] = ()) -> bool:
        """Whether the next step can write to a view, once it has defined these symbols."""
        buffer = view.buffer
        if (step := self.held_back.get(buffer) or self.floating.get(buffer)) and step not in self._order:
            return False
        sizes = (buffer.nbytes, view.offset, *view.shape, *view.strides)
        return self.knows(dims.symbols(sizes) - dims.symbols(defined))

    def new_tensor(self, kind: TensorType, same_as: View | None = None) -> View:
        """A view of an array outside the arena."""
        view = View.new(kind, external=True)
        self._tensors[view.buffer] = self.number((same_as or view).buffer)
        return view

    def number(self, buffer: Buffer) -> int:
        """The number of the tensor that a buffer outside the arena is."""
        return self._tensors.setdefault(buffer, len(self._tensors))

    def new_output(self, kind: TensorType, earliest: Prepare, same_as: View | None = None) -> View:
        view = self.new_tensor(kind, same_as)
        self.outputs[view.buffer] = Output(view, earliest)
        return view

    def new_block(self, nbytes: Dim, grows_from: Block | None = None) -> Block:
        return Block(self.symbol("start"), self.symbol("end"), nbytes, grows_from)

    def in_block(self, kind: TensorType, earliest: Prepare | None = None, grows_from: Block | None = None) -> View:
        """A view that has a block to itself. Without a step to place it at, that must become another block."""
        view = View.new(kind)
        self.blocks[view.buffer] = self.new_block(kind.nbytes, grows_from)
        if earliest:
            self.floating[view.buffer] = earliest
        return view

    def aliasing(self, view: View, other: View) -> Assignments:
        """The assignments that turn a view's block into the other's."""
        block, source = self.blocks[view.buffer], self.blocks[other.buffer]
        return {block.start: source.start, block.end: source.end}
