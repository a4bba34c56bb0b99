"""Laying out the arena, in which intermediate tensors take turns.

The tensors whose sizes are settled by one step share a region. The first step's region starts the arena. Any other is
a block, which its step puts into the first gap between the blocks still in use, so memory follows the real sizes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lissom.codegen.target import CACHE_LINE
from lissom.compiler.schedule import Block, Element, HostStep, Prepare, Schedule
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.kernels.core.context import Launch
from lissom.kernels.core.view import Buffer

# Between slots, so that tensors of round sizes do not compete for the same sets of the cache.
STAGGER = 9 * CACHE_LINE

Steps = Sequence[Launch | Prepare | HostStep]
# The first and the last step during which each buffer holds something.
Lifetimes = Mapping[Buffer, tuple[int, int]]


@dataclass(frozen=True)
class Arena:
    offsets: dict[Buffer, Dim]
    first_region_bytes: Dim
    # For each step, the temporaries that are alive while it runs.
    live_bytes: list[Dim]


def plan_arena(schedule: Schedule) -> Arena:
    """Give each temporary an offset, and each `Prepare` the blocks that it places."""
    steps, blocks = schedule.steps, dict(schedule.blocks)
    for buffer, earliest in schedule.floating.items():
        _place(schedule, blocks[buffer], schedule.settler([buffer.nbytes], earliest))
    offsets: dict[Buffer, Dim] = {buffer: block.start for buffer, block in blocks.items()}
    regions: dict[Prepare, dict[Buffer, tuple[int, int]]] = defaultdict(dict)
    for buffer, lifetime in (lifetimes := _lifetimes(steps)).items():
        if buffer not in blocks:
            regions[schedule.settler([buffer.nbytes])][buffer] = lifetime
    first, first_bytes = _share_slots(regions.pop(schedule.first, {}), schedule.ctx.nominal)
    for step, region in regions.items():
        inside, nbytes = _share_slots(region, schedule.ctx.nominal)
        _place(schedule, block := schedule.new_block(nbytes), step)
        offsets |= {buffer: block.start + offset for buffer, offset in inside.items()}
        blocks |= dict.fromkeys(region, block)
    if blocks:
        _find_neighbours(steps, blocks)
    return Arena(first | offsets, first_bytes, list(_live_bytes(len(steps), lifetimes)))


def whole_lines(nbytes: Dim) -> Dim:
    return dims.ceildiv(nbytes, CACHE_LINE) * CACHE_LINE


def _place(schedule: Schedule, block: Block, step: Prepare) -> None:
    step.places.append(block)
    schedule.settled_by(step, [block.start, block.end])


def _share_slots(lifetimes: Lifetimes, nominal: Callable[[Dim], int]) -> tuple[dict[Buffer, Dim], Dim]:
    """Give each buffer's offset in its region, and the region's size.

    Buffers that are never alive together share a slot as large as the largest of them, which holds for any sizes.
    """
    slot_of: dict[Buffer, int] = {}
    sizes: list[dict[Dim, None]] = []
    likely: list[int] = []
    last_use: list[int] = []
    for buffer in sorted(lifetimes, key=lambda b: (lifetimes[b][0], -nominal(b.nbytes))):
        (first, last), need = lifetimes[buffer], nominal(buffer.nbytes)
        if free := [slot for slot, step in enumerate(last_use) if step < first]:
            # The tightest fit, else the least growth; of equals the latest freed, which is likeliest cached.
            slot = min(free, key=lambda slot: (likely[slot] < need, abs(likely[slot] - need), -last_use[slot]))
        else:
            slot = len(sizes)
            sizes.append({})
            likely.append(0)
            last_use.append(0)
        slot_of[buffer], likely[slot], last_use[slot] = slot, max(likely[slot], need), last
        sizes[slot][buffer.nbytes] = None
    middles: list[Dim] = []
    end: Dim = 0
    for candidates in sizes:
        half = _half(dims.maximum(*candidates))
        middles.append(end + half)
        end = end + 2 * half + STAGGER
    # Threads split a tensor evenly. With tensors centred in their slot, each tends to write where it wrote before.
    return {buffer: middles[slot] - _half(buffer.nbytes) for buffer, slot in slot_of.items()}, end


def _lifetimes(steps: Steps) -> Lifetimes:
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for number, step in enumerate(steps):
        for buffer in _temporaries(step):
            lifetimes[buffer] = lifetimes.get(buffer, (number,))[0], number
    for bottom, top in _jumps(steps).items():
        if top <= bottom:
            # What is used both in a loop and outside it must last through all of every turn.
            for buffer, (first, last) in lifetimes.items():
                if first < top <= last or first <= bottom < last:
                    lifetimes[buffer] = min(first, top), max(last, bottom)
    return lifetimes


def _live_bytes(count: int, lifetimes: Lifetimes) -> Iterator[Dim]:
    changes: list[Dim] = [0] * (count + 1)
    for buffer, (first, last) in lifetimes.items():
        changes[first] += buffer.nbytes
        changes[last + 1] -= buffer.nbytes
    alive: Dim = 0
    for change in changes[:-1]:
        yield (alive := alive + change)


def _find_neighbours(steps: Steps, blocks: Mapping[Buffer, Block]) -> None:
    """Tell each block which others are live where it is placed, by the usual backward flow analysis."""
    by_start = {block.start: block for block in blocks.values()}
    uses = [{blocks[buffer] for buffer in _temporaries(step) if buffer in blocks} for step in steps]
    kills: list[set[Block]] = [set() for _ in steps]
    prepares = {number: step for number, step in enumerate(steps) if isinstance(step, Prepare)}
    for number, step in prepares.items():
        uses[number] |= {block for start, block in by_start.items() if start in step.assigns.values()}
        uses[number] |= {block.grows_from for block in step.places if block.grows_from} - {*step.places}
        kills[number] = {*step.places, *(by_start[symbol] for symbol in step.assigns if symbol in by_start)}
    jumps = _jumps(steps)
    live: list[set[Block]] = [set() for _ in range(len(steps) + 1)]

    def live_after(number: int) -> set[Block]:
        if number not in jumps:
            return live[number + 1]
        return live[jumps[number]] | (set() if prepares[number].condition == 1 else live[number + 1])

    while True:
        before = sum(map(len, live))
        for number in reversed(range(len(steps))):
            live[number] = uses[number] | (live_after(number) - kills[number])
        if sum(map(len, live)) == before:
            break
    for number, step in prepares.items():
        for position, block in enumerate(step.places):
            others = (live_after(number) | {block.grows_from}) - {*step.places[position:]}
            block.neighbours = [other for other in by_start.values() if other in others]


def _jumps(steps: Steps) -> dict[int, int]:
    """For each step that may jump, where to."""
    numbers = {step: number for number, step in enumerate(steps) if isinstance(step, Prepare)}
    return {number: numbers[step.target] for step, number in numbers.items() if step.target}


def _temporaries(step: Launch | Prepare | HostStep) -> list[Buffer]:
    match step:
        case Launch():
            buffers = [argument.buffer for argument in step.arguments]
        case Prepare():
            buffers = [value.view.buffer for value in step.assigns.values() if isinstance(value, Element)]
        case HostStep():
            buffers = [view.buffer for view in step.operands]
    return [buffer for buffer in buffers if buffer and not buffer.is_constant and not buffer.external]


def _half(nbytes: Dim) -> Dim:
    return whole_lines(dims.ceildiv(nbytes, 2))
