"""What each opset allows, by the schemas of the `onnx` package."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import onnx
from onnx import TensorProto, defs, helper

from lissom.ir.dtypes import DType

OLDEST, DEFAULT, NEWEST = 13, 20, defs.onnx_opset_version()


class InexpressibleError(Exception):
    """A node cannot be written in the opset at hand. `opset` is the nearest that would do, if any."""

    def __init__(self, reason: str, opset: int | None = None) -> None:
        super().__init__(reason if opset is None else f"{reason} needs opset {opset}")
        self.opset = opset


def element_code(dtype: DType) -> int:
    try:
        return int(helper.np_dtype_to_tensor_dtype(dtype))
    except (KeyError, ValueError):
        raise InexpressibleError(f"there is no element type {dtype}") from None


def check_node(operator: str, opset: int, dtypes: tuple[DType | None, ...], attributes: tuple[str, ...]) -> None:
    """Refuse a node that the opset does not have. `dtypes` are those of its inputs, where known."""
    if missing := _missing(operator, opset, dtypes, attributes):
        later = (n for n in range(opset + 1, NEWEST + 1) if not _missing(operator, n, dtypes, attributes))
        needed = next(later, None)
        raise InexpressibleError(missing if needed else f"there is no {missing}", needed)


def has_operands_type(operator: str, output: int) -> bool:
    """Whether an output has the type of the data that the operator takes, unlike an index or a truth value."""
    schema = defs.get_schema(operator)
    return schema.outputs[output].type_str in {formal.type_str for formal in schema.inputs}


def input_types(schema: defs.OpSchema) -> list[Sequence[str]]:
    """What each input may be, such as "tensor(float)". An input's own `types` raises in onnx 1.20."""
    constraints = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    return [constraints.get(formal.type_str, [formal.type_str]) for formal in schema.inputs]


@cache
def _missing(operator: str, opset: int, dtypes: tuple[DType | None, ...], attributes: tuple[str, ...]) -> str | None:
    try:
        schema = defs.get_schema(operator, opset)
    except onnx.defs.SchemaError:
        return operator
    for attribute in attributes:
        if attribute not in schema.attributes:
            return f"{operator} with {attribute}"
    slots = input_types(schema)
    for position, dtype in enumerate(dtypes):
        # A container passes as dtype object, like a string.
        if dtype is not None and not dtype.hasobject:
            allowed = slots[min(position, len(slots) - 1)]
            if f"tensor({TensorProto.DataType.Name(element_code(dtype)).lower()})" not in allowed:
                return f"{operator} of {dtype}"
    return None
