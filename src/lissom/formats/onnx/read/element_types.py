"""Refusing operand types that the standard never allows an operator, such as strings for Conv.

Widths are not judged: Lissom runs many that an opset leaves out.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import onnx

from lissom.formats.onnx.opsets import input_types
from lissom.formats.onnx.tensors import dtype_of
from lissom.graph import Value
from lissom.ir import dtypes
from lissom.ir.dtypes import DType
from lissom.ir.guards import OpError
from lissom.ir.types import ContainerType

_NUMBERS = frozenset({"floats", "integers"})
# The operators outside the standard that take strings.
_ON_TEXT = {"Tokenizer": frozenset({"strings"}), "MurmurHash3": _NUMBERS | {"strings"}}


def check_operands(domain: str, operator: str, inputs: Sequence[Value | None]) -> None:
    slots = _allowed(domain, operator)
    for position, x in enumerate(inputs):
        allowed = slots[min(position, len(slots) - 1)]
        if x and not isinstance(x.type, ContainerType) and _kind(x.dtype) not in allowed:
            raise OpError(f"input {position} must hold {' or '.join(sorted(allowed)) or 'a map'}, not {x.dtype}")


@lru_cache(maxsize=1024)
def _allowed(domain: str, operator: str) -> list[frozenset[str]]:
    """For each input, the kinds that any opset allows. The last stands for all further inputs."""
    slots: dict[int, frozenset[str]] = {}
    version = 2**31 - 1
    while version > 0 and onnx.defs.has(operator, version, domain):
        schema = onnx.defs.get_schema(operator, version, domain)
        for position, types in enumerate(input_types(schema)):
            names = (text.rpartition("(")[2].rstrip(")").upper() for text in types if "map(" not in text)
            kinds = {_kind(dtype_of(onnx.TensorProto.DataType.Value(name))) for name in names}
            slots[position] = slots.get(position, frozenset()) | kinds
        version = schema.since_version - 1
    return list(slots.values()) or [_ON_TEXT.get(operator, _NUMBERS | {"bools"})]


@lru_cache(maxsize=64)
def _kind(dtype: DType) -> str:
    if dtypes.is_float(dtype):
        return "floats"
    return "integers" if dtypes.is_integer(dtype) else {"b": "bools", "c": "complex numbers"}.get(dtype.kind, "strings")
