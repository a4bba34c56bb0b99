"""The last, partial vector of a row whose length is open, on targets without masked loads and stores."""

from unittest import mock

import pytest

from engine.harness import EXACT, TARGETS, Compiled, Machine, graph_of
from engine.toolchain import ARM
from lissom.compiler.assemble import assemble_graph
from lissom.graph import pointwise


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f4", "f8"])
def test_every_length_stays_between_its_fences(dtype):
    target = TARGETS["host"]
    with mock.patch.object(target.arch, "has_masks", False):
        compiled = Compiled(lambda a, b: pointwise("xor", a, b) if dtype == "?" else a - b, *[(None,)] * 2, dtype=dtype)
    for length in range(2, 2 + target.vector_bytes):
        compiled.check((length,), (length,), tolerance=EXACT, peer=False)


def test_neon_is_not_asked_for_masks():
    graph = graph_of(lambda x: x + 1, (None,))
    assert "masked" not in str(Machine(ARM.target("generic")).compile(graph, assemble_graph).module)
