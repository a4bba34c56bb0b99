"""Seeded random samples, to judge a result by when there is no calibration data."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lissom import ops
from lissom.calibration.flow import compiled, with_inputs
from lissom.calibration.layers import addends
from lissom.calibration.samples import Feeds, Samples
from lissom.checking.conversion import source_inputs
from lissom.checking.guesses import random_feeds
from lissom.errors import InputError
from lissom.graph import Graph, Node, Value
from lissom.ir.dtypes import F32, I32, I64, is_float
from lissom.model import TensorInfo
from lissom.passes.rules import primitive

# On one sample, an output of a few numbers may be near zero by chance.
COUNT = 4
# Lengths for the open axes of a model that refuses the usual ones, such as a text line's height or a window of sound.
OTHER_LENGTHS = (256, 512, 128, 64, 48, 32, 16, 8, 1, 16000)
# A table of words has at least so many rows.
FEWEST_WORDS = 100
# Noise from 0 to 1 is all but black to a model that takes pixels from 0 to 255: its first layer moves less than this.
FAINT = 0.1


class MadeUpSamples(Samples):
    """Samples that are all held out, since nothing should be fitted to noise."""

    def __init__(self, graph: Graph) -> None:
        self._prepare(graph)
        inputs = self._fitting_sizes([x for x in source_inputs(graph) if x.name not in self._implied.names])
        samples = [self._made_up(inputs, seed) for seed in range(COUNT)]
        pictures = [x.name for x in inputs if x.dtype and is_float(x.dtype) and len(x.shape or ()) >= 3]
        white = 255 if pictures and _is_faint(graph, *samples[:2]) else 1
        for feeds in samples:
            self.held_out.append({**feeds, **{name: white * feeds[name] for name in pictures}})

    def in_order(self) -> Iterator[tuple[Feeds, bool]]:
        return ((feeds, True) for feeds in self.held_out)

    def _fitting_sizes(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        """The inputs at the first lengths that the model's guards allow."""
        refusals = []
        for sized in ([_with_length(x, length) for x in inputs] for length in (None, *OTHER_LENGTHS)):
            try:
                self._made_up(sized, 0)
                return sized
            except InputError as error:
                refusals.append(error)
        raise refusals[0]

    def _made_up(self, inputs: Sequence[TensorInfo], seed: int) -> Feeds:
        feeds, random = random_feeds(inputs, {}, seed), np.random.default_rng(seed)
        for x in (x for x in inputs if x.dtype in (I32, I64)):
            # A vocabulary starts with unused tokens, on which a good model is far less exact than on words.
            if (words := min(_table_lengths(self._graph.inputs[x.name]), default=0)) >= FEWEST_WORDS:
                feeds[x.name] = random.integers(words, size=feeds[x.name].shape).astype(x.dtype)
        return self._checked(feeds)


def _with_length(x: TensorInfo, length: int | None) -> TensorInfo:
    """The input with a batch of 1, and with any given length on the open axes that do not hold channels."""

    def size(axis: int, dim: int | str) -> int | str:
        if isinstance(dim, int) or "channel" in dim.lower():
            return dim
        return 1 if "batch" in dim.lower() else length if length and (axis or x.shape == (dim,)) else dim

    return replace(x, shape=x.shape and tuple(itertools.starmap(size, enumerate(x.shape))))


def _is_faint(graph: Graph, one: Feeds, other: Feeds) -> bool:
    """Whether the first layer convolves a picture, and can hardly tell these two apart."""
    first = next((node for node in graph.nodes if isinstance(node.op, ops.Conv | ops.MatMul)), None)
    if not first or not isinstance(first.op, ops.Conv) or first.op.window.rank != 2:
        return False
    biased = next((addition.output for addition, _ in addends(first.output)), first.output)
    run = compiled(with_inputs(graph, [], {"response": biased})[0])
    a, b = (run({**graph.state, **feeds})["response"].astype(F32) for feeds in (one, other))
    return bool(np.std(a - b) < FAINT * min(np.std(a), 1))


def _table_lengths(indices: Value) -> Iterator[int]:
    """Yield the number of rows in each table that these integers index."""
    for user in filter(None, indices.uses):
        if isinstance(user.op, ops.Movement) or primitive(user.outputs[0]) == "cast" or _checks_range(user):
            yield from _table_lengths(user.output)
        elif user.op == ops.Gather(0) and user.inputs[1] is indices and (table := user.inputs[0].constant) is not None:
            yield len(table)


def _checks_range(node: Node) -> bool:
    """Whether a node adds a gathered zero, which is how a program from PyTorch refuses negative indices."""
    reads_zero = any(isinstance(x.op, ops.Gather) and x.operands[0].scalar == 0 for x in node.inputs)
    return reads_zero and primitive(node.outputs[0]) == "add"
