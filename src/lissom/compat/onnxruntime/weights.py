"""Weights that a session's options supply, in place of those in the model's own files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from lissom.compat.onnxruntime.options import SessionOptions
from lissom.compat.onnxruntime.values import OrtValue, show
from lissom.errors import ModelError
from lissom.formats.sniff import contents
from lissom.loading.source import Scattered, local_path

FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"


def source_for(model: str | bytes, options: SessionOptions) -> str | bytes | Scattered:
    """The model with all that the options add, as one source. The cache's key then covers every part."""
    entry, files = options._entries.get(FOLDER_ENTRY), options._files
    if not (entry or files or options._initializers or options._external_initializers):
        return model
    main = model if isinstance(model, bytes) else local_path(model)
    folder = Path(entry) if entry else main.parent if isinstance(main, Path) else None
    if options._initializers or options._external_initializers:
        data = main if isinstance(main, bytes) else contents(main)
        main, replaced = _redirected(data, options._initializers, options._external_initializers)
        files = files | replaced
    return Scattered(main, folder, files)


def _redirected(
    model: bytes, shared: Mapping[str, OrtValue], external: Mapping[str, OrtValue]
) -> tuple[bytes, dict[str, bytes]]:
    """The model with these initializers as external data, and that data by location.

    Shared initializers may serve several models, so a name that this one lacks is passed over.
    """
    import onnx
    from google.protobuf.message import DecodeError

    from lissom.formats.onnx.order import every_node, subgraphs

    try:
        proto = onnx.ModelProto.FromString(model)
    except DecodeError:
        raise ModelError("the model is damaged, cut short, or not an ONNX model") from None
    graphs = [proto.graph, *(graph for node in every_node(proto.graph.node) for graph in subgraphs(node))]
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    if missing := external.keys() - {x.name for x in tensors if x.data_location == x.EXTERNAL}:
        raise ModelError(f"the model has no initializer {min(missing)!r} with external data")
    values, files = {**external, **shared}, {}
    for tensor in (x for x in tensors if x.name in values):
        name, value = tensor.name, values[tensor.name]
        if (value.element_type(), value.shape()) != (tensor.data_type, list(tensor.dims)):
            declared = f"{tensor.DataType.Name(tensor.data_type).lower()}{list(tensor.dims)}"
            raise ModelError(f"initializer {name!r} is {declared}, and cannot be replaced by {show(value.numpy())}")
        files[location := f"<initializer {name}>"] = onnx.numpy_helper.from_array(value.numpy()).raw_data
        tensor.CopyFrom(onnx.TensorProto(name=name, data_type=tensor.data_type, dims=tensor.dims))
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value=location)
    return proto.SerializeToString(deterministic=True), files
