"""Telling whether a call branches as the one did that a program was compiled for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from lissom.ir.dtypes import Array
from lissom.ir.guards import Guard, GuardError, check_guards
from lissom.ir.types import TensorType, bind_sizes


@dataclass(frozen=True)
class Assumptions:
    """What a graph takes for granted about the sizes of its inputs."""

    signature: Mapping[str, TensorType]
    guards: tuple[Guard, ...]

    def admits(self, arrays: Mapping[str, Array]) -> bool:
        sizes: dict[str, int] = {}
        for name in self.signature.keys() & arrays.keys():
            bind_sizes(sizes, self.signature[name], arrays[name])
        try:
            check_guards(self.guards, sizes)
        except GuardError:
            return False
        return True
