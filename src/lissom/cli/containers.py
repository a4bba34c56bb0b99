"""Outputs that are sequences, maps or optionals, as plain tensors."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lissom.ir.dtypes import Array


def flatten(outputs: Mapping[str, object]) -> dict[str, Array]:
    """Name each element of a container as Python would, such as y[0]. An empty one leaves nothing."""
    tensors: dict[str, Array] = {}
    for name, output in outputs.items():
        if isinstance(output, list | dict):
            items = output.items() if isinstance(output, dict) else enumerate(output)
            tensors |= flatten({f"{name}[{key!r}]": element for key, element in items})
        elif output is not None:
            tensors[name] = np.asarray(output)
    return tensors
