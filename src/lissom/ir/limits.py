"""Resource limits. Each is far above real models, and keeps a small file from exhausting time or memory."""

from __future__ import annotations

import math
from functools import lru_cache

from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.guards import OpError
from lissom.ir.types import TensorType

# NumPy cannot iterate over more.
MOST_AXES = 32
MOST_TENSOR_BYTES = 1 << 40
# The characters in a symbolic size. Each node can double them.
LONGEST_SIZE = 50_000
# A window's stride, dilation or pad, along one axis.
MOST_WINDOW_CELLS = 1 << 20
# The cells that one interpolated sample reads. Their number grows exponentially with the rank.
MOST_CORNERS = 256
# The length of an axis that is sampled. Kernels count its cells in 32 bits.
MOST_SAMPLED_CELLS = 1 << 30
# The samples of a RoiAlign in one bin, along one axis, if their number is fixed.
MOST_SAMPLING_RATIO = 1024

MOST_NODES = 500_000
# Of functions, branches and loops within each other.
DEEPEST_NESTING = 48
# A loop's body is read again when a state grows, and so is every loop within it.
MOST_READINGS = 256
# How many nodes a file's node may stand for, once functions are inlined; and how many bytes a sparse tensor's byte.
MOST_EXPANSION = 1000
# Zeros cost a file nothing, so its sparse tensors may take this much more, all together.
FREE_ZERO_BYTES = 1 << 27

# A folded result may be this large, or twice its operands.
FOLDED_BYTES = 1 << 20
# A chain of folds may grow to this multiple of that size, or of the constants that it began with.
MOST_GROWTH = 16
# All the constants together that folding makes from next to nothing.
MOST_CONJURED_BYTES = 1 << 28
# The elements that one fold may work through, besides its operands and results.
MOST_FOLDING_EFFORT = 1 << 24
# The cells of a table that is worked out at load, such as a Fourier transform's.
MOST_TABLE_CELLS = 1 << 22


@lru_cache(maxsize=256)
def check_type(kind: TensorType) -> None:
    """Refuse a tensor that is too large whatever its open sizes are. An empty one counts too: strides overflow."""
    if kind.rank > MOST_AXES:
        raise OpError(f"a tensor of {kind.rank} axes is above the limit of {MOST_AXES}")
    check_sizes(kind.shape)
    least = (dim if isinstance(dim, int) else dims.bounds(dim)[0] for dim in kind.shape)
    if math.prod(max(length, 1) for length in least) * kind.dtype.itemsize > MOST_TENSOR_BYTES:
        raise OpError(f"a tensor of {kind} is too large: the limit is {MOST_TENSOR_BYTES} bytes")


def check_sizes(sizes: tuple[Dim, ...]) -> None:
    for size in sizes:
        if not isinstance(size, int) and sum(len(a.text) for atoms, _ in size.terms for a in atoms) > LONGEST_SIZE:
            raise OpError(f"a size is too intricate: its formula is above the limit of {LONGEST_SIZE} characters")


def check_table(cells: int) -> None:
    if cells > MOST_TABLE_CELLS:
        raise OpError(f"a table of {cells} cells is above the limit of {MOST_TABLE_CELLS}")


class ZeroAllowance:
    """The memory that the sparse tensors of one file may take when they are made dense."""

    def __init__(self) -> None:
        self._left = FREE_ZERO_BYTES

    def grants(self, dense_bytes: int, stored_bytes: int) -> bool:
        excess = max(dense_bytes - MOST_EXPANSION * stored_bytes, 0)
        if excess > self._left:
            return False
        self._left -= excess
        return True
