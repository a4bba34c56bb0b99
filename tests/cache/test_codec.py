import json
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

from lissom import ops
from lissom.cache import codec
from lissom.ir import dims
from lissom.ir.padding import Padding, PaddingMode
from lissom.ir.types import MapType, Outline
from lissom.ops.fused import Literal

N = dims.symbol("n")


@dataclass
class Stranger:
    pass


def round_trip(thing):
    encoded, blocks = codec.encode(thing)
    return codec.decode(json.loads(json.dumps(encoded, allow_nan=False)), blocks)


@pytest.mark.parametrize(
    "thing",
    [
        (None, True, 1, 1.0, -0.0, float("nan"), float("-inf"), 1 << 70, "\ud800", b"\0", range(2, 5), ["tuple", 1]),
        {1: frozenset({"a"}), (2,): {}},
        dims.maximum((N + 1) // 2, dims.symbol("m") * N).atom.args,
        ops.Pad(Padding(((N, 1),), PaddingMode.REFLECT)),
        MapType(content=Outline(np.dtype("f2"), (None, 2)), key=np.dtype(object)),
        Literal(np.float32(0.1), np.dtype(ml_dtypes.float8_e5m2)),
        np.arange(6).reshape(2, 3).T,
        np.empty((0, 3), "f8"),
        np.array(3, ml_dtypes.int4),
        np.array([1.5], ml_dtypes.bfloat16),
        np.array([["a"], ["b"]], object),
    ],
    ids=lambda thing: type(thing).__name__,
)
def test_a_value_comes_back_with_its_types(thing):
    assert repr(round_trip(thing)) == repr(thing)


def test_one_draw_stays_one_draw():
    draw, other = (ops.Random("normal", np.dtype("f4"), 1.0) for _ in range(2))
    first, second, third = round_trip([draw, draw, other])
    assert first is second is not third


@pytest.mark.parametrize("thing", [Stranger(), print, np.zeros(1, "i4,i4")])
def test_only_our_own_data_is_written(thing):
    with pytest.raises(codec.NotDataError):
        codec.encode(thing)


@pytest.mark.parametrize(
    "named", [("pstats", "StatsProfile"), ("lissom.ir.guards", "Checks"), ("lissom.ops.base", "TensorType")]
)
def test_only_our_own_data_is_read(named):
    with pytest.raises(codec.NotDataError):
        codec.decode({"objects": [list(named)], "root": None}, [])
