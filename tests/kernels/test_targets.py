"""One network with every kind of kernel, for other processors and other numbers of threads."""

import struct

import ml_dtypes
import numpy as np
import pytest

from engine.harness import TARGETS, Compiled, Free, Machine, flushed, graph_of, noise, weights
from lissom import ops
from lissom.codegen import Emitter, Val
from lissom.codegen.module import Module
from lissom.codegen.target import describe
from lissom.compiler.assemble import assemble_graph
from lissom.graph import build, pointwise
from lissom.ir.dtypes import F32, F64, I8, I64, U64
from lissom.lowerings.selecting import nonzero, unique
from lissom.runtime.pool import worker_code

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
PROCESSORS = {
    "baseline": describe(X86, "x86-64", ""),
    "avx": describe(X86, "sandybridge", "+sse4.1,+avx"),
    "avx2": describe(X86, "haswell", "+sse4.1,+avx,+avx2,+fma"),
    "avx512": describe(X86, "skylake-avx512", "+sse4.1,+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl"),
    "aarch64": describe(ARM, "generic", "+neon"),
}
SAME = ops.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
HALVING = ops.Window((2, 2), (2, 2), (1, 1), ((0, 0), (0, 0)))


def network(x):
    add = x.graph.add
    x = pointwise("gelu", add(ops.Conv(SAME, channels_last=False), x, weights(x, 36, 3, 3, 3)) * 0.2)
    x = x + add(ops.Conv(SAME, channels_last=False), x, weights(x, 36, 36, 3, 3)) * 0.05
    x = pointwise("tanh", add(ops.Conv(SAME, 36, channels_last=False), x, weights(x, 36, 1, 3, 3)) * 0.3)
    x = add(ops.Pool(HALVING, "max", channels_last=False), x)
    tokens = add(ops.Norm((2,), 1e-5), x.reshape([x.shape[0], 36, -1]).transpose((0, 2, 1)))
    keys = tokens @ weights(x, 36, 36) * 0.03
    attended = add(ops.Softmax(2), tokens @ keys.transpose((0, 2, 1))) @ tokens
    enlarged = add(ops.Resize("linear", (ops.Sampling(3, 2 * x.shape[3], 1, 0, 2),)), x)
    picked = build.gather(build.pad(attended, ((0, 0), (1, 1), (0, 3))), x.graph.constant([1, -2]), 1)
    return attended, enlarged, picked, build.reduce("mean", x, [2, 3])


def awkward_arithmetic(x):
    """What compilers like to hand to a library."""
    whole = x.cast(I64)
    functions = (pointwise(name, x) for name in ("exp", "log", "erf", "sqrt", "floor", "round", "hard_swish"))
    zeros = build.full(x.graph, [x.shape[0], 4096], 0, I8)
    wide = x.cast(F64)
    doubles = pointwise("sin", wide), pointwise("pow", wide, wide), pointwise("fmod", wide, wide + 1)
    narrow = x.cast(np.dtype(ml_dtypes.float8_e5m2)).cast(np.dtype(ml_dtypes.int4)).cast(F32)
    return *functions, *doubles, narrow, pointwise("mod", whole, whole + 1), x.cast(U64).cast(F32), wide / 3, zeros


def sampling(x):
    add, pairs, boxes = x.graph.add, x.narrow(1, 0, 2), x.reshape([-1, 4])
    warped = add(ops.GridSample("linear", "reflection", channels_last=False), x, pairs)
    deformed = add(ops.DeformConv(ops.Window.plain((1, 1)), channels_last=False), x, weights(x, 4, 4, 1, 1), pairs)
    pooled = add(ops.RoiAlign((2, 2), channels_last=False), x, boxes, build.arange(x.graph, boxes.shape[0]))
    return warped, deformed, pooled


def selections(x):
    """What sorts, counts bits and rotates them."""
    graph, scores = x.graph, x.narrow(2, 0, 1).transpose((0, 2, 1))
    limits = graph.constant(9, I64), graph.constant(0.5, F32), graph.constant(0, F32)
    picked = graph.add_many(ops.NonMaxSuppression(graph.symbol()), x, scores, *limits)
    drawn = [graph.add(ops.Random("normal", F32, seed), x) for seed in (None, 1.0)]
    return *picked, *drawn, nonzero(x), *unique(x, 1, True)


def undefined_symbols(elf):
    (table,), (size, count) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HH", elf, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", elf, table + number * size) for number in range(count)]
    ((start, length, strings),) = (section[1:] for section in sections if section[0] == 2)
    symbols = struct.iter_unpack("<I2xH16x", elf[start : start + length])
    names = elf[sections[strings][1] :]
    return [names[name:].partition(b"\0")[0].decode() for name, section in symbols if name and not section]


def test_a_library_call_would_be_noticed():
    k, module = Emitter(PROCESSORS["baseline"]), Module(PROCESSORS["baseline"])
    k.leave(k.apply("floor", Val(k, F32, None, "%x")))
    module.export("f", "float", "float %x", k)
    assert undefined_symbols(module.object_code()) == ["floorf"]


@pytest.mark.parametrize("target", PROCESSORS.values(), ids=PROCESSORS)
def test_objects_need_no_library(target):
    graphs = graph_of(network, (None, 3, 12, None)), graph_of(awkward_arithmetic, (None,))
    graphs += (graph_of(selections, (1, None, 4)),)
    objects = [Machine(target, threads=2).compile(graph, assemble_graph).module.object_code() for graph in graphs]
    for elf in (*objects, worker_code(target)):
        assert undefined_symbols(elf) == []


def test_sampling_needs_no_library_on_the_baseline():
    assembled = Machine(PROCESSORS["baseline"]).compile(graph_of(sampling, (1, 4, 4, 4)), assemble_graph)
    assert undefined_symbols(assembled.module.object_code()) == []


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_the_baseline_rounds_as_numpy_does(dtype):
    whole = 2.0 ** np.finfo(dtype).nmant
    marks = np.array([0, 0.5, 1, 1.5, 2.5, whole / 2 + 0.5, whole - 0.5, whole, 2 * whole, np.inf], dtype)
    x = np.concatenate([marks, np.nextafter(marks, -1), np.nextafter(marks, np.inf), 9 * noise((99,), dtype)])
    x, names = flushed(np.concatenate([x, -x])), ("floor", "ceil", "trunc", "round")
    compiled = Compiled(lambda x: tuple(pointwise(n, x) for n in names), x, machine=Machine("baseline", exact=True))
    for name, result in zip(names, compiled.run(x), strict=True):
        assert result.tobytes() == getattr(np, name)(x).tobytes(), name


@pytest.mark.parametrize("target", TARGETS)
def test_other_vectors_registers_and_caches(target):
    Compiled(network, (1, 3, 9, 14), machine=Machine(target)).check((1, 3, 9, 14))


@pytest.mark.parametrize("shape", [(2, 3, 45, 51), (Free(2), 3, Free(45), Free(51))], ids=["static", "symbolic"])
def test_threads_never_change_a_bit(shape):
    image = noise((2, 3, 45, 51))
    two, five = (Compiled(network, shape, machine=Machine(threads=threads)) for threads in (2, 5))
    assert two.plan.is_parallel
    two.check(image)
    for result, other in zip(two.run(image), five.run(image), strict=True):
        np.testing.assert_array_equal(result, other)
