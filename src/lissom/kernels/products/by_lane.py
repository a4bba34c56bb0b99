"""The register tile for NEON, which multiplies by one lane of a vector, or one small matrix by another.

So one load gives a row's inputs for several steps. Those stay in registers, and the weights pass by.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product

from lissom.codegen import Emitter, Pointer, Target, Val
from lissom.codegen.arch.dots import Dot
from lissom.codegen.lanes import joined

# The vectors of weights that are in registers at once. One instruction loads two.
WEIGHTS = 2

# Gives a vector of weights, from the numbers of its word of depth and of its vector of columns.
Weights = Callable[[int, int], Val]


def suits(target: Target, dot: Dot) -> bool:
    return target.arch.multiplies_by_lane and not dot.temporaries and dot.sums.itemsize >= 4


def most_rows(target: Target, dot: Dot, vectors: int) -> int:
    """The height of the tallest tile whose sums and inputs fit the registers."""
    return (target.registers - WEIGHTS) // (vectors * dot.words + dot.rows) * dot.rows


class Sums:
    """The sums of `height` rows, in a list for each band of `dot.rows`. They start from one row's `initial`, or 0."""

    def __init__(self, k: Emitter, dot: Dot, height: int, vectors: int, initial: Sequence[Val] | None = None) -> None:
        self.k, self.dot, self.height, self.lanes = k, dot, height, k.target.lanes_of(dot.sums)
        if initial is None:
            initial = [k.constant(0, dot.sums, self.lanes)] * (vectors * dot.words)
        elif dot.matrix:
            initial = [x for value in initial for x in dot.matrix.regrouped([value] * dot.rows)]
        self.bands = [[k.variable(value) for value in initial] for _ in range(0, height, dot.rows)]

    def add_along(self, rows: Sequence[Pointer], count: int, weights: Weights) -> None:
        """Take the next `count` words of each row, where those are neighbours."""
        for first in range(0, count, self.lanes):
            words = [row.words(self.dot.word, first, min(self.lanes, count - first)) for row in rows]
            for at, inputs in self._steps(words).items():
                self._add(inputs, first + at, weights)

    def add_across(self, column: Pointer, at: int, weights: Weights) -> None:
        """Take word number `at` of all rows, where those are neighbours."""
        tops = range(0, self.height, self.lanes)
        words = [column.vector(top, min(self.lanes, self.height - top)) for top in tops]
        self._add([x.shuffle([lane] * self.lanes) for x in words for lane in range(x.lanes or 1)], at, weights)

    def results(self) -> list[list[Val]]:
        """Each row's vectors of sums."""
        bands, words = [[total.value for total in band] for band in self.bands], self.dot.words
        if not (matrix := self.dot.matrix):
            return bands
        blocks = [[matrix.regrouped(band[at : at + words]) for at in range(0, len(band), words)] for band in bands]
        return [list(row) for band in blocks for row in zip(*band, strict=True)][: self.height]

    def _steps(self, words: list[Val]) -> dict[int, list[Val]]:
        """The inputs of each band, by the word at which their step starts."""
        dot, count = self.dot, words[0].lanes or 1
        # An odd last row stands in for its partner.
        words += words[-1:] * (-len(words) % dot.rows)
        bands = [joined(words[top : top + dot.rows]) for top in range(0, len(words), dot.rows)]
        picks = [row * count + word for row in range(dot.rows) for word in range(dot.words)]
        picks *= self.lanes // len(picks)
        steps = {at: [band.shuffle([at + x for x in picks]) for band in bands] for at in range(0, count, dot.words)}
        if dot.rows > 1:
            self.k.settle(x for inputs in steps.values() for x in inputs)
        return steps

    def _add(self, inputs: Sequence[Val], at: int, weights: Weights) -> None:
        dot, columns = self.dot, list(zip(*self.bands, strict=True))
        places = list(product(range(dot.words), range(len(columns) // dot.words)))
        for first in range(0, len(places), WEIGHTS):
            loaded = {v * dot.words + word: weights(at + word, v) for word, v in places[first : first + WEIGHTS]}
            for number, weight in loaded.items():
                for total, x in zip(columns[number], inputs, strict=True):
                    old = total.value
                    total.value = dot.matrix.add(old, x, weight) if dot.matrix else dot.add(old, [x], [weight])
            # LLVM would load the weights of all steps first, and spill.
            self.k.settle(total.value for number in loaded for total in columns[number])
