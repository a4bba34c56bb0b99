"""Putting a program together. Each run of native nodes is one stage, and so is each node without a kernel."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lissom.codegen.module import Module
from lissom.compiler import lower
from lissom.compiler.arena import Weights, live_bytes, plan_arena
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
from lissom.runtime import scheduler
from lissom.runtime.plan import Check, HostStage, NativeStage, Plan, Result, Slot, Step


def compile_graph(graph: Graph, options: Options) -> Plan:
    """Compile a graph, which is spent afterwards: its weights are freed as they are packed."""
    return _Assembler(_optimised(graph, options), options).assemble(with_code=True)


@dataclass(frozen=True)
class Assembly:
    """A program that more functions can still join. Its plan has no object code."""

    plan: Plan
    module: Module
    outputs: dict[str, TensorType]
    # What the tensors and all threads' scratch need, for each native stage.
    arena_bytes: tuple[Dim, ...]


def assemble_graph(graph: Graph, options: Options) -> Assembly:
    """As `compile_graph`, but for the last step."""
    assembler = _Assembler(_optimised(graph, options), options)
    plan = assembler.assemble(with_code=False)
    outputs = {name: value.type for name, value in graph.outputs.items()}
    return Assembly(plan, assembler.module, outputs, tuple(assembler.arena_bytes))


def _optimised(graph: Graph, options: Options) -> Graph:
    for _, transform in pipeline(options):
        transform(graph)
    _dump("graph", lambda: show_graph(graph))
    return graph


class _Assembler:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self.module, self.weights = Module(options.target), Weights()
        self.nominal_sizes = nominal_sizes(graph)
        read = {x for node in graph.nodes for x in node.inputs}
        self.weight_bytes = sum(x.constant.nbytes for x in read if x.constant is not None)
        self.batched = batched_inputs(graph)
        self.tensors = {value: number for number, value in enumerate(graph.inputs.values())}
        self.constants: dict[int, Array] = {}
        self.known_symbols = set(dims.symbols(dim for kind in graph.signature.values() for dim in kind.shape))
        self.waiting_guards = list(graph.checks.guards)
        self.stages: list[NativeStage | HostStage] = []
        self.steps: list[Step] = []
        self.arena_bytes: list[Dim] = []
        # The tables that `run` walks, with an entry for each step.
        self.kernels: list[str] = []
        self.step_words: list[int] = []
        self.argument_words: list[int] = []

    def assemble(self, with_code: bool) -> Plan:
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
        code = module.object_code() if with_code and self.arena_bytes else b""
        return Plan(
            object_code=code,
            weights=self.weights.gather(),
            inputs=graph.signature,
            outputs=outputs,
            state=graph.state,
            constants=self.constants,
            stages=tuple(self.stages),
            steps=tuple(self.steps),
            batched=self.batched if code and len(self.stages) == 1 else (),
        )

    def _tensor(self, value: Value) -> int:
        number = self.tensors.setdefault(value, len(self.tensors))
        if value.constant is not None:
            self.constants[number] = value.constant
        return number

    def _add_host(self, node: Node) -> None:
        if getattr(node.op, "is_fallback", False) and not self.options.fallback:
            raise UnsupportedError(f"{node.label} needs the fallback, which fallback=False rules out")
        operands = tuple(map(self._tensor, node.inputs))
        results = {self._tensor(value): value.type for value in node.outputs}
        bodies = node.op.bodies if isinstance(node.op, ControlFlow) else ()
        plans = tuple(compile_graph(body.copy(), self.options) for body in bodies)
        self.stages.append(HostStage(node.op, len(self.steps), operands, results, plans))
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
        threads, exact, sparse = self.options.threads, self.options.exact, self.options.sparse
        ctx = KernelContext(self.module, threads, exact, self.nominal_sizes, sparse and not exact, self.weight_bytes)
        lower.lower(ctx, nodes, operands, results)

        layout, first_step = FrameLayout(), len(self.steps)
        offsets, arena_bytes = plan_arena(ctx.launches, ctx.nominal)
        layout.compute(Slot.TENSOR_BYTES, arena_bytes)
        scratch_bytes = dims.maximum(0, *{launch.scratch_bytes for launch in ctx.launches})
        layout.compute(Slot.SCRATCH_BYTES, scratch_bytes)
        self.arena_bytes.append(arena_bytes + threads * scratch_bytes)
        layout.compute(Slot.FLOPS, sum(launch.flops for launch in ctx.launches) if self.batched else 0)
        slots = {view.buffer: layout.new_slot() for view in (*operands.values(), *results.values())}
        for launch, live in zip(ctx.launches, live_bytes(ctx.launches, threads), strict=True):
            self._add_launch(launch, live, layout, slots, offsets)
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
            results=tuple(described),
            checks=tuple(Check(guard.relation, guard.origin, guard.complaint) for guard in guards),
        )
        self.stages.append(stage)

    def _add_launch(
        self, launch: Launch, live: Dim, layout: FrameLayout, slots: dict[Buffer, int], offsets: dict[Buffer, Dim]
    ) -> None:
        words: list[int] = []
        for argument in launch.arguments:
            buffer = argument.buffer
            start: Dim = 0
            if buffer is None or buffer.external:
                base = slots[buffer] if buffer else Slot.ZERO
            elif buffer.data is None:
                base, start = Slot.ARENA, offsets[buffer]
            else:
                base, start = Slot.WEIGHTS, self.weights.offset(buffer)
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
