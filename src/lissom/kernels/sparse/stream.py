"""Pruned weights as a stream that a kernel reads front to back.

The matrix is cut into chunks of columns, and those into blocks of depth. Within a block, columns are sorted by their
number of non-zeros and taken in groups. So a group's columns need hardly any padding to be equally long, and the
processor can foretell where each loop ends.

A column alone needs a load for every multiply-add. So columns are paired by the inputs that they have in common, and
start with rounds of two steps: one whose inputs serve both, and one in which each has its own.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.ir.dtypes import F32, I64, U16, Array

GROUP = 4
# A group's head holds its steps, its rounds, and then the number of each column within the chunk.
STEPS, ROUNDS, COLUMNS = range(3)
HEAD_WORDS = COLUMNS + GROUP
# Heads and offsets have 16 bits.
WORD_RANGE = 1 << 16
# What a common input is worth to a pair, where a step of padding costs 1.
SHARING_SAVES = 0.75


@dataclass(frozen=True)
class Stream:
    # [chunk, block, group, HEAD_WORDS]
    heads: Array
    # Where each chunk's entries start. A group's entries are [step, GROUP].
    starts: Array
    weights: Array
    # Where in its block each weight's inputs stand.
    offsets: Array


def stream(matrix: Array, places: Array, offsets: Array, chunk: int, circle: int) -> Stream:
    """Pack [depth, columns], whose rows have these `places`. `offsets` are for a block's places, and then for padding.

    Pairs form within each `circle` of neighbours, so the size of a chunk never changes the order of a sum. With no
    circle, sums go in order of place.
    """
    block = len(offsets) - 1
    chunks, blocks = -(-matrix.shape[1] // chunk), int(places.max()) // block + 1
    present = np.zeros((blocks * block, chunks * chunk), bool)
    present[places, : matrix.shape[1]] = matrix != 0
    # A piece is one block of one chunk, and a run one column of a piece: [piece, column, place].
    present = present.reshape(blocks, block, chunks, chunk).transpose(2, 0, 3, 1).reshape(-1, chunk, block)
    order = _in_pairs(present, circle) if circle else np.argsort(-present.sum(-1), kind="stable")
    runs = present[np.arange(len(present))[:, None], order].reshape(-1, block)
    common, lengths = (runs[::2] & runs[1::2] & bool(circle)).repeat(2, 0), np.count_nonzero(runs, 1)
    rounds = np.minimum(np.count_nonzero(common, 1), lengths.reshape(-1, 2).max(1).repeat(2) // 2)
    steps = lengths.reshape(-1, GROUP).max(1)
    starts = (np.cumsum(steps) - steps) * GROUP

    # Common inputs come first in rank, and take the even steps of the rounds.
    run, place = np.divmod(np.flatnonzero(np.hstack([common, runs & ~common])), 2 * block)
    rank, place, paired = np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run], place % block, rounds[run]
    step = np.where(rank < paired, 2 * rank, np.where(rank < 2 * paired, 2 * (rank - paired) + 1, rank))
    entries = starts[run // GROUP] + step * GROUP + run % GROUP

    rows = np.zeros(blocks * block, I64)
    rows[places] = np.arange(len(places))
    which_chunk, which_block = np.divmod(np.arange(len(runs)) // chunk, blocks)
    weights, inputs = np.zeros(steps.sum() * GROUP, F32), np.full(steps.sum() * GROUP, offsets[-1], U16)
    weights[entries] = matrix[rows[(which_block * block)[run] + place], (which_chunk * chunk + order.ravel())[run]]
    inputs[entries] = offsets[place]
    heads = np.column_stack([steps, rounds.reshape(-1, GROUP).min(1), order.reshape(-1, GROUP)]).astype(U16)
    first_entries = starts.reshape(chunks, -1)[:, 0].astype(I64)
    return Stream(heads.reshape(chunks, blocks, -1, HEAD_WORDS), first_entries, weights, inputs)


def _in_pairs(present: Array, circle: int) -> Array:
    """Order each piece's columns in pairs. Within each `circle`, the densest one left picks its partner, greedily."""
    pieces, chunk, block = present.shape
    masks = present.reshape(-1, circle, block).astype(F32)
    common, free, each = masks @ masks.transpose(0, 2, 1), masks.sum(-1), np.arange(len(masks))
    pairs, work = np.empty((len(masks), circle // 2, 2), I64), np.empty((len(masks), circle // 2))
    for turn in range(circle // 2):
        first = free.argmax(1)
        length, free[each, first] = free[each, first], -np.inf
        second = (free + SHARING_SAVES * common[each, first]).argmax(1)
        free[each, second] = -np.inf
        pairs[:, turn, 0], pairs[:, turn, 1] = first, second
        work[:, turn] = length * (block + 1) + common[each, first, second]
    pairs = (pairs + (each * circle % chunk)[:, None, None]).reshape(pieces, -1, 2)
    longest_first = np.argsort(-work.reshape(pieces, -1), kind="stable")
    return np.reshape(pairs[np.arange(pieces)[:, None], longest_first], (pieces, chunk))
