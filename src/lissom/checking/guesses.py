"""Seeded random values for the inputs that the user does not give."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lissom.errors import InputError
from lissom.ir import dtypes
from lissom.ir.dtypes import Array, DType
from lissom.ir.types import MapType, Outline, SequenceType, TensorType
from lissom.model import Model, TensorInfo, interface, programs
from lissom.ops import Op
from lissom.ops.maps import ValuesAt
from lissom.runtime.plan import HostCall

SEED = 0
IMAGE_SIDE = 224
SEQUENCE_LENGTH = 128
# Wide integers are mostly indices, and few tables are shorter than this.
INDEX_LIMIT = 10


@dataclass(frozen=True)
class MapInfo(TensorInfo):
    """An input that is a map of numbers or strings."""

    key_dtype: DType
    value_dtype: DType
    # The keys that the model looks up.
    vocabulary: tuple[Any, ...]


def described(x: TensorInfo, kind: TensorType, readers: Iterable[Op]) -> TensorInfo:
    """An input, with what making it up takes if it is a map."""
    if isinstance(kind, MapType) and isinstance(kind.content, Outline):
        keys = dict.fromkeys(key for op in readers if isinstance(op, ValuesAt) for key in op.keys.places)
        return MapInfo(x.name, x.dtype, x.shape, kind.key, kind.content.dtype, tuple(keys))
    if isinstance(kind, MapType | SequenceType):
        raise InputError(f"input {x.name!r} is a {kind}, which only the Python API can feed")
    return x


def inputs_of(model: Model) -> list[TensorInfo]:
    """A model's inputs, `described`."""

    def readers(name: str) -> Iterable[Op]:
        for plan in (program.plan for program in programs(model) if name in program.plan.inputs):
            calls, tensor = (x for x in plan.pauses.values() if isinstance(x, HostCall)), [*plan.inputs].index(name)
            yield from (call.op for call in calls if any(x.tensor == tensor for x in call.operands))

    return [described(x, interface(model).inputs[x.name], readers(x.name)) for x in model.inputs]


def random_feeds(inputs: Sequence[TensorInfo], given: Mapping[str, Array], seed: int = SEED) -> dict[str, Any]:
    """Values for the inputs that are not given."""
    rng = np.random.default_rng(seed)
    try:
        return {
            x.name: _map(x, rng) if isinstance(x, MapInfo) else _contents(x, _sizes(x, inputs, given), rng)
            for x in inputs
            if x.name not in given
        }
    except (MemoryError, OverflowError, ValueError) as error:
        raise InputError(f"cannot make up inputs of these sizes: {error}") from None


def _map(x: MapInfo, rng: np.random.Generator) -> dict[Any, Any]:
    keys = x.vocabulary or tuple(map(str if x.key_dtype.hasobject else int, range(INDEX_LIMIT)))
    return dict(zip(keys, _contents(TensorInfo("", x.value_dtype, None), (len(keys),), rng).tolist(), strict=True))


def _sizes(x: TensorInfo, inputs: Sequence[TensorInfo], given: Mapping[str, Array]) -> tuple[int, ...]:
    """An input's shape. An open size follows a given input's symbol, else a settled input of its rank, or a guess."""
    if x.shape is None:
        raise InputError(f"input {x.name!r} is not a tensor of known rank, so it cannot be made up: use --shape or -i")
    rank = len(x.shape)
    named: dict[int | str, int] = {
        dim: size
        for other in inputs
        if other.name in given
        for dim, size in zip(other.shape or (), np.shape(given[other.name]), strict=False)
    }
    shapes = (np.shape(given[other.name]) if other.name in given else other.shape or () for other in inputs)
    twin = next((shape for shape in shapes if len(shape) == rank and all(isinstance(n, int) for n in shape)), None)

    def size(axis: int, symbol: str) -> int:
        return named.get(symbol, int(twin[axis]) if twin else _guess(symbol.lower(), axis, rank))

    return tuple(dim if isinstance(dim, int) else size(axis, dim) for axis, dim in enumerate(x.shape))


def _guess(symbol: str, axis: int, rank: int) -> int:
    if symbol in ("height", "width"):
        return IMAGE_SIDE
    if "batch" in symbol or (axis == 0 and "seq" not in symbol):
        return 1
    if "channel" in symbol:
        return 3
    return IMAGE_SIDE if rank == 4 and "seq" not in symbol else SEQUENCE_LENGTH


def _contents(x: TensorInfo, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    assert x.dtype is not None
    name = x.name.lower()
    if "mask" in name and not x.dtype.hasobject:
        return np.ones(shape, x.dtype)
    if dtypes.is_float(x.dtype):
        return rng.random(shape, np.float32).astype(x.dtype)
    if x.dtype in (dtypes.I8, dtypes.U8, dtypes.BOOL):
        low, high = map(int, dtypes.limits(x.dtype))
        return rng.integers(low, high, shape, endpoint=True).astype(x.dtype)
    if x.dtype.hasobject:
        return np.asarray(rng.integers(0, 10, shape)).astype(str).astype(object)
    if not dtypes.is_integer(x.dtype):
        raise InputError(f"cannot make up values of {x.dtype} for input {x.name!r}: give it with -i")
    if "type" in name or "segment" in name:
        return np.zeros(shape, x.dtype)
    return rng.integers(1, INDEX_LIMIT, shape).astype(x.dtype)
