"""Transposes, slices, concatenation, padding and gathers: every bit must arrive."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import harness
from engine.harness import EXACT, Compiled, Free, Machine, weights
from engine.peer import PAD_MODES
from engine.strategies import examples, machines, padding_modes, shapes, sizes, widths
from lissom import ops
from lissom.errors import InputError
from lissom.graph import build
from lissom.ir.dtypes import I32, I64
from lissom.ir.padding import PaddingMode
from lissom.runtime.program import Program

check = partial(harness.check, tolerance=EXACT)
ELEMENT_SIZES = ["u1", "f2", "f4", "i8"]
dtypes = st.sampled_from(["f4", "?", *ELEMENT_SIZES])
bounds = st.none() | st.integers(-8, 40)


@examples(25)
@given(st.data(), shapes(high=12, ranks=(2, 4)), dtypes, machines)
def test_transpose(data, shape, dtype, machine):
    order = data.draw(st.permutations(range(len(shape))))
    check(lambda x: x.transpose(order), shape, dtype=dtype, machine=machine)


@pytest.mark.parametrize("dtype", ELEMENT_SIZES)
def test_every_remainder_of_a_transpose(dtype):
    transpose = Compiled(lambda x: x.transpose((1, 0)), (None, None), dtype=dtype)
    for size in range(35):
        for shape in ((size, 19), (9, size)):
            transpose.check(shape, tolerance=EXACT, peer=False)


@examples(30)
@given(st.data(), shapes(), dtypes, machines)
def test_slices_of_transposes_reshaped(data, shape, dtype, machine):
    order = data.draw(st.permutations(range(len(shape))))
    cuts = [data.draw(st.tuples(bounds, bounds, st.sampled_from([1, -1, 2, -3]))) for _ in range(2)]

    def layer(x):
        x = build.slice_axis(build.slice_axis(x, -1, *cuts[0]).transpose(order), 0, *cuts[1])
        return x, x.reshape([x.type.size])

    check(layer, shape, dtype=dtype, machine=machine, peer=False)


@pytest.mark.parametrize("dtype", ELEMENT_SIZES)
@pytest.mark.parametrize("kind", [int, Free])
def test_reversing(dtype, kind):
    def reverse(x):
        return tuple(build.slice_axis(x, axis, None, None, step) for axis in (0, 1) for step in (-1, -2))

    check(reverse, (kind(5), kind(37)), dtype=dtype)


@examples(20)
@given(st.data(), shapes(longest=20), st.lists(sizes(0, 20), min_size=2, max_size=3), dtypes, machines)
def test_concat(data, shape, lengths, dtype, machine):
    axis = data.draw(st.integers(0, len(shape) - 1))
    parts = [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
    check(lambda *parts: build.concat([*parts, parts[0]], axis), *parts, dtype=dtype, machine=machine)


@pytest.mark.parametrize("axis", [0, 1])
def test_kernels_that_write_straight_into_a_concat(axis):
    def layers(x):
        product, double = x @ weights(x, 11, 11), x + x
        inner = build.concat([product, double, product], axis)
        return build.concat([inner, x, (x * x).transpose((1, 0)), inner], axis), double

    harness.check(layers, (11, 11))


@examples(10)
@given(st.data(), shapes(), dtypes, machines)
def test_expand(data, shape, dtype, machine):
    source = tuple(data.draw(st.sampled_from([1, n])) for n in shape)
    check(lambda x: x.expand([2, *map(int, shape)]), source, dtype=dtype, machine=machine)


@examples(30)
@given(st.data(), shapes(low=2, ranks=(1, 3)), padding_modes, st.sampled_from(["f4", "i1", "i4", "f8"]), machines)
def test_pad(data, shape, mode, dtype, machine):
    pads = data.draw(widths(0, 9, len(shape)))
    peer = mode in PAD_MODES and all(max(pair) < length for pair, length in zip(pads, shape, strict=True))
    check(lambda x: build.pad(x, pads, mode, 3), shape, dtype=dtype, machine=machine, peer=peer)


@pytest.mark.parametrize("mode", PaddingMode, ids=lambda mode: mode.name)
def test_every_pad_mode_at_every_remainder(mode):
    pad = Compiled(lambda x: build.pad(x, ((1, 2), (2, 1)), mode, 3) * 2, (None, None))
    for length in range(3, 20):
        pad.check((3, length), tolerance=EXACT, peer=mode in PAD_MODES)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (Free(0), 3), (Free(3), Free(0))], ids=str)
def test_padding_nothing(shape):
    check(lambda x: build.pad(x, ((1, 2), (2, 1)), value=7), shape, peer=False)


@examples(25)
@given(st.data(), shapes(), st.lists(sizes(0, 5), max_size=2), dtypes, st.sampled_from([I32, I64]), machines)
def test_gather(data, shape, picks, dtype, index_dtype, machine):
    axis = data.draw(st.integers(0, len(shape) - 1))
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], picks).astype(index_dtype)
    graph_inputs = shape, indices
    check(lambda x, i: build.gather(x, i, axis), *graph_inputs, dtype=dtype, machine=machine)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i1", "?"])
def test_known_columns_are_picked(dtype):
    def pick(x):
        lists = [3], [0, -1, 2], [*range(19, 0, -1)]
        return tuple(
            build.gather(rows, x.graph.constant(np.array(picks)), -1)
            for picks in lists
            for rows in (x, x.transpose((1, 0, 2)))
        )

    check(pick, (Free(5), 2, 20), dtype=np.dtype(dtype), tolerance=EXACT, peer=False)


def test_gather_with_several_indices_that_broadcast():
    rows, columns = np.array([[2], [-1], [0]]), np.array([4, 0, -5, 1], "i1")
    check(lambda x, i, j: x.graph.add(ops.Gather(1), x, i, j), (2, 3, 5, Free(11)), rows, columns, peer=False)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("index", [np.int64(5), np.int64(-6), np.int64(-(2**63)), np.int8(-128), np.uint32(2**32 - 1)])
def test_an_index_out_of_range_is_an_error_that_leaves_the_program_usable(index, threads):
    good = np.arange(200).astype(index.dtype) % 5
    bad = good.copy()
    bad[150] = index
    table = harness.noise((5, 9))
    lookup = Compiled(lambda x, i: build.gather(x, i, 0), table, good, machine=Machine(threads=threads, eager=True))
    program = Program(lookup.plan, threads)
    for run in (lookup.run, lambda *arrays: program.run(arrays)):
        with pytest.raises(InputError, match=f"index {index} is out of range for an axis of length 5"):
            run(table, bad)
    np.testing.assert_array_equal(program.run([table, good])[0], table[good])


def test_types_that_kernels_cannot_compute_in_still_move():
    def moves(x, i):
        return x.transpose((1, 0)), build.gather(x, i, 1), build.concat([x, x], 1)

    check(moves, (9, 19), np.array([3, -1]), dtype=ml_dtypes.bfloat16, peer=False)


def test_sizes_and_ranges_as_tensors():
    check(lambda x: (build.iota(x, 1) + x.shape[0], x.graph.sizes(x.shape, I32)), (Free(3), Free(21)), peer=False)


@pytest.mark.parametrize("shape", [(17, 2), (17, 18)])
def test_a_transpose_with_a_corner_of_two_cells(shape):
    """LLVM aborted on these with AVX-512."""
    check(lambda x: x.transpose((1, 0)), shape, tolerance=EXACT)


@pytest.mark.parametrize("width", [2500, Free(2500)], ids=repr)
def test_threads_share_a_transpose_into_a_few_long_rows(width):
    check(lambda x: x.transpose((1, 0)), (width, 20), machine=Machine(threads=2), tolerance=EXACT)
