"""The dtypes for a session's type names, such as "tensor(float)"."""

from __future__ import annotations

from typing import Any

import numpy as np

from lissom.compat.onnxruntime.descriptions import dtype_name
from lissom.compat.onnxruntime.errors import BadCallError


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return bool if ort_type == "tensor(bool)" else _dtype_in(np, ort_type)

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return _dtype_in(torch, ort_type)


def _dtype_in(library: Any, ort_type: str) -> Any:
    if (dtype := getattr(library, dtype_name(ort_type), None)) is None:
        raise BadCallError(f"{library.__name__} has no dtype for {ort_type}")
    return dtype
