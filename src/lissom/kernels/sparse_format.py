"""Pruned weights as a stream that a kernel reads front to back.

The matrix is cut into chunks of columns, and those into blocks of depth. Within a block, columns are sorted by their
number of non-zeros and taken in groups. So a group's columns need hardly any padding to be equally long, and the
processor can foretell where each loop ends.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.ir.dtypes import F32, I64, U16, Array

GROUP = 4
# A group's head holds its length, and then the number of each column within the chunk.
HEAD_WORDS = 1 + GROUP


@dataclass(frozen=True)
class Stream:
    # [chunk, block, group, HEAD_WORDS]
    heads: Array
    # Where each chunk's entries start. A group's entries are [length, GROUP].
    starts: Array
    weights: Array
    # Where in its block each weight's factor stands.
    offsets: Array


def stream(matrix: Array, places: Array, block: int, chunk: int, pitch: int) -> Stream:
    """Pack [depth, columns]. Each row has one of `places`, of which a block holds `block`, `pitch` elements apart."""
    columns, rows = np.nonzero(matrix.T)
    chunks, blocks = -(-matrix.shape[1] // chunk), int(places.max()) // block + 1
    part, place = np.divmod(places[rows], block)
    # A run is one column in one block. Within a column, entries come in order of depth.
    run = (columns // chunk * blocks + part) * chunk + columns % chunk
    lengths = np.bincount(run, minlength=chunks * blocks * chunk).reshape(-1, chunk)
    order = np.argsort(-lengths, kind="stable")
    group_lengths = np.take_along_axis(lengths, order, 1)[:, ::GROUP].ravel()
    group_starts = (np.cumsum(group_lengths) - group_lengths) * GROUP

    rank = (np.argsort(order) + np.arange(len(order))[:, None] * chunk).ravel()[run]
    entry = np.arange(len(run))
    step = entry - np.maximum.accumulate(np.where(np.diff(run, prepend=-1), entry, 0))
    positions = group_starts[rank // GROUP] + step * GROUP + rank % GROUP
    total = int(group_lengths.sum()) * GROUP
    # Padding points just past the block, where the kernel keeps zeros.
    weights, offsets = np.zeros(total, F32), np.full(total, block * pitch, U16)
    weights[positions], offsets[positions] = matrix[rows, columns], place * pitch

    heads = np.column_stack([group_lengths, order.reshape(-1, GROUP)]).astype(U16)
    starts = group_starts.reshape(chunks, -1)[:, 0].astype(I64)
    return Stream(heads.reshape(chunks, blocks, -1, HEAD_WORDS), starts, weights, offsets)
