"""Writing graphs, and looking at the files with LiteRT's own copy of the schema."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from formats.tflite.compare import PLAIN, XNNPACK, assert_close
from lissom.conversion.for_tflite import to_tflite
from lissom.formats.request import Request
from lissom.formats.storage import WriteOptions
from lissom.formats.tflite.read.reader import read
from lissom.graph import Graph
from lissom.graph.interpreter import interpret
from lissom.passes import simplify

_KINDS = {number: name for name, number in vars(schema.BuiltinOperator).items()}


def written(graph, **storage):
    graph = graph.copy()
    simplify(graph)
    return to_tflite(graph, WriteOptions(**storage))


def run_in_litert(data, feeds, kernels=PLAIN):
    interpreter = Interpreter(model_content=data, num_threads=1, experimental_op_resolver_type=kernels)
    for given in interpreter.get_input_details():
        interpreter.resize_tensor_input(given["index"], feeds[given["name"]].shape, strict=True)
    interpreter.allocate_tensors()
    for given in interpreter.get_input_details():
        interpreter.set_tensor(given["index"], feeds[given["name"]])
    interpreter.invoke()
    # The binding cannot fetch an empty tensor.
    return {
        y["name"]: interpreter.get_tensor(y["index"]) if y["shape"].all() else np.empty(y["shape"], y["dtype"])
        for y in interpreter.get_output_details()
    }


def read_back(data, feeds):
    return interpret(read(data, Request({name: x.shape for name, x in feeds.items()})), feeds)


def tree(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


def kinds(data):
    """The operators of the main subgraph, in order."""
    model = tree(data)
    return [_KINDS[model.operatorCodes[x.opcodeIndex].builtinCode] for x in model.subgraphs[0].operators]


def graph_of(build, **feeds):
    """The graph that `build` makes of inputs like these feeds. An input whose name ends in _ has an open first axis."""
    graph = Graph()
    inputs = [graph.input(n, x.dtype, ("n", *x.shape[1:]) if n[-1] == "_" else x.shape) for n, x in feeds.items()]
    results = build(*inputs)
    for position, y in enumerate(results if isinstance(results, list | tuple) else [results]):
        graph.output(f"y{position}", y)
    return graph


def assert_writes(build, tolerance=1e-5, steps=0, kernels=(PLAIN, XNNPACK), **feeds):
    """LiteRT, and our own reader, must agree with the NumPy meaning. Gives the file."""
    graph = graph_of(build, **feeds)
    data, expected = written(graph), interpret(graph, feeds)
    for each in kernels:
        assert_close(run_in_litert(data, feeds, each), expected, tolerance, steps)
    assert_close(read_back(data, feeds), expected, tolerance, steps)
    return data


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
