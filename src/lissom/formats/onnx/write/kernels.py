"""The types that ONNX allows an operator, but for which ONNX Runtime has no kernel. It widens float16 by itself."""

from __future__ import annotations

from lissom.formats.onnx.opsets import InexpressibleError
from lissom.ir.dtypes import F32, F64, I16, I32, I64, U16, U32, U64, DType

_ALONG_AN_AXIS = "ReduceSum ReduceMean ReduceProd ReduceMin ReduceMax ArgMin ArgMax TopK"
_FLOAT32_ONLY = "Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Erf Gelu Sinh Softplus Tan"
# A type, the operators that lack it, and a type that gives the same results.
_GAPS: list[tuple[DType, str, DType | None]] = [
    (I16, "Pad", I32),
    (U16, "Pad", I32),
    (U32, f"{_ALONG_AN_AXIS} CumSum Pow", I64),
    (U64, "CumSum Where", I64),
    (U64, f"{_ALONG_AN_AXIS} Unique", None),
    (F64, _FLOAT32_ONLY, None),
]
_STAND_INS = {(operator, dtype): other for dtype, operators, other in _GAPS for operator in operators.split()}
_TAKE_BFLOAT16 = (
    "BitCast Cast Concat Gather GatherElements GatherND Identity If Loop Optional Reshape SequenceConstruct Shape "
    "Slice SplitToSequence Squeeze Transpose Unsqueeze"
)


def kernel_type(operator: str, dtype: DType) -> DType:
    """The type in which to run an operator on data of `dtype`."""
    if dtype.name == "bfloat16" and operator not in _TAKE_BFLOAT16.split():
        return F32
    if (found := _STAND_INS.get((operator, dtype), dtype)) is None:
        raise InexpressibleError(f"ONNX Runtime has no kernel for {operator} of {dtype}")
    return found
