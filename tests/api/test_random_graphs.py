"""Passes and generated code against the NumPy meaning. LISSOM_TEST_SEEDS=100:500 tries other graphs."""

import os

import numpy as np
import pytest

import lissom
from lissom import CpuLayout
from lissom.builder.graph import unwrap, wrap
from lissom.compiler.pipeline import Options, pipeline
from lissom.graph.interpreter import interpret
from lissom.graph.printer import show_graph
from lissom.kernels.core import tasks
from lissom.model import programs
from lissom.runtime import program
from random_graphs import random_problem

FIRST, END = map(int, os.environ.get("LISSOM_TEST_SEEDS", "0:16").split(":"))
TOLERANCE = 1e-4


@pytest.fixture(scope="module", params=range(FIRST, END))
def solved(request):
    """A graph, and each of its feeds with the outputs to expect."""
    problem = random_problem(request.param, exacting=True)
    return problem.graph, [(feeds, interpret(problem.graph, feeds)) for feeds in problem.feeds]


def assert_agrees(actual, expected, context):
    assert list(actual) == list(expected), context
    for name, wanted in expected.items():
        margin = TOLERANCE * np.abs(wanted).max()
        np.testing.assert_allclose(actual[name], wanted, 0, margin, False, f"{name} of {context}", strict=True)


def test_every_pass_keeps_the_result(solved):
    original, cases = solved
    graph = original.copy()
    for name, transform in pipeline(Options()):
        before = show_graph(graph)
        transform(graph)
        for feeds, expected in cases:
            assert_agrees(interpret(graph, feeds), expected, f"{name}, from\n{before}\nto\n{show_graph(graph)}")


def test_converting_the_layout_keeps_the_result(solved):
    graph, [(feeds, expected), _] = solved
    for layout in (CpuLayout.NCHW_TO_NHWC, CpuLayout.NHWC_TO_NCHW):
        converted = lissom.convert_layout(wrap(graph), layout, keep_interface=True)
        assert_agrees(interpret(unwrap(converted), feeds), expected, f"{layout.name}\n{converted}")


def test_compiled_code_agrees_with_numpy_whatever_the_threads(solved, monkeypatch):
    # Graphs this small would otherwise never be split into tasks.
    monkeypatch.setattr(tasks, "TASK_CYCLES", 20)
    graph, cases = solved
    alone, shared = (lissom.load(wrap(graph), threads=threads) for threads in (1, 2))
    for feeds, expected in cases:
        outputs = alone.run(feeds)
        assert_agrees(outputs, expected, f"\n{show_graph(graph)}")
        assert [y.tobytes() for y in shared.run(feeds).values()] == [y.tobytes() for y in outputs.values()]
    assert len(programs(alone)) == 1
    assert_a_nan_stays_where_it_is_read(graph, alone, feeds)


def assert_a_nan_stays_where_it_is_read(graph, model, feeds):
    spoilt = {name: x.copy() for name, x in feeds.items()}
    spoilt["x0"].flat[spoilt["x0"].size // 3] = np.nan
    clean, actual = interpret(graph, feeds), model.run(spoilt)
    for name, wanted in interpret(graph, spoilt).items():
        untouched, margin = wanted == clean[name], TOLERANCE * np.abs(clean[name]).max()
        np.testing.assert_allclose(actual[name][untouched], wanted[untouched], 0, margin, err_msg=show_graph(graph))


def test_a_batch_that_runs_in_parts_keeps_the_result(solved, monkeypatch):
    monkeypatch.setattr(program, "CACHED_BYTES", 1)
    monkeypatch.setattr(program, "FLOPS_PER_WEIGHT_BYTE", 1e-9)
    graph, [_, (feeds, expected)] = solved
    assert_agrees(lissom.load(wrap(graph), threads=1).run(feeds), expected, f"\n{show_graph(graph)}")
