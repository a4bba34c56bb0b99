"""The types that are written, with the file's number for each. Narrower integers are widened to a byte first."""

import ml_dtypes
import numpy as np

from lissom.formats.tflite.schema import BFLOAT16, RESOURCE, TENSOR_TYPES

TYPE_NUMBERS = {dtype: number for number, dtype in TENSOR_TYPES.items() if number != RESOURCE}
TYPE_NUMBERS[np.dtype(ml_dtypes.bfloat16)] = BFLOAT16
