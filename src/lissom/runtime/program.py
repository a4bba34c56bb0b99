"""A loaded program."""

from __future__ import annotations

import ctypes
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from lissom.codegen.llvm import Library
from lissom.errors import InputError
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.guards import GuardError, OpError
from lissom.runtime import blame, memory
from lissom.runtime.memory import address
from lissom.runtime.plan import HostCall, Plan, Slot, Status
from lissom.runtime.pool import pool
from lissom.runtime.streams import Streams
from lissom.runtime.watch import Clock, Watch
from lissom.runtime.workspaces import LARGE_ARENA_BYTES, MOST_IDLE, Frame, Outliers

_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
# These are too short to be worth releasing the interpreter for.
_PREPARE, _TICKS = ctypes.PYFUNCTYPE(None, ctypes.c_void_p), ctypes.PYFUNCTYPE(ctypes.c_uint64)
# An enum's members are slow to look up, and these are needed on every call.
_THREADS, _NEXT_STEP, _ALLOWED = int(Slot.THREADS), int(Slot.NEXT_STEP), int(Slot.TICKS)
_PAUSED = int(Status.PAUSED)

# A batch is split while each thread's share of its tensors is larger than this, and each part still does this much
# arithmetic for every byte of weights that it fetches.
CACHED_BYTES = 1 << 20
FLOPS_PER_WEIGHT_BYTE = 24


class Program:
    def __init__(
        self, plan: Plan, threads: int, outliers: Outliers | None = None, streams: Streams | None = None
    ) -> None:
        self.plan, self.steps, self.threads, self._streams = plan, plan.steps, threads, streams or Streams()
        self.constants = {n: x[0].as_array(x[1]) if isinstance(x, tuple) else x for n, x in plan.constants.items()}
        self._weight_bytes = max(plan.weight_bytes, 1)
        calls = {number: call for number, call in plan.pauses.items() if isinstance(call, HostCall)}
        functions = {call.function for call in calls.values() if call.function}
        self._library = library = Library(plan.objects, ["run", "prepare", "ticks", *functions])
        self._run: Callable[[int], int] = _RUN(library.address("run"))
        self._prepare, self._clock = _PREPARE(library.address("prepare")), Clock(_TICKS(library.address("ticks")))
        self._is_parallel = plan.is_parallel and threads > 1
        self._host_steps = {}
        if calls:
            # A program that is all native starts sooner without the operators.
            from lissom.runtime.host import HostStep

            for number, call in calls.items():
                label = next(iter(plan.steps[number].nodes), call.op.name)
                self._host_steps[number] = HostStep(plan, call, label, library)
        self._symbols = [
            (name, position, axis)
            for position, kind in enumerate(plan.inputs.values())
            for axis, dim in enumerate(kind.shape)
            if (name := dims.symbol_name(dim))
        ]
        # Where the inputs settle all sizes, host steps stay bound, and those at the edges run without a pause.
        self._is_settled = plan.symbol_slots.keys() <= {name for name, _, _ in self._symbols}
        native = [number for number, step in enumerate(plan.steps) if step.native or not self._is_settled]
        self._start, self._end = (native[0], native[-1] + 1) if native else (0, 0)
        # An output is the caller's to keep and change, so one that is anything but fresh gets copied.
        fresh, tensors = {result.tensor for result in plan.all_results}, list(plan.outputs.values())
        self.outputs = [(tensor, tensor in fresh and tensor not in tensors[:i]) for i, tensor in enumerate(tensors)]
        self.idle: deque[Frame] = deque(maxlen=MOST_IDLE)
        self.outliers = outliers or Outliers()

    def run(self, arrays: Sequence[Array], watch: Watch | None = None) -> list[Array]:
        """Arrays must fit the plan's inputs in dtype and shape, and be C-contiguous and aligned."""
        if not self.plan.streams:
            return self._run_on(dict(enumerate(arrays)), arrays, watch)
        with self._streams.drawing(self.plan.streams) as states:
            return self._run_on(dict(enumerate(arrays)) | states, arrays, watch)

    def __call__(self, arrays: Sequence[Array], watch: Watch | None = None) -> list[Array]:
        """As `run`, for arrays that nobody has checked, such as those that a state carries over."""
        for array, kind in zip(arrays, self.plan.inputs.values(), strict=True):
            lengths = zip(array.shape, kind.shape, strict=False)
            if (array.dtype, array.ndim) != (kind.dtype, kind.rank) or any(
                isinstance(m, int) and m != n for n, m in lengths
            ):
                raise OpError(f"{array.dtype}{dims.show(array.shape)} was carried over where {kind} is needed")
        return self.run([memory.plain(array) for array in arrays], watch)

    def sizes_of(self, arrays: Sequence[Array]) -> dict[str, int]:
        return {name: arrays[position].shape[axis] for name, position, axis in self._symbols}

    def execute(self, frame: Frame, tensors: dict[int, Array], is_alone: bool = False) -> None:
        """Run all the steps on a frame that has its sizes and addresses. Later results are added to `tensors`."""
        words = frame.words
        for number in range(self._start):
            self._run_host_step(number, frame, tensors)
        words[_NEXT_STEP], words[_ALLOWED] = self._start, self._clock.usual_ticks
        while status := self._advance(frame, is_alone):
            if status == _PAUSED and words[_NEXT_STEP] > self._end:
                # A jump may have passed some of them.
                for number in range(words[_NEXT_STEP] - 1, len(self.steps)):
                    self._run_host_step(number, frame, tensors)
                return
            self._serve(status, frame, tensors, None)

    def _run_on(self, tensors: dict[int, Array], arrays: Sequence[Array], watch: Watch | None) -> list[Array]:
        sizes = self.sizes_of(arrays)
        try:
            frame = self.idle.pop()
        except IndexError:
            frame = Frame(self.plan, self.threads)
        try:
            frame.words[_NEXT_STEP] = 0
            if frame.sizes != sizes:
                self.prepare_sizes(frame, sizes)
                may_split = self.plan.batched and not (watch and watch.profiler)
                if may_split and (results := self._run_in_parts(arrays, frame, watch)):
                    return results
                self.prepare_memory(frame, sizes)
            for tensor, array in tensors.items():
                frame.point(tensor, array)
            for tensor, slot, shape, dtype in frame.results:
                tensors[tensor] = array = np.empty(shape, dtype)
                frame.words[slot] = address(array)
            tensors |= self.constants
            if watch:
                self._execute_watched(frame, tensors, watch)
            else:
                self.execute(frame, tensors)
            return [tensors[tensor] if fresh else tensors[tensor].copy() for tensor, fresh in self.outputs]
        except blame.SIZE_ERRORS as error:
            if not blame.is_about_size(error):
                raise
            raise blame.too_large(
                blame.hungriest(self.steps, frame.words[_NEXT_STEP], frame.symbols()), error
            ) from None
        finally:
            self.idle.append(frame)
            if len(frame.arena) > LARGE_ARENA_BYTES or self.outliers.modest_bytes:
                self.outliers.note(frame, self.idle)

    def _execute_watched(self, frame: Frame, tensors: dict[int, Array], watch: Watch) -> None:
        words, profiler = frame.words, watch.profiler
        watch.check()
        words[_ALLOWED] = 1 if profiler else self._clock.next_slice(watch)
        if profiler:
            profiler.restart()
        try:
            words[Slot.STOP] = frame.never if watch.stop is None else ctypes.addressof(watch.stop)
            while (number := words[_NEXT_STEP]) < len(self.steps):
                start = time.perf_counter()
                status = self._advance(frame)
                end = time.perf_counter()
                if status:
                    self._serve(status, frame, tensors, watch)
                if profiler:
                    step = self.steps[number]
                    seconds = (end if step.native else time.perf_counter()) - start
                    profiler.add(number, step, seconds, frame.symbols(), frame.needed_bytes)
        finally:
            words[Slot.STOP] = frame.never

    def _advance(self, frame: Frame, is_alone: bool = False) -> int:
        """Run steps until there is a `Status` to give."""
        if self._is_parallel and not is_alone:
            return pool.run(self._run, frame, self.threads)
        frame.words[_THREADS] = 1
        return self._run(frame.address)

    def _serve(self, status: int, frame: Frame, tensors: dict[int, Array], watch: Watch | None) -> None:
        """Do what the program has stopped for, or raise its error."""
        words = frame.words
        number = words[_NEXT_STEP] - 1
        if status < Status.PAUSED:
            raise self._failure(status, frame)
        if watch and words[_NEXT_STEP] < len(self.steps):
            watch.check()
        if status == Status.ARENA_FULL:
            frame.reserve(is_running=True)
        elif status == Status.PAUSED:
            if isinstance(pause := self.plan.pauses[number], HostCall):
                self._run_host_step(number, frame, tensors)
            else:
                for result in pause:
                    tensors[result.tensor] = np.empty(frame.shape_of(result), result.dtype)
                    frame.point(result.tensor, tensors[result.tensor])
        # A profiled call returns after every step, and a deadline comes nearer with each return.
        if (watch and not watch.profiler) or (not watch and status == Status.POLLED):
            words[_ALLOWED] = self._clock.next_slice(watch)

    def _run_host_step(self, number: int, frame: Frame, tensors: dict[int, Array]) -> None:
        if not (step := frame.host_steps.get(number)):
            step = self._host_steps[number].bind(frame)
            if self._is_settled:
                frame.host_steps[number] = step
        try:
            step(tensors)
        except blame.SIZE_ERRORS:
            # A step at an edge has not paused the program, so the frame does not say whom to blame.
            frame.words[_NEXT_STEP] = number + 1
            raise

    def _failure(self, status: int, frame: Frame) -> Exception:
        left, right, number = (frame.words[slot] for slot in (Slot.LEFT, Slot.RIGHT, Slot.CHECK))
        if status == Status.FAILED:
            step = self.steps[frame.words[_NEXT_STEP] - 1]
            return InputError(f"{step.nodes[0] if step.nodes else step.kernel}: {step.complaint.format(left, right)}")
        if status == Status.OVERFLOW:
            reason = "a size overflows 64 bits"
            return blame.too_large([self.plan.checks[number].origin], reason) if number >= 0 else MemoryError(reason)
        check = self.plan.checks[number]
        return GuardError(check.relation, check.origin, check.complaint, left, right)

    def prepare_sizes(self, frame: Frame, sizes: dict[str, int]) -> None:
        frame.sizes = None
        for name, size in sizes.items():
            frame.words[self.plan.symbol_slots[name]] = size
        self._prepare(frame.address)
        if status := frame.words[Slot.STATUS]:
            frame.words[Slot.TENSOR_BYTES] = frame.words[Slot.SCRATCH_BYTES] = 0
            raise self._failure(status, frame)

    def prepare_memory(self, frame: Frame, sizes: dict[str, int]) -> None:
        frame.reserve()
        slots = self.plan.tensor_slots
        frame.results = [(x.tensor, slots[x.tensor], frame.shape_of(x), x.dtype) for x in self.plan.results]
        frame.sizes = sizes

    def _run_in_parts(self, arrays: Sequence[Array], frame: Frame, watch: Watch | None) -> list[Array] | None:
        """Run a batch that would overflow the cache a few items at a time. The frame holds the whole batch's sizes."""
        batched, words = self.plan.batched, frame.words
        count = len(arrays[batched[0]])
        to_fit = words[Slot.TENSOR_BYTES] // (CACHED_BYTES * self.threads)
        worth_fetching = words[Slot.FLOPS] // (FLOPS_PER_WEIGHT_BYTE * self._weight_bytes)
        if (parts := min(count, to_fit, worth_fetching)) < 2:
            return None
        each, results = -(-count // parts), []
        for start in range(0, count, each):
            try:
                part = [x[start : start + each] if i in batched else x for i, x in enumerate(arrays)]
                results.append(self.run(part, watch))
            except GuardError:
                # The network takes the whole batch, but not one of this size.
                return None
        return [_joined(pieces) for pieces in zip(*results, strict=True)]


def _joined(pieces: Sequence[Array]) -> Array:
    """The parts of a batch as one. Only a boxed list, with an element for each item, has no axis."""
    if pieces[0].ndim:
        return np.concatenate(pieces)
    box = np.empty((), object)
    box[()] = list(chain.from_iterable(piece[()] for piece in pieces))
    return box
