"""Arguments of the wrong kind, and ones that the caller goes on to change."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import lissom
from lissom.graph import Graph

# Each new value of `axes` makes the model read its source again.
SUM = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
    model (float[n, 3] x, int64[1] axes, float gain) => (float[?] y) {
        total = ReduceSum<keepdims = 0>(x, axes)
        y = Mul(total, gain)
    }""").SerializeToString()
ONES = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shapes": (2, 3)}, "shapes must map input names to sizes, not be a tuple"),
        ({"shapes": np.array([2, 3])}, "shapes must map input names to sizes"),
        ({"shapes": {"x": 2}}, "the shape of 'x' must be a sequence of sizes"),
        ({"shapes": {"x": "2x3"}}, "the shape of 'x' must be a sequence of sizes"),
        ({"shapes": {"x": (1 << 70, 3)}}, "does not fit"),
        ({"values": 3}, "values must map input names to arrays or numbers"),
        ({"values": {"gain": None}}, "input 'gain' is float32, which cannot hold None"),
        ({"values": {"gain": "2"}}, "input 'gain' is float32, which cannot hold '2'"),
        ({"outputs": 3}, "outputs must be the names of one tensor or more"),
        ({"outputs": []}, "outputs must be the names of one tensor or more"),
        ({"outputs": [["y"]]}, "outputs must be the names of one tensor or more"),
    ],
)
def test_load_says_what_it_expected(arguments, message):
    with pytest.raises(lissom.InputError, match=re.escape(message)):
        lissom.load(SUM, **arguments)


@pytest.mark.parametrize("function", [lissom.load, lissom.read])
def test_sizes_that_the_network_refuses_are_the_callers_fault(function):
    pool = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
        model (float[1, 1, n] x) => (float[1, 1, ?] y) { y = MaxPool<kernel_shape = [5]>(x) }""")
    with pytest.raises(lissom.InputError, match=r"MaxPool.*2 cells"):
        function(pool, shapes={"x": (1, 1, 2)})
    pool.graph.node[0].attribute[0].ints[0] = -1
    with pytest.raises(lissom.ModelError):
        function(pool, shapes={"x": (1, 1, 2)})


def test_a_model_keeps_what_it_was_given():
    source, gain = bytearray(SUM), np.array(2, np.float32)
    model = lissom.load(source, values={"gain": gain})
    source.clear()
    gain[...] = 0
    assert model(ONES, [1]).tolist() == [6, 6]


def test_a_relative_path_outlives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sum.onnx").write_bytes(SUM)
    model = lissom.load("sum.onnx")
    monkeypatch.chdir(tmp_path.parent)
    assert model(ONES, [1], 1).tolist() == [3, 3]


def test_a_size_beyond_any_memory_is_refused_when_it_is_fed():
    g = lissom.Graph()
    g.output("y", g.input("x", ["n", 3]) @ ONES.T)
    with pytest.raises(lissom.InputError, match="more memory"):
        lissom.load(g, threads=2)(np.broadcast_to(ONES[0], (1 << 50, 3)))


def test_a_guard_without_an_origin():
    graph = Graph()
    graph.output("y", x := graph.input("x", ONES.dtype, ["n"]))
    graph.checks.at_least(x.shape[0], 2, "{} is less than {}")
    with pytest.raises(lissom.InputError, match=r"^1 is less than 2"):
        lissom.load(graph, shapes={"x": [1]})


def test_pad_refuses_ragged_lists():
    with pytest.raises(lissom.InputError, match="pad takes an array"):
        lissom.pad([[1], [1, 2]], 1)
