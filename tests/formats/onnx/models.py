"""Small ONNX models written as text, and their results in Lissom's interpreter and in ONNX Runtime."""

import os

import numpy as np
import onnx

from lissom.formats import Request, read
from lissom.graph.interpreter import interpret
from lissom.graph.structure import Unpinned
from lissom.ir.types import boxed, unboxed

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def model(body, inputs, *, outputs="y", opset=21, functions="", **constants):
    """`inputs` reads like "float[n, 3] x"; each further keyword is an initializer. The outputs have no type."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "ai.onnx.ml": 3]>'
    proto = onnx.parser.parse_model(f"{header} main ({inputs}) => ({outputs}) {{ {body} }} {functions}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array(data), name) for name, data in constants.items())
    return proto


def array(data):
    """Python's floats become float32."""
    converted = np.asarray(data)
    is_plain = not isinstance(data, np.ndarray | np.generic)
    return converted.astype(np.float32) if is_plain and converted.dtype == np.float64 else converted


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def run(proto, **feeds):
    """Lissom's outputs, after specialising on whatever the reader asks for."""
    shapes, values = {}, {}
    while True:
        try:
            return evaluate(read(proto, Request(shapes, values)), **feeds)
        except Unpinned as unpinned:
            shapes |= {name: np.shape(feeds[name]) for name in unpinned.shapes}
            values |= {name: feeds[name] for name in unpinned.values}


def evaluate(graph, **feeds):
    given = {
        name: x if graph.signature[name].dtype.hasobject else array(x)
        for name, x in feeds.items()
        if name in graph.signature
    }
    results = interpret(graph, {name: boxed(x, graph.signature[name]) for name, x in given.items()})
    return [unboxed(result, graph.outputs[name].type) for name, result in results.items()]


def onnx_runtime(proto, **feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {name: x if isinstance(x, dict) else array(x) for name, x in feeds.items()})


def assert_agrees(proto, graph=None, **feeds):
    """With a graph, that one reading must serve these feeds; without, the reader may specialise."""
    results = evaluate(graph, **feeds) if graph else run(proto, **feeds)
    assert_same(results, onnx_runtime(proto, **feeds))


def assert_same(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def operators(graph):
    return [node.op.name for node in graph.nodes]
