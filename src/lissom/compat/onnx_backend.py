"""ONNX's standard backend interface. This module itself can be handed to `onnx.backend.test.BackendTest`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from lissom.errors import InputError, UnsupportedError
from lissom.model import Model, load


class BackendRep(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [output.name for output in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take the inputs by name, in order, or as one array. The results can be indexed by name or by position."""
        return self._outputs(*self.model.run(self.feeds(inputs)).values())

    def feeds(self, inputs: Any) -> Mapping[str, Any]:
        return _by_name([declared.name for declared in self.model.inputs], inputs)


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Keywords that `lissom.load` knows go to it. The test suite also passes its tolerances this way."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"Lissom runs on the CPU, not on {device!r}")
        return BackendRep(
            load(model, **{name: value for name, value in kwargs.items() if name not in ("rtol", "atol")})
        )

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        feeds = {name: np.asarray(x) for name, x in _by_name(list(filter(None, node.input)), inputs).items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    ordered = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(ordered) != len(names):
        raise InputError(f"expected {len(names)} inputs ({', '.join(map(repr, names))}), not {len(ordered)}")
    return dict(zip(names, ordered, strict=True))


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
