"""A loaded program."""

from __future__ import annotations

import ctypes
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from lissom.codegen.llvm import Library
from lissom.errors import InputError
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.guards import GuardError, OpError
from lissom.runtime import blame, memory
from lissom.runtime.memory import address
from lissom.runtime.plan import OVERFLOW, HostStage, NativeStage, Plan, Slot
from lissom.runtime.pool import pool
from lissom.runtime.workspaces import LARGE_ARENA_BYTES, MOST_IDLE, Frame, Outliers, Workspace

if TYPE_CHECKING:
    from lissom.ops import Random

# The random operators of a model, by source node. Each holds its generator, so the model's programs share them.
Streams: TypeAlias = "dict[Hashable, Random]"

# `prepare` and `run` both take a frame and give a status.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
# An enum's members are slow to look up, and this one is needed on every call.
_THREADS = int(Slot.THREADS)

# A batch is split while each thread's share of its tensors is larger than this, and each part still does this much
# arithmetic for every byte of weights that it fetches.
CACHED_BYTES = 1 << 20
FLOPS_PER_WEIGHT_BYTE = 24


@dataclass(frozen=True)
class Footprint:
    """A step's weights, zeros and live bytes, with the size of the whole arena."""

    weights: int
    zeros: int
    live_bytes: int
    arena_bytes: int


@dataclass(frozen=True)
class StepProfile:
    kernel: str
    detail: str
    # The model's nodes that the step computes.
    nodes: tuple[str, ...]
    native: bool
    seconds: float
    flops: int
    # Of the tensors and weights that a native step reads or writes, each counted once.
    nbytes: int
    # For `lissom bench`; not public.
    _footprint: Footprint = field(repr=False)


class Program:
    def __init__(
        self, plan: Plan, threads: int, outliers: Outliers | None = None, streams: Streams | None = None
    ) -> None:
        self.plan, self.steps, self.stages, self.threads = plan, plan.steps, plan.stages, threads
        self._streams = {} if streams is None else streams
        self._constants = plan.constants | {n: x.as_array(kind) for n, (x, kind) in plan.stored_constants.items()}
        self._weight_bytes = max(plan.weight_bytes, 1)
        natives = [stage for stage in plan.stages if isinstance(stage, NativeStage)]
        if natives:
            self._library = Library(plan.objects, ["run", *(stage.prepare for stage in natives)])
            self._run: Callable[[int], int] = _ENTRY(self._library.address("run"))
        self._prepare = {stage.prepare: _ENTRY(self._library.address(stage.prepare)) for stage in natives}
        hosted = [stage for stage in plan.stages if isinstance(stage, HostStage)]
        self._host_steps = {stage.step: self._host_step(stage) for stage in hosted}
        self._symbols = [
            (name, position, axis)
            for position, kind in enumerate(plan.inputs.values())
            for axis, dim in enumerate(kind.shape)
            if (name := dims.symbol_name(dim))
        ]
        # An output is the caller's to keep and change, so one that is anything but fresh gets copied.
        fresh = {result.tensor for stage in natives for result in stage.results}
        tensors = list(plan.outputs.values())
        self._outputs = [(tensor, tensor in fresh and tensor not in tensors[:i]) for i, tensor in enumerate(tensors)]
        self.idle: deque[Workspace] = deque(maxlen=MOST_IDLE)
        self.outliers = outliers or Outliers()

    def run(self, arrays: Sequence[Array], profile: list[StepProfile] | None = None) -> list[Array]:
        """Arrays must fit the plan's inputs in dtype and shape, and be C-contiguous and aligned."""
        tensors = self._constants.copy()
        tensors.update(enumerate(arrays))
        sizes = self.sizes_of(arrays)
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = Workspace(self.plan)
        stage = None
        try:
            for stage, frame in workspace.stages:
                if isinstance(stage, NativeStage):
                    if frame.sizes != sizes:
                        self._prepare_sizes(stage, frame, sizes)
                        if self.plan.batched and profile is None and (results := self._run_in_parts(arrays, frame)):
                            return results
                        self._prepare_memory(stage, frame, workspace, sizes)
                    self._run_native(stage, frame, tensors, profile)
                else:
                    self._run_host(stage, tensors, sizes, profile)
            return [tensors[tensor] if fresh else tensors[tensor].copy() for tensor, fresh in self._outputs]
        except blame.SIZE_ERRORS as error:
            if not blame.is_about_size(error):
                raise
            raise blame.too_large(blame.hungriest(self.steps, stage, sizes), error) from None
        finally:
            self.idle.append(workspace)
            if len(workspace.arena) > LARGE_ARENA_BYTES or self.outliers.modest_bytes:
                self.outliers.note(workspace, self.idle)

    def __call__(self, arrays: Sequence[Array], profile: list[StepProfile] | None = None) -> list[Array]:
        """As `run`, for arrays that nobody has checked: those that a loop or a state carries over."""
        for array, kind in zip(arrays, self.plan.inputs.values(), strict=True):
            lengths = zip(array.shape, kind.shape, strict=False)
            if (array.dtype, array.ndim) != (kind.dtype, kind.rank) or any(
                isinstance(m, int) and m != n for n, m in lengths
            ):
                raise OpError(f"{array.dtype}{dims.show(array.shape)} was carried over where {kind} is needed")
        return self.run([memory.plain(array) for array in arrays], profile)

    def sizes_of(self, arrays: Sequence[Array]) -> dict[str, int]:
        return {name: arrays[position].shape[axis] for name, position, axis in self._symbols}

    def execute(self, stage: NativeStage, frame: Frame, profile: list[StepProfile] | None = None) -> int:
        """Run a stage whose frame is complete. Give 0, or the failed step's number counted from 1."""
        entry = self._run if profile is None else partial(self._time_steps, stage.steps, frame, profile)
        if stage.is_parallel and self.threads > 1:
            return pool.run(entry, frame, self.threads)
        frame.words[_THREADS] = 1
        return entry(frame.address)

    def _prepare_sizes(self, stage: NativeStage, frame: Frame, sizes: dict[str, int]) -> None:
        words, frame.sizes, frame.arena_bytes = frame.words, None, 0
        for name, slot in stage.symbol_slots.items():
            words[slot] = sizes[name]
        status = self._prepare[stage.prepare](frame.address)
        if status <= OVERFLOW:
            reason, guard = "a size overflows 64 bits", OVERFLOW - status
            raise blame.too_large([stage.checks[guard - 1].origin], reason) if guard else MemoryError(reason)
        if status:
            check = stage.checks[status - 1]
            raise GuardError(check.relation, check.origin, check.complaint, words[Slot.LEFT], words[Slot.RIGHT])

    def _prepare_memory(self, stage: NativeStage, frame: Frame, workspace: Workspace, sizes: dict[str, int]) -> None:
        words = frame.words
        frame.arena_bytes = words[Slot.TENSOR_BYTES] + self.threads * words[Slot.SCRATCH_BYTES]
        workspace.reserve(frame.arena_bytes)
        words[Slot.ARENA] = address(workspace.arena)
        words[Slot.FIRST_STEP], words[Slot.END_STEP] = stage.steps.start, stage.steps.stop
        frame.results = [
            (x.tensor, x.slot, tuple(words[slot] for slot in x.shape_slots), x.dtype) for x in stage.results
        ]
        frame.sizes = dict(sizes)

    def _run_in_parts(self, arrays: Sequence[Array], frame: Frame) -> list[Array] | None:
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
                results.append(self.run([x[start : start + each] if i in batched else x for i, x in enumerate(arrays)]))
            except GuardError:
                # The network takes the whole batch, but not one of this size.
                return None
        return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]

    def _run_native(
        self, stage: NativeStage, frame: Frame, tensors: dict[int, Array], profile: list[StepProfile] | None
    ) -> None:
        words = frame.words
        for tensor, slot in stage.operand_slots.items():
            words[slot] = address(tensors[tensor])
        for tensor, slot, shape, dtype in frame.results:
            tensors[tensor] = array = np.empty(shape, dtype)
            words[slot] = address(array)
        if failed := self.execute(stage, frame, profile):
            step = self.steps[failed - 1]
            complaint = step.complaint.format(words[Slot.LEFT], words[Slot.RIGHT])
            raise InputError(f"{step.nodes[0] if step.nodes else step.kernel}: {complaint}")

    def _time_steps(self, steps: range, frame: Frame, profile: list[StepProfile], start: int) -> int:
        # The frame's range of steps is about to change, so the next call must prepare it again.
        sizes, frame.sizes = frame.sizes or {}, None
        bounds, moments = slice(Slot.FIRST_STEP, Slot.END_STEP + 1), [time.perf_counter()]
        for step in steps:
            frame.words[bounds] = [step, step + 1]
            if failed := self._run(start):
                return failed
            moments.append(time.perf_counter())
        for step, before, after in zip(steps, moments, moments[1:], strict=False):
            profile.append(self._step_profile(step, after - before, sizes, frame.arena_bytes))
        return 0

    def _host_step(self, stage: HostStage) -> Callable[..., tuple[Array, ...]]:
        # A program that is all native starts sooner without the operators.
        from lissom.graph.control import ControlFlow
        from lissom.graph.interpreter import run_op
        from lissom.ops import Random

        op, nodes = stage.op, self.steps[stage.step].nodes
        if isinstance(op, ControlFlow):
            op = replace(op, runners=tuple(Program(body, self.threads, streams=self._streams) for body in stage.bodies))
        elif isinstance(op, Random):
            op = self._streams.setdefault((op.stream or nodes[:1], op.distribution, op.dtype, op.seed), replace(op))
        return partial(run_op, op, nodes[0] if nodes else op.name)

    def _run_host(
        self, stage: HostStage, tensors: dict[int, Array], sizes: dict[str, int], profile: list[StepProfile] | None
    ) -> None:
        start, operands = time.perf_counter(), [tensors[tensor] for tensor in stage.operands]
        results = self._host_steps[stage.step](operands, list(stage.results.values()), sizes)
        for tensor, result in zip(stage.results, results, strict=True):
            tensors[tensor] = memory.plain(result)
        if profile is not None:
            profile.append(self._step_profile(stage.step, time.perf_counter() - start, sizes))

    def _step_profile(self, number: int, seconds: float, sizes: dict[str, int], arena_bytes: int = 0) -> StepProfile:
        step = self.steps[number]
        flops, nbytes, live = (
            dims.static(dims.substitute(x, sizes)) for x in (step.flops, step.nbytes, step.live_bytes)
        )
        footprint = Footprint(step.weights, step.zeros, live, arena_bytes)
        return StepProfile(step.kernel, step.detail, step.nodes, step.native, seconds, flops, nbytes, footprint)
