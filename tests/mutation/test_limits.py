"""Tiny files that ask for vast amounts. Each is tried under the caps on time and memory."""

import re

import numpy as np
import pytest
from onnx import helper, numpy_helper

from formats.onnx.models import model
from tests.mutation.trial import attempt, warm_up

VAST = 100_000


def chain(step, times, first):
    """Nodes that each make t<i+1> from t<i>. In `step`, $ stands for the one and @ for the other."""
    steps = (step.replace("$", f"t{i}").replace("@", f"t{i + 1}") for i in range(times))
    return f"t0 = {first} {' '.join(steps)} y = Identity(t{times})"


def doubling_functions(depth):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    calls = (f"{header} F{i} (a) => (c) {{ b = local.F{i + 1}(a) c = local.F{i + 1}(b) }}" for i in range(depth))
    return f"{' '.join(calls)} {header} F{depth} (a) => (c) {{ c = Sin(a) }}"


def nested_loops(depth):
    """Each state grows, so each body is read twice for every reading of the one around it."""
    body = "y = Concat <axis = 0> (s, s)"
    for _ in range(depth):
        body = f"y = Loop(one, yes, x) <body = b (i, c, s) => (c, y) {{ {body} }}>"
        body = (
            body.replace("(c, y)", "(c, z)", 1).replace("{ y =", "{ w =", 1)[:-2] + " z = Concat <axis = 0> (w, s) }>"
        )
    return body


def sparse(*shapes):
    proto = model(f"y = Sum(x, {', '.join(f's{i}' for i in range(len(shapes)))})", "float[1] x")
    for i, shape in enumerate(shapes):
        parts = numpy_helper.from_array(np.ones(1, np.float32), f"s{i}"), numpy_helper.from_array(np.array([0]))
        proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, shape))
    return proto


def filled(node, inputs, shape, **constants):
    """A node whose operand w is a constant of this shape."""
    return model(f"w = Expand(half, shape) {node}", inputs, half=0.5, shape=shape, **constants)


def ones(rank):
    return ",".join("1" * rank)


IMAGE = np.ones((1, 1, 2, 2), np.float32)
REFUSED = {
    "tensor": (model("y = ConstantOfShape(s)", "", s=[1 << 20] * 3), "ConstantOfShape 'y'.*too large"),
    "empty tensor": (model("y = ConstantOfShape(s)", "", s=[0, 1 << 62, 4]), "too large"),
    "input": (model("y = Relu(x)", f"float[{1 << 62}] x"), "input 'x'.*too large"),
    "open tensor": (model("y = Pad(x, p)", "float[n] x", p=[0, 1 << 62]), "Pad 'y'.*too large"),
    "rank": (model("y = Reshape(x, s)", "float[1] x", s=[1] * 33), "33 axes"),
    "coordinates": (model("y = GatherND(x, i)", f"float[1] x, int64[{10**9}] i"), "coordinates"),
    "formula": (model(chain("@ = Mul($, $)", 40, "Shape(x)"), "float[n] x"), "too intricate"),
    "sparse": (sparse([1 << 15, 1 << 13]), "zeros"),
    "many sparse": (sparse(*[[1 << 24]] * 40), "zeros"),
    "functions": (model("y = local.F0(x)", "float[1] x", functions=doubling_functions(18)), "nodes"),
    "loops": (model(nested_loops(24), "float[1] x", one=1, yes=True), "too many loops"),
    "pads": (model(f"y = MaxPool <kernel_shape = [{1 << 30}], pads = [{1 << 30}, 0]> (x)", "float[1,1,4] x"), "pad of"),
    "Fourier": (model("y = DFT(x, n)", "float[1,4,1] x", n=10**9 + 7), "table"),
    "mel": (model("y = MelWeightMatrix(n, n, n, f, f)", "", n=VAST, f=0.0), "table"),
    "corners": (model("y = GridSample(x, g)", f"float[{ones(22)}] x, float[{ones(21)},20] g"), "cells"),
}
# These load. Those that are run may then find too little memory.
DEFERRED = {
    "ConstantOfShape": model("y = ConstantOfShape(s)", "", s=[VAST, VAST]),
    "Tile": model("y = Tile(c, s)", "", c=[[1.0, 2.0]], s=[VAST, VAST]),
    "Range": model("y = Range(a, b, c)", "", a=0, b=10**10, c=1),
    "Pad": model("y = Pad(c, p)", "", c=[1.0], p=[0, 10**10]),
    "OneHot": model("y = OneHot(i, n, v)", "", i=[1], n=10**10, v=[0.0, 1.0]),
    "Resize": model('y = Resize(c, "", s)', "", c=IMAGE, s=[1.0, 1.0, 1e5, 1e5]),
    "Resize down and up": model('y = Resize(c, "", "", s)', "", c=np.arange(2000).reshape(1, -1) / 2, s=[VAST, 1]),
    "Resize of many axes": model('y = Resize <mode = "linear"> (x, "", s)', f"float[{ones(24)}] x", s=[2.0] * 24),
    "doubling": model(chain("@ = Concat <axis = 0> ($, $)", 32, "Identity(c)"), "", c=[1.0, 2.0]),
    "many folds": model(
        " ".join(f"t{i} = Add(c, d)" for i in range(3000))
        + f" y = Concat <axis = 0> ({', '.join(f't{i}' for i in range(3000))})",
        "",
        c=np.arange(500, dtype=np.float32)[None],
        d=np.arange(500, dtype=np.float32)[:, None],
    ),
    "folded window": model(
        f"y = MaxPool <kernel_shape = [2, 2], pads = [0, 0, {VAST}, {VAST}], strides = [{VAST}, {VAST}]> (c)",
        "",
        c=IMAGE,
    ),
    "strides": model("y = ConvTranspose <strides = [1000, 1000]> (x, w)", "float[1,1,2,2] x", w=IMAGE),
    "Det": model("y = Det(x)", f"float[{VAST},{VAST}] x"),
    "indices": model("y, i = MaxPool <kernel_shape = [64, 64]> (x)", "float[1,1,64,64] x", outputs="y, i"),
    "MatMul weights": filled("y = MatMul(x, w)", f"float[20,{VAST}] x", [VAST, VAST]),
    "Conv weights": filled("y = Conv(x, w)", "float[1,16384,9,9] x", [16384, 16384, 3, 3]),
    "depthwise weights": filled("y = Conv <group = 2> (x, w)", f"float[1,2,{VAST},{VAST}] x", [2, 1, VAST, VAST]),
    "Conv kernel": filled("y = Conv(x, w)", f"float[1,2,{VAST},{VAST}] x", [2, 2, VAST, VAST]),
    "ConvTranspose weights": filled("y = ConvTranspose(x, w)", "float[1,1,2,2] x", [1, 1, VAST, VAST]),
    "recurrent weights": filled("y = RNN(x, w, w)", f"float[20,1,{VAST}] x", [1, VAST, VAST]),
    "table": filled("y = Gather(w, x)", "int64[2] x", [VAST, VAST]),
}


@pytest.fixture(scope="module", autouse=True)
def _warm():
    warm_up([model("y = Relu(x)", "float[1] x").SerializeToString()])


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_beyond_a_limit_is_refused_at_load(name):
    proto, complaint = REFUSED[name]
    outcome = attempt(proto.SerializeToString())
    assert outcome.verdict == "error" and outcome.kind.endswith("in load"), outcome
    assert re.search(complaint, outcome.detail)


def test_an_endless_loop_is_told_from_a_hang():
    proto = model('y = Loop("", yes, x) <body = b (i, c, s) => (c, t) { t = Sin(s) }>', "float[1] x", yes=True)
    assert attempt(proto.SerializeToString()).verdict == "endless"


@pytest.mark.parametrize("name", DEFERRED)
def test_vast_work_is_not_done_at_load(name):
    outcome = attempt(DEFERRED[name].SerializeToString())
    assert outcome.verdict == "result" or outcome.kind == "InputError in run", outcome.detail
