"""The drop-in interpreter, held to what LiteRT itself answers."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as real

import lissom
from formats.tflite.builder import Model, Tensor, fed, op, weights
from lissom.compat import litert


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


def test_mistakes_raise_what_litert_raises():
    for interpreter in both(layer()):
        index = interpreter.get_input_details()[0]["index"]
        with pytest.raises(RuntimeError):
            interpreter.invoke()
        with pytest.raises(RuntimeError):
            interpreter.resize_tensor_input(index, [2, 6], strict=True)
        interpreter.allocate_tensors()
        for wrong in (np.zeros((1, 6), np.float32), np.zeros((2, 6), np.int8)):
            with pytest.raises(ValueError):
                interpreter.set_tensor(index, wrong)
        with pytest.raises(ValueError):
            interpreter.get_signature_runner("none")


def test_a_signature_runner(tmp_path):
    graph = lissom.Graph()
    graph.output("doubled", graph.input("x", ["rows", 3]) * 2)
    lissom.write(graph, path := tmp_path / "model.tflite")
    ours, theirs = litert.Interpreter(str(path)), real.Interpreter(str(path))
    assert ours.get_signature_list() == theirs.get_signature_list()
    for rows in (4, 1):
        x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
        np.testing.assert_equal(ours.get_signature_runner()(x=x), theirs.get_signature_runner()(x=x))
