"""Moving values between the lanes of vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from lissom.codegen.values import Val, llvm_type
from lissom.ir.dtypes import I64, U64, DType

# Shuffles within groups of this many bytes are cheap on every target.
_GROUP_BYTES = 16


def across(vector: Val, combine: Callable[[Val, Val], Val]) -> Val:
    """Combine a vector's lanes into a scalar, by halves."""
    while vector.lanes and vector.lanes > 1:
        lanes, half = list(range(vector.lanes)), vector.lanes // 2
        vector = combine(vector.shuffle(lanes[:half]), vector.shuffle(lanes[half:]))
    return vector.lane(0)


def across_each(vectors: Sequence[Val], combine: Callable[[Val, Val], Val]) -> Val:
    """What `across` gives for each vector, side by side. There are as many vectors as lanes."""
    lanes = len(vectors)
    while half := len(vectors) // 2:
        low = [lane + lanes - half if lane & half else lane for lane in range(lanes)]
        pairs, high = zip(vectors[:half], vectors[half:], strict=True), [pick + half for pick in low]
        vectors = [combine(a.shuffle(low, b), a.shuffle(high, b)) for a, b in pairs]
    return vectors[0]


def sums_of(vectors: Sequence[Val]) -> Val:
    """The sum of each vector's lanes, side by side. There are as many vectors as elements fill a group."""
    group, lanes, sums = len(vectors), vectors[0].lanes or 1, list(vectors)
    evens = [
        side * lanes + start + i for start in range(0, lanes, group) for side in (0, 1) for i in range(0, group, 2)
    ]
    while len(sums) > 1:
        pairs = zip(sums[::2], sums[1::2], strict=True)
        sums = [a.shuffle(evens, b) + a.shuffle([pick + 1 for pick in evens], b) for a, b in pairs]
    (total,) = sums
    while (total.lanes or 1) > group:
        low, high = parted(total, 2)
        total = low + high
    return total


def joined(vectors: Sequence[Val]) -> Val:
    """One long vector of several, whose number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = joined(vectors[: len(vectors) // 2]), joined(vectors[len(vectors) // 2 :])
    return low.shuffle(list(range(2 * (low.lanes or 1))), high)


def parted(vector: Val, count: int) -> list[Val]:
    """The reverse of `joined`."""
    each = (vector.lanes or 1) // count
    return [vector.shuffle(list(range(i * each, (i + 1) * each))) for i in range(count)] if count > 1 else [vector]


def reinterpreted(vector: Val, dtype: DType) -> Val:
    """The same bytes in lanes of another width."""
    lanes = (vector.lanes or 1) * vector.dtype.itemsize // dtype.itemsize
    return Val(vector.k, dtype, lanes, vector.k.pure(f"bitcast {vector} to {llvm_type(dtype, lanes)}"))


def transposed(rows: Sequence[Val]) -> list[Val]:
    """Transpose a square of vectors: the elements within each group, and then the groups."""
    square = list(rows)
    group = min(len(rows), _GROUP_BYTES // rows[0].dtype.itemsize)
    for unit, reach in ((1, group), (group, len(rows))):
        for _ in range((reach // unit).bit_length() - 1):
            square = _riffled(square, unit, reach)
    return square


def _riffled(square: list[Val], unit: int, reach: int) -> list[Val]:
    """Interleave the two halves of every `reach` rows, `unit` elements at a time."""

    def source(position: int) -> tuple[int, int]:
        block, within = divmod(position, reach)
        pair, half = divmod(within // unit, 2)
        return block * reach + pair * unit + position % unit, half

    size, result = len(square), []
    for row, half in map(source, range(size)):
        picks = [side * size + lane + half * reach // 2 for lane, side in map(source, range(size))]
        result.append(square[row].shuffle(picks, square[row + reach // 2]))
    return result


def in_any_lane(flags: Val) -> Val:
    if flags.lanes is None:
        return flags
    return Val(flags.k, flags.dtype, None, flags.k.intrinsic(f"vector.reduce.or.{flags.k.suffix(flags)}", "i1", flags))


def bitmask(flags: Val) -> Val:
    """Up to 64 flags as the low bits of a uint64."""
    k, kind = flags.k, f"i{flags.lanes}"
    bits = k.pure(f"bitcast {flags} to {kind}")
    return Val(k, U64, None, bits if flags.lanes == 64 else k.pure(f"zext {kind} {bits} to i64"))


def lowest_bit(bits: Val) -> Val:
    """The position of a uint64's lowest set bit, or 64."""
    return Val(bits.k, U64, None, bits.k.intrinsic("cttz.i64", "i64", bits, "i1 false")).to(I64)


def set_bits(word: Val) -> Iterator[Val]:
    """A loop over the numbers of a word's set bits, from the lowest."""
    k, left = word.k, word.k.variable(word)
    with k.while_(lambda: left.value.differs(0)):
        yield lowest_bit(left.value)
        left.value &= left.value - 1
