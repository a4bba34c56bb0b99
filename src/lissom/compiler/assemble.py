"""Putting a program together. Each run of native nodes is one stage, and so is each node without a kernel."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lissom.codegen.module import Module
from lissom.codegen.workers import Workers
from lissom.compiler import lower
from lissom.compiler.arena import live_bytes, plan_arena
from lissom.compiler.batching import batched_inputs
from lissom.compiler.pipeline import Options, pipeline
from lissom.compiler.prepare import FrameLayout
from lissom.errors import UnsupportedError
from lissom.graph import Graph, Node, Value
from lissom.graph.control import ControlFlow
from lissom.graph.printer import as_declared, printable, show_graph
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import Array
from lissom.ir.types import TensorType
from lissom.kernels.core.context import KernelContext, Launch
from lissom.kernels.core.view import Buffer, View
from lissom.passes.nominal import nominal_sizes
from lissom.runtime import memory, scheduler
from lissom.runtime.cores import usable_cores
from lissom.runtime.plan import Check, HostStage, NativeStage, Plan, Result, Slot, Step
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
    memory.trim()
    return plan


def workers_for(options: Options) -> Workers:
    return Workers(options.target, min(options.threads, usable_cores()))


@dataclass(frozen=True)
class Assembly:
    """A program that more functions can still join. Its plan has no object code."""

    plan: Plan
    module: Module
    pack: Pack
    outputs: dict[str, TensorType]
    # What the tensors and all threads' scratch need, for each native stage.
    arena_bytes: tuple[Dim, ...]


def assemble_graph(graph: Graph, options: Options) -> Assembly:
    """As `compile_graph`, but LLVM is not run."""
    assembler = _Assembler(graph, options, weights := PackWriter(), None)
    plan = assembler.assemble()
    weights.seal()
    outputs = {name: value.type for name, value in graph.outputs.items()}
    return Assembly(plan, assembler.module, weights.pack, outputs, tuple(assembler.arena_bytes))


class _Assembler:
    def __init__(self, graph: Graph, options: Options, writer: PackWriter, workers: Workers | None) -> None:
        for _, transform in pipeline(options):
            transform(graph)
        _dump("graph", lambda: show_graph(graph))
        self.graph, self.options, self.writer, self.workers = graph, options, writer, workers
        self.module = Module(options.target, workers)
        self.weights: dict[Weight, None] = {}
        read = {x for node in graph.nodes for x in node.inputs}
        weight_bytes = sum(x.constant.nbytes for x in read if x.constant is not None)
        threads, exact, sparse = options.threads, options.exact, options.sparse and not options.exact
        self.context = KernelContext(self.module, writer, threads, exact, nominal_sizes(graph), sparse, weight_bytes)
        self.batched = batched_inputs(graph)
        self.tensors = {value: number for number, value in enumerate(graph.inputs.values())}
        self.constants: dict[int, Array] = {}
        self.stored_constants: dict[int, tuple[Weight, TensorType]] = {}
        self.known_symbols = set(dims.symbols(dim for kind in graph.signature.values() for dim in kind.shape))
        self.waiting_guards = list(graph.checks.guards)
        self.stages: list[NativeStage | HostStage] = []
        self.steps: list[Step] = []
        self.arena_bytes: list[Dim] = []
        # The tables that `run` walks, with an entry for each step.
        self.kernels: list[str] = []
        self.step_words: list[int] = []
        self.argument_words: list[int] = []

    def assemble(self) -> Plan:
        graph, module = self.graph, self.module
        for native, nodes in itertools.groupby(graph.nodes, lambda node: lower.is_native(node, module.target)):
            if native:
                self._add_native(list(nodes))
                continue
            for node in nodes:
                self._add_native([])
                self._add_host(node)
        self._add_native([])
        outputs = {name: self._tensor(value) for name, value in graph.outputs.items()}
        tables = (
            ("kernels", "ptr", self.kernels),
            ("steps", "i64", self.step_words),
            ("arguments", "i64", self.argument_words),
        )
        kernels, steps, arguments = (module.table(*table) for table in tables)
        scheduler.add_run(module, kernels, steps, arguments)
        _dump("plan", lambda: "\n".join(printable(f"{step.kernel}: {step.detail}") for step in self.steps))
        _dump("llvm", module.__str__)
        _dump("asm", module.assembly)
        objects = module.objects() if self.workers and self.arena_bytes else ()
        return Plan(
            objects=objects,
            weights=tuple(self.weights),
            inputs=graph.signature,
            outputs=outputs,
            state=graph.state,
            constants=self.constants,
            stored_constants=self.stored_constants,
            stages=tuple(self.stages),
            steps=tuple(self.steps),
            batched=self.batched if objects and len(self.stages) == 1 else (),
        )

    def _tensor(self, value: Value) -> int:
        number = self.tensors.setdefault(value, len(self.tensors))
        if value.constant is not None:
            self.constants[number] = value.constant
        return number

    def _host_operand(self, value: Value) -> int:
        if (array := value.constant) is None or array.nbytes < STORED_BYTES or array.dtype.hasobject:
            return self._tensor(value)
        number, weight = self.tensors.setdefault(value, len(self.tensors)), self.writer.add([array])
        self.weights[weight], self.stored_constants[number] = None, (weight, value.type)
        return number

    def _add_host(self, node: Node) -> None:
        if getattr(node.op, "is_fallback", False) and not self.options.fallback:
            raise UnsupportedError(f"{node.label} needs the fallback, which fallback=False rules out")
        operands = tuple(map(self._host_operand, node.inputs))
        results = {self._tensor(value): value.type for value in node.outputs}
        op, plans = node.op, []
        if isinstance(op, ControlFlow):
            plans = [_Assembler(body.copy(), self.options, self.writer, self.workers).assemble() for body in op.bodies]
            self.weights |= dict.fromkeys(weight for plan in plans for weight in plan.weights)
            # The plans do their work now, and the graphs would keep a second copy of the weights.
            op = replace(op, bodies=())
        self.stages.append(HostStage(op, len(self.steps), operands, results, tuple(plans)))
        self._add_step(Step(f"host {node.op.name}", node.op.describe(), node.origin, native=False), "null", [], (0, 0))
        self.known_symbols |= dims.symbols(node.op.defines)

    def _add_native(self, nodes: Sequence[Node]) -> None:
        guards = [guard for guard in self.waiting_guards if guard.symbols <= self.known_symbols]
        if not nodes and not guards:
            return
        self.waiting_guards = [guard for guard in self.waiting_guards if not guard.symbols <= self.known_symbols]
        inside = set(nodes)
        outside = (x for node in nodes for x in node.inputs if x.constant is None and x.producer not in inside)
        operands = {x: View.new(x.type, external=True) for x in outside}
        results = {x: View.new(x.type, external=True) for node in nodes for x in node.outputs if x.uses.keys() - inside}
        ctx, threads = replace(self.context, launches=[], dense_copies={}), self.options.threads
        lower.lower(ctx, nodes, operands, results)

        layout, first_step = FrameLayout(), len(self.steps)
        offsets, arena_bytes = plan_arena(ctx.launches, ctx.nominal)
        layout.compute(Slot.TENSOR_BYTES, arena_bytes)
        scratch_bytes = dims.maximum(0, *{launch.scratch_bytes for launch in ctx.launches})
        layout.compute(Slot.SCRATCH_BYTES, scratch_bytes)
        self.arena_bytes.append(arena_bytes + threads * scratch_bytes)
        layout.compute(Slot.FLOPS, sum(launch.flops for launch in ctx.launches) if self.batched else 0)
        slots = {view.buffer: layout.new_slot() for view in (*operands.values(), *results.values())}
        weights = [x.buffer.weight for launch in ctx.launches for x in launch.arguments if x.buffer and x.buffer.weight]
        self.weights |= dict.fromkeys(weights)
        pack_slots = {pack: layout.new_slot() for pack in dict.fromkeys(weight.pack for weight in weights)}
        for launch, live in zip(ctx.launches, live_bytes(ctx.launches, threads), strict=True):
            self._add_launch(launch, live, layout, slots | pack_slots, offsets)
        described = []
        for x, view in results.items():
            layout.slot_of(view.buffer.nbytes)
            described.append(Result(self._tensor(x), slots[view.buffer], x.dtype, tuple(map(layout.slot_of, x.shape))))
        layout.add_prepare(self.module, name := f"prepare{len(self.stages)}", guards)
        stage = NativeStage(
            prepare=name,
            steps=range(first_step, len(self.steps)),
            is_parallel=any(launch.tasks != 1 for launch in ctx.launches),
            frame_words=layout.words,
            symbol_slots=layout.symbols,
            operand_slots={self._tensor(x): slots[view.buffer] for x, view in operands.items()},
            pack_slots=pack_slots,
            results=tuple(described),
            checks=tuple(Check(guard.relation, guard.origin, guard.complaint) for guard in guards),
        )
        self.stages.append(stage)

    def _add_launch(
        self,
        launch: Launch,
        live: Dim,
        layout: FrameLayout,
        slots: dict[Buffer | Pack, int],
        offsets: dict[Buffer, Dim],
    ) -> None:
        words: list[int] = []
        for argument in launch.arguments:
            buffer = argument.buffer
            start: Dim = 0
            if buffer is None or buffer.external:
                base = slots[buffer] if buffer else Slot.ZERO
            elif buffer.weight:
                base, start = slots[buffer.weight.pack], buffer.weight.offset
            else:
                base, start = Slot.ARENA, offsets[buffer]
            words += (base, *layout.split(start + argument.offset))
        step = Step(launch.kernel, launch.detail, launch.nodes, True, launch.flops, launch.nbytes, launch.complaint)
        step = replace(step, weights=launch.weights, zeros=launch.zeros, live_bytes=live)
        self._add_step(step, launch.symbol, words, layout.split(launch.tasks))

    def _add_step(self, step: Step, kernel: str, arguments: Sequence[int], tasks: tuple[int, int]) -> None:
        self.steps.append(replace(step, detail=as_declared(step.detail, self.graph.symbols)))
        self.kernels.append(kernel)
        self.step_words += (len(self.argument_words), *map(int, tasks))
        self.argument_words += map(int, arguments)


def _dump(stage: str, text: Callable[[], str]) -> None:
    if stage in os.environ.get("LISSOM_DEBUG", "").split(","):
        print(text(), file=sys.stderr)
