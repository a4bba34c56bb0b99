"""ONNX Runtime's wrapper for a tensor. All memory is the CPU's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lissom.compat.onnxruntime.descriptions import type_name
from lissom.compat.onnxruntime.devices import OrtMemoryInfo, check_device
from lissom.compat.onnxruntime.errors import BadCallError
from lissom.ir.dtypes import Array, DType


class OrtValue:
    def __init__(self, content: Any) -> None:
        # A run may also give a sequence, a map or nothing.
        self._content = content

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """Wrap an array, sharing its memory if it is contiguous."""
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        check_device(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not isinstance(self._content, np.ndarray):
            raise BadCallError("this OrtValue holds no tensor")
        return self._content

    def update_inplace(self, data: Array | OrtValue) -> None:
        array, given = self.numpy(), np.asarray(data)
        if (given.dtype, given.size) != (array.dtype, array.size):
            raise BadCallError(f"this OrtValue is {show(array)}, and cannot take {show(given)}")
        array[...] = given.reshape(array.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return type_name(self.numpy().dtype)

    def element_type(self) -> int:
        from onnx import helper

        return int(helper.np_dtype_to_tensor_dtype(self.numpy().dtype))

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and all(isinstance(x, np.ndarray) for x in self._content)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def content(value: Any) -> Any:
    return value._content if isinstance(value, OrtValue) else value


def dtype_of(element_type: Any) -> DType:
    """The dtype for a NumPy type, or for ONNX's number of one."""
    if isinstance(element_type, int):
        from onnx import helper

        element_type = helper.tensor_dtype_to_np_dtype(element_type)
    dtype: DType = np.dtype(element_type)
    if dtype.hasobject:
        raise BadCallError("strings have no buffer of their own; pass an array")
    return dtype


def show(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"
