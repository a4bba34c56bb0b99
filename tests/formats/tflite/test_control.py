"""Subgraphs and resource variables, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import lissom
from formats.tflite.builder import Model, Subgraph, Tensor, constant, fed, op, weights
from formats.tflite.compare import assert_agrees
from lissom.errors import ModelError, UnsupportedError
from lissom.formats.request import Request
from lissom.formats.tflite.read.reader import read

F, I32 = "float32", "int32"


def function(body, *like):
    """A subgraph whose inputs are typed like these tensors."""
    inputs = [fed(*x.shape, dtype=x.dtype) for x in like]
    results = body(*inputs)
    return results if isinstance(results, Subgraph) else Subgraph(results, inputs)


def either(condition, then, otherwise, *inputs):
    arms = {"then_subgraph_index": function(then, *inputs), "else_subgraph_index": function(otherwise, *inputs)}
    return op("IF", condition, *inputs, out=[F], **arms)


def repeat(times, body, *states):
    """A loop whose first state counts the turns."""
    states = [constant(0), times, *states]

    def step(turn, limit, *others):
        results = body(turn, *others)
        effects = [result for result in results if not isinstance(result, Tensor)]
        outputs = [op("ADD", turn, 1), limit, *(result for result in results if isinstance(result, Tensor))]
        return Subgraph(outputs, [turn, limit, *others], effects)

    test = function(lambda turn, limit, *_: [op("LESS", turn, limit, out="bool")], *states)
    out = [Tensor(state.dtype, state.shape) for state in states]
    return op("WHILE", *states, out=out, cond_subgraph_index=test, body_subgraph_index=function(step, *states))


def coin():
    return op("LESS", fed(1), 0.0, out="bool")


def turns():
    return fed(dtype=I32, span=(0, 4))


@pytest.mark.parametrize("condition", [coin(), constant([True]), constant([False])])
def test_if(condition):
    sum_, doubled = lambda a, b: [op("ADD", a, b)], lambda a, b: [op("CONCATENATION", a, b, axis=0)]
    assert_agrees(either(condition, sum_, doubled, fed(2, 3), weights(2, 3)), calls=6)


def test_while_keeps_its_weights_constant():
    def step(turn, x, matrix):
        return [op("TANH", op("FULLY_CONNECTED", x, matrix, None)), matrix]

    model = Model(repeat(turns(), step, fed(2, 3), weights(3, 3)))
    assert_agrees(model, calls=6)
    (body,) = read(model.data, Request()).nodes[-1].op.bodies
    assert (3, 3) not in [x.shape for x in body.inputs.values()]


def test_while_with_a_growing_state():
    def step(turn, x):
        return [op("CONCATENATION", x, op("NEG", x), axis=0)]

    assert_agrees(repeat(turns(), step, fed(1, 2)), calls=6)


def test_while_fills_a_list_as_the_tensorflow_converter_does():
    def step(turn, source, filled):
        here, beyond = (op("PACK", row, 0, axis=0, values_count=2) for row in (turn, op("ADD", turn, 1)))
        row = op("STRIDED_SLICE", source, here, beyond, [1, 1], shrink_axis_mask=1, begin_mask=2, end_mask=2)
        before = op("SLICE", filled, [0, 0], op("PACK", turn, -1, axis=0, values_count=2))
        after = op("SLICE", filled, beyond, [-1, -1])
        return [source, op("CONCATENATION", before, op("EXPAND_DIMS", op("EXP", row), 0), after, axis=0)]

    assert_agrees(repeat(turns(), step, fed(4, 3), weights(4, 3)), calls=6)


def test_composite():
    inputs = fed(2, 3), weights(3)
    decomposition = function(lambda x, scale: [op("MUL", op("TANH", x), scale)], *inputs)
    options = {
        "name": "example.scaled_tanh",
        "composite_attributes": list(flexbuffers.Dumps({})),
        "decomposition_subgraph_index": decomposition,
    }
    assert_agrees(op("STABLEHLO_COMPOSITE", *inputs, **options))


def test_a_subgraph_that_calls_itself_is_refused():
    with pytest.raises(ModelError, match="deep"):
        read(Model(op("STABLEHLO_COMPOSITE", fed(2), decomposition_subgraph_index=0)).data, Request())


def handle(name):
    return op("VAR_HANDLE", out="resource", shared_name=name)


def initialiser(**values):
    effects = [op("ASSIGN_VARIABLE", handle(name), value, out=[]) for name, value in values.items()]
    return op("CALL_ONCE", out=[], init_subgraph_index=Subgraph([], effects=effects))


def delay_line():
    first = initialiser(history=op("NEG", weights(3, 2)), gain=weights(2))
    history, gain = (op("READ_VARIABLE", handle(name), out="float32") for name in ("history", "gain"))
    window = op("CONCATENATION", history, fed(1, 2, name="state:0"), axis=0)
    keep = op("ASSIGN_VARIABLE", handle("history"), op("SLICE", window, [1, 0], [3, 2]), out=[])
    kept = op("READ_VARIABLE", handle("history"), out="float32")
    return Model([op("MUL", window, gain), kept], effects=[first, keep])


def test_variables_agree_with_litert():
    assert_agrees(delay_line(), calls=5)


def test_reset_puts_the_variables_back():
    model, x = lissom.load(delay_line().data), np.ones((1, 2), F)
    first, second = model(x)[0], model(x)[0]
    assert not np.array_equal(first, second)
    model.reset()
    np.testing.assert_array_equal(model(x)[0], first)


def test_a_state_is_an_input_and_an_output_under_a_free_name():
    graph = read(delay_line().data, Request())
    assert "state:0" not in graph.state
    assert (3, 2) in [first.shape for first in graph.state.values()]
    for name, first in graph.state.items():
        assert graph.inputs[name].type == graph.outputs[name].type
        assert np.any(first)


def test_a_variable_without_a_first_value_is_refused():
    with pytest.raises(UnsupportedError, match="first value"):
        read(Model(op("READ_VARIABLE", handle("unset"), out=Tensor())).data, Request())


def add_to(name, x):
    total = op("ADD", op("READ_VARIABLE", handle(name), out=F), x)
    return op("ASSIGN_VARIABLE", handle(name), total, out=[])


def test_a_loop_writes_a_variable():
    first = initialiser(total=weights(2))
    loop = repeat(turns(), lambda turn, x: [x, add_to("total", x)], fed(2))
    assert_agrees(Model([loop[0], op("READ_VARIABLE", handle("total"), out=F)], effects=[first]), calls=6)


def test_a_branch_writes_a_variable():
    def counted(x):
        return Subgraph([op("NEG", x)], [x], [add_to("total", x)])

    first = initialiser(total=weights(2))
    results = either(coin(), counted, lambda x: [op("ABS", x)], fed(2))
    assert_agrees(Model([*results, op("READ_VARIABLE", handle("total"), out=F)], effects=[first]), calls=6)


def test_a_variable_steers_a_slice():
    first = initialiser(position=constant([0]))
    start = op("READ_VARIABLE", handle("position"), out=I32)
    stop = op("ADD", start, 2)
    advance = op("ASSIGN_VARIABLE", handle("position"), stop, out=[])
    assert_agrees(Model(op("STRIDED_SLICE", fed(7), start, stop, [1]), effects=[first, advance]), calls=4)
