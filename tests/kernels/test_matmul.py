"""Matrix products."""

import itertools
import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.harness import TARGETS, Compiled, Free, Machine, check, weights
from engine.strategies import epilogues, examples, machines, sizes
from lissom.graph import build


@pytest.mark.parametrize("target", TARGETS)
def test_every_remainder_of_symbolic_sizes(target):
    product = Compiled(operator.matmul, (None, None), (None, None), machine=Machine(target))
    for rows, columns in itertools.product(range(1, 18), (5, 64)):
        product.check((rows, 1 + rows % 9), (1 + rows % 9, columns))
    for columns in range(1, 2 * TARGETS[target].vector_bytes + 2):
        product.check((1 + columns % 11, 3), (3, columns), peer=target == "host")


@pytest.mark.parametrize("columns", range(1, 34))
def test_every_remainder_of_static_sizes(columns):
    rows, depth = 1 + columns % 17, 1 + columns % 11
    check(lambda a: a @ weights(a, depth, columns), (rows, depth))


@examples(25)
@given(sizes(1, 40), st.integers(1, 70), st.integers(1, 150), st.lists(sizes(1, 3), max_size=2), epilogues, machines)
def test_constant_weights(rows, depth, columns, batch, epilogue, machine):
    check(lambda a: epilogue(a @ weights(a, depth, columns)), (*batch, rows, depth), machine=machine)


@examples(30)
@given(st.data(), sizes(1, 20), sizes(1, 20), sizes(1, 70), epilogues, machines)
def test_batches_that_broadcast_and_operands_in_any_order(data, rows, depth, columns, epilogue, machine):
    batch = data.draw(st.lists(sizes(1, 3), max_size=2))

    def operand(*matrix):
        own = [data.draw(st.sampled_from([n, 1])) for n in batch[data.draw(st.integers(0, len(batch))) :]]
        shape = (*own, *matrix)
        order = data.draw(st.permutations(range(len(shape))))
        return tuple(shape[axis] for axis in order), [order.index(axis) for axis in range(len(shape))]

    (left, to_left), (right, to_right) = operand(rows, depth), operand(depth, columns)
    check(lambda a, b: epilogue(a.transpose(to_left) @ b.transpose(to_right)), left, right, machine=machine)


@examples(10)
@given(st.integers(1, 3), st.integers(1, 20), st.integers(1, 20), sizes(1, 40), machines)
def test_constant_on_the_left_or_in_batches(batch, rows, depth, columns, machine):
    check(lambda b: weights(b, rows, depth) @ b, (batch, depth, columns), machine=machine)
    check(lambda a: a @ weights(a, batch, depth, rows), (columns, depth), machine=machine)


@pytest.mark.parametrize("kind", [int, Free])
@pytest.mark.parametrize("empty", range(4))
def test_empty_axes(empty, kind):
    batch, rows, depth, columns = (kind(0) if axis == empty else 3 for axis in range(4))
    machine = Machine(threads=2, eager=True)
    check(lambda a, b: a @ b + 1, (batch, rows, depth), (depth, columns), machine=machine, peer=False)


@pytest.mark.parametrize("dtype", ["f8", "i1", "u1", "i2", "i4", "u4", "i8"])
def test_other_dtypes(dtype):
    peer = dtype in ("f8", "i4", "u4", "i8")
    check(operator.matmul, (Free(7), 9), (9, Free(37)), dtype=dtype, peer=peer)
    check(lambda a: a @ weights(a, 9, 37), (3, 9), dtype=dtype, peer=peer)


@pytest.mark.parametrize("target", ["host", "baseline"])
@pytest.mark.parametrize(("depth", "right"), [(64, (64, 1)), (37, (37, 2)), (45, (2, 45, 2))])
def test_one_or_two_columns_go_along_the_depth(depth, right, target):
    machine = Machine(target, threads=2, eager=True)
    compiled = Compiled(lambda a, b: a @ b + 1, (2, None, depth), right, machine=machine)
    assert "along the depth" in compiled.plan.steps[-1].detail
    for rows in 0, 1, 3, 6, 41:
        compiled.check((2, rows, depth), right)


@pytest.mark.parametrize(("target", "columns"), [("host", 2), ("wide", 1), ("wide", 3), ("narrow", 2)])
def test_short_rows_of_results_take_any_epilogue_and_destination(target, columns):
    def problem(a, each_row, strided):
        y = (a @ weights(a, 70, columns) + weights(a, columns)) * each_row - strided.narrow(1, 1, columns)
        return build.concat([y, each_row], 1)

    compiled = Compiled(problem, (None, 70), (None, 1), (None, 5), machine=Machine(target))
    assert any("along the depth" in step.detail for step in compiled.plan.steps)
    for rows in range(1, 19):
        compiled.check((rows, 70), (rows, 1), (rows, 5), peer=False)
