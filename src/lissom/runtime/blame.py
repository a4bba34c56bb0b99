"""Finding the nodes that make a call too large. This happens after the failure, so it costs other calls nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lissom.errors import InputError
from lissom.ir import dims
from lissom.runtime.plan import HostStage, NativeStage, Step

# NumPy raises ValueError for a shape that overflows, and Python raises OverflowError for such a length.
SIZE_ERRORS = (MemoryError, OverflowError, ValueError)
_NUMPYS_WORDS = ("array is too big", "Maximum allowed", "iterator is too large")


def is_about_size(error: Exception) -> bool:
    return not isinstance(error, ValueError) or str(error).startswith(_NUMPYS_WORDS)


def too_large(nodes: Sequence[str], reason: object) -> InputError:
    return InputError(f"{', '.join(nodes)}: these inputs need more memory than there is: {reason}".removeprefix(": "))


def hungriest(steps: Sequence[Step], stage: NativeStage | HostStage | None, sizes: Mapping[str, int]) -> Sequence[str]:
    """The nodes of the stage's first step that is about as large as any. Later ones only inherit its size."""
    if isinstance(stage, HostStage):
        return steps[stage.step].nodes
    # Even an empty tensor can be too long for NumPy.
    lengths = {name: max(length, 1) for name, length in sizes.items()}
    appetites = {n: dims.static(dims.substitute(steps[n].nbytes, lengths)) for n in (stage.steps if stage else ())}
    most = max(appetites.values(), default=0)
    return next((steps[n].nodes for n, nbytes in appetites.items() if 4 * nbytes >= most), ())
