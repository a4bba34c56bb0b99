"""Loading and running models."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from lissom.api.arguments import Precision, checked_outputs, checked_seconds, checked_shapes, checked_values, is_half
from lissom.api.feeds import check_feeds, convert_feed, shapes_of_scalars, unbox_results
from lissom.cache.folder import Folder
from lissom.errors import InputError, ModelError
from lissom.formats.request import Request
from lissom.ir import dims
from lissom.ir.dtypes import Array, DType
from lissom.ir.frames import Frames, checked_frames
from lissom.ir.guards import OpError
from lissom.ir.layout import CpuLayout, cpu_layout
from lissom.ir.types import TensorType
from lissom.loading.compiled import Interface
from lissom.loading.loader import Loader, LoadOptions, checked_use, folder_for
from lissom.loading.source import FileSource, Source, is_on_disk, onnx_header, open_source
from lissom.loading.specialiser import Shapes, Specialiser
from lissom.runtime import forks, memory
from lissom.runtime.cores import thread_count
from lissom.runtime.profile import Profiler, StepProfile
from lissom.runtime.program import Program
from lissom.runtime.repeat import Repeat
from lissom.runtime.streams import Streams
from lissom.runtime.watch import Watch


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A size that varies is a string; what cannot be known before a run is None."""

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...] | None


def load(
    source: Any,
    *,
    threads: int | None = None,
    shapes: Shapes | None = None,
    values: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    layout: CpuLayout | int | str = CpuLayout.NO_CONVERSION_ON_CPU,
    frames: Frames | None = None,
    sparse: bool = True,
    exact: bool = False,
    precision: Precision = "full",
    skip_padding: bool = False,
    fallback: bool = True,
    cache: bool | Literal["require"] | None = None,
) -> Model:
    """Compile a model for this machine.

    `source` is a path, "hf://owner/repo/file", a file's bytes, an `onnx.ModelProto`, an `ExportedProgram` or a `Graph`.
    `shapes` sets the sizes of inputs, `values` turns inputs into constants, and `outputs` names any tensors to return.
    `layout` changes the format of image inputs and outputs. `sparse=False` multiplies pruned weights as dense ones, and
    `exact` keeps to the plain arithmetic altogether. `precision="half"` runs large products on 16-bit operands.
    With `frames`, the picture input takes a camera's bytes at any size.
    `skip_padding` gives zeros for the tokens that a mask hides, and saves their time.
    With `fallback=False`, a model that needs the slow fallback is refused.
    `signature` picks one of a TFLite file's signatures, whose names the inputs and outputs then have.
    By default the cache of compiled programs takes a model from a file, and nothing of one from memory. `cache=True`
    takes either, `cache=False` neither reads nor writes, and `cache="require"` raises on a miss.
    """
    request = Request(
        checked_shapes(shapes),
        checked_values(values),
        checked_outputs(outputs),
        signature,
        exact=exact,
        frames=checked_frames(frames),
    )
    options = LoadOptions(
        cpu_layout(layout),
        bool(fallback),
        bool(sparse),
        checked_use(cache),
        is_half(precision, exact),
        bool(skip_padding),
    )
    return _load(partial(open_source, source, request), request, options, threads, is_on_disk(source))


def load_resized(data: bytes, shapes: Shapes, signature: str | None, given: Mapping[str, Any]) -> Model:
    """As `load`, with every option in `given`, but the shapes replace the file's."""
    request = Request(checked_shapes(shapes), signature=signature, exact=given["exact"], resize=bool(shapes))
    layout, half = CpuLayout.NO_CONVERSION_ON_CPU, is_half(given["precision"], given["exact"])
    options = LoadOptions(layout, given["fallback"], given["sparse"], given["cache"], half, given["skip_padding"])
    return _load(partial(open_source, data, request), request, options, given["threads"])


def _load(
    open_in: Callable[[Folder | None], Source],
    request: Request,
    options: LoadOptions,
    threads: int | None,
    is_on_disk: bool = False,
) -> Model:
    count, folder = thread_count(threads), folder_for(options.cache, is_on_disk)
    with forks.delayed(), memory.rarely_collecting():
        source = open_in(folder if isinstance(folder, Folder) else None)
    try:
        return Model(Loader(source, options, count, folder), request, threads)
    except ModelError:
        from lissom.loading.graphs import blaming

        with blaming(source.readable(), request):
            raise


class Model:
    """A compiled model, from `load`. Any number of threads may call it at once."""

    def __init__(
        self, loader: Loader, request: Request, asked_threads: int | None = None, streams: Streams | None = None
    ) -> None:
        self._programs = Specialiser(loader, request, streams or Streams())
        self._request, self._asked_threads = request, asked_threads
        self._lock, self._compiling = forks.lock(), forks.lock()
        # The same model with other inputs or outputs, by what sets each apart.
        self._variants: dict[Hashable, Model] = {}
        # What a stateful model's last call left. Whatever is missing here has its initial value.
        self._state: dict[str, Array] = {}
        self._input_types = self._programs.interface.inputs
        # The program of the last call that went the long way, with its shapes if they chose it; and the short way, if
        # the same came twice.
        self._latest: object = None
        self._repeat: Repeat | None = None
        self.inputs = tuple(self._info(name, kind) for name, kind in self._input_types.items())
        self.outputs = tuple(self._info(name, kind) for name, kind in self._programs.interface.outputs.items())

    @property
    def metadata(self) -> dict[str, str]:
        """The keys and values that the model's file carries, such as the names of its classes."""
        from lissom.formats.tflite.metadata import with_plain_files

        return with_plain_files(self._programs.interface.metadata)

    def run(self, feeds: Mapping[str, Any], timeout: float | None = None) -> dict[str, Array]:
        """Give every output, by name and in the file's order. The arrays are the caller's.

        A call that takes more than `timeout` seconds raises a `LissomError` that is also a `TimeoutError`.
        """
        if timeout is not None:
            return run_watched(self, feeds, Watch(time.monotonic() + checked_seconds(timeout)))
        if (repeat := self._repeat) and (results := repeat.run(feeds)) is not None:
            return results
        return run_watched(self, feeds, None)

    def __call__(self, *arrays: Any) -> Any:
        """Take the inputs in order; give one array for one output, and else a tuple."""
        if len(arrays) != len(self._input_types):
            names = ", ".join(map(repr, self._input_types))
            raise InputError(f"the model takes {len(self._input_types)} inputs ({names}), not {len(arrays)}")
        results = tuple(self.run(dict(zip(self._input_types, arrays))).values())
        return results[0] if len(results) == 1 else results

    def profile(self, feeds: Mapping[str, Any]) -> list[StepProfile]:
        """Run once, and give the time and arithmetic of each step."""
        run_watched(self, feeds, Watch(profiler=(profiler := Profiler())))
        return profiler.steps()

    def reset(self) -> None:
        """Put a stateful model back as it was loaded."""
        with self._lock:
            self._state.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        """The source travels, and not the code: the process that receives it may have another processor."""
        loader = self._programs.loader
        with self._lock:
            state = {"_state": dict(self._state)}
        return _load, (loader.source.portable(), self._request, loader.options, self._asked_threads), state

    def _variant_for(self, feeds: Mapping[str, Any]) -> Model | None:
        """The model for feeds that ONNX Runtime allows too: initializers, and one-element arrays for scalars."""
        if not isinstance(feeds, Mapping) or not feeds.keys() >= self._input_types.keys():
            return None
        extra, programs = feeds.keys() - self._input_types.keys(), self._programs
        with contextlib.suppress(InputError, ValueError):
            shapes = {name: (None,) * np.ndim(feeds[name]) for name in extra} | shapes_of_scalars(
                self._input_types, feeds
            )
            if shapes and extra.isdisjoint(programs.request.values):
                return self._variant(frozenset(shapes.items()), shapes={**programs.request.shapes, **shapes})
        return None

    def _variant(self, key: Hashable, **changes: Any) -> Model:
        """This model with some changes to its request. Only callers that need a new one wait for its compilation."""
        if key not in self._variants:
            with self._compiling:
                if key not in self._variants:
                    programs = self._programs
                    request = replace(programs.request, **changes)
                    self._variants[key] = Model(programs.loader, request, streams=programs.streams)
        return self._variants[key]

    def _call(self, program: Program, arrays: Mapping[str, Array], watch: Watch | None) -> dict[str, Array]:
        plan = program.plan
        if not plan.state:
            results = dict(zip(plan.outputs, program.run([arrays[name] for name in plan.inputs], watch)))
            is_general = self._programs.is_general(program)
            if (latest := (program, is_general or [array.shape for array in arrays.values()])) != self._latest:
                self._latest, self._repeat = latest, None
            elif not self._repeat:
                checks = {name: partial(convert_feed, name, kind) for name, kind in self._input_types.items()}
                self._repeat = Repeat.of(
                    program, arrays, results, None if is_general else self._programs.probed, checks
                )
            return results
        with self._lock:
            given = {**plan.state, **self._state, **arrays}
            try:
                results = dict(zip(plan.outputs, program([given[name] for name in plan.inputs], watch), strict=True))
            except OpError as error:
                raise InputError(f"the model's state does not fit these inputs, so reset() it: {error}") from None
            self._state |= {name: results.pop(name) for name in plan.state}
            return results

    def _info(self, name: str, kind: TensorType | None) -> TensorInfo:
        if kind is None or type(kind) is not TensorType:
            return TensorInfo(name, kind.dtype if kind else None, None)
        names = self._programs.interface.size_names
        return TensorInfo(name, kind.dtype, tuple(dim if isinstance(dim, int) else names[dim] for dim in kind.shape))


def run_watched(model: Model, feeds: Mapping[str, Any], watch: Watch | None) -> dict[str, Array]:
    """As `Model.run`, but the watch may stop the call or time it."""
    try:
        arrays = check_feeds(model._input_types, feeds)
    except InputError:
        if variant := model._variant_for(feeds):
            return run_watched(variant, feeds, watch)
        raise
    return unbox_results(model._programs.dispatch(model._call, arrays, watch))


def updating(model: Model, updates: Mapping[str, str]) -> Model:
    """The same model, but these outputs are written into the arrays of these inputs, and are not returned."""
    return model._variant(tuple(updates.items()), updates=dict(updates))


def programs(model: Model) -> list[Program]:
    """The programs that a model has so far."""
    return model._programs.programs()


def interface(model: Model) -> Interface:
    return model._programs.interface


def header(model: Model) -> dict[str, Any]:
    """The inputs, outputs and metadata that an ONNX file declares."""
    source, folder = model._programs.loader.source, model._programs.loader.folder
    if not isinstance(source, FileSource) or source.is_tflite:
        raise ModelError(f"{source.name} is not an ONNX file")
    with forks.delayed():
        return onnx_header(source.model, folder if isinstance(folder, Folder) else None)


def output_shapes(model: Model, inputs: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    """The shapes that follow from those of the inputs alone."""
    known = interface(model)
    lengths = (pair for name, kind in known.inputs.items() for pair in zip(kind.shape, inputs[name]))
    sizes = {symbol: length for dim, length in lengths if (symbol := dims.symbol_name(dim))}
    shapes = {name: [dims.substitute(dim, sizes) for dim in kind.shape] for name, kind in known.outputs.items() if kind}
    return {name: dims.static_shape(shape) for name, shape in shapes.items() if dims.is_static(shape)}
