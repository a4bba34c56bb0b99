"""Calibration data: cut into samples, checked against the model, and split into those that fit and those that judge."""

from __future__ import annotations

import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lissom.api.feeds import check_feeds
from lissom.calibration.archives import Member, members
from lissom.calibration.decoders import ImpliedInputs
from lissom.calibration.folders import sample_files
from lissom.calibration.pictures import Picture, open_picture
from lissom.calibration.spool import Spool
from lissom.checking.conversion import source_inputs
from lissom.compiler.batching import batched_inputs
from lissom.errors import InputError
from lissom.formats.request import Request
from lissom.graph import Graph
from lissom.graph.grids import grid_after
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import Array
from lissom.ir.foreign import as_array
from lissom.ir.guards import GuardError, check_guards
from lissom.ir.pictures import Levels, Normalisation
from lissom.ir.types import TensorType, bind_sizes
from lissom.loading.restrict import restricted
from lissom.model import TensorInfo
from lissom.passes.unify_sizes import unify_sizes

Feeds: TypeAlias = Mapping[str, Array]
Run: TypeAlias = Callable[[Feeds], dict[str, Array]]
Calibration: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any]]

# One sample in so many is held out, and there must be one.
HELD_OUT = 8
NO_PICTURES = "a mean and a std are for calibration on a folder of pictures"
TOKEN_MASK = re.compile(r"(serving_default_)?(attention|input)_mask(:\d+)?")
_notice = logging.getLogger("lissom").debug


def read_samples(graph: Graph, calibration: Calibration | None, mean: Levels, std: Levels) -> Samples | None:
    """The samples, or None without calibration data."""
    if calibration is None and (mean is not None or std is not None):
        raise InputError(NO_PICTURES)
    return None if calibration is None else Samples(graph, calibration, mean, std)


class Samples:
    """Checked feeds on disk. `mean` and `std` normalise those that are made from pictures."""

    def __init__(self, graph: Graph, calibration: Calibration, mean: Levels = None, std: Levels = None) -> None:
        self._prepare(graph)
        self._read(calibration, Normalisation.of(mean, std))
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

    def _prepare(self, graph: Graph) -> None:
        self.fitting: Spool[Feeds] = Spool()
        self.held_out: Spool[Feeds] = Spool()
        self._graph, self._inputs = graph, graph.required_inputs
        unify_sizes(compiled := restricted(graph, Request()))
        self._has_batch, self._implied = bool(batched_inputs(compiled)), ImpliedInputs(compiled)
        # A decoder's caches are not compared: what matters of their error shows in its logits.
        self.internal_outputs = {*graph.state, *self._implied.caches}

    def _read(self, calibration: Calibration, normalisation: Normalisation) -> None:
        if isinstance(calibration, str | os.PathLike):
            self._read_files(Path(calibration), normalisation)
        elif normalisation:
            raise InputError(NO_PICTURES)
        elif isinstance(calibration, Mapping):
            with _blaming("calibration"):
                self._add(calibration, is_all=True)
        elif isinstance(calibration, Iterable):
            for number, feeds in enumerate(calibration):
                with _blaming(f"calibration item {number}"):
                    self._add(feeds, is_all=False)
        else:
            raise InputError(f"calibration must be a path, feeds or an iterable of feeds, not {calibration!r}")

    def _read_files(self, path: Path, normalisation: Normalisation) -> None:
        archives, pictures = sample_files(path, self._inputs) if path.is_dir() else ([path], [])
        if pictures:
            self._add_pictures(pictures, normalisation)
        elif normalisation:
            raise InputError(f"{NO_PICTURES}, but the samples are in {archives[0]}")
        for file in archives:
            with _blaming(f"calibration file {file}"), members(file) as arrays:
                self._add(arrays, is_all=len(archives) == 1)

    def _add_pictures(self, files: list[Path], normalisation: Normalisation) -> None:
        if len(inputs := source_inputs(self._graph)) != 1:
            names = ", ".join(repr(x.name) for x in inputs) or "none"
            raise InputError(f"pictures can feed only one input, but the model has {names}: fix the others' values")
        x = inputs[0]
        batch = x.shape[0] if x.shape and len(x.shape) == 4 and isinstance(x.shape[0], int) and x.shape[0] else 1
        if batch > 1 and len(files) < HELD_OUT * batch:
            raise InputError(
                f"input {x.name!r} takes {batch} pictures at once, so calibration needs at least {HELD_OUT * batch},"
                f" not {len(files)}"
            )
        for start in range(0, len(files), batch):
            # The last batch is filled up with its own pictures.
            some = list(itertools.islice(itertools.cycle(files[start : start + batch]), batch))
            pictures = list(map(picture_in, some))
            with _blaming(f"calibration picture {some[0]}"):
                feeds = self._from_pictures(pictures, x, normalisation)
            self._keep(feeds)

    def _from_pictures(self, pictures: list[Picture], x: TensorInfo, normalisation: Normalisation) -> Feeds:
        """A batch of pictures, at the first of its first picture's sizes that the model takes."""
        find_grid, refusals = partial(grid_after, self._graph.inputs[x.name]), []
        single = replace(x, shape=(1, *x.shape[1:])) if x.shape and len(pictures) > 1 else x
        for size in dict.fromkeys(pictures[0].sample_sizes(single)):
            arrays = [picture.feed(single, normalisation, find_grid, _notice, size) for picture in pictures]
            try:
                return self._checked({x.name: np.concatenate(arrays)})
            except InputError as error:
                refusals.append(error)
        raise InputError(f"{refusals[0]}; fix the shape of input {x.name!r}")

    def _add(self, arrays: Mapping[str, Any], is_all: bool) -> None:
        """Add one sample, or many that lie along the arrays' first axes."""
        inputs = self._inputs_for(arrays if isinstance(arrays, Mapping) else {})
        if not isinstance(arrays, Mapping) or arrays.keys() != inputs.keys():
            check_feeds(inputs, arrays)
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
            given = check_feeds(inputs, {name: next(stream) for name, stream in streams.items()})
            feeds = self._checked(given)
            self._keep(feeds if _is_held_out(len(self)) else self._trimmed(given) or feeds)

    def _keep(self, feeds: Feeds) -> None:
        (self.held_out if _is_held_out(len(self)) else self.fitting).append(feeds)

    def _inputs_for(self, given: Mapping[str, Any]) -> dict[str, TensorType]:
        """The model's inputs, less the implied ones that a sample leaves out."""
        return {name: kind for name, kind in self._inputs.items() if name in given or name not in self._implied.names}

    def _trimmed(self, feeds: Feeds) -> Feeds | None:
        """The sample without its trailing padding, which is often most of the work, if the model allows that."""
        mask = _token_mask(feeds)
        if mask is not None and not self._graph.state and all(x.shape[:2] == mask.shape for x in feeds.values()):
            length = np.flatnonzero(mask.any(0))[-1] + 1
            with suppress(InputError):
                return self._checked({name: array[:, :length] for name, array in feeds.items()})
        return None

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

    def _checked(self, sample: Feeds) -> Feeds:
        feeds = check_feeds(self._inputs, self._implied.completed(sample))
        for name, array in feeds.items():
            if dtypes.is_float(array.dtype) and np.isnan(array).any():
                raise InputError(f"input {name!r} holds NaN")
        try:
            check_guards(self._graph.checks.guards, sizes_of(self._graph, feeds))
        except GuardError as error:
            shapes = ", ".join(f"{name!r} {dims.show(array.shape)}" for name, array in feeds.items())
            raise InputError(f"{error} (inputs: {shapes})") from None
        return feeds


def picture_in(file: Path) -> Picture:
    with _blaming(f"calibration picture {file}"):
        try:
            picture = open_picture(file.read_bytes(), _notice)
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror or error}") from None
        if picture is None:
            raise InputError("it is damaged, or no picture")
        return picture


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
