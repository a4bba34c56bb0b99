"""Finding the nodes that make a call too large. This happens after the failure, so it costs other calls nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lissom.errors import InputError
from lissom.ir import dims
from lissom.runtime.plan import Step

# NumPy raises ValueError for a shape that overflows, and Python raises OverflowError for such a length.
SIZE_ERRORS = (MemoryError, OverflowError, ValueError)
_NUMPYS_WORDS = ("array is too big", "Maximum allowed", "iterator is too large")


def is_about_size(error: Exception) -> bool:
    return not isinstance(error, ValueError) or str(error).startswith(_NUMPYS_WORDS)


def too_large(nodes: Sequence[str], reason: object) -> InputError:
    return InputError(f"{', '.join(nodes)}: these inputs need more memory than there is: {reason}".removeprefix(": "))


def hungriest(steps: Sequence[Step], next_step: int, sizes: Mapping[str, int]) -> Sequence[str]:
    """The nodes of the first step from here on that is about as large as any. Later ones only inherit its size."""
    if next_step and not steps[next_step - 1].native:
        return steps[next_step - 1].nodes
    # Even an empty tensor can be too long for NumPy.
    lengths, ahead = {name: max(length, 1) for name, length in sizes.items()}, steps[next_step:]
    appetites = [dims.static(dims.substitute(step.nbytes, lengths)) for step in ahead]
    most = max(appetites, default=0)
    return next((step.nodes for step, nbytes in zip(ahead, appetites, strict=True) if 4 * nbytes >= most), ())
