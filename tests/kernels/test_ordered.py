"""Kernels in which order counts: running totals, extremes, the top few, and scattering."""

import numpy as np
import pytest

from engine.harness import EXACT, Compiled, Free, Machine, check, noise
from lissom import InputError, ops

EAGER = Machine(threads=2, eager=True)


def tied(shape, dtype):
    """Few distinct values, the type's extremes among them."""
    if np.dtype(dtype).kind == "f":
        choices = [-np.inf, -1, -0.0, 0.0, 1, 2, np.inf, np.nan]
    else:
        choices = [np.iinfo(dtype).min, 0, 1, 2, np.iinfo(dtype).max]
    return np.random.default_rng(shape).choice(np.array(choices, dtype), shape)


def walks(x, axis):
    totals = [ops.Cumulative("sum", axis), ops.Cumulative("prod", axis, exclusive=True, reverse=True)]
    extremes = [ops.ArgReduce("max", axis), ops.ArgReduce("min", axis, last=True)]
    return tuple(x.graph.add(op, x) for op in (*totals, *extremes))


@pytest.mark.parametrize("axis", range(3))
def test_lines_at_every_remainder(axis):
    compiled = Compiled(lambda x: walks(x, axis), (Free(2), 3, Free(9)), machine=EAGER)
    for columns in range(1, 18):
        compiled.check((2, 3, columns), peer=False)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u8"])
@pytest.mark.parametrize("axis", range(2))
def test_lines_with_ties_and_extremes(dtype, axis):
    check(lambda x: walks(x, axis), tied((7, 11), dtype), tolerance=EXACT, peer=False)


def test_results_pass_through_fused_formulas():
    def problem(x, updates, rows):
        scattered = x.graph.add(ops.Scatter("add"), x, updates, rows) * x
        return scattered, *(result + 1 for result in walks(x, 1)), x.graph.add_many(ops.TopK(2, 0), x)[0] * 2

    check(problem, (4, 5), (3, 5), np.array([1, -1, 1]), peer=False)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", "u8"])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k(dtype, largest):
    def problem(x, count):
        return x.graph.add_many(ops.TopK(count.shape[0], 1, largest), x)

    x = tied((3, 21, 2), dtype)
    compiled = Compiled(problem, x, (Free(1),), machine=EAGER)
    for count in (0, 1, 2, 3, 8, 21):
        compiled.check(x, (count,), tolerance=EXACT, peer=False)


@pytest.mark.parametrize(("dtype", "largest"), [("f4", True), ("i8", False)])
def test_top_k_of_long_lines_in_any_order(dtype, largest):
    def problem(x, count):
        return x.graph.add_many(ops.TopK(count.shape[0], 1, largest), x)

    compiled = Compiled(problem, (1, None), (None,), dtype=dtype, machine=EAGER)
    for length, count in (1, 1), (67, 3), (257, 40), (5003, 1), (5003, 30), (5003, 700), (1500, 1500):
        x = noise((1, length), dtype)
        for line in x, np.sort(x), np.sort(x)[:, ::-1].copy(), tied(x.shape, dtype), np.zeros_like(x):
            compiled.check(line, (count,), tolerance=EXACT, peer=False)


@pytest.mark.parametrize(
    ("shape", "count", "axis"),
    [((37, 8), 2, 1), ((3, 131), 1, 1), ((23, 300), 5, 0), ((Free(19), Free(9)), 3, 1), ((90, 5), 20, 0)],
)
def test_top_k_of_many_lines(shape, count, axis):
    compiled = Compiled(lambda x: x.graph.add_many(ops.TopK(count, axis), x), shape)
    for x in shape, tied(tuple(map(int, shape)), "f4"), np.full(shape, -np.inf, "f4"):
        compiled.check(x, tolerance=EXACT, peer=False)


@pytest.mark.parametrize("combine", ["replace", "add", "mul", "min", "max"])
def test_scatter_rows_at_every_remainder(combine):
    rows = np.array([[3, -1], [0, 3], [3, 1]], np.int32)
    compiled = Compiled(
        lambda *xs: xs[0].graph.add(ops.Scatter(combine), *xs), (5, 2, Free(9)), (3, 2, 2, Free(9)), rows
    )
    for columns in range(18):
        compiled.check((5, 2, columns), (3, 2, 2, columns), rows, tolerance=EXACT, peer=False)


def test_scatter_combines_bools():
    def problem(*xs):
        return tuple(xs[0].graph.add(ops.Scatter(combine), *xs) for combine in ("add", "mul", "min", "max"))

    check(problem, (5, 19), (3, 19), np.array([3, 0, 3]), dtype="?", peer=False)


@pytest.mark.parametrize("dtype", ["f4", "i8", "?"])
def test_scatter_checks_every_index(dtype):
    data, updates, rows, columns = noise((3, 4), dtype), noise((2, 2), dtype), np.array([[0], [-3]]), np.array([3, 1])
    compiled = Compiled(lambda *xs: xs[0].graph.add(ops.Scatter(), *xs), data, updates, rows, columns)
    compiled.check(data, updates, rows, columns, tolerance=EXACT, peer=False)
    for wrong in (4, -5):
        with pytest.raises(InputError, match=f"index {wrong} is out of range for an axis of length 4"):
            compiled.run(data, updates, rows, np.array([0, wrong]))


@pytest.mark.parametrize(("dtype", "kind"), [("f4", "max"), ("f8", "min"), ("u1", "max"), ("i8", "min")])
def test_the_place_of_an_extreme_in_a_dense_line(dtype, kind):
    compiled = Compiled(lambda x: x.graph.add(ops.ArgReduce(kind, 1), x), (9, None), dtype=dtype, machine=EAGER)
    for length in 1, 3, 16, 17, 47, 300:
        for x in noise((9, length), dtype), tied((9, length), dtype), np.zeros((9, length), dtype):
            compiled.check(x, tolerance=EXACT, peer=False)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "target"),
    [
        ((2, 9, 5, 2), 3, "f4", "host"),
        ((Free(27), 7), 1, "i1", "host"),
        ((2, Free(19), 21), 2, "f4", "host"),
        ((35, 11), 1, "f4", "wide"),
        ((9, 8), 1, "f8", "narrow"),
        ((2, 1030), 1, "f4", "host"),
        ((2, 11, 3, 347), 1, "f4", "host"),
        ((1, Free(10), Free(1100)), 1, "u1", "baseline"),
    ],
)
def test_the_place_of_an_extreme_among_channels(shape, axis, dtype, target):
    def extremes(x):
        return tuple(x.graph.add(ops.ArgReduce(kind, axis), x) + 1 for kind in ("max", "min"))

    compiled = Compiled(extremes, shape, dtype=dtype, machine=Machine(target))
    compiled.check(shape, tolerance=EXACT, peer=dtype == "f4")
    compiled.check(tied(tuple(map(int, shape)), dtype), tolerance=EXACT, peer=False)
