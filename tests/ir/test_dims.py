"""Symbolic sizes are simplified as they are built, and must still mean what integers would."""

import contextlib
import itertools
import pickle

import pytest
from hypothesis import given

from engine.expressions import NAMES, as_dim, as_int, expressions
from engine.strategies import examples
from lissom.ir import dims

a, b, c = map(dims.symbol, NAMES)
SIZES = [dict(zip(NAMES, sizes, strict=True)) for sizes in itertools.product((0, 1, 2, 5, 103), (0, 1, 3, 12), (0, 7))]


def values(*trees):
    """Each choice of sizes that divides nothing by zero, with the trees' values there."""
    for sizes in SIZES:
        with contextlib.suppress(ZeroDivisionError):
            yield sizes, *[as_int(tree, sizes) for tree in trees]


@examples(400)
@given(expressions)
def test_an_expression_means_what_integers_do_and_keeps_to_its_bounds(tree):
    dim = as_dim(tree)
    low, high = dims.bounds(dim)
    for sizes, value in values(tree):
        assert dims.substitute(dim, sizes) == value
        assert low <= value <= high


@examples(100)
@given(expressions)
def test_substituting_in_steps(tree):
    partly = dims.substitute(as_dim(tree), {"a": 2 * b + c})
    for sizes in SIZES:
        with contextlib.suppress(ZeroDivisionError):
            value = as_int(tree, sizes | {"a": 2 * sizes["b"] + sizes["c"]})
            assert dims.substitute(partly, sizes) == value


@examples(400)
@given(expressions, expressions)
def test_at_least_claims_nothing_false(left, right):
    if gaps := [x - y for _, x, y in values(left, right)]:
        assert not dims.at_least(as_dim(left), as_dim(right) + min(gaps) + 1)
        assert not dims.at_least(as_dim(right) + max(gaps) - 1, as_dim(left))


@pytest.mark.parametrize(
    ("larger", "smaller"),
    [(a, a // 2), (a, dims.minimum(a, b)), (dims.ceildiv(a, 8) * 8, a), (3, a % 4), (a % 4, 0), (a * b + 1, 1)],
    ids=str,
)
def test_at_least_proves_what_type_rules_need(larger, smaller):
    assert dims.at_least(larger, smaller)


@pytest.mark.parametrize(
    ("built", "simple"),
    [
        ((a + b) * (a - b), a * a - b * b),
        (a // 2 // 3, a // 6),
        ((4 * a + 6) // 2, 2 * a + 3),
        (a * b * 12 // (b * 4), 3 * a),
        (dims.maximum(a, dims.maximum(b, a)), dims.maximum(b, a)),
        (dims.minimum(a + 1, a), a),
        (dims.floordiv(a, 0), 0),
    ],
    ids=str,
)
def test_equal_sizes_are_equal_objects(built, simple):
    assert built == simple


def test_a_symbol_cannot_steer_python():
    with pytest.raises(TypeError, match="only known at run time"):
        bool(a)


def test_a_pickled_size_carries_no_hash_of_this_process():
    size = dims.symbol("n") * 3 + 1
    assert hash(size) == hash(dims.symbol("n") * 3 + 1)
    assert vars(pickle.loads(pickle.dumps(size))) == {"terms": size.terms}
