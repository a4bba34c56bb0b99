"""Compiling small graphs, and holding them to their NumPy meaning and to a peer.

A problem is a function from input values to a result, such as `lambda a, b: a @ b`, with a shape for each input.
With LISSOM_EMULATE=NAME, problems are compiled for that architecture and run under QEMU or Node. The name `other` is
x86_64 or aarch64, whichever this machine is not. With `avx512`, they run in Bochs.
"""

import os
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pytest

from engine import bochs
from engine.emulator import emulated
from engine.fences import Fence
from engine.peer import onnx_runtime
from engine.toolchain import ARCHITECTURES, OTHER
from lissom.codegen.target import Target, describe, host
from lissom.compiler import Options, arena, compile_graph
from lissom.graph import Graph
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import BOOL, F32, F64
from lissom.kernels.core import tasks
from lissom.runtime.program import Program

# With caches of the usual size, so that a test meets the same kernels on every machine.
_here = describe(host().triple, host().cpu, host().features)
# Targets whose code runs here, since LLVM splits vectors that are too wide and spills registers that are missing.
TARGETS = {
    "host": _here,
    "tiny caches": replace(_here, l1_bytes=1 << 10, l2_bytes=8 << 10),
    "narrow": replace(_here, vector_bytes=16, registers=32),
    "wide": replace(_here, vector_bytes=64, registers=32),
    "baseline": describe(host().triple, host().arch.baseline, ""),
}
# The target with the most instructions.
RICHEST = _here
EMULATED = os.environ.get("LISSOM_EMULATE", "")
if EMULATED == "avx512":
    TARGETS = bochs.targets()
    RICHEST = TARGETS["host"]
elif EMULATED:
    _foreign = {**ARCHITECTURES, "other": OTHER}[EMULATED]
    _usual = _foreign.target(_foreign.usual[0])
    RICHEST = _foreign.target((_foreign.newest or _foreign.usual)[0])
    TARGETS = {
        "host": _usual,
        "tiny caches": replace(RICHEST, l1_bytes=1 << 10, l2_bytes=8 << 10),
        "baseline": _foreign.target(_foreign.oldest[0]),
    }
float16_ties = pytest.mark.xfail(EMULATED == "avx512", reason="Bochs 2.7 rounds them away from zero", strict=False)
# Errors, as shares of the largest result. Only a program with a Winograd step gets the last.
EXACT, ROUNDING, WINOGRAD = 0, 1e-5, 1e-4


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
    half: bool = False
    skip_padding: bool = False

    @property
    def processor(self):
        if self.target in ("narrow", "wide") and self.target not in TARGETS:
            pytest.skip("vectors of other widths are tested on the host")
        return TARGETS[self.target] if isinstance(self.target, str) else self.target

    def compile(self, graph, compiler=compile_graph):
        options = Options(
            self.threads, self.exact, target=self.processor, half=self.half, skip_padding=self.skip_padding
        )
        task_cycles = 20 if self.eager else tasks.TASK_CYCLES
        # With no slack between intermediate tensors, running over the end of one spoils the next.
        with mock.patch.object(tasks, "TASK_CYCLES", task_cycles), mock.patch.object(arena, "STAGGER", 0):
            return compiler(graph.copy(), options)

    def program(self, graph):
        if EMULATED == "avx512":
            return self.compile(graph, bochs.InBochs)
        return self.compile(graph, Native if self.processor.arch.name == host().arch.name else emulated)


class Native:
    def __init__(self, graph, options):
        self.plan, self.threads = compile_graph(graph, options), options.threads

    def run(self, arrays, fence):
        with fence.around_runtime():
            for pack in {weight.pack for weight in self.plan.weights}:
                pack.data = fence.copy(pack.data)
            program = Program(self.plan, self.threads)
            return program.run([fence.copy(array) for array in arrays])


HOST = Machine()


def noise(shape, dtype=F32, seed=0):
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype == BOOL:
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(random.integers(-100 * (dtype.kind == "i"), 100, shape), dtype)
    return np.asarray(random.standard_normal(shape), dtype)


def flushed(x):
    """An array as the target's vectors see it. NEON on 32-bit Arm takes float32 denormals for zeros."""
    if EMULATED != "armv7" or x.dtype != F32:
        return x
    return np.where(np.abs(x) < np.finfo(F32).tiny, np.copysign(0, x), x)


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
        self.program = machine.program(self.graph)
        self.serial = replace(machine, threads=1).program(self.graph) if machine.threads > 1 else None
        self.plan = self.program.plan
        assert [step.kernel for step in self.plan.steps if not step.native] == []

    def run(self, *arrays):
        """Give the results, which must not depend on where memory lies or on the number of threads."""
        results, *others = (self.program.run(arrays, fence) for fence in Fence)
        if self.serial:
            others.append(self.serial.run(arrays, Fence.AFTER))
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
        if tolerance == ROUNDING and any(step.kernel == "winograd" for step in self.plan.steps):
            tolerance = WINOGRAD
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
    largest = np.abs(answer[np.isfinite(answer)]).max(initial=0)
    allowed = largest * tolerance * (1e-8 if answer.dtype == F64 else 1)
    np.testing.assert_allclose(result, answer, 0, allowed, err_msg=message, strict=True)
