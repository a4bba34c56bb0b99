"""Integer weights in the form that a dot instruction takes, with every sum exact.

A weight may lie outside 8 bits once its zero point is taken off, and AVX2's byte products saturate where two
neighbouring weights are large. The weights are known, though. So each step gets as much of them as is provably
safe, and the few vectors with something left over get steps of their own: the excess.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.codegen.arch.dots import Dot
from lissom.ir.dtypes import I16, I32, Array

# Weights of one sign that add up to no more than this, times any bytes, fit in 16 bits.
MOST_TOGETHER = 128


@dataclass(frozen=True)
class Excess:
    """Extra steps for the weights that ordinary steps leave. An entry has one per vector, each at its own depth."""

    # Where each panel's entries start, and where the last one's end.
    starts: Array
    # [entry, vector]
    steps: Array
    # [entry, vector, word, lane]
    weights: Array


def packed(matrices: Array, run: int, dot: Dot, vectors: int, lanes: int) -> tuple[Array, Excess]:
    """Pack [batch, depth, columns] as words [batch, panel, depth, tile columns]. Each `run` gets whole steps."""
    blocks = _blocks(matrices, run, dot, vectors, lanes)
    batch, panels, steps = blocks.shape[:3]
    kept = _safe(blocks, dot)
    left = blocks - kept
    main = _words(kept, dot).swapaxes(3, 4).reshape(batch, panels, steps * dot.words, vectors * lanes)
    return main, _excess(left.reshape(batch * panels, *left.shape[2:]), dot)


def excess_share(matrices: Array, run: int, dot: Dot, vectors: int, lanes: int) -> float:
    """The steps of excess for each ordinary one, judged by a few panels."""
    width, (depth, columns) = vectors * lanes, matrices.shape[1:]
    starts = range(0, columns, width)
    picked = starts[:: -(-len(starts) // max((1 << 15) // (depth * width), 2))]
    sample = np.concatenate([matrices[:1, :, start : start + width] for start in picked], -1)
    main, excess = packed(sample, run, dot, vectors, lanes)
    return len(excess.steps) * dot.words / int(np.prod(main.shape[:3]))


def _blocks(matrices: Array, run: int, dot: Dot, vectors: int, lanes: int) -> Array:
    """The weights as [batch, panel, step, vector, word, neighbour, lane], padded with zeros."""
    batch, depth, columns = matrices.shape
    panels = -(-columns // (vectors * lanes))
    padded = np.zeros((batch, depth // run, -(-run // dot.group) * dot.group, panels * vectors * lanes), I16)
    padded[:, :, :run, :columns] = matrices.reshape(batch, -1, run, columns)
    return padded.reshape(batch, -1, dot.words, dot.per_word, panels, vectors, lanes).transpose(0, 4, 1, 5, 2, 3, 6)


def _safe(blocks: Array, dot: Dot) -> Array:
    """The part of the weights [..., word, neighbour, lane] that one step can take without overflow."""
    limits = np.iinfo(dot.weights)
    kept: Array = np.clip(blocks, limits.min, limits.max)
    for half in (0, 2) if dot.saturates else ():
        above = below = np.zeros((), I16)
        for word, neighbour in np.ndindex(dot.words, 2):
            weights = kept[..., word, half + neighbour, :]
            np.clip(weights, -MOST_TOGETHER - below, MOST_TOGETHER - above, out=weights)
            above, below = above + np.maximum(weights, 0), below + np.minimum(weights, 0)
    return kept


def _words(blocks: Array, dot: Dot) -> Array:
    """Pack [..., word, neighbour, lane] as [..., word, lane], or in the order of a `MatrixStep`."""
    words = blocks.swapaxes(-1, -2).astype(dot.weights, order="C").view(dot.word)[..., 0]
    if not dot.matrix:
        return words
    return words.reshape(*words.shape[:-1], dot.rows, dot.words).swapaxes(-1, -3).reshape(words.shape)


def _excess(left: Array, dot: Dot) -> Excess:
    """The extra steps for what the ordinary ones leave, given as [panel, step, vector, word, neighbour, lane]."""
    panels, _, vectors, words, _, lanes = left.shape
    places = np.argwhere(left.any((3, 4, 5)))
    pending, found = left[*places.T], [(places[:0], np.zeros((0, words, lanes), dot.word))]
    while len(places):
        kept = _safe(pending, dot)
        found.append((places, _words(kept, dot)))
        remains = (pending != kept).any((1, 2, 3))
        places, pending = places[remains], (pending - kept)[remains]
    places, weights = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((places[:, 1], places[:, 2], places[:, 0]))
    panel, step, vector = places[order].T
    counts = np.bincount(panel * vectors + vector, minlength=panels * vectors)
    starts = np.concatenate([[0], np.cumsum(counts.reshape(panels, vectors).max(1))])
    entry = starts[panel] + np.arange(len(order)) - (np.cumsum(counts) - counts)[panel * vectors + vector]
    excess = Excess(
        starts, np.zeros((starts[-1], vectors), I32), np.zeros((starts[-1], vectors, words, lanes), dot.word)
    )
    excess.steps[entry, vector], excess.weights[entry, vector] = step, weights[order]
    return excess
