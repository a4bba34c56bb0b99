"""NonZero, Unique and NonMaxSuppression."""

import numpy as np
import pytest

from engine.harness import EXACT, Compiled, Machine, check, flushed, noise
from formats.onnx.models import assert_same, onnx_runtime
from lissom import ops
from lissom.ir.dtypes import F16, F32, F64, I64
from lissom.lowerings.selecting import nonzero, unique
from ops.single_node import single_node

THREADED = Machine(threads=3, eager=True)
MACHINES = {"threads": THREADED, "baseline": Machine("baseline")}


def peer(operator, *operands, **attributes):
    proto, feeds = single_node(operator, *operands, **attributes)
    return onnx_runtime(proto, **feeds)


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
def test_non_zero_of_any_size_and_density(machine):
    compiled, random = Compiled(nonzero, (None,) * 3, dtype=bool, machine=machine), np.random.default_rng(0)
    for shape in (0, 2, 3), (1, 1, 1), (2, 1, 32), (1, 7, 9), (3, 49, 103), (1400, 3, 2), (1, 2, 4096):
        for density in 0, 0.001, 0.1, 1:
            compiled.check(random.random(shape) < density, peer=False)


@pytest.mark.parametrize("shape", [(), (4097,), (3, 1, 5, 7, 2)])
def test_non_zero_of_any_rank(shape):
    check(lambda x: nonzero((x > -1).transpose(tuple(reversed(range(x.rank))))), shape, peer=False)


@pytest.mark.parametrize("ascending", [False, True])
def test_unique_rows(ascending):
    compiled = Compiled(lambda x: unique(x, 0, ascending), (None, None), dtype=I64)
    random = np.random.default_rng(0)
    cases = (
        (0, 2, 9),
        (3, 0, 9),
        (1, 1, 9),
        (40, 3, 2),
        (900, 9, 1),
        (600, 19, 1),
        (3000, 1, 1 << 62),
        (2000, 2, 30),
        (65, 1, 1 << 40),
    )
    for rows, columns, reach in cases:
        x = random.integers(-reach, reach, (rows, columns))
        x[rows // 2 :: 3] = x[:1]
        compiled.check(x, peer=False)
        if x.size:
            assert_same(compiled.run(x), peer("Unique", x, outputs=4, axis=0, sorted=int(ascending)))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u4", "u8", "?"])
def test_unique_orders_every_dtype(dtype):
    x = np.random.default_rng(0).integers(0, 256, 600 * np.dtype(dtype).itemsize, "u1")
    x = x > 99 if dtype == "?" else x.view(dtype)
    if x.dtype.kind == "f":
        x[:6] = 0.0, np.nan, -0.0, -np.nan, np.inf, -np.inf
    machine = Machine("baseline" if dtype == "f4" else "host")
    check(lambda x: unique(x, 0, True)[1:], np.tile(x, 2), machine=machine, peer=False)


def suppression(sigma=0.0):
    return lambda *operands: operands[0].graph.add_many(
        ops.NonMaxSuppression(operands[0].graph.symbol(), sigma), *operands
    )


def limits(most, overlap, floor, dtype=F32):
    return np.array(most), np.array(overlap, dtype), np.array(floor, dtype)


def scattered(images, classes, length, dtype=F32):
    corners = noise((images, length, 2), dtype)
    boxes = np.concatenate([corners, corners + noise((images, length, 2), dtype, seed=1)], -1)
    return boxes, noise((images, classes, length), dtype, seed=2)


def any_size(machine, dtype=F32, sigma=0.0):
    shapes = (None, None, 4), (None,) * 3
    return Compiled(suppression(sigma), *shapes, *limits(0, 0, 0, dtype), dtype=dtype, machine=machine)


def assert_picks_as_the_peer(compiled, boxes, scores, *settings):
    compiled.check(boxes, scores, *(settings := limits(*settings)), tolerance=EXACT, peer=False)
    assert_same(compiled.run(boxes, scores, *settings)[:1], peer("NonMaxSuppression", boxes, scores, *settings))


@pytest.fixture(scope="module", params=MACHINES)
def hard(request):
    return any_size(MACHINES[request.param])


@pytest.mark.parametrize("shape", [(1, 1, 0), (0, 2, 5), (2, 0, 5), (1, 1, 1), (2, 3, 33), (1, 2, 700)], ids=str)
def test_suppression_with_any_limits(hard, shape):
    for settings in (0, 0.5, 0), (-3, 0.5, 0), (9, 0.3, -9), (60, 0, -np.inf), ((1 << 63) - 1, 0.1, 1), (99, 1, 9):
        assert_picks_as_the_peer(hard, *scattered(*shape), *settings)


@pytest.mark.parametrize("scale", [1, 0.1, 1e-22, 3e18])
def test_ties_and_overlaps_on_the_threshold(hard, scale):
    if not flushed(np.float32(scale**2)):
        pytest.skip("the target flushes such areas to zero")
    random = np.random.default_rng(0)
    boxes = (random.integers(-3, 4, (1, 400, 4)) * scale).astype(F32)
    scores = random.choice(np.float32([-1, -0.0, 0, 0.5, 1, np.inf]), (1, 1, 400))
    for overlap in 0, 0.25, 1 / 3, 0.5, np.nextafter(np.float32(0.5), np.float32(0)):
        assert_picks_as_the_peer(hard, boxes, scores, 150, overlap, -1)


def test_boxes_and_scores_that_are_not_finite(hard):
    boxes, scores = scattered(1, 2, 300)
    for array in boxes, scores:
        array.ravel()[::7] = np.resize([np.nan, np.inf, -np.inf, 3e38, -3e38], array.ravel()[::7].shape)
    for most in 20, 300:
        assert_picks_as_the_peer(hard, boxes, scores, most, 0.1, -1)
    for overlap, floor in (np.nan, 0), (0.5, np.nan), (-1e-30, 0), (-1, 0), (np.inf, 0):
        hard.check(boxes, scores, *limits(50, overlap, floor), tolerance=EXACT, peer=False)


@pytest.mark.parametrize("dtype", [F16, F64], ids=str)
def test_suppression_of_transposed_operands_in_other_floats(dtype):
    def transposed(boxes, scores):
        constants = map(boxes.graph.constant, limits(40, 0.25, -1, dtype))
        return suppression()(boxes.transpose((0, 2, 1)), scores.transpose((0, 2, 1)), *constants)

    operands = (np.ascontiguousarray(x.swapaxes(1, 2)) for x in scattered(2, 3, 200, dtype))
    check(transposed, *operands, tolerance=EXACT, peer=False)


@pytest.mark.parametrize(("dtype", "machine"), [(F32, Machine("baseline")), (F64, THREADED)], ids=["f4", "f8"])
def test_soft_suppression(dtype, machine):
    soft = any_size(machine, dtype, sigma=0.05)
    for length in 0, 21, 500:
        for settings in (10, 0.6, 0.1), (70, 1, 0), (1 << 40, 0.2, 1):
            soft.check(*scattered(1, 2, length, dtype), *limits(*settings, dtype), peer=False)
    boxes, scores = scattered(1, 1, 300, dtype)
    soft.check(boxes, scores - 9, *limits(9, 0.9, -99, dtype), peer=False)
