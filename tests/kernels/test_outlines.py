"""Kernels that will be equal are written once."""

from unittest import mock

import numpy as np

from engine.harness import Compiled, weights
from lissom.codegen.module import Module
from lissom.graph import pointwise
from lissom.ir.dtypes import F32
from lissom.ir.types import TensorType
from lissom.kernels.core.outline import Outline
from lissom.kernels.core.view import View


def test_equal_layers_are_written_once_and_keep_their_own_weights():
    def layers(x):
        for _ in range(6):
            x = pointwise("tanh", x @ weights(x, 24, 24) * 0.2 + weights(x, 24))
        return x

    with mock.patch.object(Module, "kernel", autospec=True, side_effect=Module.kernel) as written:
        compiled = Compiled(layers, (None, 24))
    # The first reads the caller's memory, and the last writes to it.
    assert (len(compiled.plan.steps), written.call_count) == (6, 3)
    compiled.check((5, 24), tolerance=1e-4)


def test_an_outline_tells_apart_all_that_code_can_depend_on():
    a, b = (View.new(TensorType(F32, (4, 4))) for _ in range(2))
    constant = View.of(np.ones((4, 4), F32))
    different = [(a, b), (a, a), (a, constant), (a, b.transpose((1, 0))), (a, 0.0), (a, -0.0), (a, 0), (a, lambda: 0)]
    assert len({Outline(operands).key for operands in different}) == len(different)
    assert Outline((b, a)).key == Outline((a, b)).key
    (blank,), _ = Outline([constant]).copy()
    assert blank.buffer.is_constant and blank.constant is None
