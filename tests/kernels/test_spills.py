"""A tile is chosen to fill the registers, so one too many would put its sums on the stack in the innermost loop."""

import re
from dataclasses import replace

import numpy as np
import pytest

from engine.harness import Machine, graph_of, noise, weights
from engine.toolchain import ARM, X86
from lissom import ops
from lissom.compiler.assemble import assemble_graph
from lissom.ir.dtypes import F32
from lissom.kernels.products.tile import LATENCY, choose_tile
from lissom.lowerings.quantization import centred

PROCESSORS = {
    "baseline": X86.target("x86-64"),
    "avx2": X86.target("x86-64-v3"),
    "avx512": X86.target("x86-64-v4"),
    "neon": ARM.target("generic"),
    "avx512 vnni": X86.target("cascadelake"),
    "neon dot": ARM.target("neoverse-n1"),
    "neon matrices": ARM.target("neoverse-v2"),
}
PRODUCT = re.compile(r"\b(vfmadd\w+ps|mulps|fmla|vpmadd\w+|vpdp\w+|smlal2?|sdot|smmla)\b")
RESULT_STORED = re.compile(r"mov\w+\t%[xyz]mm\d+, \S*\((?!%rsp)|\tst\w+\t.*\[x")
VECTOR_ON_STACK = re.compile(r"(?=.*(%[xyz]mm|\b[qdsv]\d)).*(\(%rsp|\[sp\b)")


def convolution(channels, side, stride=1):
    def layer(x):
        window = ops.Window((side, side), (stride, stride), (1, 1), ((side // 2, side // 2),) * 2)
        return x.graph.add(ops.Conv(window, channels_last=True), x, weights(x, channels, side, side, x.shape[3]))

    return layer


def attention(q, k, v):
    return q.graph.add(ops.Softmax(2), q @ k.transpose((0, 2, 1))) @ v


def sparse(x):
    return x @ x.graph.constant(np.where(noise((256, 256), seed=1) > 1.3, noise((256, 256)), 0))


def eight_bits(x):
    return centred(x) @ centred(x.graph.constant(noise((256, 384), "i1")))


PROBLEMS = {
    "matmul": (lambda x: x @ weights(x, 256, 384), (128, 256)),
    "symbolic rows": (lambda x: x @ weights(x, 256, 384), (None, 256)),
    "one row": (lambda x: x @ weights(x, 256, 384), (1, 256)),
    "conv": (convolution(128, 3, stride=2), (1, 56, 56, 64)),
    "winograd": (convolution(64, 3), (1, 28, 28, 64)),
    "attention": (attention, *[(6, 128, 64)] * 3),
    "sparse": (sparse, (128, 256)),
}


def product_loops(problem, target, half=False):
    """The instructions of each innermost loop that only sums products. Winograd's transforms are not among them."""
    assembly = Machine(target, half=half).compile(graph_of(*problem), assemble_graph).module.assembly()
    loops = re.findall(r"(?m)^(\.LBB\w+):\n((?:\t.*\n)*?)\t(?:j\w+|b\.\w+|cbnz)\t(?:\w+, )?\1\n", assembly)
    return [body.splitlines() for _, body in loops if PRODUCT.search(body) and not RESULT_STORED.search(body)]


def spills(loops):
    return [line for loop in loops for line in loop if VECTOR_ON_STACK.search(line)]


@pytest.mark.parametrize("processor", ["avx512", "neon"])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_inner_loops_keep_their_vectors_in_registers(problem, processor):
    loops = product_loops(PROBLEMS[problem], PROCESSORS[processor])
    assert loops
    assert spills(loops) == []


@pytest.mark.parametrize("processor", ["avx512", "avx512 vnni", "neon", "neon dot", "neon matrices"])
def test_and_so_do_those_of_integer_products(processor):
    loops = product_loops((eight_bits, noise((128, 256), "i1")), PROCESSORS[processor])
    assert loops
    assert spills(loops) == []


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        ("x86-64-v3", "vpmaddwd.*ymm"),
        ("x86-64-v4", "vpmaddwd.*zmm"),
        ("alderlake", "vpdpwssd.*ymm"),
        ("cascadelake", "vpdpwssd.*zmm"),
    ],
)
def test_half_precision_takes_the_best_instruction_and_no_stack(cpu, instruction):
    loops = product_loops(PROBLEMS["matmul"], X86.target(cpu), half=True)
    products = [line for loop in loops for line in loop if re.search("vpmadd|vpdp", line)]
    assert products and all(re.search(instruction, line) for line in products)
    assert spills(loops) == []


@pytest.mark.parametrize(
    ("cpu", "problem", "half", "instruction"),
    [
        ("apple-m1", PROBLEMS["matmul"], False, r"fmla.*\.s\[3\]"),
        ("apple-m4", (eight_bits, noise((128, 256), "i1")), False, r"sdot.*\.4b\[3\]"),
        ("neoverse-v2", (eight_bits, noise((128, 256), "i1")), False, "smmla"),
        ("neoverse-v2", PROBLEMS["matmul"], True, "smmla"),
    ],
)
def test_neon_multiplies_by_lane_or_by_matrix(cpu, problem, half, instruction):
    loops = product_loops(problem, ARM.target(cpu), half)
    tiles = [text for text in map("\n".join, loops) if re.search(instruction, text)]
    assert tiles and not any(re.search(r"\t(dup|ld1r)\t", text) for text in tiles)
    assert spills(loops) == []


@pytest.mark.parametrize(("cpu", "pipes"), [("neoverse-n1", 2), ("neoverse-v2", 4), ("apple-m1", 4)])
def test_a_single_row_has_a_sum_for_each_stage_of_each_pipe(cpu, pipes):
    assert choose_tile(ARM.target(cpu), F32, 1, 256).vectors >= pipes * LATENCY


@pytest.mark.parametrize("processor", ["avx512", "neon"])
def test_a_spill_would_be_noticed(processor):
    assert spills(product_loops(PROBLEMS["matmul"], replace(PROCESSORS[processor], registers=48)))


def test_each_processor_gets_a_tile_of_its_own():
    targets = [PROCESSORS[name] for name in ("baseline", "avx2", "avx512", "neon")]
    tiles = {target: choose_tile(target, F32, 128, 384) for target in targets}
    assert len(set(tiles.values())) == len(targets)
    assert all(target.registers // 2 < tile.rows * tile.vectors < target.registers for target, tile in tiles.items())
