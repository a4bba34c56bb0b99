"""Loading and running models."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lissom.compiler import Options, compile_graph
from lissom.errors import InputError, LissomError, ModelError
from lissom.feeds import FeedChecker, unbox_results
from lissom.formats.request import Request, checked_outputs, checked_shapes, checked_values
from lissom.graph import Graph
from lissom.graph.interpreter import GuardError
from lissom.graph.printer import as_declared
from lissom.graph.structure import Unpinned
from lissom.ir import dims
from lissom.ir.dtypes import Array, DType
from lissom.ir.guards import OpError
from lissom.ir.types import TensorType
from lissom.outcomes import Outcome
from lissom.passes.layout import CpuLayout
from lissom.runtime.cores import thread_count
from lissom.runtime.program import Program, StepProfile
from lissom.sources import blaming, cpu_layout, graph_of, retained

log = logging.getLogger("lissom")

# Programs kept for particular values or sizes. The one used longest ago makes room for a new one.
MOST_SPECIALISATIONS = 32

Shapes = Mapping[str, Sequence[int | None]]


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
    layout: CpuLayout | int = CpuLayout.NO_CONVERSION_ON_CPU,
    sparse: bool = True,
    exact: bool = False,
    fallback: bool = True,
) -> Model:
    """Compile a model for this machine.

    `source` is a path, a file's bytes, an `onnx.ModelProto` or a `Graph`. `shapes` fixes the sizes of inputs,
    `values` turns inputs into constants, and `outputs` names any tensors to return. `layout` changes the format of
    image inputs and outputs. `sparse=False` multiplies pruned weights as dense ones, and `exact` keeps to the plain
    arithmetic altogether. With `fallback=False`, a model that needs ONNX's reference evaluator is refused.
    `signature` picks one of a TFLite file's signatures, whose names the inputs and outputs then have.
    """
    request = Request(checked_shapes(shapes), checked_values(values), checked_outputs(outputs), signature)
    options = Options(thread_count(threads), exact, fallback, sparse)
    with blaming(source, request):
        return Model(retained(source, request), request, cpu_layout(layout), options)


class Model:
    """A compiled model, from `load`. Any number of threads may call it at once."""

    def __init__(self, source: Any, request: Request, layout: CpuLayout, options: Options) -> None:
        self._source, self._request, self._layout, self._options = source, request, layout, options
        self._lock = threading.RLock()
        self._general: Program | None = None
        self._specialised: dict[tuple[Hashable, Hashable], Program] = {}
        # Programs that leave pinned shapes open, by the pinned values and the sizes that are 0 or 1.
        self._shared: dict[Hashable, dict[Program, Outcome]] = {}
        # The same model with some initializers as inputs, by their names.
        self._overriding: dict[frozenset[str], Model] = {}
        # The inputs whose values, and whose shapes, decide the structure of the graph.
        self._pinned_values: set[str] = set()
        self._pinned_shapes: set[str] = set()
        # What a stateful model's last call left. Whatever is missing here has its initial value.
        self._state: dict[str, Array] = {}
        try:
            graph = graph_of(source, request, layout)
        except Unpinned as unpinned:
            self._pin(unpinned)
            self._describe(unpinned.signature, unpinned.outputs, unpinned.symbols, unpinned.state)
        else:
            self._general = self._compile(graph)
            outputs = {name: x.type for name, x in graph.outputs.items()}
            self._describe(graph.signature, outputs, graph.symbols, graph.state)

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Give every output, by name and in the file's order. The arrays are the caller's."""
        try:
            arrays = self._check(feeds)
        except InputError:
            if model := self._with_initializers_in(feeds):
                return model.run(feeds)
            raise
        return unbox_results(self._run(arrays, None))

    def __call__(self, *arrays: Any) -> Any:
        """Take the inputs in order; give one array for one output, and else a tuple."""
        if len(arrays) != len(self._input_types):
            names = ", ".join(map(repr, self._input_types))
            raise InputError(f"the model takes {len(self._input_types)} inputs ({names}), not {len(arrays)}")
        results = tuple(self.run(dict(zip(self._input_types, arrays))).values())
        return results[0] if len(results) == 1 else results

    def profile(self, feeds: Mapping[str, Any]) -> list[StepProfile]:
        """Run once, and give the time and arithmetic of each step."""
        steps: list[StepProfile] = []
        self._run(self._check(feeds), steps)
        return steps

    def reset(self) -> None:
        """Put a stateful model back as it was loaded."""
        with self._lock:
            self._state.clear()

    def _with_initializers_in(self, feeds: Mapping[str, Any]) -> Model | None:
        """The model that takes these feeds, if those it does not know are ONNX inputs that have initializers."""
        if not isinstance(feeds, Mapping) or not feeds.keys() > self._input_types.keys():
            return None
        names, asked = frozenset(feeds.keys() - self._input_types.keys()), self._request
        with self._lock, contextlib.suppress(InputError, ValueError):
            if names not in self._overriding and names.isdisjoint(asked.values):
                shapes = {**asked.shapes, **{name: [None] * np.ndim(feeds[name]) for name in names}}
                model = Model(self._source, replace(asked, shapes=shapes), self._layout, self._options)
                self._overriding[names] = model
        return self._overriding.get(names)

    def _run(self, arrays: dict[str, Array], profile: list[StepProfile] | None) -> dict[str, Array]:
        try:
            return self._call(self._general or self._program_for(arrays, {}), arrays, profile)
        except GuardError as error:
            failure = error
        stretches = self._request.stretch
        # The code assumed something about the sizes. Most often it is enough to know which of them are 1.
        ones = {name: _ones(arrays[name]) for name in self._input_types}
        for shapes in (ones, {name: arrays[name].shape for name in self._input_types}):
            if not failure.can_recompile:
                break
            try:
                return self._call(self._program_for(arrays, shapes), arrays, profile)
            except GuardError as error:
                failure = error
        if failure.can_recompile and not stretches:
            # Every input size was known, so the 1 comes from the data.
            with self._lock:
                self._request = replace(self._request, stretch=True)
                self._specialised.clear()
            return self._run(arrays, profile)
        raise InputError(f"{failure} (inputs: {_show_shapes(arrays)})") from None

    def _call(
        self, program: Program, arrays: Mapping[str, Array], profile: list[StepProfile] | None
    ) -> dict[str, Array]:
        plan = program.plan
        if not plan.state:
            return dict(zip(plan.outputs, program.run([arrays[name] for name in plan.inputs], profile)))
        with self._lock:
            given = {**plan.state, **self._state, **arrays}
            try:
                results = dict(zip(plan.outputs, program([given[name] for name in plan.inputs], profile), strict=True))
            except OpError as error:
                raise InputError(f"the model's state does not fit these inputs, so reset() it: {error}") from None
            self._state |= {name: results.pop(name) for name in plan.state}
            return results

    def _program_for(self, arrays: Mapping[str, Array], shapes: Shapes) -> Program:
        with self._lock:
            while True:
                values = {name: arrays[name] for name in sorted(self._pinned_values)}
                fixed = {**shapes, **{name: arrays[name].shape for name in sorted(self._pinned_shapes)}}
                key = (
                    tuple((name, array.shape, array.tobytes()) for name, array in values.items()),
                    tuple((name, tuple(shape)) for name, shape in fixed.items()),
                )
                try:
                    program = (
                        self._specialised.pop(key, None)
                        or (None if shapes else self._shared_program(key[0], values, arrays))
                        or self._compile(self._read(values, fixed, {}))
                    )
                except Unpinned as unpinned:
                    if unpinned.values <= self._pinned_values and unpinned.shapes <= self._pinned_shapes:
                        raise
                    self._pin(unpinned)
                    continue
                except ModelError as error:
                    raise InputError(f"{error} (inputs: {_show_shapes(arrays)})") from None
                self._specialised[key] = program
                if len(self._specialised) > MOST_SPECIALISATIONS:
                    del self._specialised[next(iter(self._specialised))]
                return program

    def _shared_program(
        self, values_key: Hashable, values: Mapping[str, Array], arrays: Mapping[str, Array]
    ) -> Program | None:
        """A program for all the shapes that branch like these. The first gets its own: most callers keep to it."""
        if not self._pinned_shapes or not any(key[0] == values_key for key in self._specialised):
            return None
        ones = {name: _ones(arrays[name]) for name in sorted(self._pinned_shapes)}
        shared = self._shared.setdefault((values_key, *ones.items()), {})
        if len(self._shared) > MOST_SPECIALISATIONS:
            del self._shared[next(iter(self._shared))]
        for program, outcome in shared.items():
            if outcome.admits(arrays):
                return program
        # The structure may hang on the shapes in other ways too. If so, or if they are wrong, fixing them will tell.
        with contextlib.suppress(LissomError):
            graph = self._read(values, ones, {name: arrays[name].shape for name in ones})
            outcome = Outcome(dict(graph.signature), tuple(graph.checks.guards))
            if len(shared) < MOST_SPECIALISATIONS and outcome.admits(arrays):
                shared[program := self._compile(graph)] = outcome
                return program
        return None

    def _read(self, values: Mapping[str, Array], shapes: Shapes, examples: Mapping[str, Sequence[int]]) -> Graph:
        asked = self._request
        merged = dict(asked.shapes)
        for name, shape in shapes.items():
            # An input of unknown rank declares no sizes.
            declared = self._input_types[name].shape or shape
            merged[name] = [old if isinstance(old, int) else new for old, new in zip(declared, shape, strict=True)]
        copies = {name: array.copy() for name, array in values.items()}
        request = replace(asked, shapes=merged, values={**asked.values, **copies}, examples=examples)
        return graph_of(self._source, request, self._layout)

    def _compile(self, graph: Graph) -> Program:
        start = time.perf_counter()
        program = Program(compile_graph(graph, self._options), self._options.threads)
        log.info("compiled %d steps in %.2f s", len(program.steps), time.perf_counter() - start)
        return program

    def _pin(self, unpinned: Unpinned) -> None:
        self._pinned_values |= unpinned.values
        self._pinned_shapes |= unpinned.shapes

    def _describe(
        self,
        inputs: Mapping[str, TensorType],
        outputs: Mapping[str, TensorType | None],
        declared: Mapping[str, str | None],
        state: Container[str],
    ) -> None:
        def info(name: str, kind: TensorType | None) -> TensorInfo:
            if kind is None or type(kind) is not TensorType:
                return TensorInfo(name, kind.dtype if kind else None, None)
            shape = (dim if isinstance(dim, int) else as_declared(str(dim), declared) for dim in kind.shape)
            return TensorInfo(name, kind.dtype, tuple(shape))

        self._input_types = {name: kind for name, kind in inputs.items() if name not in state}
        self._check = FeedChecker(self._input_types)
        self.inputs = tuple(info(name, kind) for name, kind in self._input_types.items())
        self.outputs = tuple(info(name, kind) for name, kind in outputs.items() if name not in state)


def programs(model: Model) -> list[Program]:
    """What has been compiled for a model."""
    return [*filter(None, [model._general]), *dict.fromkeys(model._specialised.values())]


def _ones(array: Array) -> tuple[int | None, ...]:
    return tuple(n if n <= 1 else None for n in array.shape)


def _show_shapes(arrays: Mapping[str, Array]) -> str:
    return ", ".join(f"{name!r} {dims.show(array.shape)}" for name, array in arrays.items())
