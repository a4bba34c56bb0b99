"""Quantised operators in the very arithmetic of LiteRT's reference kernels.

An exact read spells every quantised operator so, or refuses it. Any other read does so only where float arithmetic
between Dequantize and Quantize would stray by more than one step, or would be a detour.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lissom.formats.tflite.read.reference import arithmetic, movement, products, recurrent, reduce, softmax, tables
from lissom.formats.tflite.read.reference.call import SPELLINGS, Call, holds_steps
from lissom.formats.tflite.read.registry import Context, Importer
from lissom.graph import Value
from lissom.ir.dtypes import I8, I16, U8

__all__ = ["arithmetic", "movement", "products", "recurrent", "reduce", "softmax", "spelled", "tables"]

# These kernels read no scale, so they serve plain integers too, such as the pixels of a picture.
_SCALE_FREE = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")


def spelled(importer: Importer, node: Context) -> Sequence[Value] | None:
    """The operator's results, or None where its importer will do."""
    operator, exact = node.operator, node.scope.exact
    if not any(map(holds_steps, (*operator.inputs, *operator.outputs))):
        if operator.kind not in _SCALE_FREE or node.input(0).dtype not in (I8, U8, I16):
            return None
        exact = True
    if operator.kind not in SPELLINGS:
        if exact and not importer.stored:
            node.refuse(f"with exact=True, a quantised {operator.kind}")
        return None
    spell, by_default = SPELLINGS[operator.kind]
    inputs = [node.scope.stored(tensor) if tensor else None for tensor in operator.inputs]
    call = Call(node.graph, operator, node.scope, importer.function, *importer.bind(node, inputs))
    # Scales may overflow or vanish as they are combined; what must be finite is checked where it is used.
    with np.errstate(all="ignore"):
        result = spell(call) if exact or by_default(call) else None
    return None if result is None else [result]
