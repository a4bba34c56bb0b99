"""Running one of Dynamo's graphs: in Lissom where that gives the same results, and else in PyTorch."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lissom.api.arguments import is_half
from lissom.dynamo.tensors import adopt, borrow
from lissom.dynamo.weights import Models
from lissom.errors import FallbackWarning, InputError, LissomError
from lissom.formats.request import Request
from lissom.ir.dtypes import Array
from lissom.ir.layout import CpuLayout
from lissom.loading.loader import Loader, LoadOptions
from lissom.loading.pytorch import require_extra
from lissom.loading.source import open_source
from lissom.model import Model
from lissom.runtime.cores import thread_count

if TYPE_CHECKING:
    from lissom.dynamo.capture import Capture, Input

_DEFAULTS: dict[str, Any] = {"precision": "full", "exact": False, "sparse": True}


def backend(
    module: Any, examples: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The function that runs a graph. `options` are some of `load`'s; Inductor's modes mean nothing here."""
    require_extra("a graph from torch.compile")
    from lissom.dynamo.capture import capture
    from lissom.formats.pytorch.exporting import root_cause

    if unknown := (given := _DEFAULTS | dict(options or {})).keys() - _DEFAULTS.keys():
        raise InputError(f"there is no option {min(unknown)!r}; the options are {', '.join(_DEFAULTS)}")
    half = is_half(given["precision"], given["exact"])
    load_options = LoadOptions(CpuLayout.NO_CONVERSION_ON_CPU, False, bool(given["sparse"]), False, half)
    eager = Eager(module)
    try:
        return Compiled(capture(module), eager, load_options, bool(given["exact"])).run
    except Exception as error:  # PyTorch's errors share no base class.
        reason = str(error) if isinstance(error, LissomError) else f"PyTorch cannot export it: {root_cause(error)}"
        return lambda *arguments: eager.run(reason, arguments)


class Eager:
    """Runs a graph in PyTorch, and warns the first time."""

    def __init__(self, module: Any) -> None:
        self._module, self._has_warned = module, False

    def run(self, reason: str, arguments: Sequence[Any]) -> Any:
        # If the arguments are at fault, PyTorch's own error comes instead of the warning.
        results = self._module(*arguments)
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"a graph runs in PyTorch, not in Lissom: {reason}", FallbackWarning, stacklevel=1)
        return results


class Compiled:
    def __init__(self, capture: Capture, eager: Eager, options: LoadOptions, exact: bool) -> None:
        self._capture, self._eager, self._exact = capture, eager, exact
        self._fed = [x for x in capture.inputs if not x.is_weight]
        self._weights = [x for x in capture.inputs if x.is_weight]
        # Dynamo captures a graph anew when the count changes.
        self._threads, self._options = thread_count(torch.get_num_threads()), options
        self._models = Models(self._compile, self._threads)
        # Why Lissom cannot compile the graph, once that is known.
        self._refusal: str | None = None

    def run(self, *arguments: Any) -> Any:
        if self._refusal:
            return self._eager.run(self._refusal, arguments)
        known = [*arguments, *self._capture.attributes]
        try:
            computed = self._compute(known) if self._capture.onnx else []
            return self._capture.outputs.assemble([*known, *computed])
        except LissomError as error:
            reason = str(error)
        return self._eager.run(reason, arguments)

    def _compute(self, known: Sequence[Any]) -> list[Any]:
        if not (model := self._models.current([known[x.place] for x in self._weights])):
            raise LissomError("its weights keep changing; it is compiled again once they stay the same")
        arrays = model.run({x.name: _array(x, known[x.place]) for x in self._fed}).values()
        return [adopt(array, *kind) for array, kind in zip(arrays, self._capture.computed, strict=True)]

    def _compile(self, weights: Sequence[Any]) -> Model:
        # Unlike `load`, this keeps no copy of the values. The model reads them only in calls that have checked them.
        values = {x.name: _array(x, tensor) for x, tensor in zip(self._weights, weights, strict=True)}
        request = Request(values=values, exact=self._exact)
        try:
            source = open_source(self._capture.onnx, request, None)
            return Model(Loader(source, self._options, self._threads, "cache=False"), request)
        except LissomError as error:
            self._refusal = str(error)
            raise


def _array(declared: Input, argument: Any) -> Array:
    return np.array(argument, np.int64) if declared.order is None else borrow(argument, declared.order)
