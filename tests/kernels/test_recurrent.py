"""Recurrent kernels against the NumPy meaning, which the readers' tests hold to their peers."""

import numpy as np
import pytest

from engine.harness import Compiled, Free, Machine, check, noise
from lissom import InputError, ops
from lissom.ir.dtypes import F32, F64
from lissom.ops.recurrent import ACTIVATIONS, GATES


def layer(cell, units, extras=(), steps=3, batch=2, width=None, **attributes):
    """A problem and its inputs."""
    width, stacked = width or units, len(GATES[cell]) * units
    op = ops.Recurrent(cell, ("cell",) * (cell == "lstm") + extras, **attributes)
    fixed = {
        "weights": (stacked, width),
        "reset_bias": (units,),
        "peepholes": (3, units),
        "norm": (2, 4, units),
        "projection": (width, units),
        "projection_bias": (width,),
    }
    lengths = np.arange(batch, dtype=np.int32) * 2 % (steps + 1)
    fed = {"x": (steps, batch, stacked), "hidden": (batch, width), "cell": (batch, units), "lengths": lengths}
    names = ("x", "weights", "hidden", *op.extras)

    def problem(*inputs):
        graph, remaining = inputs[0].graph, iter(inputs)
        operands = (
            graph.constant(noise(fixed[name], inputs[0].dtype) / 4) if name in fixed else next(remaining)
            for name in names
        )
        return graph.add_many(op, *operands)

    return problem, *(fed[name] for name in names if name in fed)


@pytest.mark.parametrize("units", [*range(1, 10), 16, 23])
def test_every_remainder(units):
    cell, extras = [("lstm", ()), ("gru", ()), ("gru", ("reset_bias",)), ("rnn", ())][units % 4]
    check(*layer(cell, units, extras), peer=False)


@pytest.mark.parametrize(
    ("cell", "extras"), [("lstm", ("peepholes",)), ("gru", ()), ("gru", ("reset_bias",)), ("rnn", ())]
)
def test_lengths_backwards_on_two_threads(cell, extras):
    problem = layer(cell, 11, (*extras, "lengths"), batch=13, reverse=True, clip=1.5)
    check(*problem, machine=Machine(threads=2, eager=True), peer=False)


@pytest.mark.parametrize("target", ["narrow", "wide", "baseline", "tiny caches"])
def test_projected_lstm(target):
    problem = layer(
        "lstm", 19, ("projection", "projection_bias"), width=7, cell_clip=1, projection_clip=0.5, coupled=True
    )
    check(*problem, machine=Machine(target), peer=False)


@pytest.mark.parametrize(("units", "dtype"), [(1, F32), (37, F32), (11, F64)], ids=str)
def test_normalised_lstm(units, dtype):
    check(*layer("lstm", units, ("lengths", "peepholes", "norm"), batch=3), dtype=dtype, peer=False)


@pytest.mark.parametrize("cell", ["rnn", "gru"])
def test_float64(cell):
    check(*layer(cell, 13, batch=Free(3)), dtype=F64, peer=False)


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_activations(kind):
    check(*layer("rnn", 3, batch=1, candidate=ops.Activation(kind, 0.25, 0.75)), peer=False)


def test_one_program_takes_any_length_and_batch():
    compiled = Compiled(*layer("lstm", 20, steps=Free(2), batch=Free(2)))
    for steps, batch in [(1, 1), (9, 2), (4, 5), (0, 3), (2, 0)]:
        compiled.check((steps, batch, 80), (batch, 20), (batch, 20), peer=False)


def test_a_length_beyond_the_sequence_is_refused():
    with pytest.raises(InputError, match="length of 4 does not fit 3 steps"):
        Compiled(*layer("rnn", 2, ("lengths",))).run(noise((3, 2, 2)), noise((2, 2)), np.array([1, 4], np.int32))
