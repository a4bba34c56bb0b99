"""The drop-in interpreter, held to what LiteRT itself answers."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as real
from ai_edge_litert import schema_py_generated as schema

import lissom
from formats.tflite.builder import TANH, Model, Subgraph, Tensor, fed, op, variable, weights
from lissom.compat import litert

F = np.float32


def layer(**details):
    x, w = (
        fed(1, 6, dtype="int8", scale=0.05, zero=3, **details),
        weights(4, 6, dtype="int8", span=(-99, 99), scale=0.01),
    )
    return Model(op("FULLY_CONNECTED", x, w, None, out=Tensor("int8", (1, 4), scale=0.11, zero=-2))).data


def both(data):
    return [
        module.Interpreter(model_content=data, experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF)
        for module in (litert, real)
    ]


@pytest.mark.parametrize("signature", [None, (-1, 6)], ids=["fixed", "open"])
def test_details_and_results_through_resizes(signature):
    def transcript(interpreter):
        for rows in (1, 5, 1):
            (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
            interpreter.resize_tensor_input(x["index"], [rows, 6])
            interpreter.allocate_tensors()
            yield interpreter.get_input_details(), interpreter.get_output_details()
            interpreter.set_tensor(x["index"], np.arange(rows * 6, dtype=np.int8).reshape(rows, 6) * 4)
            interpreter.tensor(x["index"])()[0, 0] = -100
            interpreter.invoke()
            yield interpreter.get_tensor(y["index"])

    np.testing.assert_equal(*(list(transcript(interpreter)) for interpreter in both(layer(signature=signature))))


def test_every_tensor_is_described_and_constants_can_be_read():
    scales = {"scale": [0.1, 0.2, 0.3, 0.4], "span": (-9, 9)}
    x, w = fed(1, 6, dtype="int8", scale=0.05, zero=3), weights(4, 6, dtype="int8", **scales)
    quantized = Model(op("FULLY_CONNECTED", x, w, None, out=Tensor("int8", (1, 4), scale=0.11)))
    levels = [
        schema.DimensionMetadataT(0, 2),
        schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT([0, 1, 2]), 1, schema.Int32VectorT([2, 0])),
    ]
    sparsity = schema.SparsityParametersT([0, 1], None, levels)
    sparse = Model(op("DENSIFY", Tensor("float32", (2, 3), "constant", np.ones(2, F), sparsity=sparsity)))
    for model in (sparse, delay_line(), quantized):
        ours, theirs = both(model.data)
        np.testing.assert_equal(ours.get_tensor_details(), theirs.get_tensor_details())
        np.testing.assert_equal(ours._get_ops_details(), theirs._get_ops_details())
        assert ours.num_subgraphs() == theirs.num_subgraphs()
    np.testing.assert_equal(ours.get_tensor(1), theirs.get_tensor(1), strict=True)


def allocated(module):
    interpreter = module.Interpreter(model_content=layer())
    interpreter.allocate_tensors()
    return interpreter


def resized(module, shape):
    interpreter = module.Interpreter(model_content=Model(op("ADD", fed(1, 6), weights(6))).data)
    interpreter.resize_tensor_input(0, shape)
    return interpreter


MISTAKES = {
    "no model": lambda module: module.Interpreter(),
    "no file": lambda module: module.Interpreter("no such file.tflite"),
    "junk": lambda module: module.Interpreter(model_content=b"not a model at all"),
    "threads": lambda module: module.Interpreter(model_content=layer(), num_threads=0),
    "custom": lambda module: module.Interpreter(
        model_content=Model(op("Odd", fed(2), custom=b"")).data
    ).allocate_tensors(),
    "early invoke": lambda module: module.Interpreter(model_content=layer()).invoke(),
    "early set": lambda module: module.Interpreter(model_content=layer()).set_tensor(0, np.zeros((1, 6), np.int8)),
    "early get": lambda module: module.Interpreter(model_content=layer()).get_tensor(2),
    "invoke after a resize": lambda module: resized(module, [2, 6]).invoke(),
    "impossible size": lambda module: resized(module, [1, 5]).allocate_tensors(),
    "strict": lambda module: allocated(module).resize_tensor_input(0, [2, 6], strict=True),
    "dtype": lambda module: allocated(module).set_tensor(0, np.zeros((1, 6), F)),
    "shape": lambda module: allocated(module).set_tensor(0, np.zeros((2, 6), np.int8)),
    "index": lambda module: allocated(module).get_tensor(99),
    "signature": lambda module: allocated(module).get_signature_runner("none"),
    "no signature": lambda module: allocated(module).get_signature_runner(),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_handler_written_for_litert_catches_the_mistake(name):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        MISTAKES[name](real)
    with pytest.raises(theirs.type) as ours:
        MISTAKES[name](litert)
    assert isinstance(ours.value, lissom.LissomError)


def test_what_is_not_served_says_so():
    model = Model(op("NEG", op("ADD", fed(2), weights(2))))
    with pytest.warns(UserWarning, match="no delegates"):
        interpreter = litert.Interpreter(model_content=model.data, experimental_delegates=[object()])
    interpreter.allocate_tensors()
    with pytest.raises(lissom.UnsupportedError, match="compiled in"):
        interpreter.set_tensor(1, np.zeros(2, F))
    with pytest.raises(lissom.UnsupportedError, match="fused away"):
        interpreter.get_tensor(2)
    for caught in (ValueError, OSError):
        with pytest.raises(caught, match="libedgetpu"):
            litert.load_delegate("libedgetpu.so.1")


def recurrent():
    inputs = fed(1, 2, signature=(1, -1)), weights(3, 2), weights(3, 3), weights(3), variable(1, 3)
    return Model(op("RNN", *inputs, fused_activation_function=TANH))


def handle(name):
    return op("VAR_HANDLE", out="resource", shared_name=name)


def initialiser():
    effects = [op("ASSIGN_VARIABLE", handle("last"), weights(1, 2), out=[])]
    return op("CALL_ONCE", out=[], init_subgraph_index=Subgraph([], effects=effects))


def delay_line():
    first, x = initialiser(), fed(1, 2)
    y = op("ADD", x, op("READ_VARIABLE", handle("last"), out="float32"))
    return Model(y, effects=[first, op("ASSIGN_VARIABLE", handle("last"), y, out=[])], inputs=[x])


def signature(key, subgraph, output):
    return schema.SignatureDefT([schema.TensorMapT("x", 0)], [schema.TensorMapT("y", output)], key, subgraph)


@pytest.mark.parametrize("make", [recurrent, delay_line])
def test_state_is_kept_shared_with_the_signature_and_reset_as_in_litert(make):
    def transcript(interpreter):
        interpreter.allocate_tensors()
        for between in (interpreter.allocate_tensors, interpreter.reset_all_variables, interpreter.allocate_tensors):
            interpreter.set_tensor(0, np.ones((1, 2), F))
            interpreter.invoke()
            yield interpreter.get_tensor(output)
            yield interpreter.get_signature_runner()(x=np.ones((1, 2), F))["y"]
            between()

    model = make()
    (output,) = model.tree.subgraphs[0].outputs
    model.tree.signatureDefs = [signature("step", 0, output)]
    np.testing.assert_allclose(*(list(transcript(interpreter)) for interpreter in both(model.data)), atol=1e-5)


def test_signatures_that_share_a_variable_are_refused():
    model, x = delay_line(), fed(1, 2)
    first = initialiser()
    index = model.add(Subgraph([op("MUL", x, op("READ_VARIABLE", handle("last"), out="float32"))], [x], [first]))
    outputs = [model.tree.subgraphs[n].outputs[0] for n in (0, index)]
    model.tree.signatureDefs = [signature("step", 0, outputs[0]), signature("look", index, outputs[1])]
    interpreter, ones = litert.Interpreter(model_content=model.data), np.ones((1, 2), F)
    for key in ("look", "step"):
        interpreter.get_signature_runner(key)(x=ones)
    with pytest.raises(lissom.UnsupportedError, match="cannot share"):
        interpreter.get_signature_runner("look")(x=ones)


def test_invoke_runs_the_first_subgraph_whatever_the_order_of_signatures():
    def transcript(interpreter):
        yield interpreter.get_signature_list(), interpreter.get_input_details()
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, np.array([1, -2], F))
        interpreter.invoke()
        yield interpreter.get_tensor(1)
        runner = interpreter.get_signature_runner("magnitude")
        for length in (3, 5, 3):
            yield runner(x=-np.arange(length, dtype=F)), runner.get_input_details(), runner.get_output_details()

    model = Model(op("NEG", fed(2)))
    model.tree.signatureDefs = [signature("magnitude", model.add(Subgraph([op("ABS", fed(3))])), 1)]
    model.tree.signatureDefs.append(signature("negative", 0, 1))
    np.testing.assert_equal(*(list(transcript(interpreter)) for interpreter in both(model.data)))


def test_a_signature_runner(tmp_path):
    graph = lissom.Graph()
    graph.output("doubled", graph.input("x", ["rows", 3]) * 2)
    lissom.write(graph, path := tmp_path / "model.tflite")
    ours, theirs = litert.Interpreter(str(path)), real.Interpreter(str(path))
    assert ours.get_signature_list() == theirs.get_signature_list()
    for rows in (4, 1, 0):
        x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
        np.testing.assert_equal(ours.get_signature_runner()(x=x), theirs.get_signature_runner()(x=x))
