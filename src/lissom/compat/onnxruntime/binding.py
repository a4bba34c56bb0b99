"""Inputs and outputs that are named once, and then stay in the caller's memory."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lissom.compat.onnxruntime.devices import check_device
from lissom.compat.onnxruntime.errors import BadCallError
from lissom.compat.onnxruntime.options import RunOptions
from lissom.compat.onnxruntime.values import OrtValue, content, dtype_of, show
from lissom.ir.dtypes import Array
from lissom.model import TensorInfo
from lissom.runtime import memory

if TYPE_CHECKING:
    from lissom.compat.onnxruntime.session import InferenceSession


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # Where each output goes. With None, every run gives new memory.
        self._buffers: dict[str, OrtValue | None] = {}
        self._outputs: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = content(ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        check_device(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            self._buffers[name], self._outputs[name] = None, OrtValue(None)
        elif element_type is None or shape is None:
            raise BadCallError("a buffer_ptr needs its element_type and shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(_array_at(buffer_ptr, element_type, shape)))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(content(value)) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._buffers, self._outputs = {}, {}

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """The CPU has nothing to wait for."""

    def _updates(self) -> dict[str, str]:
        """The outputs that are bound to the very memory of one input, and the names of those inputs."""
        model, arrays = self._session._sess, {name: x for name, x in self._inputs.items() if isinstance(x, np.ndarray)}
        bound = {name: content(buffer) for name, buffer in self._buffers.items() if buffer is not None}
        places = {_place(x): name for name, x in _updatable(model.inputs, arrays)}
        updates = {name: places.pop(_place(x)) for name, x in _updatable(model.outputs, bound) if _place(x) in places}
        shared = _overlapping(arrays) if updates else ()
        return {output: name for output, name in updates.items() if name not in shared}

    def _run(self, session: InferenceSession, run_options: RunOptions | None) -> None:
        if session is not self._session:
            raise BadCallError("this IOBinding belongs to another session")
        if not self._buffers:
            raise BadCallError("no output is bound")
        updates = self._updates()
        buffers = {name: buffer for name, buffer in self._buffers.items() if name not in updates}
        results = session._results(list(buffers), self._inputs, run_options, updates)
        for (name, buffer), result in zip(buffers.items(), results, strict=True):
            if buffer is None:
                self._outputs[name] = OrtValue(result)
                continue
            array, found = buffer.numpy(), OrtValue(result).numpy()
            if (array.dtype, array.shape) != (found.dtype, found.shape):
                raise BadCallError(f"output {name!r} is {show(found)}, but is bound to {show(array)}")
            array[...] = found


def _updatable(declared: Sequence[TensorInfo], arrays: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """The arrays that are of the types declared for them, and that generated code can write to as they are."""
    for info in declared:
        if not isinstance(x := arrays.get(info.name), np.ndarray) or info.shape is None:
            continue
        if (
            (x.dtype, x.ndim) == (info.dtype, len(info.shape))
            and memory.is_plain(x)
            and x.flags.writeable
            and x.dtype.kind not in "OSUTc"
        ):
            yield info.name, x


def _place(x: Array) -> tuple[object, ...]:
    return memory.address(x), x.dtype, x.shape


def _overlapping(arrays: Mapping[str, Array]) -> set[str]:
    names, reach, furthest = set[str](), 0, ""
    for start, end, name in sorted((*byte_bounds(x), name) for name, x in arrays.items()):
        if start < reach:
            names |= {name, furthest}
        reach, furthest = max((reach, furthest), (end, name))
    return names


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    dtype, sizes = dtype_of(element_type), tuple(map(int, shape))
    if min(sizes, default=0) < 0 or (address <= 0 and 0 not in sizes):
        raise BadCallError(f"there can be no tensor of shape {list(sizes)} at address {address}")
    if 0 in sizes:
        return np.empty(sizes, dtype)
    memory = (ctypes.c_char * (math.prod(sizes) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(sizes)
