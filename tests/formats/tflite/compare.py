"""Running a model in Lissom and in LiteRT."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import lissom
from formats.tflite.builder import Model
from lissom.formats.request import Request
from lissom.formats.tflite.read.reader import read
from lissom.graph.interpreter import interpret

PLAIN, REFERENCE, XNNPACK = (
    OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    OpResolverType.BUILTIN_REF,
    OpResolverType.AUTO,
)


def litert(data, kernels=PLAIN):
    """A function from feeds to outputs, which keeps the model's state."""
    interpreter = Interpreter(model_content=data, num_threads=1, experimental_op_resolver_type=kernels)

    def run(feeds):
        for given in interpreter.get_input_details():
            if tuple(given["shape"]) != feeds[given["name"]].shape:
                interpreter.resize_tensor_input(given["index"], feeds[given["name"]].shape)
                interpreter.allocate_tensors()
        for given in interpreter.get_input_details():
            interpreter.set_tensor(given["index"], feeds[given["name"]])
        interpreter.invoke()
        return {found["name"]: interpreter.get_tensor(found["index"]) for found in interpreter.get_output_details()}

    interpreter.allocate_tensors()
    return run


def interpreted(data):
    graph = read(data, Request())
    state = dict(graph.state)

    def run(feeds):
        results = interpret(graph, feeds | state)
        state.update({name: results.pop(name) for name in state})
        return results

    return run


def run(outputs):
    """Lissom's results for one call."""
    model = Model(outputs)
    return list(interpreted(model.data)(model.feeds()).values())


def assert_agrees(model, *, calls=1, feeds=None, tolerance=1e-5, steps=0, kernels=PLAIN):
    """Floats must be within `tolerance` of the largest magnitude, and integers within `steps`."""
    model = model if isinstance(model, Model) else Model(model)
    data = model.data
    peer, engines = litert(data, kernels), [interpreted(data), lissom.load(data, threads=1).run]
    for given in feeds or [model.feeds() for _ in range(calls)]:
        expected = peer(given)
        for engine in engines:
            assert_close(engine(given), expected, tolerance, steps)


def assert_close(found, expected, tolerance=1e-5, steps=0):
    assert list(found) == list(expected)
    for name, wanted in expected.items():
        assert (found[name].dtype, found[name].shape) == (wanted.dtype, wanted.shape), name
        if wanted.dtype.kind in "fc":
            # The ends of the range stand for "nothing", and must not widen the margin.
            margin = tolerance * max((size for size in np.abs(wanted).ravel().tolist() if size < 1e38), default=0)
            np.testing.assert_allclose(found[name], wanted, rtol=0, atol=margin, equal_nan=False, err_msg=name)
        else:
            assert all(abs(int(a) - int(b)) <= steps for a, b in zip(found[name].flat, wanted.flat, strict=True)), name


def kind_of(outputs):
    """A test id: the operator that makes the outputs."""
    return (outputs[0] if isinstance(outputs, list) else outputs).producer.kind
