"""Bochs really executes AVX-512 and VNNI, and notices a fault."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from engine import bochs
from engine.bochs import pc
from engine.fences import Fence
from engine.harness import Machine, graph_of, noise, weights
from lissom.codegen.memory import Span
from lissom.ir.dtypes import I8, I32, U8
from lissom.lowerings.quantization import centred

TARGETS = bochs.targets()


def in_bochs(function, *inputs, target="host", **options):
    return Machine(TARGETS[target], **options).compile(graph_of(function, *inputs), bochs.InBochs)


def assert_executes(instruction, function, x, target="host"):
    """With a trap in place of this instruction, the machine must stop there."""
    with mock.patch.dict(bochs.DETOURS, {rf"\t.*{instruction}.*": "\tud2"}):
        trapped = in_bochs(function, x, target=target)
    with pytest.raises(AssertionError, match=r"(?s)machine stopped.*ud2"):
        trapped.run([x], Fence.AFTER)


def test_floats_are_multiplied_sixteen_at_a_time():
    assert_executes("vfmadd.*%zmm", lambda x: x @ weights(x, 70, 50), noise((9, 70)))


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("host", "vpdpbusd.*%zmm"), ("narrow", "vpdpbusd.*%ymm"), ("baseline", "vpmadd.*%zmm")],
)
def test_bytes_are_multiplied_by_the_processors_own_instruction(target, instruction):
    def product(x):
        return centred(x) @ centred(x.graph.constant(w))

    x, w = noise((9, 70), U8), noise((70, 50), I8)
    np.testing.assert_array_equal(in_bochs(product, x, target=target).run([x], Fence.AFTER)[0], x.astype(I32) @ w)
    assert_executes(instruction, product, x, target)


def test_the_tasks_of_32_threads_give_the_same_bits_as_one():
    x = noise((64, 256))
    one, many = (in_bochs(lambda x: x @ weights(x, 256, 256), x, threads=n, eager=True) for n in (1, 32))
    assert max(step.tasks for step in many.plan.steps) >= 32
    assert many.run([x], Fence.AFTER)[0].tobytes() == one.run([x], Fence.AFTER)[0].tobytes()


def test_one_lane_too_many_is_a_fault():
    x, mask = noise((21,)), Span.mask
    with mock.patch.object(Span, "mask", lambda span, k: mask(replace(span, count=span.count + 1), k)):
        spoiled = in_bochs(lambda x: -x, (None,))
    with pytest.raises(AssertionError, match=r"(?s)machine stopped.*zmm\d+\{k\d\}"):
        spoiled.run([x], Fence.AFTER)
    np.testing.assert_array_equal(in_bochs(lambda x: -x, (None,)).run([x], Fence.AFTER)[0], -x)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["vpextrw $0, %xmm16, 2(%rdi)"], "0000ffff"),
        (["movb $7, 2(%rdi)", "vpinsrb $0, 2(%rdi), %xmm16, %xmm16", "vmovd %xmm16, (%rdi)"], "07ffffff"),
        (["kshiftlw $15, %k1, %k2", "kmovw %k2, (%rdi)"], "00800000"),
        (["kshiftrw $15, %k1, %k2", "kmovw %k2, (%rdi)"], "01000000"),
    ],
    ids=["vpextrw", "vpinsrb", "kshiftlw", "kshiftrw"],
)
def test_detours_give_what_intel_defines(lines, expected):
    all_ones = ["vpternlogd $255, %zmm16, %zmm16, %zmm16", "kxnorw %k1, %k1, %k1"]
    lines = [".globl serve", "serve: mov $REPLY, %edi", "movq $0, (%rdi)", *all_ones, *lines, "mov $4, %eax", "ret"]
    assembly = bochs.with_detours("".join(f"\t{line}\n" for line in lines))
    assert pc.run(pc.program(pc.assembled(assembly))).hex() == expected
