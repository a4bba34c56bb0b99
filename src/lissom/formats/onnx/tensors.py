"""Arrays from ONNX tensors: dense, sparse, or mapped from the model's files."""

from __future__ import annotations

import math
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto

from lissom.errors import ModelError, UnsupportedError
from lissom.formats.files import MAPPED_BYTES, Files, nothing_beside
from lissom.formats.onnx.wire import reference
from lissom.formats.sniff import is_lfs_pointer
from lissom.ir import dims, limits
from lissom.ir.dtypes import I64, U8, Array, DType
from lissom.ir.guards import OpError
from lissom.ir.types import TensorType


@cache
def dtype_of(code: int) -> DType:
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise OpError(f"{code} is not an element type")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


class TensorReader:
    """Reads the tensors of one model."""

    def __init__(self, files: Files | None = None) -> None:
        self._files = files
        self._zeros = limits.ZeroAllowance()

    def dense(self, tensor: TensorProto) -> Array:
        dtype = dtype_of(tensor.data_type)
        shape = _shape(tensor, dtype)
        is_external = tensor.data_location == TensorProto.EXTERNAL
        if not is_external and not tensor.HasField("raw_data"):
            return _decoded(tensor)
        bits = _bits(tensor.data_type, dtype)
        expected = (math.prod(shape) * bits + 7) // 8
        raw = self._external(tensor, expected) if is_external else self._embedded(tensor.raw_data)
        if raw.size != expected or dtype.hasobject:
            raise OpError(f"{raw.size} bytes do not hold a tensor of {dtype}{dims.show(shape)}")
        if bits < 8:
            return _decoded(TensorProto(data_type=tensor.data_type, dims=shape, raw_data=raw.tobytes()))
        # Protobuf aligns nothing, and copying would cost more than NumPy loses on a large unaligned array.
        return (raw.view(dtype) if expected >= MAPPED_BYTES else np.require(raw.view(dtype), None, "A")).reshape(shape)

    def sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        shape = _shape(tensor, values.dtype)
        if not self._zeros.grants(math.prod(shape) * values.itemsize, values.nbytes + indices.nbytes):
            raise UnsupportedError(
                f"the sparse tensor {tensor.values.name!r} of {dims.show(shape)} has only {values.size} values, "
                "and exceeds the limit on the zeros that a file may stand for"
            )
        if indices.dtype != I64 or values.ndim != 1 or indices.shape not in (values.shape, (values.size, len(shape))):
            raise OpError(f"{indices.dtype}{list(indices.shape)} cannot index sparse values of {list(values.shape)}")
        if ((indices < 0) | (indices >= (math.prod(shape) if indices.ndim == 1 else shape))).any():
            raise OpError(f"a sparse index lies outside the shape {dims.show(shape)}")
        strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], I64)
        flat = indices if indices.ndim == 1 else indices @ strides
        if np.unique(flat).size != flat.size:
            raise OpError("a sparse index repeats")
        dense = np.full(shape, "", object) if values.dtype.hasobject else np.zeros(shape, values.dtype)
        dense.reshape(-1)[flat] = values
        return dense

    def _embedded(self, raw_data: bytes) -> Array:
        if self._files and (span := reference(raw_data)):
            return self._files.model.array(*span)
        return np.frombuffer(raw_data, U8)

    def _external(self, tensor: TensorProto, expected: int) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location, span = fields.get("location", ""), (fields.get("offset", "0"), fields.get("length", str(expected)))
        if not all(isinstance(text, str) and text.isdecimal() and len(text) < 20 for text in span):
            raise OpError(f"external data has offset {span[0]!r} and length {span[1]!r}")
        contents = self._files.beside(location) if self._files else nothing_beside(location)
        offset, length = map(int, span)
        if offset + length > contents.size:
            what = "a Git LFS pointer" if is_lfs_pointer(contents.view()[:64]) else "cut short"
            raise ModelError(
                f"the data file {location!r} is {what}: it has {contents.size} bytes, "
                f"but tensor {tensor.name!r} ends at byte {offset + length}"
            )
        return contents.array(offset, length)


def _shape(tensor: TensorProto | onnx.SparseTensorProto, dtype: DType) -> tuple[int, ...]:
    shape = tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise OpError(f"a tensor cannot have the shape {dims.show(shape)}")
    limits.check_type(TensorType(dtype, shape))
    return shape


@cache
def _bits(code: int, dtype: DType) -> int:
    """The width of an element in a file, where the narrowest types are packed."""
    name = TensorProto.DataType.Name(code).removeprefix("U").removeprefix("INT").removeprefix("FLOAT")
    return int(name[0]) if name.partition("E")[0] in ("2", "4", "6") else 8 * dtype.itemsize


def _decoded(tensor: TensorProto) -> Array:
    try:
        array = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise OpError(f"the data do not fill a tensor of {dims.show(tensor.dims)}: {error}") from None
    return array.astype(dtype_of(tensor.data_type), copy=False)
