from unittest import mock

import numpy as np
import pytest

from engine.harness import Compiled, Free, noise, weights
from lissom import ops
from lissom.graph import build
from lissom.runtime import program

SHAPE = (Free(7), 4, 6)


def in_parts(function):
    """The sizes of the batches that really run, when everything favours splitting. The results must be right."""
    compiled, counts, execute = Compiled(function, SHAPE), set(), program.Program.execute

    def counting(self, frame, tensors):
        counts.add(len(tensors[0]))
        execute(self, frame, tensors)

    with (
        mock.patch.multiple(program, CACHED_BYTES=1, FLOPS_PER_WEIGHT_BYTE=1e-9),
        mock.patch.object(program.Program, "execute", counting),
    ):
        compiled.check(SHAPE, peer=False)
    return counts


def layer(x):
    return x @ weights(x, 6, 6)


def softmax(x, axis):
    return x.graph.add(ops.Softmax(axis), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: softmax(layer(x), 1) + x,
        lambda x: softmax(layer(x.reshape((-1, 6))), 1).reshape((x.shape[0], 24)),
        lambda x: softmax(softmax(layer(x).transpose((1, 0, 2)), 0), 2).transpose((1, 2, 0)),
        lambda x: build.concat([softmax(layer(x) @ x.transpose((0, 2, 1)), 2) @ x, layer(x)], 1),
    ],
)
def test_independent_items_run_a_few_at_a_time(function):
    assert in_parts(function) == {1}


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: softmax(x, 0),
        lambda x: x - build.reduce("mean", x, [0]),
        lambda x: x.narrow(0, x.shape[0] - 1, x.shape[0], -1),
        lambda x: x * x.shape[0],
        lambda x: x + build.iota(x, 0).cast(x.dtype),
        lambda x: x + x.narrow(0, 0, 1),
        lambda x: x.transpose((1, 0, 2)).reshape(x.shape),
        lambda x: build.pad(x, ((1, -1), (0, 0), (0, 0))),
        lambda x: (x.reshape((-1, 6)) @ x.reshape((-1, 6)).transpose((1, 0)) @ x.reshape((-1, 6))).reshape(x.shape),
        lambda x: build.gather(x, np.int64(0) * build.reduce("max", x, [1, 2], False).cast(np.dtype("i8")), 0),
        lambda x: x + noise((7, 1, 1)),
    ],
)
def test_items_that_meet_run_together(mix):
    assert in_parts(lambda x: layer(mix(softmax(layer(x), 2)))) == {7}
