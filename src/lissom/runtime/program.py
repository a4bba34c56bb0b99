"""A loaded program."""

from __future__ import annotations

import ctypes
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import numpy as np
from numpy import empty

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
from lissom.runtime.workspaces import LARGE_ARENA_BYTES, MOST_IDLE, Frame, Outliers, Shape, shape_reader

_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
# These are too short to be worth releasing the interpreter for.
_PREPARE, _TICKS = ctypes.PYFUNCTYPE(None, ctypes.c_void_p), ctypes.PYFUNCTYPE(ctypes.c_uint64)
# An enum's members are slow to look up, and these are needed on every call.
_THREADS, _NEXT_STEP, _ALLOWED = int(Slot.THREADS), int(Slot.NEXT_STEP), int(Slot.TICKS)
_STATUS, _IS_PARALLEL, _PAUSED = int(Slot.STATUS), int(Slot.IS_PARALLEL), int(Status.PAUSED)
_TENSOR_BYTES, _SCRATCH_BYTES, _ARENA_BYTES = int(Slot.TENSOR_BYTES), int(Slot.SCRATCH_BYTES), int(Slot.ARENA_BYTES)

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
            from lissom.runtime.host import host_step

            for number, call in calls.items():
                label = next(iter(plan.steps[number].nodes), call.op.name)
                self._host_steps[number] = host_step(plan, call, label, library).run
        # The slot of each open size of the inputs, and where to find it among their shapes.
        self._symbols = [
            (plan.symbol_slots[name], position, axis)
            for position, kind in enumerate(plan.inputs.values())
            for axis, dim in enumerate(kind.shape)
            if (name := dims.symbol_name(dim))
        ]
        self._results = [
            (x.tensor, plan.tensor_slots[x.tensor], shape_reader(x.shape_slots), x.dtype) for x in plan.results
        ]
        # Where the inputs settle all sizes, the host steps at the edges run without a pause.
        is_settled = set(plan.symbol_slots.values()) <= {slot for slot, _, _ in self._symbols}
        native = [number for number, step in enumerate(plan.steps) if step.native or not is_settled]
        self._start, self._end = (native[0], native[-1] + 1) if native else (0, 0)
        # An output is the caller's to keep and change, so one that is anything but fresh gets copied.
        fresh, tensors = {result.tensor for result in plan.all_results}, list(plan.outputs.values())
        self.outputs = [(tensor, tensor in fresh and tensor not in tensors[:i]) for i, tensor in enumerate(tensors)]
        self.idle: deque[Frame] = deque(maxlen=MOST_IDLE)
        self._outliers = outliers or Outliers()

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

    def prepare(self, frame: Frame, shapes: list[Shape], may_split: bool = True) -> int:
        """Make a frame ready for inputs of these shapes, and return 1; or return how many parts their batch needs."""
        frame.shapes, words = None, frame.words
        for slot, position, axis in self._symbols:
            words[slot] = shapes[position][axis]
        if (parts := self.work_out_sizes(frame, may_split)) == 1:
            frame.shapes = shapes
        return parts

    def work_out_sizes(self, frame: Frame, may_split: bool) -> int:
        """As `prepare`, for a frame that holds the sizes of the inputs."""
        words = frame.words
        self._prepare(frame.address)
        if status := words[_STATUS]:
            words[_TENSOR_BYTES] = words[_SCRATCH_BYTES] = 0
            raise self._failure(status, frame)
        nbytes = words[_TENSOR_BYTES]
        if nbytes > CACHED_BYTES and may_split and (parts := self._parts(frame)) > 1:
            return parts
        if nbytes + self.threads * words[_SCRATCH_BYTES] > words[_ARENA_BYTES]:
            frame.reserve()
        frame.kept, frame.results = {}, (results := [])
        for tensor, slot, shape_in, dtype in self._results:
            results.append((tensor, slot, shape_in(words), dtype))
        return 1

    def execute(self, frame: Frame, tensors: dict[int, Array]) -> None:
        """Run all the steps on a prepared frame that points to the inputs. The results are added to `tensors`."""
        words = frame.words
        for tensor, slot, shape, dtype in frame.results:
            tensors[tensor] = array = empty(shape, dtype)
            words[slot] = address(array)
        if self._start:
            self._run_edge(0, self._start, frame, tensors)
        words[_NEXT_STEP], words[_ALLOWED] = self._start, self._clock.usual_ticks
        while status := self._advance(frame):
            if status == _PAUSED and (number := words[_NEXT_STEP]) > self._end:
                # A jump may have passed some of them.
                self._run_edge(number - 1, len(self.steps), frame, tensors)
                return
            self._serve(status, frame, tensors, None)

    def release(self, frame: Frame) -> None:
        """Keep a frame for later calls."""
        self.idle.append(frame)
        if len(frame.arena) > LARGE_ARENA_BYTES or self._outliers.modest_bytes:
            self._outliers.note(frame, self.idle)

    def _run_on(self, tensors: dict[int, Array], arrays: Sequence[Array], watch: Watch | None) -> list[Array]:
        shapes = [array.shape for array in arrays]
        try:
            frame = self.idle.pop()
        except IndexError:
            frame = Frame(self.plan, self.threads)
        try:
            frame.words[_NEXT_STEP] = 0
            if frame.shapes != shapes and (parts := self.prepare(frame, shapes, not (watch and watch.profiler))) > 1:
                if results := self._run_in_parts(arrays, parts, watch):
                    return results
                self.prepare(frame, shapes, may_split=False)
            for tensor, array in tensors.items():
                frame.point(tensor, array)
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
            self.release(frame)

    def _execute_watched(self, frame: Frame, tensors: dict[int, Array], watch: Watch) -> None:
        words, profiler = frame.words, watch.profiler
        watch.check()
        for tensor, slot, shape, dtype in frame.results:
            tensors[tensor] = array = empty(shape, dtype)
            words[slot] = address(array)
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

    def _advance(self, frame: Frame) -> int:
        """Run steps until there is a `Status` to give."""
        if self._is_parallel and frame.words[_IS_PARALLEL]:
            return pool.run(self._run, frame, self.threads)
        frame.words[_THREADS] = 1
        return self._run(frame.address)

    def _serve(self, status: int, frame: Frame, tensors: dict[int, Array], watch: Watch | None) -> None:
        """Do what the program has stopped for, or raise its error."""
        words = frame.words
        number = words[_NEXT_STEP] - 1
        if status < Status.PAUSED:
            raise self._failure(status, frame, tensors.values())
        if watch and words[_NEXT_STEP] < len(self.steps):
            watch.check()
        if status == Status.ARENA_FULL:
            frame.reserve(is_running=True)
        elif status == Status.PAUSED:
            if isinstance(pause := self.plan.pauses[number], HostCall):
                # The steps before may have changed sizes.
                frame.kept.clear()
                self._host_steps[number](frame, tensors)
            else:
                for result in pause:
                    tensors[result.tensor] = empty([words[slot] for slot in result.shape_slots], result.dtype)
                    frame.point(result.tensor, tensors[result.tensor])
        # A profiled call returns after every step, and a deadline comes nearer with each return.
        if (watch and not watch.profiler) or (not watch and status == Status.POLLED):
            words[_ALLOWED] = self._clock.next_slice(watch)

    def _run_edge(self, number: int, end: int, frame: Frame, tensors: dict[int, Array]) -> None:
        """Run the host steps from this one to the one before `end`."""
        try:
            while number < end:
                self._host_steps[number](frame, tensors)
                number += 1
        except blame.SIZE_ERRORS:
            # A step at an edge has not paused the program, so the frame does not say whom to blame.
            frame.words[_NEXT_STEP] = number + 1
            raise

    def _failure(self, status: int, frame: Frame, tensors: Iterable[Array] = ()) -> Exception:
        left, right, number = (frame.words[slot] for slot in (Slot.LEFT, Slot.RIGHT, Slot.CHECK))
        if status == Status.FAILED:
            step = self.steps[frame.words[_NEXT_STEP] - 1]
            shown = left if step.vocabulary is None else step.vocabulary.spell(left, tensors)
            return InputError(f"{step.nodes[0] if step.nodes else step.kernel}: {step.complaint.format(shown, right)}")
        if status == Status.OVERFLOW:
            reason = "a size overflows 64 bits"
            return blame.too_large([self.plan.checks[number].origin], reason) if number >= 0 else MemoryError(reason)
        check = self.plan.checks[number]
        return GuardError(check.relation, check.origin, check.complaint, left, right)

    def _parts(self, frame: Frame) -> int:
        """How many parts a batch should run in, so that each fits the cache."""
        if not (batched := self.plan.batched):
            return 1
        words, count = frame.words, list(self.plan.inputs.values())[batched[0]].shape[0]
        to_fit = words[Slot.TENSOR_BYTES] // (CACHED_BYTES * self.threads)
        worth_fetching = words[Slot.FLOPS] // (FLOPS_PER_WEIGHT_BYTE * self._weight_bytes)
        return int(min(dims.static(dims.substitute(count, frame.symbols())), to_fit, worth_fetching))

    def _run_in_parts(self, arrays: Sequence[Array], parts: int, watch: Watch | None) -> list[Array] | None:
        """Run a batch a few items at a time."""
        batched = self.plan.batched
        count = len(arrays[batched[0]])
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
    box = empty((), object)
    box[()] = list(chain.from_iterable(piece[()] for piece in pieces))
    return box
