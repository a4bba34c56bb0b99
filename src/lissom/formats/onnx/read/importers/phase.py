"""The phase of a spectrum, as PyTorch exports it.

Its atan2(y, x) adds pi to atan(y / x) if y > 0, and else takes pi away. So an exact 0 gives -pi where PyTorch itself
gives +pi, and two give NaN. A real signal's first bin has such a zero; ONNX Runtime's transform leaves noise there.
"""

from __future__ import annotations

import math
from collections.abc import Container

from lissom import ops
from lissom.graph import Value, pointwise


def intended_phase(is_left: Value, turned: Value, angle: Value, spectra: Container[Value]) -> Value | None:
    """A true atan2, if these operands of a Where spell PyTorch's on the result of a Fourier transform."""
    match _operands(turned, "where"), [x for slope in _operands(angle, "atan") for x in _operands(slope, "div")]:
        case (is_above, plus, minus), (y, x):
            spelled = (
                _is_spelled(is_left, "less", x, 0)
                and _is_spelled(is_above, "less", 0, y)
                and _is_spelled(plus, "add", angle, math.pi)
                and _is_spelled(minus, "sub", angle, math.pi)
            )
            return pointwise("atan2", y, x) if spelled and _is_part_of(y, spectra) else None
    return None


def _is_spelled(value: Value, primitive: str, *operands: Value | float) -> bool:
    def fits(found: Value, wanted: Value | float) -> bool:
        if isinstance(wanted, Value):
            return found is wanted
        # Loosely enough for a float16 pi.
        return found.scalar is not None and math.isclose(found.scalar, wanted, rel_tol=1e-3)

    return bool(found := _operands(value, primitive)) and all(map(fits, found, operands))


def _operands(value: Value, primitive: str) -> tuple[Value, ...]:
    return value.operands if isinstance(value.op, ops.Pointwise) and value.op.primitive == primitive else ()


def _is_part_of(value: Value, spectra: Container[Value]) -> bool:
    """Whether a value's elements are those of a spectrum, perhaps scaled."""
    while value not in spectra:
        variables = [x for x in value.operands if x.constant is None]
        is_scaled = len(variables) == 1 and any(_operands(value, name) for name in ("cast", "mul", "div"))
        if not variables or not (is_scaled or value.picked_from):
            return False
        value = variables[0]
    return True
