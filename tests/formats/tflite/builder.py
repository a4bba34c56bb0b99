"""Small TFLite files, written as expressions:

    Model(op("ADD", fed(2, 3), weights(3), fused_activation_function=RELU)).data

This uses LiteRT's own copy of the schema, so it shares no code with the reader.
"""

import itertools
import re
from dataclasses import dataclass, field, replace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)

# The options tables that are not named after their operator.
_TABLES = {
    "Pool2D": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
}
_serial = itertools.count()


@dataclass(eq=False)
class Tensor:
    dtype: str = "float32"
    shape: tuple = ()
    # An input, a constant, a variable, or an operator's result.
    role: str = "result"
    # Contents are these, or else drawn from the span.
    array: object = None
    span: tuple = (-2, 2)
    scale: object = None
    zero: object = 0
    axis: int = 0
    signature: tuple | None = None
    # For blockwise quantisation: the Tensors of scales and of zero points, and a block's size.
    blocks: tuple | None = None
    has_rank: bool = True
    sparsity: object = None
    name: str | None = None
    producer: object = None

    def draw(self, rng):
        if self.array is not None:
            return self.array
        if self.dtype.startswith(("float", "complex")):
            real, imaginary = rng.uniform(*self.span, (2, *self.shape))
            return np.asarray(real + 1j * imaginary if self.dtype == "complex64" else real, self.dtype)
        low, high = (0, 1) if self.dtype == "bool" else self.span
        return np.asarray(rng.integers(low, high, self.shape, endpoint=True)).astype(_holder(self.dtype))


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: list
    outputs: list
    options: dict
    custom: bytes | None
    intermediates: tuple
    serial: int = field(default_factory=lambda: next(_serial))


@dataclass(eq=False)
class Subgraph:
    outputs: list
    # By default, the fed tensors in order of use.
    inputs: list | None = None
    # Operators to run although no output depends on them.
    effects: tuple = ()

    def operators(self):
        found = [*self.effects, *(x.producer for x in self.outputs if x.producer)]
        for operator in found:
            found += {x.producer for x in operator.inputs if x and x.producer} - set(found)
        return sorted(set(found), key=lambda operator: operator.serial)


def fed(*shape, dtype="float32", **details):
    return Tensor(dtype, shape, "input", **details)


def weights(*shape, dtype="float32", span=(-1, 1), **details):
    return Tensor(dtype, shape, "constant", span=span, **details)


def variable(*shape, dtype="float32", **details):
    return Tensor(dtype, shape, "variable", **details)


def constant(values, dtype=None, **details):
    """Python's numbers become int32 or float32."""
    array = np.asarray(values)
    if dtype or not isinstance(values, np.ndarray | np.generic):
        array = array.astype(dtype or {"i": "int32", "f": "float32", "b": "bool"}[array.dtype.kind])
    return Tensor(array.dtype.name, array.shape, "constant", array, **details)


def given(values, dtype=None, **details):
    """An input that is fed these values."""
    return replace(constant(values, dtype, **details), role="input")


def op(kind, *inputs, out=None, custom=None, intermediates=(), **options):
    """Apply an operator. `out` gives the result's dtype or Tensor, or a list; by default it is like the first input."""
    inputs = [x if x is None or isinstance(x, Tensor) else constant(x) for x in inputs]
    if out is None:
        out = Tensor(inputs[0].dtype, scale=inputs[0].scale, zero=inputs[0].zero)
    outputs = [Tensor(x) if isinstance(x, str) else replace(x) for x in (out if isinstance(out, list) else [out])]
    operator = Operator(kind, inputs, outputs, options, custom, intermediates)
    for output in outputs:
        output.producer = operator
    return (outputs or operator) if isinstance(out, list) else outputs[0]


class Model:
    """`tree` is the file as objects, which a test may edit before it asks for `data`."""

    def __init__(self, outputs, effects=(), inputs=None):
        self.rng = np.random.default_rng(0)
        self.tree = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.inputs = {}
        self.add(Subgraph(outputs if isinstance(outputs, list) else [outputs], inputs, effects))

    @property
    def data(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.tree.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def feeds(self):
        return {name: tensor.draw(self.rng) for name, tensor in self.inputs.items()}

    def add(self, subgraph):
        """Write a subgraph, and give its index."""
        index, table, operators = len(self.tree.subgraphs), schema.SubGraphT(), subgraph.operators()
        self.tree.subgraphs.append(table)
        used = [x for operator in operators for x in (*operator.inputs, *operator.outputs, *operator.intermediates)]
        used += [parameter for x in used if x and x.blocks for parameter in x.blocks[:2]]
        tensors = [x for x in dict.fromkeys([*(subgraph.inputs or []), *used, *subgraph.outputs]) if x]
        numbers = {None: -1} | {x: number for number, x in enumerate(tensors)}
        names = {x: x.name or f"t{numbers[x]}" for x in tensors}
        inputs = subgraph.inputs or [x for x in tensors if x.role == "input"]
        if index == 0:
            self.inputs = {names[x]: x for x in inputs}
        table.tensors = [self._tensor(x, names[x], numbers) for x in tensors]
        table.inputs, table.outputs = [numbers[x] for x in inputs], [numbers[x] for x in subgraph.outputs]
        table.operators = [self._operator(operator, numbers) for operator in operators]
        return index

    def _tensor(self, tensor, name, numbers):
        table = schema.TensorT(shape=list(tensor.shape), type=getattr(schema.TensorType, tensor.dtype.upper()))
        table.name, table.shapeSignature, table.sparsity = name, tensor.signature, tensor.sparsity
        table.isVariable = tensor.role == "variable"
        table.hasRank = tensor.has_rank and (tensor.role != "result" or bool(tensor.shape))
        if tensor.scale is not None:
            scale, zero = np.broadcast_arrays(np.ravel(tensor.scale), tensor.zero)
            table.quantization = schema.QuantizationParametersT(
                scale=scale.tolist(), zeroPoint=zero.tolist(), quantizedDimension=tensor.axis
            )
        if tensor.blocks:
            scales, zeros, size = tensor.blocks
            table.quantization = schema.QuantizationParametersT(
                detailsType=schema.QuantizationDetails.BlockwiseQuantization,
                details=schema.BlockwiseQuantizationT(numbers[scales], numbers[zeros], size),
                quantizedDimension=tensor.axis,
            )
        if tensor.role == "constant":
            raw = np.frombuffer(tensor.draw(self.rng).tobytes(), np.uint8)
            if tensor.dtype == "int4":
                low, high = np.pad(raw, (0, len(raw) % 2)).reshape(-1, 2).T
                raw = low & 15 | high << 4
            table.buffer = len(self.tree.buffers)
            self.tree.buffers.append(schema.BufferT(data=raw))
        return table

    def _operator(self, operator, numbers):
        version = 2 if operator.kind == "BROADCAST_TO" else 1
        is_custom = operator.custom is not None
        code = schema.BuiltinOperator.CUSTOM if is_custom else getattr(schema.BuiltinOperator, operator.kind)
        table = schema.OperatorT(opcodeIndex=len(self.tree.operatorCodes))
        self.tree.operatorCodes.append(
            schema.OperatorCodeT(min(code, 127), operator.kind if is_custom else None, version, code)
        )
        table.inputs, table.outputs, table.intermediates = (
            [numbers[x] for x in listed] for listed in (operator.inputs, operator.outputs, operator.intermediates)
        )
        if is_custom:
            table.customOptions = list(operator.custom)
        elif operator.options:
            name = _options_table(operator.kind)
            union = "BuiltinOptions" if hasattr(schema.BuiltinOptions, name) else "BuiltinOptions2"
            fields = {
                re.sub("_(.)", lambda match: match[1].upper(), key): self.add(x) if isinstance(x, Subgraph) else x
                for key, x in operator.options.items()
            }
            setattr(table, f"b{union[1:]}", getattr(schema, f"{name}T")(**fields))
            setattr(table, f"b{union[1:]}Type", getattr(getattr(schema, union), name))
        return table


def _options_table(kind):
    stem = next((table for table, kinds in _TABLES.items() if kind in kinds.split()), kind.replace("_", ""))
    return next(name for name in vars(schema) if name.lower() == f"{stem.lower()}options")


def _holder(dtype):
    return "int8" if dtype == "int4" else dtype
