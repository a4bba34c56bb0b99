"""`lissom.write`."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Literal

from lissom import builder, formats, passes
from lissom.builder.graph import unwrap
from lissom.conversion.caveats import caveats, refuse_assumptions
from lissom.conversion.files import staged
from lissom.conversion.interface import IO_TYPES, retype_interface
from lissom.errors import InputError
from lissom.formats.request import Request
from lissom.formats.storage import WriteOptions
from lissom.graph import Graph
from lissom.loading.restrict import restricted, with_defaults


def write(
    graph: builder.Graph,
    path: str | os.PathLike[str],
    *,
    opset: int | None = None,
    weights: Literal["float16"] | None = None,
    store: Literal["dense", "sparse"] = "dense",
    io: Literal["float32", "int8", "uint8"] | None = None,
) -> None:
    """Save a graph as ONNX or TFLite, by the path's suffix. The file appears whole or not at all.

    `opset` is ONNX's. `weights="float16"` halves float32 weights, and `store="sparse"` leaves out the zeros of pruned
    ones. `io` is the type of a quantised model's inputs and outputs.
    """
    if not isinstance(graph, builder.Graph):
        raise InputError(f"write takes a Graph, not {type(graph).__name__}; get one with lissom.read")
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"write takes a path, not {type(path).__name__}")
    storage = storage_for(Path(path), opset, weights, store)
    _check_choice("io", io, None, *IO_TYPES)
    own = with_inputs_for(Path(path), restricted(unwrap(graph), Request(general=True)))
    passes.simplify(own)
    remarks = list(caveats(own))
    if io:
        retype_interface(own, io)
    with staged(Path(path)) as draft:
        save(own, draft, storage)
    for remark in remarks:
        warnings.warn(remark, stacklevel=2)


def storage_for(path: Path, opset: int | None, weights: str | None, store: str) -> WriteOptions:
    """Check what is asked of a file before any work is done for it."""
    if formats.format_for(path) != "ONNX" and opset is not None:
        raise InputError("only an ONNX file has an opset")
    _check_choice("weights", weights, None, "float16")
    _check_choice("store", store, "dense", "sparse")
    return WriteOptions(opset, halve_weights=weights == "float16", sparse=store == "sparse")


def with_inputs_for(path: Path, graph: Graph) -> Graph:
    """The graph with inputs that this file can have. No input of a TFLite model may be left out."""
    if graph.defaults and formats.format_for(path) == "TFLite":
        passes.simplify(graph := with_defaults(graph, graph.defaults))
    return graph


def save(graph: Graph, path: Path, storage: WriteOptions) -> None:
    """Write a portable graph, consuming it."""
    refuse_assumptions(graph)
    # Each format's package takes long to import.
    if formats.format_for(path) == "ONNX":
        from lissom.conversion.for_onnx import to_onnx

        to_onnx(graph, path, storage)
    else:
        from lissom.conversion.for_tflite import to_tflite

        path.write_bytes(to_tflite(graph, storage))


def _check_choice(name: str, given: object, *choices: str | None) -> None:
    if not isinstance(given, str | None) or given not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {given!r}")
