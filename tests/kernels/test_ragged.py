"""Batches whose padding is skipped, as native code."""

import numpy as np
import pytest

from engine.encoders import WIDTH, Encoder, batch, clear_nan, filled, last_real_token, mean, within
from engine.harness import Compiled, Free, Machine, assert_close
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import F16


def open_sizes(encoder, machine):
    return Compiled(encoder, (Free(1), Free(1), WIDTH), (Free(1), Free(1)), machine=machine)


def kernels(compiled):
    return {step.kernel for step in compiled.plan.steps}


@pytest.mark.parametrize(
    ("encoder", "machine"),
    [
        (Encoder(), Machine(threads=3, eager=True)),
        (Encoder(filled(-np.inf), mean, "tokens", clear_nan, depth=1), Machine("wide")),
        (Encoder(within(0, 99), last_real_token, depth=1), Machine("narrow")),
        (Encoder(within(3, 2), mean, "merged", depth=1), Machine("baseline")),
    ],
)
def test_every_length(encoder, machine):
    compiled = open_sizes(encoder, machine)
    assert "live ranges" in kernels(compiled)
    lengths = np.tri(35)
    for mask in (batch()[1], np.vstack([lengths, lengths[:, ::-1]]), lengths[:1, :1], lengths[:0]):
        compiled.check((*mask.shape, WIDTH), mask.astype(np.float32), peer=False)


def test_zeros_at_masked_positions():
    x, mask = batch()
    compiled = Compiled(
        Encoder(pool=lambda x, _: (x, x.cast(F16)), depth=1), x, mask, machine=Machine(skip_padding=True)
    )
    assert {"ragged attention", "repad"} <= kernels(compiled)
    for flags in (mask, 0 * mask):
        expected = interpret(compiled.graph, {"x0": x, "x1": flags})["y0"] * flags[..., None].astype(np.float32)
        full, half = compiled.run(np.where(flags[..., None] | (np.arange(6) == 3)[:, None, None], x, np.nan), flags)
        assert_close(full, expected, 1e-5)
        np.testing.assert_array_equal(half, full.astype(F16))
