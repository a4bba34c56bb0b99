"""Functions, branches, loops and sequences."""

import numpy as np
import pytest

from formats.onnx.models import assert_agrees, assert_same, evaluate, model, noise, operators, run
from lissom.errors import InputError, UnsupportedError
from lissom.formats import Request, read
from lissom.graph.structure import Unpinned

LOCAL = '<domain: "local", opset_import: ["": 21, "local": 1]>'
IS_POSITIVE = "total = ReduceSum<keepdims=0>(x) c = Greater(total, zero)"
LOOP_INPUTS = "int64 i, bool go"


def if_(yes, no):
    return f"y = If<then_branch = yes () => (a) {{ {yes} }}, else_branch = no () => (b) {{ {no} }}>(c)"


def test_functions_are_inlined_with_their_attributes():
    functions = f"""
        {LOCAL} Leaky <slope: float = 0.5> (v, top) => (r)
            {{ l = LeakyRelu<alpha: float = @slope>(v) r = Clip(l, "", top) }}
        {LOCAL} Twice <first> (v) => (r) {{ h = local.Leaky<slope: float = @first>(v) r = local.Leaky(h) }}"""
    graph = read(model("y = local.Twice<first=0.25>(x)", "float[2] x", functions=functions))
    assert evaluate(graph, x=[-8.0, 3.0])[0].tolist() == [-1, 3]
    assert {node.label for node in graph.nodes} == {"Twice 'y'"}


def test_endless_recursion_is_refused():
    with pytest.raises(UnsupportedError, match="nesting"):
        read(model("y = local.F(x)", "float[2] x", functions=f"{LOCAL} F (v) => (r) {{ r = local.F(v) }}"))


def test_functions_that_multiply_are_refused_at_once():
    doubling = (f"{LOCAL} F{i} (v) => (r) {{ h = local.F{i + 1}(v) r = local.F{i + 1}(h) }}" for i in range(40))
    functions = " ".join([*doubling, f"{LOCAL} F40 (v) => (r) {{ r = Neg(v) }}"])
    with pytest.raises(UnsupportedError, match="nodes once its functions are inlined"):
        read(model("y = local.F0(x)", "float[2] x", functions=functions))


@pytest.mark.parametrize("limit", ["n", '""'])
def test_a_loop_breaks_without_a_first_condition(limit):
    body = f"""y, seen = Loop<body = b ({LOOP_INPUTS}, float[2] a) => (bool on, float[2] d, float top) {{
        d = Add(a, a) top = ReduceMax<keepdims=0>(d) on = LessOrEqual(top, ten) }}>({limit}, "", x)"""
    assert_agrees(model(body, "float[2] x", outputs="y, seen", ten=10.0, n=20), x=[1.0, 2.0])


@pytest.mark.parametrize(("counter", "condition"), [("[1]", "[1]"), ("[1]", ""), ("", "[1]"), ("[?]", "[?]")])
def test_a_loop_gives_its_body_the_ranks_that_it_declares(counter, condition):
    body = f"""turns, flags = Loop<body = b (int64{counter} i, bool{condition} go) => (on, s, f) {{
        on = Identity(go) s = Cast<to=1>(i) f = Not(go) }}>(n, c)"""
    proto = model(body, f"int64{counter} n", outputs="turns, flags", c=[True] if condition else True)
    assert_agrees(proto, n=[3] if counter else 3)


def test_a_branch_not_taken_is_never_imported():
    proto = model("c = Equal(rate, fast)" + if_("a = Neg(x)", "b = Frobnicate(x)"), "float[2] x, int64 rate", fast=16)
    assert operators(read(proto, Request(values={"rate": 16}))) == ["Neg"]
    with pytest.raises(Unpinned, match="the value of 'rate'"):
        read(proto)


def test_a_branch_on_data_may_change_sizes():
    proto = model(IS_POSITIVE + if_("a = Concat<axis=0>(x, x)", "b = Mul(x, total)"), "float[n, m] x", zero=0.0)
    graph = read(proto)
    assert graph.outputs["y"].shape[1] == graph.inputs["x"].shape[1]
    for sign in (1, -1):
        assert_agrees(proto, graph, x=sign * noise(2, 3))


def test_a_branch_sees_outer_sizes_as_sizes():
    body = f"s = Shape(x) f = Flatten<axis=0>(x) {IS_POSITIVE}" + if_("a = Reshape(f, s)", "b = ConstantOfShape(s)")
    proto = model(body, "float[n, m] x", zero=0.0)
    graph = read(proto)
    assert graph.outputs["y"].shape == graph.inputs["x"].shape
    for sign in (1, -1):
        assert_agrees(proto, graph, x=sign * noise(2, 3))


def test_a_branch_specialises_on_an_outer_input():
    body = IS_POSITIVE + if_("a = ReduceSum(x, axes)", "b = ReduceMax(x, axes)")
    assert_agrees(model(body, "float[n, m] x, int64[1] axes", zero=0.0), x=noise(2, 3), axes=[1])


def test_a_rank_cannot_depend_on_data():
    with pytest.raises(UnsupportedError, match="rank"):
        read(model(IS_POSITIVE + if_("a = Neg(x)", "b = Neg(total)"), "float[n] x", zero=0.0))


def test_a_special_case_for_a_count_that_changes_the_rank_is_refused_when_it_arises():
    """As in skl2onnx's KNNImputer."""
    body = "gaps = IsNaN(x) places = NonZero(gaps) count = Size(places) c = Greater(count, zero)"
    graph = read(proto := model(body + if_("a = Neg(matrix)", "b = Identity(x)"), "float[n] x", zero=0, matrix=[[1.0]]))
    assert_agrees(proto, graph, x=noise(3))
    with pytest.raises(InputError, match="another rank"):
        evaluate(graph, x=[1.0, np.nan])


@pytest.mark.parametrize("turns", [1, 4])
def test_a_loop_whose_state_grows(turns):
    step = "more = Identity(go) grown = Concat<axis=0>(rows, x) row = ReduceSum<keepdims=0>(grown, first)"
    body = f'y, sums = Loop<body = b ({LOOP_INPUTS}, float[?, ?] rows) => (more, grown, row) {{ {step} }}>(m, "", x)'
    proto = model(body, "float[2, n] x, int64 m", outputs="y, sums", first=[0])
    assert_agrees(proto, read(proto), x=noise(2, 3), m=turns)


def test_a_while_loop():
    step = "doubled = Add(v, v) more = Less(doubled, top) seen = Identity(i)"
    body = f"""c = Less(x, top)
        y, turns = Loop<body = b ({LOOP_INPUTS}, float v) => (more, doubled, seen) {{ {step} }}>("", c, x)"""
    graph = read(model(body, "float x", outputs="y, turns", top=20.0))
    assert [y.tolist() for y in evaluate(graph, x=3.0)] == [24, [0, 1, 2]]
    assert [y.tolist() for y in evaluate(graph, x=50.0)] == [50, []]


def test_a_branch_in_a_loop_fills_a_sequence():
    branch = if_("a = Neg(x)", "b = Concat<axis=0>(x, x)")
    step = f"more = Identity(go) c = Less(i, two) {branch} longer = SequenceInsert(parts, y)"
    body = f"""empty = SequenceEmpty()
        all = Loop<body = b ({LOOP_INPUTS}, seq(float) parts) => (more, longer) {{ {step} }}>(m, "", empty)
        joined = ConcatFromSequence<axis=0>(all)"""
    (joined,) = evaluate(read(model(body, "float[n] x, int64 m", outputs="joined", two=2)), x=[1.0, 2.0], m=3)
    assert joined.tolist() == [-1, -2, -1, -2, 1, 2, 1, 2]


def test_scan_along_other_axes_and_backwards():
    step = "b (float[?] sum, float[?] column) => (next, shown) { next = Add(sum, column) shown = Neg(next) }"
    attributes = "scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1], scan_output_directions=[1]"
    proto = model(
        f"s, y = Scan<num_scan_inputs=1, {attributes}, body = {step}>(start, x)",
        "float[n] start, float[n, t] x",
        outputs="s, y",
    )
    assert_agrees(proto, read(proto), start=noise(2), x=noise(2, 5))


def test_known_sequences_leave_no_trace():
    body = """s = SplitToSequence<axis=1, keepdims=0>(x) last = SequenceAt(s, back) fewer = SequenceErase(s)
        turned = SequenceInsert(fewer, last, front) y = ConcatFromSequence<axis=1, new_axis=1>(turned)"""
    proto = model(body, "float[n, 3] x", back=-1, front=0)
    assert set(operators(read(proto))) == {"Slice", "Reshape", "Concat"}
    assert_agrees(proto, x=noise(2, 3))


def test_a_map_over_known_elements_needs_no_declared_types():
    step = "b (element, shift) => (row, low) { sum = Add(element, shift) row = Reshape(sum, flat) low = Neg(element) }"
    body = f"""s = SequenceConstruct(x, z) rows, lows = SequenceMap<body = {step}>(s, shift)
        y = ConcatFromSequence<axis=1>(rows) last = SequenceAt(lows, back)"""
    proto = model(body, "float[n, 3] x, float[2] z, float shift", outputs="y, last", flat=[1, -1], back=-1)
    assert not any("Sequence" in name for name in operators(read(proto)))
    x, z, shift = noise(2, 3), noise(2), np.float32(0.5)
    assert_same(run(proto, x=x, z=z, shift=shift), [np.hstack([x.ravel(), z])[None] + shift, -z])


def test_sequences_at_run_time():
    proto = model(
        "s = SplitToSequence(x, two) y = SequenceAt(s, i) n = SequenceLength(s)",
        "float[?, 2] x, int64 i",
        outputs="s, y, n",
        two=2,
    )
    x = noise(5, 2)
    assert_same(run(proto, x=x, i=-1), [[x[:2], x[2:4], x[4:]], x[4:], np.array(3)])
    with pytest.raises(InputError, match="SequenceAt 'y': position 3 is out of range"):
        run(proto, x=x, i=3)
