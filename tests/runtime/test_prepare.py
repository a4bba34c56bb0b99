"""The native function that works out a call's sizes agrees with Python, or says that they overflow."""

import ctypes
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.expressions import NAMES, as_dim, expressions
from engine.strategies import examples
from lissom.codegen.llvm import Library
from lissom.codegen.module import Module
from lissom.codegen.target import host
from lissom.compiler.prepare import FrameLayout
from lissom.ir import dims
from lissom.ir.guards import Guard, Relation
from lissom.runtime.plan import OVERFLOW, Slot

a, b, c = map(dims.symbol, NAMES)


def native(wanted, guards=()):
    """A function from the symbols' values to the status, and the values of `wanted` or of a failed guard's sides."""
    layout, module = FrameLayout(), Module(host())
    slots = list(map(layout.slot_of, wanted))
    layout.add_prepare(module, "prepare", guards)
    library = Library(module.objects(), ["prepare"])

    def prepare(**sizes):
        frame = (ctypes.c_int64 * layout.words)()
        for name, slot in layout.symbols.items():
            frame[slot] = sizes[name]
        status = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library.address("prepare"))(frame)
        return status, [frame[slot] for slot in ((Slot.LEFT, Slot.RIGHT) if status else slots)]

    return prepare


@examples(60)
@given(st.lists(expressions, min_size=4, max_size=4))
def test_sizes_are_right_or_said_to_overflow(trees):
    wanted = list(map(as_dim, trees))
    prepare = native(wanted)
    for values in itertools.product((0, 1, 11, 2**32, 2**63 - 1), (0, 3, 2**31), (1, 6)):
        sizes = dict(zip(NAMES, values, strict=True))
        status, results = prepare(**sizes)
        if status != OVERFLOW or max(values) < 100:
            assert (status, results) == (0, [dims.substitute(dim, sizes) for dim in wanted])


@pytest.mark.parametrize(
    ("dim", "fits", "overflows"),
    [
        (a * b, (2**32, 2**31 - 1), (2**32, 2**31)),
        (a + b, (2**62, 2**62 - 1), (2**62, 2**62)),
        (dims.minimum(a * a, b), (2**31, 5), (2**32, 5)),
        ((-2 * a) // (b - 1), (2**62 - 1, 0), (2**62, 0)),
    ],
    ids=str,
)
def test_the_edge_of_overflow(dim, fits, overflows):
    prepare = native([dim])
    assert prepare(a=fits[0], b=fits[1]) == (0, [dims.substitute(dim, dict(zip("ab", fits, strict=True)))])
    assert prepare(a=overflows[0], b=overflows[1])[0] == OVERFLOW


def test_the_first_guard_to_fail_is_named_with_its_sides():
    guards = [Guard(Relation.AT_LEAST, a, 3, "", ""), Guard(Relation.EQUAL, a * b, 12, "", "")]
    prepare = native([a + b], guards)
    assert prepare(a=3, b=4) == (0, [7])
    assert prepare(a=2, b=5) == (1, [2, 3])
    assert prepare(a=3, b=5) == (2, [15, 12])
    # This product wraps around to 12.
    assert prepare(a=2**62 + 3, b=4)[0] == OVERFLOW - 2
