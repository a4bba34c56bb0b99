"""Operator versions. A runtime refuses a version that it does not know, where it might otherwise compute wrongly."""

from __future__ import annotations

from lissom.formats.tflite.write.draft import DraftOperator
from lissom.ir.dtypes import BOOL, F16, I8, I16, I32, I64, U8, DType

_SINCE_INT8 = (
    "ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION DEQUANTIZE EXP GATHER GELU LOG LOG_SOFTMAX "
    "LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 "
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SOFTMAX STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV"
)
# The version that first took each type of data.
_BY_DTYPE: dict[DType, dict[str, int]] = {
    I8: dict.fromkeys(_SINCE_INT8.split(), 2)
    | {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4, "BROADCAST_TO": 3, "FILL": 3},
    U8: {"RELU": 2},
    I16: {"DEQUANTIZE": 3, "GATHER": 4, "TRANSPOSE": 5, "BROADCAST_TO": 3, "FILL": 3},
    I32: {"ABS": 5, "SIGN": 2},
    I64: {"ADD": 4, "SUB": 4, "MUL": 5},
    F16: {"DEQUANTIZE": 3},
    BOOL: {"GATHER": 3, "TRANSPOSE": 3, "STRIDED_SLICE": 3, "FILL": 2},
}
# And more than four axes.
_BY_RANK = {"TRANSPOSE": 4, "STRIDED_SLICE": 4, "PAD": 4, "PADV2": 4, "SUB": 3, "DIV": 2, "MAXIMUM": 3, "MINIMUM": 3}
_CASTS = {"uint32": 2, "int8": 3, "uint16": 4, "float64": 5, "float16": 5, "bfloat16": 7}


def version(operator: DraftOperator) -> int:
    kind = operator.kind
    if not operator.inputs:
        return 1
    data = operator.inputs[kind in ("TRANSPOSE_CONV", "FILL")]
    by_rank = _BY_RANK.get(kind, 1) if len(data.shape) > 4 else 1
    return max(_BY_DTYPE.get(data.dtype, {}).get(kind, 1), by_rank, _by_feature(operator))


def _by_feature(operator: DraftOperator) -> int:
    inputs, options = operator.inputs, operator.options
    match operator.kind:
        case "CONV_2D" if inputs[0].shape[-1] != inputs[1].shape[-1]:
            return 6
        case "DEPTHWISE_CONV_2D" if (options["dilation_h_factor"], options["dilation_w_factor"]) != (1, 1):
            return 2
        case "FULLY_CONNECTED" if inputs[1].blocks:
            return 12
        case "FULLY_CONNECTED" if options["keep_num_dims"]:
            return 5
        case "TRANSPOSE_CONV":
            return 4 if options["fused_activation_function"] else 3
        case "TRANSPOSE" if len(inputs[0].shape) > 5:
            return 6
        case "RESIZE_BILINEAR" if options["half_pixel_centers"]:
            return 3
        case "RESIZE_NEAREST_NEIGHBOR" if options["half_pixel_centers"] or options["align_corners"]:
            return 3
        case "DEQUANTIZE" if inputs[0].grid and not inputs[0].grid.is_uniform:
            return 5
        case "QUANTIZE" if operator.outputs[0].dtype == I16:
            return 2
        case "MUL" if (a := inputs[0].grid) and (b := inputs[1].grid) and (product := operator.outputs[0].grid):
            return 3 if a.scales[0] * b.scales[0] >= product.scales[0] else 1
        case "CAST":
            return max(_CASTS.get(x.dtype.name, 1) for x in (*inputs, *operator.outputs))
        case "BROADCAST_TO":
            return 2
    return 1
