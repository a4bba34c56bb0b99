"""Writing one graph's nodes. An exporter turns a core operator into ONNX nodes, or into other core operators."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np
from onnx import NodeProto, helper

from lissom import ops
from lissom.formats.onnx.opsets import InexpressibleError, check_node, element_code, has_operands_type
from lissom.formats.onnx.write.extents import Extents
from lissom.formats.onnx.write.kernels import kernel_type
from lissom.graph import Graph, Node, Value
from lissom.ir.dtypes import Array, DType
from lissom.ir.guards import OpError

# A tensor of the graph, a constant, or the name of a tensor that is already written. "" leaves an input out.
Tensor: TypeAlias = "Value | Array | str"
# Called as exporter(out, op, *operands); gives what stands for the results, or None to let the next one try.
Exporter: TypeAlias = Callable[..., "Tensor | Sequence[Tensor] | None"]
E = TypeVar("E", bound=Exporter)
# An operator's class, or a primitive's name.
Root: TypeAlias = type[ops.Op] | str

_FUSIONS: dict[Root, list[Exporter]] = defaultdict(list)
_EXPORTERS: dict[Root, Exporter] = {}


def exporter(*roots: Root) -> Callable[[E], E]:
    def register(function: E) -> E:
        _EXPORTERS.update(dict.fromkeys(roots, function))
        return function

    return register


def fusion(*roots: Root) -> Callable[[E], E]:
    """Register an exporter that is tried first and absorbs earlier nodes. Those left unused are dropped later."""

    def register(function: E) -> E:
        for root in roots:
            _FUSIONS[root].append(function)
        return function

    return register


@dataclass
class Document:
    """What all the graphs of one file share."""

    opset: int
    # The versions of the other domains in use.
    domains: dict[str, int] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    # Each node that could not be written, with the reason.
    refusals: list[tuple[str, InexpressibleError]] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)
    _counts: Counter[str] = field(default_factory=Counter)
    _shared: dict[object, str] = field(default_factory=dict)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self.taken.add(name)
        return name

    def constant(self, array: Array, stem: str = "") -> str:
        """The name of a constant. Equal small arrays share one, as do views of the same memory."""
        content = array.tobytes() if array.size <= 16 else (array.ctypes.data, array.strides)
        if (key := (array.dtype, array.shape, content)) not in self._shared:
            self._shared[key] = self.unshared(array, stem or "constant")
        return self._shared[key]

    def unshared(self, array: Array, stem: str) -> str:
        self.constants[name := self.fresh(stem)] = array
        return name


class OnnxEmitter:
    def __init__(self, document: Document, graph: Graph, inputs: Iterable[str]) -> None:
        self.document, self.graph, self.opset = document, graph, document.opset
        self.nodes: list[NodeProto] = []
        self.names = dict(zip(graph.inputs.values(), inputs, strict=True))
        self.extents = Extents(self)
        # The node that is being exported.
        self.node: Node
        self._emitted: dict[object, list[str]] = {}
        for name, value in graph.inputs.items():
            self.extents.offer(self.names[value], graph.signature[name].shape)

    def export_all(self) -> None:
        # Iterate over a copy, since exporters append the core operators that they lower to.
        for node in list(self.graph.nodes):
            self._export(node)

    def name(self, tensor: Tensor) -> str:
        if isinstance(tensor, str):
            return tensor
        if not isinstance(tensor, Value):
            return self.document.constant(np.asarray(tensor))
        if tensor.constant is not None:
            return self.document.constant(tensor.constant, tensor.name)
        if tensor not in self.names:
            assert tensor.producer
            self._export(tensor.producer)
        return self.names[tensor]

    def emit(self, operator: str, *inputs: Tensor, **attributes: Any) -> str:
        return self.emit_many(operator, 1, *inputs, **attributes)[0]

    def emit_many(self, operator: str, results: int, *inputs: Tensor, **attributes: Any) -> list[str]:
        """Add a node and name its results. An attribute that is None is left out."""
        place = int(operator == "Where")
        dtype = getattr(inputs[place], "dtype", None) if inputs else None
        if dtype is not None and (wide := kernel_type(operator, dtype)) != dtype:
            return self._emit_as(wide, dtype, operator, results, inputs, attributes)
        given = {key: value for key, value in attributes.items() if value is not None}
        check_node(operator, self.opset, tuple(getattr(x, "dtype", None) for x in inputs), tuple(given))
        names = list(map(self.name, inputs))
        while names and not names[-1]:
            names.pop()
        outputs = [self.document.fresh(operator) for _ in range(results)]
        self.nodes.append(helper.make_node(operator, names, outputs, outputs[0], **given))
        return outputs

    def emit_once(self, operator: str, results: int, *inputs: Tensor) -> list[str]:
        if (key := (operator, *map(self.name, inputs))) not in self._emitted:
            self._emitted[key] = self.emit_many(operator, results, *inputs)
        return self._emitted[key]

    def reciprocal(self, x: Tensor, dtype: DType) -> str:
        """1 / x in integers. Written plainly, ONNX Runtime's optimiser would make (1 / x) * y into y / x."""
        two = np.array(2, dtype)
        return self.emit_once("Div", 1, self.emit_once("Div", 1, two, x)[0], two)[0]

    def _emit_as(
        self, wide: DType, dtype: DType, operator: str, results: int, inputs: Sequence[Tensor], attributes: Any
    ) -> list[str]:
        """Add a node that works in `wide`, between casts from and to `dtype`."""

        def widened(x: Tensor) -> Tensor:
            if isinstance(x, str) or x.dtype != dtype:
                return x
            return x.cast(wide) if isinstance(x, Value) else x.astype(wide)

        outputs = self.emit_many(operator, results, *map(widened, inputs), **attributes)
        return [
            self.emit("Cast", name, to=element_code(dtype)) if has_operands_type(operator, place) else name
            for place, name in enumerate(outputs)
        ]

    def _export(self, node: Node) -> None:
        outer, self.node = getattr(self, "node", node), node
        try:
            with self.graph.at(*node.origin):
                names = list(map(self.name, self._results(node)))
        except InexpressibleError as refusal:
            self.document.refusals.append((node.label, refusal))
            names = [self.document.fresh("refused") for _ in node.outputs]
        self.node = outer
        for value, name in zip(node.outputs, names, strict=True):
            self.names[value] = name
            if node.op.defines:
                self.extents.offer(name, value.shape)

    def _results(self, node: Node) -> Sequence[Tensor]:
        op = node.op
        roots: list[Root] = [ops.Pointwise, op.primitive] if isinstance(op, ops.Pointwise) else [type(op)]
        fusions = [function for root in roots for function in _FUSIONS.get(root, ())]
        for function in (*fusions, *filter(None, map(_EXPORTERS.get, roots))):
            try:
                results = function(self, op, *node.inputs)
            except OpError as error:
                raise InexpressibleError(str(error)) from None
            if results is not None:
                return results if isinstance(results, list | tuple) else [results]  # type: ignore[list-item]
        raise InexpressibleError(f"there is no operator for {op.name}")
