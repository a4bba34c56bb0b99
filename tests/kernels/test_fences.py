"""The other tests would pass just as well if the fences were down, so these check that they stand."""

import ctypes
import os
from unittest import mock

import numpy as np
import pytest

from engine.fences import Fence
from engine.harness import Compiled, noise, weights
from lissom import ops


def is_readable(address):
    """Asks the system, which refuses where a load would fault."""
    source, sink = os.pipe()
    try:
        return os.write(sink, (ctypes.c_char * 1).from_address(address)) == 1
    except OSError:
        return False
    finally:
        os.close(source)
        os.close(sink)


@pytest.mark.parametrize("fence", Fence)
def test_the_next_byte_is_out_of_reach(fence):
    array = fence.empty((3, 5), "f4")
    first = array.ctypes.data
    assert np.isnan(array).all()
    assert is_readable(first - 1) == (fence is Fence.AFTER)
    assert is_readable(first + array.nbytes) == (fence is Fence.BEFORE)


def test_all_of_a_programs_memory_is_fenced():
    layers = Compiled(lambda x: x.graph.add(ops.Softmax(1), x @ weights(x, 3, 1000)), (2, 3))
    with mock.patch.object(Fence, "empty", autospec=True, side_effect=Fence.empty) as empty:
        layers.run(noise((2, 3)))
    for fence in Fence:
        shapes = [call.args[1] for call in empty.call_args_list if call.args[0] is fence]
        assert {(2, 3), (2, 1000), layers.plan.weights[0].pack.data.shape} <= set(shapes)
        assert any(isinstance(arena, int) and arena >= 2 * 1000 * 4 for arena in shapes)
