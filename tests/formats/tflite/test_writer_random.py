"""Random graphs, written and then run in LiteRT and in our own reader. LISSOM_TEST_SEEDS=100:500 tries others."""

import os

import pytest

from formats.tflite.compare import PLAIN, XNNPACK, assert_close
from formats.tflite.written import read_back, run_in_litert, written
from lissom.graph.interpreter import interpret
from random_graphs import random_problem

FIRST, END = map(int, os.environ.get("LISSOM_TEST_SEEDS", "0:40").split(":"))


@pytest.mark.parametrize("seed", range(FIRST, END))
def test_a_random_graph_keeps_its_results(seed):
    problem = random_problem(seed)
    data = written(problem.graph)
    for feeds in problem.feeds:
        expected = interpret(problem.graph, feeds)
        for kernels in (PLAIN, XNNPACK):
            assert_close(run_in_litert(data, feeds, kernels), expected, 1e-4)
    assert_close(read_back(data, feeds), expected, 1e-4)
