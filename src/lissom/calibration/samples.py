"""Calibration data: cut into samples, checked against the model, and split into those that fit and those that judge."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lissom.api.feeds import check_feeds
from lissom.calibration.archives import Member, members
from lissom.calibration.spool import Spool
from lissom.compiler.batching import batched_inputs
from lissom.errors import InputError
from lissom.formats.request import Request
from lissom.graph import Graph
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import Array
from lissom.ir.foreign import as_array
from lissom.ir.guards import GuardError, check_guards
from lissom.ir.types import TensorType, bind_sizes
from lissom.loading.restrict import restricted
from lissom.passes.unify_sizes import unify_sizes

Feeds: TypeAlias = Mapping[str, Array]
Run: TypeAlias = Callable[[Feeds], dict[str, Array]]
Calibration: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any]]

# One sample in so many is held out, and there must be one.
HELD_OUT = 8
TOKEN_MASK = re.compile(r"(serving_default_)?(attention|input)_mask(:\d+)?")


class Samples:
    def __init__(self, graph: Graph, calibration: Calibration) -> None:
        self.fitting: Spool[Feeds] = Spool()
        self.held_out: Spool[Feeds] = Spool()
        self._graph = graph
        self._inputs = graph.required_inputs
        self._has_batch = bool(batched_inputs(_as_compiled(graph)))
        self._read(calibration)
        if len(self) < HELD_OUT:
            raise InputError(f"calibration needs at least {HELD_OUT} samples, not {len(self)}; a few hundred are best")

    def __len__(self) -> int:
        return len(self.fitting) + len(self.held_out)

    def in_order(self) -> Iterator[tuple[Feeds, bool]]:
        """All samples as they came, and whether each is held out."""
        fitting, held_out = iter(self.fitting), iter(self.held_out)
        for is_held_out in map(_is_held_out, range(len(self))):
            yield next(held_out if is_held_out else fitting), is_held_out

    def held_out_results(self, run: Run) -> Iterator[Feeds]:
        """The results for the held-out samples. A stateful model, which must be fresh, runs all samples in turn."""
        if not self._graph.state:
            return map(run, self.held_out)
        calls = ((run(feeds), is_held_out) for feeds, is_held_out in self.in_order())
        return (results for results, is_held_out in calls if is_held_out)

    def _read(self, calibration: Calibration) -> None:
        if isinstance(calibration, str | os.PathLike):
            path = Path(calibration)
            files = sorted(path.glob("*.npz")) if path.is_dir() else [path]
            if not files:
                raise InputError(f"calibration folder {path} holds no .npz file")
            for file in files:
                with _blaming(f"calibration file {file}"), members(file) as arrays:
                    self._add(arrays, is_all=len(files) == 1)
        elif isinstance(calibration, Mapping):
            with _blaming("calibration"):
                self._add(calibration, is_all=True)
        elif isinstance(calibration, Iterable):
            for number, feeds in enumerate(calibration):
                with _blaming(f"calibration item {number}"):
                    self._add(feeds, is_all=False)
        else:
            raise InputError(f"calibration must be a path, feeds or an iterable of feeds, not {calibration!r}")

    def _add(self, arrays: Mapping[str, Any], is_all: bool) -> None:
        """Add one sample, or many that lie along the arrays' first axes."""
        if not isinstance(arrays, Mapping) or arrays.keys() != self._inputs.keys():
            check_feeds(self._inputs, arrays)
        # Lists of numbers are left to take their input's dtype.
        arrays = {name: as_array(x) if hasattr(x, "__dlpack__") else x for name, x in arrays.items()}
        counts = {name: n for name, x in arrays.items() if (n := self._count(name, x, is_all)) is not None}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{count} for {name!r}" for name, count in counts.items())
            raise InputError(f"the inputs have different numbers of samples: {listed}")
        count = next(iter(counts.values()), 1)
        if count == 0:
            return
        streams = {
            name: _pieces(x, count, self._inputs[name]) if name in counts else itertools.repeat(_whole(x))
            for name, x in arrays.items()
        }
        for _ in range(count):
            feeds = self._checked({name: next(stream) for name, stream in streams.items()})
            if _is_held_out(len(self)):
                self.held_out.append(feeds)
            else:
                self.fitting.append(self._trimmed(feeds))

    def _trimmed(self, feeds: Feeds) -> Feeds:
        """The sample without its trailing padding, which is often most of the work, if the model allows that."""
        mask = _token_mask(feeds)
        if mask is not None and not self._graph.state and all(x.shape[:2] == mask.shape for x in feeds.values()):
            length = np.flatnonzero(mask.any(0))[-1] + 1
            with suppress(InputError):
                return self._checked({name: array[:, :length] for name, array in feeds.items()})
        return feeds

    def _count(self, name: str, array: Any, is_all: bool) -> int | None:
        """How many samples an array holds. None if it is the same for all."""
        kind, shape = self._inputs[name], tuple(getattr(array, "shape", ()))
        if type(kind) is not TensorType or not shape:
            return None
        if len(shape) == kind.rank + 1:
            return int(shape[0])
        if len(shape) != kind.rank:
            return None
        if isinstance(batch := kind.shape[0], int):
            return shape[0] // batch if 0 < batch < shape[0] and shape[0] % batch == 0 else None
        is_batch = is_all or self._has_batch or "batch" in str(batch).lower()
        return int(shape[0]) if is_batch else None

    def _checked(self, sample: Mapping[str, Any]) -> Feeds:
        feeds = check_feeds(self._inputs, sample)
        for name, array in feeds.items():
            if dtypes.is_float(array.dtype) and np.isnan(array).any():
                raise InputError(f"input {name!r} holds NaN")
        try:
            check_guards(self._graph.checks.guards, sizes_of(self._graph, feeds))
        except GuardError as error:
            shapes = ", ".join(f"{name!r} {dims.show(array.shape)}" for name, array in feeds.items())
            raise InputError(f"{error} (inputs: {shapes})") from None
        return feeds


def _as_compiled(graph: Graph) -> Graph:
    unify_sizes(compiled := restricted(graph, Request()))
    return compiled


def sizes_of(graph: Graph, feeds: Feeds) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, array in {**graph.defaults, **graph.state, **feeds}.items():
        bind_sizes(sizes, graph.signature[name], array)
    return sizes


def without_padding(array: Array, feeds: Feeds) -> Array:
    """Leave out the rows of [batch, tokens, features] that an attention mask marks as padding: nobody reads them."""
    mask = _token_mask(feeds)
    if mask is None or array.shape[:-1] not in (mask.shape, (mask.size,)):
        return array
    real: Array = array.reshape(mask.size, array.shape[-1])[mask.ravel() != 0]
    return real


def _is_held_out(number: int) -> bool:
    """Whether a sample is held out. The place varies, so that it cannot follow a period in the data."""
    lap, place = divmod(number, HELD_OUT)
    return place == lap % HELD_OUT


def _token_mask(feeds: Feeds) -> Array | None:
    masks = (mask for name, mask in feeds.items() if TOKEN_MASK.fullmatch(name) and mask.ndim == 2)
    return next((mask for mask in masks if np.isin(mask, (0, 1)).all() and mask.any()), None)


def _whole(array: Any) -> Any:
    return array.whole() if isinstance(array, Member) else array


def _pieces(array: Any, count: int, kind: TensorType) -> Iterator[Array]:
    pieces = array.pieces(count) if isinstance(array, Member) else np.split(np.asarray(array), count)
    return (piece[0, ...] if piece.ndim > kind.rank else piece for piece in pieces)


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
