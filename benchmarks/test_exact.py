"""The zoo's integer TFLite models against LiteRT's reference kernels, bit for bit: make zoo."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import lissom
from benchmarks import zoo

INTEGER_MODELS = [name for name in zoo.names("int8") if zoo.MODELS[name].get("file", "").endswith(".tflite")]


def mended(data):
    """LiteRT refuses a vector whose scales are said to lie along another axis than its only one."""
    model = schema.ModelT.InitFromPackedBuf(data)
    for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
        if tensor.quantization and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def reference(name, **options):
    data = zoo.path(name).read_bytes()
    interpreter = Interpreter(
        model_content=mended(data) if name == "person_detect" else data,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        **options,
    )
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter, feeds, wanted):
    for given in interpreter.get_input_details():
        interpreter.set_tensor(given["index"], feeds[given["name"]])
    interpreter.invoke()
    return {tensor["name"]: interpreter.get_tensor(tensor["index"]) for tensor in wanted}


def assert_equal_over(calls, name, model, peer, wanted):
    for seed in range(calls):
        feeds = zoo.feeds(name, seed)
        found = model.run(feeds)
        for tensor, expected in invoke(peer, feeds, wanted).items():
            np.testing.assert_array_equal(found[tensor], expected, err_msg=f"{tensor}, call {seed}", strict=True)


@pytest.mark.parametrize("name", [*INTEGER_MODELS, "person_detect", "wake_word_stream"])
def test_outputs_are_equal(name):
    peer, model = reference(name), lissom.load(zoo.path(name), exact=True, fallback=False)
    assert_equal_over(200 if name == "wake_word_stream" else 3, name, model, peer, peer.get_output_details())


@pytest.mark.parametrize("name", [*INTEGER_MODELS, "person_detect", "wake_word_stream"])
def test_every_layer_is_equal(name):
    """On random inputs a classifier's output is mostly saturated, and would hide a wrong layer."""
    peer = reference(name, experimental_preserve_all_tensors=True)
    main = schema.ModelT.InitFromPackedBuf(zoo.path(name).read_bytes()).subgraphs[0]
    results = {int(index) for operator in main.operators if operator.outputs is not None for index in operator.outputs}
    wanted = [t for t in peer.get_tensor_details() if t["index"] in results and t["quantization"][0]]
    model = lissom.load(zoo.path(name), exact=True, fallback=False, outputs=[tensor["name"] for tensor in wanted])
    assert_equal_over(50 if name == "wake_word_stream" else 1, name, model, peer, wanted)


@pytest.mark.parametrize("name", ["tiny_keywords_hybrid", "person_detect", "wake_word_stream"])
def test_runs_by_default(name):
    """Steps add up over a network, so this only asks for the same probabilities within 5%."""
    peer, model = reference(name), lissom.load(zoo.path(name), fallback=False)
    (output,) = peer.get_output_details()
    for seed in range(20):
        feeds = zoo.feeds(name, seed)
        (expected,), (found,) = invoke(peer, feeds, [output]).values(), model.run(feeds).values()
        assert np.abs(found.astype(float) - expected).max() * (output["quantization"][0] or 1) <= 0.05
