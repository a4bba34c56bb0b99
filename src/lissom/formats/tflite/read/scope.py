"""Importing one subgraph, operator by operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lissom.errors import UnsupportedError
from lissom.formats.registry import as_model_error
from lissom.formats.tflite.read import constants, quantized, reference, symmetric
from lissom.formats.tflite.read.allowance import Allowance
from lissom.formats.tflite.read.importers.convert import reinterpreted
from lissom.formats.tflite.read.registry import Context, find_importer
from lissom.formats.tflite.read.variables import Variables
from lissom.formats.tflite.schema import COMPLEX64, File, Operator, Subgraph, TensorRecord
from lissom.graph import Graph, Value
from lissom.ir import dtypes
from lissom.ir.guards import OpError
from lissom.ir.limits import DEEPEST_NESTING


@dataclass(eq=False)
class Scope:
    """The values of one subgraph's tensors, for one call of it."""

    file: File
    variables: Variables
    allowance: Allowance
    # Whether quantised operators must equal LiteRT's reference kernels bit for bit.
    exact: bool = False
    depth: int = 0
    _stored: dict[TensorRecord, Value] = field(default_factory=dict, init=False)
    _real: dict[tuple[TensorRecord, Value], Value] = field(default_factory=dict, init=False)
    _symmetric: dict[tuple[TensorRecord, Value], TensorRecord] = field(default_factory=dict, init=False)

    @property
    def graph(self) -> Graph:
        return self.variables.graph

    def run(self, subgraph: Subgraph, arguments: Mapping[TensorRecord, Value]) -> None:
        self._stored.update({tensor: _checked(tensor, value) for tensor, value in arguments.items()})
        for operator in subgraph.operators:
            with self.graph.at(operator.label), as_model_error(operator.label, "operands or options"):
                self._import(operator)

    def call(self, index: int, arguments: Sequence[Value], variables: Variables | None = None) -> list[Value]:
        """Import a subgraph and give its outputs. It goes into the graph that the variables belong to."""
        variables = variables or self.variables
        subgraph = self.file.subgraphs[index]
        if self.depth >= DEEPEST_NESTING:
            raise OpError(f"subgraphs call each other more than {DEEPEST_NESTING} deep")
        self.allowance.inline(subgraph)
        if len(arguments) != len(subgraph.inputs):
            raise OpError(f"subgraph {index} takes {len(subgraph.inputs)} inputs, not {len(arguments)}")
        inner = Scope(self.file, variables, self.allowance, self.exact, self.depth + 1)
        inner.run(subgraph, dict(zip(subgraph.inputs, arguments, strict=True)))
        return [inner.stored(tensor) for tensor in subgraph.outputs]

    def stored(self, tensor: TensorRecord) -> Value:
        """A tensor as the file types it."""
        if tensor in self._stored:
            return self._stored[tensor]
        if tensor.is_variable:
            return self.variables.read(tensor)
        if not constants.is_constant(tensor):
            raise OpError(f"tensor {tensor.name!r} has no data, and no earlier operator computes it")
        value = self._stored[tensor] = self.graph.constant(self.allowance.contents(tensor))
        value.name = tensor.name
        return value

    def real(self, tensor: TensorRecord, wide: bool = False) -> Value:
        """The numbers that a tensor stands for. Only with `wide` do scales apply to int32 and int64."""
        value = self.stored(tensor)
        if value.dtype == COMPLEX64:
            raise UnsupportedError(f"{self.graph.checks.origin}: arithmetic on complex numbers is not supported")
        if not quantized.is_quantized(tensor) or (value.dtype.itemsize > 2 and not wide):
            return value
        if (tensor, value) not in self._real:
            self._real[tensor, value] = quantized.dequantize(value, tensor)
        return self._real[tensor, value]

    def assign(self, tensor: TensorRecord, value: Value) -> None:
        """Give a tensor its value, which is quantised first if it must be."""
        if quantized.is_quantized(tensor) and dtypes.is_float(value.dtype):
            value = quantized.quantize(value, tensor)
        value = _checked(tensor, value)
        value.name = value.name or tensor.name
        if value.constant is not None:
            self.allowance.keep(value.constant)
        if tensor.is_variable and tensor not in self._stored:
            self.variables.write(tensor, value)
        else:
            self._stored[tensor] = value

    def _import(self, operator: Operator) -> None:
        importer = find_importer(operator)
        assert importer, "unsupported operators are refused up front"
        inputs = tuple(self._as_read(operator, position) for position in range(len(operator.inputs)))
        context = Context(self.graph, replace(operator, inputs=inputs), self)
        _check_blocks(context)
        results = reference.spelled(importer, context)
        if results is None:
            fetch = self.stored if importer.stored else self.real
            results = importer(context, [fetch(tensor) if tensor else None for tensor in inputs])
        if len(results) != len(operator.outputs):
            raise OpError(f"expected {len(results)} outputs, not {len(operator.outputs)}")
        for tensor, value in zip(operator.outputs, results, strict=True):
            self.assign(tensor, value)

    def _as_read(self, operator: Operator, position: int) -> TensorRecord | None:
        """An input as the operator's kernel takes it. Other readers of the tensor go by what the file declares."""
        tensor = operator.inputs[position]
        if not (tensor and symmetric.is_misdeclared(operator, position)):
            return tensor
        value = self.stored(tensor)
        if (tensor, value) not in self._symmetric:
            twin = self._symmetric[tensor, value] = symmetric.as_symmetric(tensor)
            self._stored[twin] = reinterpreted(value, twin.dtype)
        return self._symmetric[tensor, value]


def _check_blocks(node: Context) -> None:
    """Refuse blockwise quantisation, except for the weights of the two operators that LiteRT has it for."""
    operator = node.operator
    places = [place for place, x in enumerate((*operator.inputs, *operator.outputs)) if quantized.is_blockwise(x)]
    if not places:
        return
    if (
        places != [1]
        or operator.kind not in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP")
        or node.output().dtype != dtypes.F32
    ):
        node.refuse("blockwise quantisation, other than of the weights of a float32 dense layer or embedding,")
    if node.scope.exact and operator.kind == "FULLY_CONNECTED":
        node.refuse("with exact=True, a product with blockwise weights")


def _checked(tensor: TensorRecord, value: Value) -> Value:
    if value.dtype != tensor.dtype:
        raise OpError(f"tensor {tensor.name!r} is declared as {tensor.dtype}, but would be {value.dtype}")
    return value
