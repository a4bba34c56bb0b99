"""Random arithmetic that can be done on dimensions and on Python's integers alike."""

import operator

from hypothesis import strategies as st

from lissom.ir import dims

NAMES = ("a", "b", "c")
# Each operation on dimensions, and on integers.
_OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
}


def _grown(inner):
    by_number = st.tuples(st.sampled_from(["//", "%", "*"]), inner, st.sampled_from([2, 3, 4, 6, -2, -1]))
    return st.tuples(st.sampled_from(list(_OPERATIONS)), inner, inner) | by_number


trees = st.recursive(st.sampled_from(NAMES) | st.integers(-9, 9), _grown, max_leaves=8)


def as_dim(tree):
    """Raises ZeroDivisionError only where `as_int` does for all sizes."""
    if isinstance(tree, tuple):
        return _OPERATIONS[tree[0]][0](as_dim(tree[1]), as_dim(tree[2]))
    return dims.symbol(tree) if isinstance(tree, str) else tree


def as_int(tree, sizes):
    if isinstance(tree, tuple):
        return _OPERATIONS[tree[0]][1](as_int(tree[1], sizes), as_int(tree[2], sizes))
    return sizes.get(tree, tree)


def _is_defined(tree):
    try:
        as_dim(tree)
    except ZeroDivisionError:
        return False
    return True


expressions = trees.filter(_is_defined)
