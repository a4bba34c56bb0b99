"""Some kernel tests on other processors. `LISSOM_EMULATE=NAME make emulate` runs all of them on one."""

import os
import sys
from pathlib import Path

import pytest

from engine.toolchain import call, tool

KERNEL_TESTS = [
    "test_attention.py::test_every_remainder",
    "test_half_precision.py::test_a_row_has_the_same_bits_in_any_batch",
    "test_half_precision.py::test_infinities_and_nans_spread_as_in_float32",
    "test_integer.py::test_every_remainder_with_any_number_of_rows",
    "test_matmul.py::test_every_remainder_of_symbolic_sizes[host]",
    "test_primitives.py::test_literal_operands[u1-255]",
    "test_ragged.py::test_zeros_at_masked_positions",
    "test_rounded_products.py::test_awkward_blocks_stay_in_their_rows",
    "test_sparse.py::test_convolution[strides0-dilations0-Free]",
    "test_sparse.py::test_every_remainder_of_depth_and_columns[19]",
    "test_targets.py::test_other_vectors_registers_and_caches[host]",
    "test_trees.py::test_every_remainder_of_rows",
]


@pytest.mark.parametrize(
    ("name", "program", "package"),
    [("avx512", "bochs", "bochs-term"), ("armv7", "qemu-arm", "qemu-user"), ("wasm32", "node", "nodejs")],
)
def test_kernels(name, program, package):
    tool(program, package)
    tests = (Path(__file__).parents[1] / "kernels" / test for test in KERNEL_TESTS)
    call(sys.executable, "-m", "pytest", "-q", *tests, env=os.environ | {"LISSOM_EMULATE": name})
