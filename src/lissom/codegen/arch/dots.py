"""The steps of products: instructions that multiply narrow integers, and add a few products to each 32-bit lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lissom.codegen.lanes import reinterpreted
from lissom.codegen.values import Val
from lissom.ir.dtypes import I16, I32, DType


@dataclass(frozen=True)
class MatrixStep:
    """An instruction that multiplies two small matrices, where a dot product would take one word from each lane.

    Its inputs are the words of one step of `rows` rows, end to end. Its weights are dealt out by column: each of a
    step's vectors in turn gets all the words of the next column. Each of those vectors has a vector of sums.
    """

    rows: int
    # Gives the new sums from the old ones, the inputs and the weights.
    add: Callable[[Val, Val, Val], Val]
    # Turns those vectors of sums into one for each row. Where they are equally many, it also turns them back,
    # and deals out the weights of a `Dot`.
    regrouped: Callable[[Sequence[Val]], list[Val]]

    def add_row(self, total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
        """As `Dot.add`. This is slow, so tiles keep their sums as the instruction leaves them."""
        k, row = total.k, total.k.vector([x.lane(0) for x in inputs] * self.rows)
        return total + self.regrouped([self.add(k.constant(0, I32, total.lanes), row, w) for w in weights])[0]


@dataclass(frozen=True)
class Dot:
    """One step of a product. Its operands are vectors of words, and a word is `per_word` neighbours in depth."""

    name: str
    # Gives the new sums from the old ones, the inputs and the weights.
    add: Callable[[Val, Sequence[Val], Sequence[Val]], Val]
    inputs: DType
    weights: DType
    sums: DType = I32
    per_word: int = 1
    # The time for each word, where a multiply-add of floats takes 1.
    cost: float = 1
    words: int = 1
    # Registers that the step needs for itself.
    temporaries: int = 0
    # Whether products are added in saturating 16 bits: those of each word's first half, and those of its second.
    saturates: bool = False
    matrix: MatrixStep | None = None

    @property
    def rows(self) -> int:
        """The rows that share an instruction."""
        return self.matrix.rows if self.matrix else 1

    @property
    def word(self) -> DType:
        return I32 if self.per_word > 1 else self.weights

    @property
    def group(self) -> int:
        """The products that one step adds to each sum."""
        return self.per_word * self.words


@dataclass(frozen=True)
class BlockDot:
    """One step of a product of int8 inputs and unsigned weights, four neighbours in depth to a word."""

    name: str
    # Gives the new sums from the old ones, the inputs and the weights.
    add: Callable[[Val, Val, Val], Val]
    # Sums of 16 bits are two to a word. They take weights of four bits, and `NIBBLE_STEPS` steps before `widened`.
    sums: DType = I32
    # What must be taken off weights of eight bits, if the instruction reads them as signed.
    bias: int = 0
    # Where the target multiplies by lane: the steps of a tile of one row, and of several.
    row_dot: Dot | None = None
    tile_dot: Dot | None = None


# 2 * 15 * 127 fits 16 bits this many times.
NIBBLE_STEPS = 8


def plain(dtype: DType) -> Dot:
    """The multiply-add of any one dtype."""
    return Dot("", lambda total, x, w: total.k.fma(x[0], w[0], total), dtype, dtype, dtype)


def _singles(total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
    return total + inputs[0].to(I32) * weights[0].to(I32)


def _by_halves(total: Val, inputs: Val, weights: Val) -> Val:
    small, signed = reinterpreted(weights, I16), reinterpreted(inputs, I16)
    return total + ((small & 0xFF) * (signed << 8 >> 8) + (small >> 8) * (signed >> 8))


# In the instructions of any target.
SINGLES = Dot("16-bit singles", _singles, I16, I16)
BY_HALVES = BlockDot("16-bit sums", _by_halves, I16)
