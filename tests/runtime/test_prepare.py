"""The native function that works out a call's sizes agrees with Python, or says that they overflow."""

import ctypes
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.expressions import NAMES, as_dim, expressions
from engine.strategies import examples
from lissom.codegen.llvm import Library
from lissom.compiler import Options, compile_graph
from lissom.graph import Graph
from lissom.ir import dims
from lissom.ir.dtypes import BOOL, I64
from lissom.ir.guards import Guard, Relation
from lissom.runtime.plan import Slot, Status
from lissom.runtime.workspaces import Frame

a, b, c = map(dims.symbol, NAMES)


def native(wanted, guards=()):
    """A function from the symbols' values to the status, and the values of `wanted` or a failed guard and its sides."""
    graph = Graph()
    graph.input("x", BOOL, NAMES)
    graph.output("y", graph.sizes(wanted))
    graph.checks.guards = dict.fromkeys(guards)
    plan = compile_graph(graph, Options())
    library, entry = Library(plan.objects, ["prepare", "run"]), ctypes.CFUNCTYPE(None, ctypes.c_void_p)

    def call(**sizes):
        frame, result = Frame(plan, 1), np.zeros(len(wanted), I64)
        for name, size in sizes.items():
            frame.words[plan.symbol_slots[name]] = size
        entry(library.address("prepare"))(frame.address)
        if status := frame.words[Slot.STATUS]:
            return status, [frame.words[slot] for slot in (Slot.CHECK, Slot.LEFT, Slot.RIGHT)]
        frame.point(plan.outputs["y"], result)
        entry(library.address("run"))(frame.address)
        return status, plan.constants.get(plan.outputs["y"], result).tolist()

    return call


@examples(60)
@given(st.lists(expressions, min_size=4, max_size=4))
def test_sizes_are_right_or_said_to_overflow(trees):
    wanted = list(map(as_dim, trees))
    prepare = native(wanted)
    for values in itertools.product((0, 1, 11, 2**32, 2**63 - 1), (0, 3, 2**31), (1, 6)):
        sizes = dict(zip(NAMES, values, strict=True))
        status, results = prepare(**sizes)
        if status != Status.OVERFLOW or max(values) < 100:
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
    assert prepare(a=overflows[0], b=overflows[1])[0] == Status.OVERFLOW


def test_the_first_guard_to_fail_is_named_with_its_sides():
    guards = [Guard(Relation.AT_LEAST, a, 3, "", ""), Guard(Relation.EQUAL, a * b, 12, "", "")]
    prepare = native([a + b], guards)
    assert prepare(a=3, b=4) == (0, [7])
    assert prepare(a=2, b=5) == (Status.GUARD, [0, 2, 3])
    assert prepare(a=3, b=5) == (Status.GUARD, [1, 15, 12])
    # This product wraps around to 12.
    assert prepare(a=2**62 + 3, b=4) == (Status.OVERFLOW, [1, 12, 12])
