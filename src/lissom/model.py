"""Loading and running models."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lissom.compiler import Options
from lissom.errors import InputError
from lissom.feeds import check_feeds, unbox_results
from lissom.formats.request import Request, checked_outputs, checked_shapes, checked_values
from lissom.graph.printer import as_declared
from lissom.ir.dtypes import Array, DType
from lissom.ir.guards import OpError
from lissom.ir.layout import CpuLayout, cpu_layout
from lissom.ir.types import TensorType
from lissom.runtime.cores import thread_count
from lissom.runtime.program import Program, StepProfile
from lissom.runtime.repeat import Repeat
from lissom.sources import blaming, retained
from lissom.specialiser import Shapes, Specialiser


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
    request = Request(checked_shapes(shapes), checked_values(values), checked_outputs(outputs), signature, exact=exact)
    options = Options(thread_count(threads), exact, fallback, sparse)
    with blaming(source, request):
        return Model(retained(source, request), request, cpu_layout(layout), options)


class Model:
    """A compiled model, from `load`. Any number of threads may call it at once."""

    def __init__(self, source: Any, request: Request, layout: CpuLayout, options: Options) -> None:
        self._programs = Specialiser(source, request, layout, options)
        self._lock = threading.RLock()
        # The same model with some initializers as inputs, by their names.
        self._overriding: dict[frozenset[str], Model] = {}
        # What a stateful model's last call left. Whatever is missing here has its initial value.
        self._state: dict[str, Array] = {}
        self._input_types = self._programs.inputs
        self._repeat: Repeat | None = None
        self.inputs = tuple(self._info(name, kind) for name, kind in self._input_types.items())
        self.outputs = tuple(self._info(name, kind) for name, kind in self._programs.outputs.items())

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Give every output, by name and in the file's order. The arrays are the caller's."""
        if (repeat := self._repeat) and (results := repeat(feeds)):
            return results
        try:
            arrays = check_feeds(self._input_types, feeds)
        except InputError:
            if model := self._with_initializers_in(feeds):
                return model.run(feeds)
            raise
        return unbox_results(self._programs.dispatch(self._call, arrays, None))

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
        self._programs.dispatch(self._call, check_feeds(self._input_types, feeds), steps)
        return steps

    def reset(self) -> None:
        """Put a stateful model back as it was loaded."""
        with self._lock:
            self._state.clear()

    def _with_initializers_in(self, feeds: Mapping[str, Any]) -> Model | None:
        """The model that takes these feeds, if those it does not know are ONNX inputs that have initializers."""
        if not isinstance(feeds, Mapping) or not feeds.keys() > self._input_types.keys():
            return None
        names, asked = frozenset(feeds.keys() - self._input_types.keys()), self._programs.request
        with self._lock, contextlib.suppress(InputError, ValueError):
            if names not in self._overriding and names.isdisjoint(asked.values):
                shapes = {**asked.shapes, **{name: [None] * np.ndim(feeds[name]) for name in names}}
                source, layout, options = self._programs.source, self._programs.layout, self._programs.options
                self._overriding[names] = Model(source, replace(asked, shapes=shapes), layout, options)
        return self._overriding.get(names)

    def _call(
        self, program: Program, arrays: Mapping[str, Array], profile: list[StepProfile] | None
    ) -> dict[str, Array]:
        plan = program.plan
        if not plan.state:
            results = dict(zip(plan.outputs, program.run([arrays[name] for name in plan.inputs], profile)))
            self._repeat = Repeat.of(program, arrays)
            return results
        with self._lock:
            given = {**plan.state, **self._state, **arrays}
            try:
                results = dict(zip(plan.outputs, program([given[name] for name in plan.inputs], profile), strict=True))
            except OpError as error:
                raise InputError(f"the model's state does not fit these inputs, so reset() it: {error}") from None
            self._state |= {name: results.pop(name) for name in plan.state}
            return results

    def _info(self, name: str, kind: TensorType | None) -> TensorInfo:
        if kind is None or type(kind) is not TensorType:
            return TensorInfo(name, kind.dtype if kind else None, None)
        shape = (dim if isinstance(dim, int) else as_declared(str(dim), self._programs.symbols) for dim in kind.shape)
        return TensorInfo(name, kind.dtype, tuple(shape))


def programs(model: Model) -> list[Program]:
    """What has been compiled for a model."""
    return model._programs.compiled()
