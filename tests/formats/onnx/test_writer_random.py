"""Random graphs, written and then run by ONNX Runtime. LISSOM_TEST_SEEDS=100:500 tries other graphs."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest

import lissom
from lissom.builder.graph import unwrap, wrap
from lissom.graph.interpreter import interpret
from random_graphs import random_problem

FIRST, END = map(int, os.environ.get("LISSOM_TEST_SEEDS", "0:40").split(":"))
TOLERANCE = 1e-4


@pytest.mark.parametrize("seed", range(FIRST, END))
def test_a_random_graph_survives_the_round_trip(seed, tmp_path):
    problem, path = random_problem(seed), tmp_path / "model.onnx"
    lissom.write(wrap(problem.graph), path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, again = onnxruntime.InferenceSession(path, options), unwrap(lissom.read(path))
    assert [x.name for x in session.get_inputs()] == list(problem.graph.inputs)
    assert [y.name for y in session.get_outputs()] == list(problem.graph.outputs)
    for feeds in problem.feeds:
        expected = interpret(problem.graph, feeds).values()
        for results in (session.run(None, feeds), interpret(again, feeds).values()):
            for actual, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(actual, wanted, 0, TOLERANCE * np.abs(wanted).max(), False, strict=True)
