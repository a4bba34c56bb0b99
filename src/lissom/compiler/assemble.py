"""Putting a program together: its steps become the tables that `run` walks, and the rest becomes a plan."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lissom import system
from lissom.codegen.module import Module
from lissom.codegen.workers import Workers
from lissom.compiler.arena import plan_arena
from lissom.compiler.batching import batched_inputs, likely_live_tokens
from lissom.compiler.choose import is_movable
from lissom.compiler.control import lower_control
from lissom.compiler.dataflow import DataFlow
from lissom.compiler.frame import FrameLayout
from lissom.compiler.in_place import extends_in_place
from lissom.compiler.lower import Scope, is_host_step
from lissom.compiler.pipeline import Options, apply, finishing, rewrites
from lissom.compiler.prepare import PrepareWriter
from lissom.compiler.schedule import HostStep, Prepare, Schedule
from lissom.errors import UnsupportedError
from lissom.graph import Graph, Value
from lissom.graph.control import ControlFlow
from lissom.graph.printer import as_declared, printable, show_graph
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import Array
from lissom.ir.types import TensorType
from lissom.kernels.core.context import KernelContext, Launch
from lissom.kernels.core.view import View
from lissom.passes.nominal import nominal_sizes
from lissom.runtime import cpython, scheduler
from lissom.runtime.plan import HostCall, Operand, Plan, Result, Slot, Step, Stream
from lissom.runtime.weights import Pack, PackWriter, Weight

# A smaller operand of a host step stays with its program.
STORED_BYTES = 1 << 12
# A graph of this size is sure to need workers, so they start while its passes run.
MANY_NODES = 100


def compile_graph(graph: Graph, options: Options, weights: PackWriter | None = None) -> Plan:
    """Compile a graph, which is spent afterwards: its constants are freed as they are packed into `weights`."""
    weights = weights or PackWriter()
    with workers_for(options) as workers:
        if len(graph.nodes) >= MANY_NODES and options.threads > 1:
            workers.start()
        plan = _Assembler(graph, options, weights, workers).assemble()
    weights.seal()
    # The arena cannot use what compiling has freed.
    system.trim_heap()
    return plan


def workers_for(options: Options) -> Workers:
    return Workers(options.target, min(options.threads, system.usable_cores()))


@dataclass(frozen=True)
class Assembly:
    """A program that more functions can still join. Its plan has no object code."""

    plan: Plan
    module: Module
    pack: Pack
    outputs: dict[str, TensorType]
    layout: FrameLayout


def assemble_graph(graph: Graph, options: Options) -> Assembly:
    """As `compile_graph`, but LLVM is not run."""
    assembler = _Assembler(graph, options, weights := PackWriter(), None)
    plan = assembler.assemble()
    weights.seal()
    outputs = {name: value.type for name, value in graph.outputs.items()}
    return Assembly(plan, assembler.module, weights.pack, outputs, assembler.layout)


class _Assembler:
    def __init__(self, graph: Graph, options: Options, writer: PackWriter, workers: Workers | None) -> None:
        apply(rewrites(options), graph)
        # Before skipping padding lays the items end to end.
        self.batched = batched_inputs(graph)
        apply(finishing(options), graph)
        _dump("graph", lambda: show_graph(graph))
        self.graph, self.options, self.workers = graph, options, workers
        self.module = Module(options.target, workers)
        threads, exact, sparse = options.threads, options.exact, options.sparse and not options.exact
        self.ctx = KernelContext(
            self.module, writer, threads, exact, nominal_sizes(graph), sparse, _weight_bytes(graph), options.half
        )
        self.live_tokens = likely_live_tokens(graph)
        self.schedule = Schedule(self.ctx, graph)
        self.outputs = self._lower()
        self.layout = FrameLayout(self.schedule, plan_arena(self.schedule))
        self.constants: dict[int, Array | tuple[Weight, TensorType]] = {}
        self.steps: list[Step] = []
        self.pauses: dict[int, HostCall | tuple[Result, ...]] = {}
        # The tables that `run` walks, with an entry for each step.
        self.kernels: list[str] = []
        self.step_words: list[int] = []
        self.argument_words: list[int] = []

    def assemble(self) -> Plan:
        graph, module, schedule, layout = self.graph, self.module, self.schedule, self.layout
        launches = [step for step in schedule.steps if isinstance(step, Launch)]
        streams = [Stream(key, schedule.number(x[0].buffer), *x[1:]) for key, x in self.ctx.streams.items()]
        is_straight = launches and sum(isinstance(step, Prepare) for step in schedule.steps) == len(self.live_tokens)
        batched = self.batched if is_straight and not streams else ()
        results, prepares = self._results(), PrepareWriter(layout, module)
        flops = dims.substitute(sum(launch.flops for launch in launches), self.live_tokens) if batched else 0
        self._add_steps(prepares, results, flops)
        outputs = {name: self._tensor(view) for name, view in self.outputs.items()}
        tables = (
            module.table("kernels", "ptr", self.kernels),
            module.table("steps", "i64", self.step_words),
            module.table("arguments", "i64", self.argument_words),
        )
        scheduler.add_run(module, tables, len(self.steps), layout.can_grow)
        for name in sorted({call.function for call in self.pauses.values() if isinstance(call, HostCall)} - {""}):
            cpython.add_function(module, name)
        if self.workers:
            module.define(f"declare i64 @walk({scheduler.WALK_PARAMETERS})")
        else:
            scheduler.add_walk(module)
        _dump("plan", lambda: "\n".join(printable(f"{step.kernel}: {step.detail}") for step in self.steps))
        _dump("llvm", module.__str__)
        _dump("asm", module.assembly)
        return Plan(
            objects=(*module.objects(), scheduler.common_code(module.target)) if self.workers else (),
            weights=tuple(layout.weights),
            inputs=graph.signature,
            outputs=outputs,
            state=graph.state,
            streams=tuple(streams),
            constants=self.constants,
            steps=tuple(self.steps),
            checks=tuple(prepares.checks),
            results=tuple(results[schedule.first]),
            pauses=self.pauses,
            frame_words=layout.words,
            symbol_slots=dict(layout.symbols),
            tensor_slots=dict(layout.tensors),
            pack_slots=dict(layout.packs),
            is_parallel=any(launch.tasks != 1 for launch in launches),
            batched=batched,
        )

    def _lower(self) -> dict[str, View]:
        """Fill in the schedule, and give the views of the outputs."""
        graph, schedule = self.graph, self.schedule

        def is_written_by_kernels(x: Value) -> bool:
            if x.producer is None:
                return any(x is graph.inputs[name] for name in graph.updates.values())
            return is_movable(x.dtype) and not is_host_step(x.producer)

        inputs = {x: schedule.new_tensor(x.type) for x in graph.inputs.values()}
        returned = {name: x for name, x in graph.outputs.items() if name not in graph.updates}
        written = filter(is_written_by_kernels, dict.fromkeys(returned.values()))
        homes = {x: schedule.new_output(x.type, schedule.first) for x in written}
        in_place, afterwards = list[tuple[Value, View]](), list[tuple[Value, View]]()
        for output, name in graph.updates.items():
            x, buffer = graph.outputs[output], graph.inputs[name]
            (in_place if extends_in_place(buffer, x) else afterwards).append(
                (x, replace(inputs[buffer], shape=x.shape))
            )
        scope = Scope(schedule, graph, inputs, [*in_place, *homes.items()], partial(lower_control, self.options))
        scope.lower(graph.nodes)
        scope.finish()
        scope.overwrite(afterwards)
        for guard in schedule.guards:
            if schedule.knows(guard.symbols):
                schedule.settler([guard.left, guard.right]).guards.append(guard)
        return {name: homes.get(x) or scope.view(x) for name, x in returned.items()}

    def _results(self) -> dict[Prepare, list[Result]]:
        """The outputs for the caller to allocate after each step."""
        results, slot_of = defaultdict(list), self.layout.slot_of
        for buffer, output in self.schedule.outputs.items():
            tensor, kind = self.schedule.number(buffer), output.view.type
            result = Result(tensor, kind.dtype, tuple(map(slot_of, kind.shape)), slot_of(kind.nbytes))
            results[self.schedule.settler(kind.shape, output.earliest)].append(result)
            self.layout.address(buffer)
        return results

    def _add_steps(self, writer: PrepareWriter, results: dict[Prepare, list[Result]], flops: Dim) -> None:
        schedule, layout = self.schedule, self.layout
        # Launches and host steps come first, since they say what the other steps have to work out.
        words = {id(step): self._words(step) for step in schedule.steps if isinstance(step, Launch)}
        calls = {id(step): self._host_call(step) for step in schedule.steps if isinstance(step, HostStep)}
        # The number of each step that can be jumped to, and of those that have something to do.
        numbers, busy, flow = dict[Prepare, int](), dict[Prepare, int](), DataFlow()
        for step, live in zip(schedule.steps, layout.arena.live_bytes, strict=True):
            sources = () if isinstance(step, Prepare) else flow.add(len(self.steps), step)
            if isinstance(step, Launch):
                described = Step(step.kernel, step.detail, step.nodes, True, step.flops, step.nbytes, step.complaint)
                live += self.options.threads * step.scratch_bytes
                described = replace(described, weights=step.weights, zeros=step.zeros, live_bytes=live)
                described = replace(described, tasks=step.tasks, vocabulary=step.vocabulary, sources=sources)
                self._add_step(described, step.symbol, *words[id(step)])
            elif isinstance(step, HostStep):
                self.pauses[len(self.steps)] = calls[id(step)]
                described = Step(f"host {step.op.name}", step.op.describe(), step.nodes, False, sources=sources)
                self._add_step(described, writer.pause)
            else:
                numbers[step] = len(self.steps)
                if step.assigns or step.guards or step.places or step.target or layout.has_work(step):
                    busy[step] = len(self.steps)
                    self._add_step(Step(step.name, "", step.nodes, True, live_bytes=live), "")
                if step in results:
                    self.pauses[len(self.steps)] = tuple(results[step])
                    self._add_step(Step("allocate outputs", "", step.nodes, True, live_bytes=live), writer.pause)
        for step, number in busy.items():
            target = numbers[step.target] if step.target else None
            self.kernels[number] = writer.later(step, target)
            self.steps[number] = replace(self.steps[number], target=target)
        tasks = dict.fromkeys(step.tasks for step in schedule.steps if isinstance(step, Launch))
        writer.first(schedule.first, flops, tasks)

    def _words(self, launch: Launch) -> tuple[list[int], tuple[int, int]]:
        """A launch's arguments and its count of tasks, as slots and numbers."""
        words: list[int] = []
        for argument in launch.arguments:
            base, start = self.layout.address(argument.buffer) if argument.buffer else (Slot.ZERO, 0)
            words += (base, *self.layout.split(start + argument.offset))
        self.layout.reserve_scratch(launch.scratch_bytes)
        return words, self.layout.split(launch.tasks)

    def _add_step(
        self, step: Step, kernel: str, arguments: Sequence[int] = (), tasks: tuple[int, int] = (Slot.ZERO, 1)
    ) -> None:
        self.steps.append(replace(step, detail=as_declared(step.detail, self.graph.symbols)))
        self.kernels.append(kernel)
        self.step_words += (len(self.argument_words), *map(int, tasks))
        self.argument_words += map(int, arguments)

    def _host_call(self, step: HostStep) -> HostCall:
        if step.op.fallback_for and not self.options.fallback:
            raise UnsupportedError(f"{step.nodes[0]} needs the fallback, which fallback=False rules out")
        results = {self.schedule.number(view.buffer): view.type for view in step.results}
        function = cpython.function_for(step.op, [view.dtype for view in step.operands])
        return HostCall(step.op, tuple(map(self._operand, step.operands)), results, function)

    def _operand(self, view: View) -> Operand:
        buffer, offset, layout = view.buffer, view.offset * view.dtype.itemsize, self.layout
        shape = tuple(map(layout.slot_of, view.shape))
        if not buffer.is_constant and not buffer.external:
            return Operand(None, view.dtype, layout.slot_of(layout.arena.offsets[buffer] + offset), shape)
        tensor = self._tensor(view)
        if (array := buffer.data) is not None and array.nbytes >= STORED_BYTES and not array.dtype.hasobject:
            weight = self.ctx.stored(buffer).weight
            assert weight
            layout.weights[weight], self.constants[tensor] = None, (weight, TensorType(array.dtype, array.shape))
        return Operand(tensor, view.dtype, layout.slot_of(offset), shape)

    def _tensor(self, view: View) -> int:
        number = self.schedule.number(view.buffer)
        if view.buffer.data is not None:
            self.constants.setdefault(number, view.buffer.data)
        return number


def _weight_bytes(graph: Graph) -> int:
    read = {x for node in graph.nodes for x in node.inputs}
    bodies = (body for node in graph.nodes if isinstance(node.op, ControlFlow) for body in node.op.bodies)
    return sum(x.constant.nbytes for x in read if x.constant is not None) + sum(map(_weight_bytes, bodies))


def _dump(stage: str, text: Callable[[], str]) -> None:
    if stage in os.environ.get("LISSOM_DEBUG", "").split(","):
        print(text(), file=sys.stderr)
