"""What a reshape does to axes."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.ir import dims
from lissom.ir.dims import Dim

Groups = list[tuple[list[int], list[int]]]


def matching_axes(old: Sequence[Dim], new: Sequence[Dim]) -> Groups | None:
    """The runs of axes, none of length 1, that a reshape turns into each other."""
    before, after = ([axis for axis, length in enumerate(shape) if length != 1] for shape in (old, new))
    groups = []
    while before and after:
        for i, j in ((i, j) for i in range(1, len(before) + 1) for j in range(1, len(after) + 1)):
            if dims.product(old[axis] for axis in before[:i]) == dims.product(new[axis] for axis in after[:j]):
                groups.append((before[:i], after[:j]))
                before, after = before[i:], after[j:]
                break
        else:
            return None
    return None if before or after else groups
