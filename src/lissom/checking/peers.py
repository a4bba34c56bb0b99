"""Other engines behind one interface, each with the settings that make it fastest in float32.

A timed peer imports nothing of Lissom's, so that a benchmark can weigh a peer's process without LLVM in it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Tensors: TypeAlias = Mapping[str, NDArray[Any]]
# Gives outputs by name. They may be overwritten by the next call.
Runner: TypeAlias = Callable[[Tensors], Tensors]


class PeerError(Exception):
    """A peer is not installed, does not read the format, or refuses the model."""


@dataclass(frozen=True)
class Peer:
    name: str
    package: str
    formats: tuple[str, ...]
    adapter: Callable[[Path, Tensors, int], Runner]

    @property
    def version(self) -> str | None:
        """The installed version of the peer, or None."""
        try:
            return metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return None

    def reads(self, path: Path) -> bool:
        return format_of(path) in self.formats

    def load(self, path: Path, sample: Tensors, threads: int) -> Runner:
        """Load a model for feeds with the shapes of `sample`, and run it once."""
        if not self.reads(path):
            raise PeerError(f"{self.name} does not read {format_of(path)} models")
        if self.version is None:
            raise PeerError(f"{self.name} is not installed; its package is {self.package}")
        try:
            run = self.adapter(path, sample, threads)
            run(sample)
        except Exception as error:  # Peers share no base class for their errors.
            raise self.refusal(error) from error
        return run

    def refusal(self, error: Exception) -> PeerError:
        return PeerError(f"{self.name} cannot run this model: {' '.join(str(error).split())}")


def format_of(path: Path) -> str:
    with path.open("rb") as file:
        return "TFLite" if file.read(8)[4:] == b"TFL3" else "ONNX"


def reference_for(path: Path) -> Peer:
    """The engine made by the authors of the model's format."""
    return PEERS["litert" if format_of(path) == "TFLite" else "onnxruntime"]


def first_call(path: Path, feeds: Tensors, optimise: bool = True) -> Tensors:
    """The outputs of a model's first call in its format's own engine, with or without the optimiser."""
    peer = reference_for(path)
    try:
        return (peer if optimise else plain_for(path)).adapter(path, feeds, 1)(feeds)
    except Exception as error:
        raise peer.refusal(error) from error


def plain_for(path: Path) -> Peer:
    """The format's own engine with no optimiser and exact integer sums: the reference for quantised models."""
    return VARIANTS[f"{reference_for(path).name}-plain"]


def _onnxruntime(path: Path, sample: Tensors, threads: int, optimise: bool = True, saturate: bool = True) -> Runner:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    if onnxruntime.__name__.startswith("lissom."):
        # The drop-in has taken the name, and set the real engine aside.
        onnxruntime = import_module("_real_onnxruntime")
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimise else levels.ORT_DISABLE_ALL
    if optimise and not saturate:
        # On x86 without VNNI, a pair of 8-bit products is otherwise cut to 16 bits.
        options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors arrive as exceptions anyway.
    model: str | bytes = str(path)
    if not optimise and not saturate:
        from lissom.formats.onnx.unsigned import with_unsigned_weights

        # That setting is a graph optimisation, so it is off with the others.
        model = with_unsigned_weights(path)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def _openvino(path: Path, sample: Tensors, threads: int) -> Runner:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    # OpenVINO is markedly faster with fixed shapes.
    model.reshape({name: openvino.PartialShape(list(array.shape)) for name, array in sample.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    # Writing into the request's own tensors avoids the slow argument handling of `infer(feeds)`.
    inputs = {name: request.get_tensor(name).data for name in sample}
    ports = [(name, port) for port in compiled.outputs for name in port.get_names()]

    def run(feeds: Tensors) -> Tensors:
        for name, array in feeds.items():
            inputs[name][...] = array
        request.infer(share_outputs=True)
        return {name: request.get_tensor(port).data for name, port in ports}

    return run


def _litert(path: Path, sample: Tensors, threads: int, optimise: bool = True) -> Runner:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    if Interpreter.__module__.startswith("lissom."):
        raise PeerError("install() has put Lissom in its place in this process")
    # The default resolver hands whatever it can to XNNPACK.
    resolver = OpResolverType.AUTO if optimise else OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_path=str(path), num_threads=threads, experimental_op_resolver_type=resolver)
    inputs = {tensor["name"]: tensor["index"] for tensor in interpreter.get_input_details()}
    outputs = {tensor["name"]: tensor["index"] for tensor in interpreter.get_output_details()}
    for name, array in sample.items():
        interpreter.resize_tensor_input(inputs[name], array.shape)
    interpreter.allocate_tensors()

    def fetch(index: int) -> NDArray[Any]:
        try:
            return np.asarray(interpreter.get_tensor(index))
        except ValueError:
            # The binding refuses a tensor without elements.
            details = next(tensor for tensor in interpreter.get_output_details() if tensor["index"] == index)
            if details["shape"].all():
                raise
            return np.empty(details["shape"], details["dtype"])

    def run(feeds: Tensors) -> Tensors:
        for name, array in feeds.items():
            if array.size:
                interpreter.set_tensor(inputs[name], array)
        interpreter.invoke()
        return {name: fetch(index) for name, index in outputs.items()}

    return run


PEERS = {
    peer.name: peer
    for peer in (
        Peer("onnxruntime", "onnxruntime", ("ONNX",), _onnxruntime),
        Peer("openvino", "openvino", ("ONNX", "TFLite"), _openvino),
        Peer("litert", "ai-edge-litert", ("TFLite",), _litert),
    )
}
# Slower settings, which matter to quantised models.
VARIANTS = {
    peer.name: peer
    for peer in (
        Peer("onnxruntime-exact", "onnxruntime", ("ONNX",), partial(_onnxruntime, saturate=False)),
        Peer("onnxruntime-plain", "onnxruntime", ("ONNX",), partial(_onnxruntime, optimise=False, saturate=False)),
        Peer("litert-plain", "ai-edge-litert", ("TFLite",), partial(_litert, optimise=False)),
    )
}
