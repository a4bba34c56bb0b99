"""How a caller and its workers share a step's tasks, by work stealing.

A team is the memory through which they talk. Its threads sit in numbered seats, and seat 0 is the caller's. The caller
announces a step in one cache line, from which each thread works out its own contiguous share, so it tends to meet the
data that it wrote in the step before. All of a team's tasks are numbered in one rising sequence of tickets.

- A task is claimed by raising its queue's next ticket past it. Tickets never fall, and a step ends only when all of its
  tickets are claimed, so a thread that is late for a step claims nothing, and queues need no resetting.
- A claim that is not yet reported keeps the step from ending. Only with one may a worker read the kernel or the frame.
- The caller tries every queue before it waits, so a worker that never shows up delays nobody.
- A seat's number picks its scratch, so a worker locks its seat for as long as it sits there.
- A team's memory outlives its workers, and it has one caller at a time.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

from lissom.codegen import Emitter, Index, Pointer, Val
from lissom.codegen.module import Module
from lissom.ir.dtypes import I64, U8
from lissom.runtime.plan import Slot

# Two cache lines, since some cores fetch them in pairs.
BLOCK_WORDS = 16
SEAT_WORDS = 2 * BLOCK_WORDS
# This many seats report to one counter, where they must take turns.
GROUP = 8
# A waiting thread offers its core to others after this many pauses, and an idle worker sleeps after this many offers.
PAUSES = 256
IDLE_OFFERS = 200
# Tells workers not to wait for that, which on a busy machine takes seconds.
DISMISSED = -1


class Team(enum.IntEnum):
    """The words of a team's memory."""

    # The latest step: its tickets, and the number of queues that they are dealt to.
    FIRST = 0
    END = 1
    QUEUES = 2
    KERNEL = 3
    FRAME = 4
    ARGUMENTS = 5
    FLOAT_MODE = 6
    # 1 during a call, else 0, or DISMISSED.
    BUSY = BLOCK_WORDS
    # How many seats are meant to be filled. It may change at any time.
    SIZE = BLOCK_WORDS + 1
    # The system's call to give up the core, or 0.
    YIELD = BLOCK_WORDS + 2
    SEATS = 2 * BLOCK_WORDS


class Seat(enum.IntEnum):
    NEXT_TICKET = 0
    IS_TAKEN = 1
    # In the first seat of a group: the tasks that its workers have ever finished.
    DONE = BLOCK_WORDS


def team_words(seats: int) -> int:
    return Team.SEATS + seats * SEAT_WORDS


def run_step(k: Emitter, frame: Pointer, kernel: Pointer, arguments: Pointer, tasks: Val) -> None:
    """Run a step's tasks as the caller, with the frame's team if it has one."""
    team, queues = (frame + Slot.TEAM).follow(I64), k.variable(1)
    with k.when((tasks > 1) & (frame[Slot.THREADS] > 1)):
        queues.value = k.minimum(k.minimum(frame[Slot.THREADS], (team + Team.SIZE).load_atomic()), tasks)
    with k.when(queues.value <= 1):
        for task in k.loop(tasks):
            k.call(kernel.ref, "void", frame, arguments, k.lift(task), scratch(frame, 0))
    with k.when(queues.value > 1):
        step = _Step(k, team, team[Team.END], team[Team.END] + tasks, queues.value)
        wanted, queue, waited = k.variable(step.reported() + tasks), k.variable(0), k.variable(0)
        step.announce(kernel, frame, arguments)
        with k.while_(lambda: step.reported() < wanted.value):
            with k.when(queue.value >= step.queues):
                waited.value += 1
                _wait(k, team, waited.value)
            with k.when(queue.value < step.queues):
                done = step.work_off(queue.value, 0)
                wanted.value, queue.value = wanted.value - done, queue.value + 1


def add_work(module: Module) -> None:
    """Define `work(team, seat, post, order)`, which returns after a while idle, or once `post` holds another order."""
    k = Emitter(module.target)
    team, post = (Pointer(k, I64, f"%{name}") for name in ("team", "post"))
    seat, order = (Val(k, I64, None, f"%{name}") for name in ("seat", "order"))
    lock, own_mode = _seat(team, seat) + Seat.IS_TAKEN, k.arch.float_mode(k)
    is_seated, seen, waited = k.variable(0), k.variable(0), k.variable(0)

    def is_wanted() -> Val:
        busy = (team + Team.BUSY).load_atomic()
        return post.load_atomic().equals(order) & ((busy > 0) | busy.equals(0) & (waited.value < PAUSES * IDLE_OFFERS))

    with k.while_(is_wanted):
        with k.when(is_seated.value.equals(0)):
            is_seated.value = lock.exchange_if(0, 1).to(I64)
        end = (team + Team.END).load_atomic()
        with k.when(end.equals(seen.value) | is_seated.value.equals(0)):
            waited.value += 1
            # A thief may have looked into the queue, and the next claim should not have to fetch it back.
            lock.prefetch(into_l1=True, write=True)
            _wait(k, team, waited.value)
        with k.when(end.differs(seen.value) & is_seated.value.differs(0)):
            seen.value = end
            # In the opposite order to `announce`.
            queues, mode, first = ((team + word).load_atomic() for word in (Team.QUEUES, Team.FLOAT_MODE, Team.FIRST))
            with k.when((first < end) & (seat < queues)):
                k.arch.set_float_mode(mode)
                _Step(k, team, first, end, queues).help(seat)
                waited.value = 0
    with k.when(is_seated.value.differs(0)):
        lock.store_atomic(0)
    k.arch.set_float_mode(own_mode)
    k.leave()
    module.export("work", "void", "ptr %team, i64 %seat, ptr %post, i64 %order", k)


@dataclass(frozen=True)
class _Step:
    """What one thread knows of a step, which may have ended since. No queue is dealt fewer than one task."""

    k: Emitter
    team: Pointer
    first: Val
    end: Val
    queues: Val

    def announce(self, kernel: Pointer, frame: Pointer, arguments: Pointer) -> None:
        """FIRST is written first and END last, so a reader that mixes two steps finds no ticket between them."""
        team = self.team
        (team + Team.FIRST).store_atomic(self.first)
        for word, pointer in ((Team.KERNEL, kernel), (Team.FRAME, frame), (Team.ARGUMENTS, arguments)):
            (team + word).point_to(pointer)
        (team + Team.FLOAT_MODE).store_atomic(self.k.arch.float_mode(self.k))
        (team + Team.QUEUES).store_atomic(self.queues)
        (team + Team.END).store_atomic(self.end)

    def help(self, seat: Val) -> None:
        """Work off a seat's own queue, and then others. Each empty one doubles the stride, so few are tried in vain."""
        k = self.k
        distance, stride = k.variable(0), k.variable(1)
        with k.while_(lambda: (distance.value < self.queues) & (self.team + Team.END).load_atomic().equals(self.end)):
            done = self.work_off((seat + distance.value) % self.queues, seat)
            with k.when(done > 0):
                (_seat(self.team, seat - seat % GROUP) + Seat.DONE).add_atomic(done)
            stride.value = k.select(done > 0, 1, 2 * stride.value)
            distance.value += stride.value

    def work_off(self, queue: Val, seat: Index) -> Val:
        """Run a queue's tasks until none is left, and give how many."""
        k, team, head = self.k, self.team, _seat(self.team, queue) + Seat.NEXT_TICKET
        start, stop = (self.first + (self.end - self.first) * (queue + n) // self.queues for n in (0, 1))
        done, seen = k.variable(0), k.variable(0)

        def has_tasks() -> Val:
            seen.value = head.load_atomic()
            return seen.value < stop

        with k.while_(has_tasks):
            ticket = k.lift(k.maximum(seen.value, start))
            with k.when(head.exchange_if(seen.value, ticket + 1)):
                kernel, frame, arguments = ((team + x).follow(I64) for x in (Team.KERNEL, Team.FRAME, Team.ARGUMENTS))
                k.call(kernel.ref, "void", frame, arguments, ticket - self.first, scratch(frame, seat))
                done.value += 1
        return done.value

    def reported(self) -> Val:
        """The tasks that the workers in this step's seats have ever finished."""
        total = self.k.variable(0)
        for seat in self.k.loop(self.queues, step=GROUP):
            total.value += (_seat(self.team, seat) + Seat.DONE).load_atomic()
        return total.value


def scratch(frame: Pointer, seat: Index) -> Pointer:
    return (frame + Slot.ARENA).follow(U8) + (frame[Slot.TENSOR_BYTES] + frame[Slot.SCRATCH_BYTES] * seat)


def _wait(k: Emitter, team: Pointer, waited: Val) -> None:
    k.arch.pause(k)
    with k.when((waited % PAUSES).equals(0)), k.when(team[Team.YIELD].differs(0)):
        k.call((team + Team.YIELD).follow(U8).ref, "i32")


def _seat(team: Pointer, number: Index) -> Pointer:
    return team + (Team.SEATS + number * SEAT_WORDS)
