"""A model's speed on many cores, simulated from the measured times of its tasks: python -m benchmarks.scaling --help"""

import ctypes
import heapq
import math
import os
import re
import statistics
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import click
import numpy as np

import lissom
from benchmarks import zoo
from benchmarks.results import describe_hardware
from lissom.cli.timing import take_turn, wait_until_idle
from lissom.codegen import Emitter, Pointer, Val
from lissom.codegen.llvm import Library
from lissom.codegen.module import Module
from lissom.codegen.target import host
from lissom.ir.dtypes import I64, U8
from lissom.model import Model, programs
from lissom.runtime import scheduler, team
from lissom.runtime.plan import Plan, Slot, Step
from lissom.runtime.pool import pool
from lissom.system import usable_cores
from lissom.system.linux import core_of

MODELS = ("minilm", "resnet50", "ppocr_det")
BAR_THREADS, BAR = 16, 13
# How far the simulation of two cores may be from the real ones.
MOST_ERROR = 0.1
CALLS, PROFILED_STEPS = 3, 16
# Its own length so far. Then for each step that runs, its count of tasks, and the clock before each and after the last.
LOG = np.ones(1 << 22, I64)

# A call on one core: the seconds of each step's tasks. The time outside of steps is a last step, of one task.
Trace = list[list[float]]
Round = list[Trace]


@dataclass(frozen=True)
class Costs:
    """In seconds, as measured on two cores."""

    # From the end of a step's last task to the start of the next step's first.
    step: float
    # Taking a task from a thread's own queue.
    claim: float

    def of_step(self, threads: int) -> float:
        """Assumed to be paid again for each doubling of the threads."""
        return self.step * math.log2(threads)

    @property
    def probe(self) -> float:
        """Looking into another thread's queue, which is assumed to take as long as half a step."""
        return self.step / 2


@click.command(context_settings={"show_default": True})
@click.argument("models", nargs=-1)
@click.option("--threads", "counts", type=click.IntRange(3, 256), multiple=True, default=[BAR_THREADS])
@click.option("--rounds", type=click.IntRange(min=1), default=10, help="Turns that each plan gets.")
@click.option("--step-cost", type=click.FloatRange(min=0), help="In µs on two cores, in place of the measured one.")
@click.option("--profile", is_flag=True, help="List the steps that lose most.")
def main(models: tuple[str, ...], counts: tuple[int, ...], rounds: int, step_cost: float | None, profile: bool) -> None:
    """Simulate MODELS on many cores, and check the simulation against two real ones. Fails if a bar is missed."""
    if sys.platform != "linux" or usable_cores() < 2:
        raise click.ClickException("this needs Linux and two cores")
    counts, misses, notes = sorted({2, *counts}), [], []
    click.echo(f"{describe_hardware()}\n\nSpeeds are over the one-thread plan's. A step's cost is measured on two")
    click.echo("cores, and assumed to be paid again for each doubling of the threads.\n")
    headings = ["Model", "1 thread, ms", "2 cores, real", *(f"{n} cores, simulated" for n in counts)]
    headings += ["The same, if all start cold", f"Step on 2 and {counts[-1]} cores, µs"]
    click.echo(f"| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")
    for name in zoo.names(*(models or MODELS)):
        logged, before = {n: _load_logged(name, n) for n in (1, *counts)}, measure_costs()
        traces, one, two = _measure(logged, name, rounds)
        # A virtual machine's cores are now near each other and now far apart, so the worse moment counts.
        costs = max(before, measure_costs(), key=lambda costs: costs.step)
        costs = costs if step_cost is None else replace(costs, step=step_cost * 1e-6)
        serial, _ = _best(traces[1], sum)
        best = {n: _best(traces[n], partial(simulate, threads=n, costs=costs)) for n in counts}
        speeds, most = {n: serial / seconds for n, (seconds, _) in best.items()}, counts[-1]
        cold, _ = _best(traces[most], partial(simulate, threads=most, costs=costs, all_start_cold=True))
        cells = [name, f"{1e3 * one:.1f}", *(f"{x:.2f}x" for x in (one / two, *speeds.values(), serial / cold))]
        click.echo(f"| {' | '.join(cells)} | {1e6 * costs.step:.2f}, {1e6 * costs.of_step(most):.2f} |")
        if len({b"".join(map(np.ndarray.tobytes, x.run(zoo.feeds(name)).values())) for x in logged.values()}) > 1:
            misses.append(f"{name}: the outputs hang on the number of threads")
        if abs(speeds[2] * two / one - 1) > MOST_ERROR:
            misses.append(f"{name}: the simulation of two cores is over {MOST_ERROR:.0%} from the real ones")
        if name in MODELS and speeds.get(BAR_THREADS, BAR) < BAR:
            misses.append(f"{name}: under {BAR}x on {BAR_THREADS} cores")
        if profile:
            notes += _losses(name, programs(logged[most])[-1].plan, best[most][1], most, serial, costs)
    click.echo("\n".join(notes))
    if misses:
        raise click.ClickException("; ".join(misses))


def simulate(tasks: list[float], threads: int, costs: Costs, all_start_cold: bool = False) -> float:
    """The time of a step whose tasks are dealt and stolen as in `lissom.runtime.team`.

    On one core only the first task finds code and weights cold. `all_start_cold` charges its excess to every thread.
    """
    if (queues := min(threads, len(tasks))) <= 1:
        return sum(tasks)
    bounds = [len(tasks) * queue // queues for queue in range(queues + 1)]
    tickets, end = bounds[:-1], 0.0
    excess = max(tasks[0] - max(tasks[1:3]), 0) * all_start_cold
    # When each thread is free, its seat, how far away its queue is, and how much further it will go when that is empty.
    events = [(excess * (seat > 0), seat, 0, 2) for seat in range(queues)]
    while events:
        now, seat, distance, stride = heapq.heappop(events)
        if tickets[queue := (seat + distance) % queues] < bounds[queue + 1]:
            now += tasks[tickets[queue]] + (costs.probe if distance else costs.claim)
            tickets[queue], end = tickets[queue] + 1, max(end, now)
            heapq.heappush(events, (now, seat, distance, 1))
        elif (distance := distance + (stride if seat else 1)) < queues:
            heapq.heappush(events, (now + costs.probe, seat, distance, 2 * stride))
    return end + costs.of_step(queues)


def measure_costs() -> Costs:
    """Time made-up steps on the real pool."""
    module, k = Module(host()), Emitter(host())
    length = Pointer(k, I64, "%order")[2]
    with k.when(length > 0):
        start = k.arch.ticks(k)
        with k.while_(lambda: (k.arch.ticks(k) - start).to(I64) < length):
            pass
    k.leave()
    module.export("task", "void", "ptr %frame, ptr %order, i64 %task, ptr %scratch", k)
    frame = Pointer(k := Emitter(host()), I64, "%frame")
    for _ in k.loop((order := (frame + Slot.ARENA).follow(I64))[0]):
        team.run_step(k, frame, Pointer(k, U8, "@task"), order, order[1])
    k.leave(0)
    module.export("steps", "i64", "ptr %frame", k)
    library, words = Library(module.objects(), ["steps"]), (ctypes.c_int64 * len(Slot))()
    entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library.address("steps"))

    def each(steps: int, tasks: int, seconds: float, threads: int) -> float:
        order = np.array([steps, tasks, seconds / _tick_seconds()], I64)
        words[Slot.ARENA] = order.ctypes.data
        run = partial(pool.run, entry, SimpleNamespace(words=words, address=ctypes.addressof(words)), threads)
        run()
        with _pinned():
            return statistics.median(take_turn(run, 0.2)) / steps

    # The tasks are long enough that each core takes one.
    return Costs(step=each(500, 2, 4e-6, 2) - each(500, 1, 4e-6, 1), claim=each(10, 10_000, 0, 2) / 5000)


def _measure(logged: dict[int, Model], name: str, rounds: int) -> tuple[dict[int, list[Round]], float, float]:
    """Each plan's rounds, and the real times on one and two threads. All take turns."""
    feeds, real = zoo.feeds(name), {n: _load(name, n) for n in (1, 2)}
    traces, seconds = {n: [] for n in logged}, {n: [] for n in real}

    def timed(model: Model) -> float:
        LOG[0], start = 1, time.perf_counter()
        model.run(feeds)
        return time.perf_counter() - start

    def traced(model: Model) -> Trace:
        whole, steps = timed(model), list(_logged_steps())
        return [*steps, [whole - sum(map(sum, steps))]]

    with _pinned():
        for _ in range(rounds):
            for n, model in real.items():
                timed(model)
                seconds[n].append(statistics.median(timed(model) for _ in range(CALLS)))
            wait_until_idle()
            for n, model in logged.items():
                timed(model)
                traces[n].append([traced(model) for _ in range(CALLS)])
    return traces, min(seconds[1]), min(seconds[2])


@contextmanager
def _pinned() -> Iterator[None]:
    """Keep the caller on one core and the workers on another. A busy system may put them together."""
    allowed = os.sched_getaffinity(0)
    own, other, *_ = {core_of(cpu, Path("/")): cpu for cpu in allowed}.values()
    for thread in threading.enumerate():
        os.sched_setaffinity(thread.native_id, {own if thread is threading.current_thread() else other})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _load(name: str, threads: int) -> Model:
    model = lissom.load(zoo.path(name), threads=threads, **zoo.options(name))
    model.run(zoo.feeds(name))
    return model


def _load_logged(name: str, threads: int) -> Model:
    """The model as planned for these threads, but linked to a loop that runs all tasks itself and logs their times."""
    logging = scheduler.common_code(host(), _logged_step)
    with mock.patch("lissom.runtime.program.Library", lambda objects, names: Library([*objects[:-1], logging], names)):
        model = _load(name, threads)
    for program in programs(model):
        # Nor does it return to look for signals, which a call as short as the simulated one would not.
        program.threads, program._clock.usual_ticks = 1, 0
    return model


def _logged_step(k: Emitter, frame: Pointer, kernel: Pointer, arguments: Pointer, tasks: Val) -> None:
    log = Pointer.at(k.lift(LOG.ctypes.data), I64)
    # A full log starts again, rather than overflow.
    entry = log + k.select(log[0] + tasks + 2 < len(LOG), log[0], 1)
    entry[0], entry[1] = tasks, k.arch.ticks(k).to(I64)
    for task in k.loop(tasks):
        k.call(kernel.ref, "void", frame, arguments, k.lift(task), team.scratch(frame, 0))
        entry[2 + task] = k.arch.ticks(k).to(I64)
    log[0] += tasks + 2


def _logged_steps() -> Iterator[list[float]]:
    if LOG[0] >= len(LOG):
        raise click.ClickException("the model has too many tasks")
    at = 1
    while at < LOG[0]:
        yield (np.diff(LOG[at + 1 : at + LOG[at] + 2]) * _tick_seconds()).tolist()
        at += LOG[at] + 2


@cache
def _tick_seconds() -> float:
    library = Library([scheduler.common_code(host())], ["ticks"])
    ticks = ctypes.PYFUNCTYPE(ctypes.c_uint64)(library.address("ticks"))
    first, start = ticks(), time.perf_counter()
    time.sleep(0.2)
    return (time.perf_counter() - start) / (ticks() - first)


def _step_times(traces: Round, seconds: Callable[[list[float]], float]) -> list[float]:
    """Each step counts by its median call. Within a call, one slow task holds up the step as it really would."""
    return [statistics.median(map(seconds, calls)) for calls in zip(*traces, strict=True)]


def _best(rounds: list[Round], seconds: Callable[[list[float]], float]) -> tuple[float, Round]:
    return min(((sum(_step_times(traces, seconds)), traces) for traces in rounds), key=lambda pair: pair[0])


def _losses(name: str, plan: Plan, traces: Round, threads: int, serial: float, costs: Costs) -> Iterator[str]:
    work, times = _step_times(traces, sum), _step_times(traces, partial(simulate, threads=threads, costs=costs))
    yield f"\n{name} on {threads} cores: {1e6 * sum(times):.0f} µs; {sum(work) / serial:.3f}x the one-thread work.\n"
    yield "| Step | Runs | Tasks | Work, µs | Time, µs | Waiting, µs |\n|---|--:|--:|--:|--:|--:|"
    # A program that jumps runs other steps than it lists.
    is_straight = len(plan.steps) == len(work) - 1
    labels = list(map(_label, plan.steps) if is_straight else map(str, range(len(work) - 1)))
    totals = defaultdict(lambda: np.zeros(3))
    for label, tasks, *seconds in zip([*labels, "outside of steps"], traces[0], work, times, strict=True):
        totals[label, len(tasks)] += (1, *(1e6 * x for x in seconds))
    rows = [(took - spent / threads, key, runs, spent, took) for key, (runs, spent, took) in totals.items()]
    for lost, (label, tasks), runs, spent, took in sorted(rows, reverse=True)[:PROFILED_STEPS]:
        yield f"| {label} | {runs:.0f} | {tasks} | {spent:.0f} | {took:.0f} | {lost:.0f} |"


def _label(step: Step) -> str:
    """A step's kernel and detail, with each open size as a question mark."""
    detail = re.sub(r"\[.*?\]", lambda shape: re.sub(r"[^][ ]*[a-z][^][ ]*(?=, |\])", "?", shape[0]), step.detail)
    return f"{step.kernel} {detail}".replace("|", "/")[:80]


if __name__ == "__main__":
    main()
