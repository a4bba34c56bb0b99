"""A call that needs the same program as the one before takes a short way, on which nothing may be overlooked."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import parser

import lissom
from formats.onnx import models
from lissom.runtime import program
from lissom.runtime.repeat import Repeat

TABLE = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.fixture(scope="module")
def model():
    text = """
        <ir_version: 8, opset_import: ["": 18]>
        g (float[n, 4] table, int64[2] rows, int64[1] axes) => (float[?, ?] y) {
            picked = Gather(table, rows)
            y = ReduceSum(picked, axes)
        }"""
    return lissom.load(parser.parse_model(text))


def feeds(table=TABLE, rows=(0, 2), axis=0):
    return {"table": table, "rows": np.array(rows), "axes": np.array([axis])}


@pytest.mark.parametrize(
    "change", [{"axis": 1}, {"rows": (1, 1)}, {"table": -TABLE[[0, 1, 2, 0]]}, {"table": np.asfortranarray(TABLE)}]
)
def test_whatever_changes_is_seen(model, change):
    first, second = (model.run(feeds())["y"] for _ in range(2))
    given = feeds(**change)
    for _ in range(2):
        expected = given["table"][given["rows"]].sum(given["axes"][0], keepdims=True)
        np.testing.assert_array_equal(model.run(given)["y"], expected, strict=True)
    np.testing.assert_array_equal(first, [[8, 10, 12, 14]])
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (feeds(rows=(0, 3)), "index 3"),
        (feeds(table=TABLE.astype("int32")), "dtype float32"),
        ({**feeds(), "more": TABLE}, "no input 'more'"),
    ],
)
def test_a_bad_call_after_a_good_one_is_refused(model, wrong, complaint):
    model.run(feeds())
    with pytest.raises(lissom.InputError, match=complaint):
        model.run(wrong)


def test_a_program_for_pinned_values_gets_a_short_way_only_for_shapes_that_repeat(model, monkeypatch):
    built, of = [], Repeat.of
    monkeypatch.setattr(Repeat, "of", lambda *given: built.append(given) or of(*given))
    for rows in range(4, 9):
        model.run(feeds(np.ones((rows, 4), "f4")))
    assert not built
    for _ in range(4):
        model.run(feeds())
    assert len(built) == 1


WEIGHTS = models.noise(4, 64)


@pytest.fixture(scope="module")
def general():
    body = "h = MatMul(x, w) s = Add(h, b) t = Softmax(s) y = Mul(t, s)"
    return lissom.load(models.model(body, "float[n, 4] x, float[m, 64] b", w=WEIGHTS), threads=2)


def call(general, rows, biases=None):
    x, b = models.noise(rows, 4), models.noise(biases or rows, 64)
    powers = np.exp(sums := x.astype("f8") @ WEIGHTS + b)
    np.testing.assert_allclose(general(x, b), sums * powers / powers.sum(1, keepdims=True), atol=1e-4)


@pytest.fixture
def warm(general):
    for rows in (2, 3):
        call(general, rows)
    return general


def test_new_shapes_take_the_short_way_and_only_large_ones_take_the_pool(warm, monkeypatch):
    pooled, run = [], program.pool.run
    monkeypatch.setattr(program.pool, "run", lambda *given: pooled.append(given) or run(*given))
    monkeypatch.setattr(lissom.model, "run_watched", None)
    for rows in (1, 5, 2, 3000, 4, 4, 3001, 1):
        pooled.clear()
        call(warm, rows)
        assert bool(pooled) == (rows > 5)


def test_a_new_shape_may_run_in_parts(warm, monkeypatch):
    parts, run = [], program.Program._run_in_parts
    monkeypatch.setattr(program.Program, "_run_in_parts", lambda *given: parts.append(given[2]) or run(*given))
    monkeypatch.setattr(program, "CACHED_BYTES", 4096)
    monkeypatch.setattr(program, "FLOPS_PER_WEIGHT_BYTE", 1)
    monkeypatch.setattr(lissom.model, "run_watched", None)
    call(warm, 500)
    assert parts


def test_a_new_shape_may_need_another_program(warm):
    for rows, biases in ((5, 1), (6, 1), (6, 1), (6, 1), (6, 6), (1, 1), (7, 7), (7, 1), (0, 0), (2, 2)):
        call(warm, rows, biases)


@pytest.mark.parametrize(
    ("x", "b", "complaint"),
    [
        ((3, 5), (3, 64), "must have shape"),
        ((3,), (4, 3, 64), "must have rank 2"),
        ((3, 4, 1), (3, 64), "must have rank 2"),
        ((3, 4), (4, 64), "Add"),
    ],
)
def test_a_new_shape_is_checked(warm, x, b, complaint):
    with pytest.raises(lissom.InputError, match=complaint):
        warm(np.zeros(x, "f4"), np.zeros(b, "f4"))
    call(warm, 3)


def test_callers_with_changing_shapes_get_their_own_results(warm):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: call(warm, rows), np.random.default_rng(0).integers(1, 50, 400).tolist()))
