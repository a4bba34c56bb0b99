"""Sizes that change from call to call: guards, recompiling, and host steps that make new sizes."""

import numpy as np
import onnx.parser
import pytest

import lissom
from engine.harness import ROUNDING, assert_close, graph_of, noise, weights
from lissom import ops
from lissom.codegen.module import Module
from lissom.graph import build
from lissom.graph.interpreter import interpret

# Only a model that can be read anew lets a size stretch that was not declared as 1.
DIFFERENCE = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    difference (float[m, n] a, float[m, n] b) => (float[m, n] c) { c = Sub(a, b) }
""")


@pytest.fixture
def compilations(monkeypatch):
    modules, objects = [], Module.objects
    monkeypatch.setattr(Module, "objects", lambda module: modules.append(module) or objects(module))
    return modules


def stem(x):
    with x.graph.at("Conv 'stem'"):
        return x.graph.add(ops.Conv(ops.Window.plain((3, 5)), channels_last=False), x, weights(x, 4, 2, 3, 5))


def test_a_new_size_compiles_nothing(compilations):
    graph = graph_of(stem, (None, 2, None, None))
    model = lissom.load(graph, threads=1)
    for shape in ((1, 2, 3, 5), (3, 2, 90, 70), (0, 2, 4, 6), (2, 2, 8, 9), (1, 2, 3, 5)):
        assert_close(model(noise(shape)), interpret(graph, {"x0": noise(shape)})["y0"], ROUNDING)
    assert len(compilations) == 1


def test_an_image_smaller_than_the_kernel():
    model = lissom.load(graph_of(stem, (1, 2, None, None)))
    before = model(noise((1, 2, 6, 6)))
    message = r"Conv 'stem': an axis of 4 cells.* window of 5 \(inputs: 'x0' \[1, 2, 6, 4\]\)"
    for _ in range(2):
        with pytest.raises(lissom.InputError, match=message):
            model(noise((1, 2, 6, 4)))
    np.testing.assert_array_equal(model(noise((1, 2, 6, 6))), before)


def test_sizes_that_stretch_from_one_are_compiled_once_for_each_pattern(compilations):
    model = lissom.load(DIFFERENCE, threads=1)
    for n in (3, 19):
        for shapes in (((n, 5), (n, 5)), ((1, n), (4, n)), ((n, 1), (1, 7))):
            a, b = noise(shapes[0]), noise(shapes[1], seed=1)
            np.testing.assert_array_equal(model(a, b), a - b, strict=True)
    assert len(compilations) == 3
    assert model(noise((1, 2)), noise((0, 2))).shape == (0, 2)


@pytest.mark.parametrize("shapes", [((2, 3), (2, 4)), ((1, 3), (2, 4))], ids=str)
def test_sizes_that_do_not_broadcast(shapes):
    model = lissom.load(DIFFERENCE)
    with pytest.raises(lissom.InputError, match="sizes 3 and 4 do not broadcast"):
        model(*map(noise, shapes))


@pytest.mark.parametrize("length", [2**19, 2**21], ids=["too large", "overflowing"])
def test_a_result_that_no_memory_could_hold(length):
    model = lissom.load(graph_of(lambda x: x.expand([x.shape[0]] * 3), (None,)))
    with pytest.raises(lissom.InputError, match="need more memory than there is"):
        model(np.zeros(length, "f4"))
    assert model([1, 2]).shape == (2, 2, 2)


def positives(x):
    doubled = x * 2
    where = x.graph.add(ops.NonZero(x.graph.symbol()), doubled > 0)
    return build.gather(doubled, where.reshape([-1]), 0) + 1


@pytest.mark.parametrize("host_steps", [0, 1])
def test_a_size_from_data_between_native_steps(host_steps, monkeypatch):
    if host_steps:
        monkeypatch.setattr("lissom.kernels.selection.non_zero.non_zero", None)
    model = lissom.load(graph_of(positives, (None,)))
    for x in (noise((50,)), noise((50,), seed=1), -np.ones(50, "f4"), noise((9000,)), noise((50,))):
        np.testing.assert_array_equal(model(x), x[x > 0] * 2 + 1, strict=True)
    natives = [step.native for step in model.profile({"x0": noise((50,))})]
    assert natives[0] and natives[-1] and natives.count(False) == host_steps


def test_a_guard_on_a_size_that_the_data_decides():
    model = lissom.load(graph_of(lambda x: positives(x).reshape([2]), (None,)))
    with pytest.raises(lissom.InputError, match="cannot reshape 3 elements"):
        model([1, 2, 3])
    assert model([1, -2, 3]).tolist() == [3, 7]
