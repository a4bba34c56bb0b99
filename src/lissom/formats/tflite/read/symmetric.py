"""Weights that LiteRT's kernels read as signed and without a zero point, whatever the file says of them.

Early converters stored the int8 weights of hybrid operators in tensors of type UINT8.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lissom.formats.tflite.read import quantized
from lissom.formats.tflite.schema import INT8, Operator, TensorRecord
from lissom.ir.dtypes import U8, is_float

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_PRODUCTS = ("FULLY_CONNECTED", "BATCH_MATMUL", "EMBEDDING_LOOKUP")
_RECURRENT = (
    *("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN", "SVDF"),
    *("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM"),
)


def is_misdeclared(operator: Operator, position: int) -> bool:
    """Whether an input is such a weight, and has another type or zero point in the file."""
    tensor, kind = operator.inputs[position], operator.kind
    holds_weights = position > 0 if kind in _RECURRENT else position == 1 and kind in (*_CONVOLUTIONS, *_PRODUCTS)
    if not (holds_weights and tensor and tensor.quantization and quantized.is_quantized(tensor)):
        return False
    is_hybrid = any(is_float(output.dtype) for output in operator.outputs)
    if not tensor.quantization.zero_point.any():
        return is_hybrid and tensor.dtype == U8
    if kind in _PRODUCTS:
        return kind == "FULLY_CONNECTED" and not is_hybrid and len(tensor.quantization.scale) > 1
    return is_hybrid or (kind in _CONVOLUTIONS and tensor.dtype != U8)


def as_symmetric(tensor: TensorRecord) -> TensorRecord:
    assert tensor.quantization
    centred = replace(tensor.quantization, zero_point=np.zeros_like(tensor.quantization.zero_point))
    return replace(tensor, type=INT8 if tensor.dtype == U8 else tensor.type, quantization=centred)
