"""Storing constants: dense, halved, sparse, or in a file beside the model."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from lissom.formats.onnx.opsets import element_code
from lissom.formats.onnx.order import every_node
from lissom.formats.storage import WriteOptions
from lissom.ir.dtypes import F16, F32, I64, U8, Array
from lissom.ir.limits import ZeroAllowance

# Protobuf cannot parse a longer message.
MOST_MESSAGE_BYTES = (1 << 31) - 1
# Shape inference reads small constants, and cannot read external ones.
LEAST_EXTERNAL_BYTES = 1024
# Engines map external data, for which Windows needs this alignment.
ALIGNMENT = 1 << 16
LEAST_WEIGHTS = 64
_LAYERS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Gather", "LSTM", "GRU", "RNN"}


def store(graph: GraphProto, constants: Mapping[str, Array], storage: WriteOptions, data_path: Path) -> None:
    """Give the graph the constants that it uses. If they do not fit in a message, they go to `data_path`."""
    nodes = list(every_node(graph.node))
    defaults = {declared.name for declared in graph.input}
    used = defaults | {name for node in nodes for name in node.input}
    weights = {name for node in nodes if node.op_type in _LAYERS for name in node.input} - defaults
    dense: dict[str, Array] = {}
    makers: list[NodeProto] = []
    # Sparse tensors cannot be external, so they must leave room in the message.
    room: float = MOST_MESSAGE_BYTES // 2
    zeros = ZeroAllowance()
    for name, array in constants.items():
        if name not in used:
            continue
        casts = []
        if storage.halve_weights and name in weights and (half := _halved(array)) is not None:
            stored = name
            while stored in used:
                stored += "_float16"
            casts.append(helper.make_node("Cast", [stored], [name], to=TensorProto.FLOAT))
            name, array = stored, half
        size = _sparse_bytes(array) if storage.sparse and name not in defaults else np.inf
        if size < min(array.nbytes, room) and zeros.grants(array.nbytes, int(size)):
            makers.append(_sparse_constant(name, array))
            room -= size
        else:
            dense[name] = array
        makers += casts
    if makers:
        makers += graph.node
        del graph.node[:]
        graph.node.extend(makers)

    # A tensor's name, shape and framing take far less than this.
    overhead = sum(len(name.encode()) + 256 for name in dense)
    if graph.ByteSize() + overhead + sum(array.nbytes for array in dense.values()) <= MOST_MESSAGE_BYTES:
        graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in dense.items())
    else:
        _store_externally(graph, dense, data_path)


def _halved(array: Array) -> Array | None:
    """The array as float16, or None if it would overflow."""
    if array.dtype != F32 or array.size < LEAST_WEIGHTS:
        return None
    with np.errstate(over="ignore"):
        half = array.astype(F16)
    return half if np.array_equal(np.isinf(half), np.isinf(array)) else None


def _sparse_bytes(array: Array) -> float:
    fits = array.dtype.kind in "fiu" and array.size >= LEAST_WEIGHTS
    return int(np.count_nonzero(array)) * (I64.itemsize + array.itemsize) if fits else np.inf


def _sparse_constant(name: str, array: Array) -> NodeProto:
    """A Constant with a sparse value. Unlike a sparse initializer it has a plain type, so any operator takes it."""
    flat = array.ravel()
    # ONNX Runtime refuses a sparse tensor without values.
    indices = np.asarray(np.flatnonzero(flat) if flat.any() else [0], I64)
    parts = numpy_helper.from_array(flat[indices], name), numpy_helper.from_array(indices)
    return helper.make_node("Constant", [], [name], sparse_value=helper.make_sparse_tensor(*parts, array.shape))


def _store_externally(graph: GraphProto, constants: Mapping[str, Array], path: Path) -> None:
    with path.open("wb") as file:
        for name, array in constants.items():
            if array.nbytes < LEAST_EXTERNAL_BYTES or array.dtype.hasobject:
                graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            if array.nbytes >= ALIGNMENT:
                file.write(bytes(-file.tell() % ALIGNMENT))
            offset = file.tell()
            # Only the narrow types need packing.
            is_plain = array.dtype.kind in "biuf"
            file.write(array.ravel().view(U8).data if is_plain else numpy_helper.from_array(array).raw_data)
            tensor = graph.initializer.add(name=name, data_type=element_code(array.dtype), dims=array.shape)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": path.name, "offset": offset, "length": file.tell() - offset}.items():
                tensor.external_data.add(key=key, value=str(value))
