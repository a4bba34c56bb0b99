"""The .pb files of a test_data_set folder."""

from __future__ import annotations

from google.protobuf.message import DecodeError
from onnx import TensorProto

from lissom.errors import InputError, ModelError
from lissom.formats.onnx.tensors import TensorReader
from lissom.ir.dtypes import Array
from lissom.ir.guards import OpError


def read_tensor(data: bytes) -> tuple[str, Array]:
    """A serialised TensorProto's name, which may be empty, and its contents."""
    try:
        tensor = TensorProto.FromString(data)
        if tensor.data_location == TensorProto.EXTERNAL:
            raise OpError("its data lie in another file")
        return tensor.name, TensorReader().dense(tensor)
    except (DecodeError, OpError, ModelError) as error:
        raise InputError(f"it is not a whole ONNX tensor ({error})") from None
