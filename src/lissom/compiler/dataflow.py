"""Which steps hand data to which, for the picture of a profile. Nothing that runs depends on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lissom.compiler.schedule import HostStep
from lissom.ir.dims import Dim
from lissom.kernels.core.context import Launch
from lissom.kernels.core.kernel import Argument
from lissom.kernels.core.view import Buffer, View


def with_writes(launches: Sequence[Launch], operands: Iterable[View], results: Iterable[View]) -> list[Launch]:
    """One node's launches, told which arguments lie in its results. Within a concatenation, an operand may too."""
    starts = set(map(_start, results))
    buffers = {x.buffer for x in starts}
    read = {_start(view) for view in operands if view.buffer in buffers} - starts
    return [replace(x, writes=tuple(y for y in x.arguments if y.buffer in buffers and y not in read)) for x in launches]


class DataFlow:
    """Follows the steps in order. What a loop carries to its next turn is left out."""

    def __init__(self) -> None:
        # The last step to write at each offset of each buffer.
        self._writers: dict[Buffer, dict[Dim, int]] = defaultdict(dict)

    def add(self, number: int, step: Launch | HostStep) -> tuple[int, ...]:
        """Take the next step, and give the numbers of those that wrote to the buffers that it reads or updates."""
        if isinstance(step, Launch):
            touched, written = step.arguments, step.writes
        else:
            touched, written = tuple(map(_start, (*step.operands, *step.results))), tuple(map(_start, step.results))
        sources: set[int] = set()
        for x in touched:
            if not x.buffer or x.buffer.is_constant:
                continue
            writers = self._writers[x.buffer]
            # The first step to touch a temporary fills it.
            if x in written or not (x.buffer.external or set(writers.values()) - {number}):
                sources.add(writers.get(x.offset, number))
                writers[x.offset] = number
            else:
                sources.update(writers.values())
        return tuple(sorted(sources - {number}))


def _start(view: View) -> Argument:
    return Argument(view.buffer, view.offset * view.dtype.itemsize)
