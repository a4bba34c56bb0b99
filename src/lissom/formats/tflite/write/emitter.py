"""Exporting one graph, node by node, and computing its symbolic sizes from the shapes of its tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NoReturn, TypeAlias, TypeVar

from lissom import ops
from lissom.errors import UnsupportedError
from lissom.formats.tflite.write.draft import DraftOperator, DraftSubgraph, DraftTensor
from lissom.formats.tflite.write.type_numbers import TYPE_NUMBERS
from lissom.graph import Graph, Node, Value
from lissom.graph.printer import as_declared, shape_advice
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr
from lissom.ir.dtypes import I32, DType
from lissom.ir.types import TensorType

# Called as exporter(emitter, op, *operands); gives the tensor, or tensors, for the node's results.
Exporter: TypeAlias = Callable[..., DraftTensor | Sequence[DraftTensor]]
E = TypeVar("E", bound=Exporter)

_EXPORTERS: dict[type[ops.Op], Exporter] = {}
_SIZE = TensorType(I32, (1,))
_ON_SIZES = {"product": "MUL", "floordiv": "FLOOR_DIV", "min": "MINIMUM", "max": "MAXIMUM"}


def exporter(*kinds: type[ops.Op]) -> Callable[[E], E]:
    def register(function: E) -> E:
        _EXPORTERS.update(dict.fromkeys(kinds, function))
        return function

    return register


class _RefusalError(Exception):
    pass


class Refusals:
    """Everything that TFLite cannot express, with the places where it occurs."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)

    def add(self, what: str, place: str) -> None:
        self._places[what].append(place)

    def raise_any(self) -> None:
        lines = [
            f"\n  {what}, at {places[0]}" + (f" and {len(places) - 1} more" if len(places) > 1 else "")
            for what, places in self._places.items()
        ]
        if lines:
            raise UnsupportedError("TFLite's builtin operators cannot express:" + "".join(lines))


class TfliteEmitter:
    """Fills one subgraph. `emitter[value]` is the tensor for a value."""

    node: Node

    def __init__(self, graph: Graph, refusals: Refusals, outer: TfliteEmitter | None = None) -> None:
        self.graph, self.refusals, self.subgraph = graph, refusals, DraftSubgraph()
        self._main: Graph = outer._main if outer else graph
        self._tensors: dict[Value, DraftTensor] = {}
        self._sizes: dict[Dim, DraftTensor] = {}
        # A tensor and an axis that have each symbol's length.
        self._places: dict[Dim, tuple[DraftTensor, int]] = {}

    def __getitem__(self, value: Value) -> DraftTensor:
        if value not in self._tensors:
            assert value.constant is not None
            self.bind(value, DraftTensor.of(value.constant))
        return self._tensors[value]

    @property
    def result(self) -> TensorType:
        return self.node.output.type

    def bind(self, value: Value, tensor: DraftTensor) -> None:
        self._tensors[value], tensor.name = tensor, tensor.name or value.name
        self.learn_sizes(tensor)

    def learn_sizes(self, tensor: DraftTensor) -> None:
        for axis, dim in enumerate(tensor.shape):
            if dims.symbol_name(dim):
                self._places.setdefault(dim, (tensor, axis))

    def define(self, symbol: Expr, size: DraftTensor) -> None:
        self._sizes[symbol] = size

    def parameter(self, like: TensorType) -> DraftTensor:
        self.subgraph.inputs.append(DraftTensor(like.dtype, like.shape))
        return self.subgraph.inputs[-1]

    def run(self) -> None:
        """Export every node. The graph's inputs must be bound."""
        for node in self.graph.nodes:
            self.node = node
            try:
                results = self._export(node)
            except _RefusalError as refusal:
                self.refusals.add(str(refusal), node.label)
                results = [DraftTensor(x.dtype, x.shape) for x in node.outputs]
                for symbol in node.op.defines:
                    self.define(symbol, DraftTensor(I32, (1,)))
            for value, tensor in zip(
                node.outputs, [results] if isinstance(results, DraftTensor) else results, strict=True
            ):
                self.bind(value, tensor)

    def finish(self, outputs: Sequence[DraftTensor]) -> DraftSubgraph:
        """Finish the subgraph. Each output becomes a tensor of its own, which an operator writes."""
        for x in outputs:
            is_taken = x.data is not None or x in self.subgraph.inputs or x in self.subgraph.outputs
            self.subgraph.outputs.append(self.copy(x) if is_taken else x)
        return self.subgraph

    def emit(
        self, kind: str, *inputs: Value | DraftTensor, like: TensorType | None = None, **options: Any
    ) -> DraftTensor:
        """Append a builtin. Its result is `like` the current node's, unless told otherwise."""
        return self.emit_many(kind, inputs, [like or self.result], **options)[0]

    def emit_many(
        self, kind: str, inputs: Sequence[Value | DraftTensor], results: Sequence[TensorType], **options: Any
    ) -> list[DraftTensor]:
        operands = [self[x] if isinstance(x, Value) else x for x in inputs]
        outputs = [DraftTensor(result.dtype, result.shape) for result in results]
        self.subgraph.operators.append(DraftOperator(kind, operands, list(outputs), options))
        return outputs

    def copy(self, x: DraftTensor) -> DraftTensor:
        shape = DraftTensor.of(x.shape, I32) if dims.is_static(x.shape) else self._shape(x)
        copy = self.emit("RESHAPE", x, shape, like=x.type)
        copy.grid = x.grid
        return copy

    def cast(self, x: DraftTensor, dtype: DType) -> DraftTensor:
        return x if x.dtype == dtype else self.emit("CAST", x, like=TensorType(dtype, x.shape))

    def reshape(self, x: DraftTensor, shape: Sequence[Dim]) -> DraftTensor:
        if x.shape == tuple(shape):
            return x
        is_inferred = sum(isinstance(dim, Expr) for dim in shape) == 1 and 0 not in shape
        target = [-1 if is_inferred and isinstance(dim, Expr) else dim for dim in shape]
        return self.emit("RESHAPE", x, self.sizes(target), like=x.type.with_shape(shape))

    def sizes(self, elements: Sequence[Dim]) -> DraftTensor:
        """An int32 vector."""
        parts: list[DraftTensor] = []
        for is_static, group in groupby(elements, lambda dim: isinstance(dim, int)):
            run = list(group)
            parts += [self._numbers(run)] if is_static else map(self._size, run)
        if len(parts) < 2:
            return parts[0] if parts else DraftTensor.of([], I32)
        return self.emit("CONCATENATION", *parts, like=TensorType(I32, (len(elements),)), axis=0)

    def size_tensor(self, elements: Sequence[Dim], shape: tuple[int, ...] = ()) -> DraftTensor:
        vector = self.sizes(elements)
        return self.reshape(vector, shape) if vector.data is None else DraftTensor.of(vector.data.reshape(shape))

    def refuse(self, what: str) -> NoReturn:
        raise _RefusalError(what)

    def require_dtype(self, dtype: DType, *allowed: DType) -> None:
        if dtype not in allowed:
            self.refuse(f"{self.node.op.name} on {dtype}")

    def static(self, dim: Dim, what: str) -> int:
        """A size that TFLite needs as a number."""
        if not isinstance(dim, int):
            self._refuse_symbolic(dim, what)
        return dim

    def _refuse_symbolic(self, dim: Expr, what: str) -> NoReturn:
        advice = shape_advice(self._main, dim.symbols if self.graph is self._main else None)
        self.refuse(f"{what} that varies with the dimension {as_declared(str(dim), self.graph.symbols)} ({advice})")

    def _export(self, node: Node) -> DraftTensor | Sequence[DraftTensor]:
        if type(node.op) not in _EXPORTERS:
            self.refuse(node.op.name)
        for x in (*node.inputs, *node.outputs):
            if x.dtype not in TYPE_NUMBERS:
                self.refuse(f"{node.op.name} on {x.type if x.dtype.hasobject else x.dtype}")
        return _EXPORTERS[type(node.op)](self, node.op, *node.inputs)

    def _numbers(self, numbers: Sequence[Dim]) -> DraftTensor:
        if any(abs(number) >= 1 << 31 for number in dims.static_shape(numbers)):
            self.refuse("a size beyond 32 bits")
        return DraftTensor.of(numbers, I32)

    def _size(self, dim: Dim) -> DraftTensor:
        if isinstance(dim, int):
            return self._numbers([dim])
        if dim not in self._sizes:
            self._sizes[dim] = self._measured(dim) or self._computed(dim)
        return self._sizes[dim]

    def _measured(self, dim: Expr) -> DraftTensor | None:
        if dim in self._places:
            return self._length(*self._places[dim])
        # LiteRT works out a multiple of an operand's length as it allocates, but a division only as it runs.
        for x in self.node.inputs:
            for axis, length in enumerate(x.shape):
                if isinstance(length, Expr) and isinstance(times := dim // length, int) and times * length == dim:
                    return self._scaled(self._length(self[x], axis), times)
        return None

    def _computed(self, dim: Expr) -> DraftTensor:
        if atom := dim.atom:
            if atom.kind == "symbol":
                self._refuse_symbolic(dim, "a size")
            if atom.kind == "broadcast":
                return self._size(dims.maximum(*atom.args) * dims.minimum(*atom.args, 1))
            return self._combined(_ON_SIZES[atom.kind], [self._size(argument) for argument in atom.args])
        terms = [
            self._scaled(self._combined("MUL", [self._size(Expr((((atom,), 1),))) for atom in monomial]), times)
            if monomial
            else self._size(times)
            for monomial, times in dim.terms
        ]
        return self._combined("ADD", terms)

    def _scaled(self, size: DraftTensor, times: int) -> DraftTensor:
        return size if times == 1 else self._combined("MUL", [size, self._size(times)])

    def _combined(self, kind: str, sizes: Sequence[DraftTensor]) -> DraftTensor:
        return reduce(lambda a, b: self.emit(kind, a, b, like=_SIZE), sizes)

    def _shape(self, x: DraftTensor) -> DraftTensor:
        return self.emit("SHAPE", x, like=TensorType(I32, (len(x.shape),)), out_type=TYPE_NUMBERS[I32])

    def _length(self, x: DraftTensor, axis: int) -> DraftTensor:
        bounds = (DraftTensor.of([number], I32) for number in (axis, axis + 1, 1))
        return self.emit("STRIDED_SLICE", self._shape(x), *bounds, like=_SIZE, begin_mask=0)
