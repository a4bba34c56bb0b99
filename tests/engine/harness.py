"""Compiling small graphs, and holding them to their NumPy meaning and to a peer.

A problem is a function from input values to a result, such as `lambda a, b: a @ b`, with a shape for each input.
"""

from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

from engine.fences import Fence
from engine.peer import onnx_runtime
from lissom.codegen.target import Target, describe, host
from lissom.compiler import Options, arena, compile_graph
from lissom.graph import Graph
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import BOOL, F32, F64
from lissom.kernels import site
from lissom.runtime.program import Program

# Targets whose code runs here, since LLVM splits vectors that are too wide and spills registers that are missing.
TARGETS = {
    "host": host(),
    "tiny caches": replace(host(), l1_bytes=1 << 10, l2_bytes=8 << 10),
    "narrow": replace(host(), vector_bytes=16, registers=32),
    "wide": replace(host(), vector_bytes=64, registers=32),
    "baseline": describe(host().triple, "x86-64" if host().is_x86 else "generic", ""),
}
# Errors, as shares of the largest result. Sums of products may be rearranged, as Winograd's method does.
EXACT, ROUNDING, REARRANGED = 0, 1e-5, 1e-4


class Free(int):
    """A size that the compiler is not told."""

    def __repr__(self):
        return f"Free({int(self)})"


@dataclass(frozen=True)
class Machine:
    target: str | Target = "host"
    threads: int = 1
    # Whether even a small problem is cut into tasks, as a large one would be.
    eager: bool = False
    exact: bool = False

    def compile(self, graph):
        options = Options(threads=self.threads, exact=self.exact, target=TARGETS.get(self.target, self.target))
        task_cycles = 20 if self.eager else site.TASK_CYCLES
        # With no slack between intermediate tensors, running over the end of one spoils the next.
        with mock.patch.object(site, "TASK_CYCLES", task_cycles), mock.patch.object(arena, "STAGGER", 0):
            return compile_graph(graph.copy(), options)


HOST = Machine()


def noise(shape, dtype=F32, seed=0):
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype == BOOL:
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(random.integers(-100 * (dtype.kind == "i"), 100, shape), dtype)
    return np.asarray(random.standard_normal(shape), dtype)


def weights(like, *shape):
    """A constant for the graph of the value `like`."""
    return like.graph.constant(noise(shape, like.dtype, seed=100 + len(like.graph.nodes)))


def graph_of(function, *inputs, dtype=F32):
    """Inputs are arrays or shapes, and are named x0, x1 and so on. A size that is None or Free becomes a symbol."""
    graph, values = Graph(), []
    for number, x in enumerate(inputs):
        kind, shape = (x.dtype, x.shape) if isinstance(x, np.ndarray) else (np.dtype(dtype), x)
        values.append(graph.input(f"x{number}", kind, [None if isinstance(n, Free) else n for n in shape]))
    results = function(*values)
    for number, result in enumerate(results if isinstance(results, tuple) else [results]):
        graph.output(f"y{number}", result)
    return graph


class Compiled:
    """A problem as native code."""

    def __init__(self, function, *inputs, dtype=F32, machine=HOST):
        self.graph, self.machine = graph_of(function, *inputs, dtype=dtype), machine
        self.plan = machine.compile(self.graph)
        self.serial_plan = replace(machine, threads=1).compile(self.graph) if machine.threads > 1 else None
        assert [step.kernel for step in self.plan.steps if not step.native] == []

    def run(self, *arrays):
        """Give the results, which must not depend on where memory lies or on the number of threads."""
        results, *others = (_run(self.plan, self.machine.threads, arrays, fence) for fence in Fence)
        if self.serial_plan:
            others.append(_run(self.serial_plan, 1, arrays, Fence.AFTER))
        for other in others:
            for result, again in zip(results, other, strict=True):
                np.testing.assert_array_equal(result, again, strict=True)
        return results

    def check(self, *inputs, tolerance=ROUNDING, peer=True):
        """Inputs are arrays, or shapes to fill with noise."""
        feeds = {
            name: x if isinstance(x, np.ndarray) else noise(tuple(map(int, x)), kind.dtype, seed)
            for seed, ((name, kind), x) in enumerate(zip(self.graph.signature.items(), inputs, strict=True))
        }
        oracles = {"the NumPy meaning": interpret(self.graph, feeds).values()}
        results = self.run(*feeds.values())
        if peer:
            oracles["ONNX Runtime"] = onnx_runtime(self.graph, feeds)
        for oracle, answers in oracles.items():
            for result, answer in zip(results, answers, strict=True):
                assert_close(result, answer, tolerance, f"{[step.kernel for step in self.plan.steps]} against {oracle}")


def check(function, *inputs, dtype=F32, machine=HOST, tolerance=ROUNDING, peer=True):
    Compiled(function, *inputs, dtype=dtype, machine=machine).check(*inputs, tolerance=tolerance, peer=peer)


def assert_close(result, answer, tolerance, message=""):
    if tolerance == EXACT or answer.dtype.kind != "f":
        np.testing.assert_array_equal(result, answer, message, strict=True)
        return
    largest = np.abs(answer[np.isfinite(answer)]).max(initial=1)
    allowed = largest * tolerance * (1e-8 if answer.dtype == F64 else 1)
    np.testing.assert_allclose(result, answer, 0, allowed, err_msg=message, strict=True)


def _run(plan, threads, arrays, fence):
    with fence.around_runtime():
        program = Program(replace(plan, weights=fence.copy(plan.weights)), threads)
        return program.run([fence.copy(array) for array in arrays])
