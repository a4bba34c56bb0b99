"""Cutting a part out of a graph."""

import numpy as np

from lissom import ops
from lissom.graph import Graph
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import F32, I64


def test_a_part_has_only_the_nodes_between_its_ends():
    graph = Graph()
    middle = graph.input("x", F32, [None]) + 1
    graph.output("y", -(end := middle * 2))
    part = graph.extract({"middle": middle}, {"end": end})
    assert [node.op.name for node in part.nodes] == ["Mul"]
    assert part.signature["middle"] != part.signature["x"]
    np.testing.assert_array_equal(interpret(part, {"x": np.zeros(2, F32), "middle": np.float32([3, 4])})["end"], [6, 8])
    assert (len(graph.nodes), list(graph.inputs), list(graph.outputs)) == (3, ["x"], ["y"])


def test_a_size_that_is_data_stays_only_with_the_nodes_after_it():
    graph, one = Graph(), np.ones(1, I64)
    count, size = graph.input("count", I64, [1]) + one, graph.symbol()
    graph.add_many(ops.Measure((size,)), count)
    graph.checks.at_least(size, 2, "{} is below {}")
    late = graph.extract({}, {"y": graph.add(ops.Iota(size))})
    assert interpret(late, {"count": one})["y"].tolist() == [0, 1]
    assert late.checks.guards == graph.checks.guards
    early = graph.extract({}, {"y": count})
    assert (len(early.nodes), early.checks.guards) == (1, {})
