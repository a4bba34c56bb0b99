"""Laying out the arena, in which intermediate tensors take turns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.kernels.core.context import Launch
from lissom.kernels.core.view import Buffer

# Between slots, so that tensors of round sizes do not compete for the same sets of the cache.
STAGGER = 9 * CACHE_LINE


def plan_arena(launches: Sequence[Launch], nominal: Callable[[Dim], int]) -> tuple[dict[Buffer, Dim], Dim]:
    """Give each temporary's offset, and the arena's size.

    Buffers that are never alive together share a slot as large as the largest of them, which holds for any sizes.
    """
    last_use = _last_uses(launches)
    slot_of: dict[Buffer, int] = {}
    sizes: list[dict[Dim, None]] = []
    likely: list[int] = []
    free: list[int] = []
    for step, launch in enumerate(launches):
        buffers = _temporaries(launch)
        for buffer in sorted((b for b in buffers if b not in slot_of), key=lambda b: -nominal(b.nbytes)):
            need = nominal(buffer.nbytes)
            if free:
                # The tightest fit, else the least growth; of equals the latest freed, which is likeliest cached.
                slot = min(reversed(free), key=lambda slot: (likely[slot] < need, abs(likely[slot] - need)))
                free.remove(slot)
            else:
                slot = len(sizes)
                sizes.append({})
                likely.append(0)
            slot_of[buffer], likely[slot] = slot, max(likely[slot], need)
            sizes[slot][buffer.nbytes] = None
        free += [slot_of[buffer] for buffer in buffers if last_use[buffer] == step]
    middles: list[Dim] = []
    end: Dim = 0
    for candidates in sizes:
        half = _half(dims.maximum(*candidates))
        middles.append(end + half)
        end = end + 2 * half + STAGGER
    # Threads split a tensor evenly. With tensors centred in their slot, each tends to write where it wrote before.
    return {buffer: middles[slot] - _half(buffer.nbytes) for buffer, slot in slot_of.items()}, end


def live_bytes(launches: Sequence[Launch], threads: int) -> Iterator[Dim]:
    """For each launch, its threads' scratch and the temporaries that are alive while it runs."""
    last_use, seen = _last_uses(launches), set[Buffer]()
    alive: Dim = 0
    for step, launch in enumerate(launches):
        buffers = _temporaries(launch)
        alive += sum(buffer.nbytes for buffer in buffers if buffer not in seen)
        seen.update(buffers)
        yield alive + threads * launch.scratch_bytes
        alive -= sum(buffer.nbytes for buffer in buffers if last_use[buffer] == step)


def _last_uses(launches: Sequence[Launch]) -> dict[Buffer, int]:
    return {buffer: step for step, launch in enumerate(launches) for buffer in _temporaries(launch)}


def _temporaries(launch: Launch) -> Iterable[Buffer]:
    buffers = dict.fromkeys(argument.buffer for argument in launch.arguments)
    return [buffer for buffer in buffers if buffer and not buffer.is_constant and not buffer.external]


def _half(nbytes: Dim) -> Dim:
    return _whole_lines(dims.ceildiv(nbytes, 2))


def _whole_lines(nbytes: Dim) -> Dim:
    return dims.ceildiv(nbytes, CACHE_LINE) * CACHE_LINE
