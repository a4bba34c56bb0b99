"""From a flatbuffer, which may be damaged anywhere, to checked records."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from lissom.errors import ModelError, UnsupportedError
from lissom.formats.files import MAPPED_BYTES, Blob
from lissom.formats.storage import ALLOWS_ROUNDING
from lissom.formats.tflite.schema import (
    BLOCKWISE,
    FLOAT16,
    INT4,
    MOST_AXES,
    File,
    Level,
    Operator,
    Quantization,
    Signature,
    Sparsity,
    Subgraph,
    TensorRecord,
)
from lissom.ir.dtypes import F16, I64, U8, Array

T = TypeVar("T")
# An accessor that the flatbuffer compiler generated.
Table: TypeAlias = Any

_VERSION = 3
# Where a table's directory holds fields that are newer than the `tflite` package.
_EXTERNAL_BUFFER, _QUANT_SPEC = 24, 14
_BUFFER_DATA = 4
# BlockwiseQuantization is newer too: the fields of its scales, zero points and size, and that of its shape.
_BLOCK_FIELDS, _BLOCK_SHAPE = (4, 6, 8), 10


def parse(data: bytes | Blob) -> File:
    blob = data if isinstance(data, Blob) else Blob(data)
    if blob.view()[4:8] != b"TFL3":
        raise ModelError("not a TFLite model: the file identifier TFL3 is missing")
    try:
        return _Parser(blob).file()
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        raise ModelError("the TFLite file is truncated or damaged: an offset points outside it") from None


class _Parser:
    def __init__(self, blob: Blob) -> None:
        self.data = data = blob.array(0, blob.size).data
        # Buffers may share their bytes, and then they share a mapping.
        self.mapped = cache(blob.array)
        # Offsets may share a target, so a small file can describe an enormous model.
        self.budget = 16 * len(data)
        self.model = tflite.Model.GetRootAs(data)
        if self.model.Version() != _VERSION:
            raise ModelError(f"the TFLite schema version is {self.model.Version()}, not {_VERSION}")
        self.buffers = [self.buffer(buffer) for buffer in self.tables(self.model, "Buffers")]
        self.kinds = [self.kind(code) for code in self.tables(self.model, "OperatorCodes")]

    def file(self) -> File:
        subgraphs = tuple(self.subgraph(subgraph) for subgraph in self.tables(self.model, "Subgraphs"))
        if not subgraphs:
            raise ModelError("the TFLite file holds no subgraph")
        for index in (i for subgraph in subgraphs for operator in subgraph.operators for i in operator.subgraphs):
            _pick(subgraphs, index, "subgraph")
        signatures = tuple(self.signature(s, subgraphs) for s in self.tables(self.model, "SignatureDefs"))
        return File(subgraphs, signatures, self.metadata())

    def metadata(self) -> dict[str, memoryview]:
        # Tools that strip a model leave entries without a buffer, and it runs all the same.
        entries = [entry for entry in self.tables(self.model, "Metadata") if entry.Buffer() < len(self.buffers)]
        self.spend(sum(len(self.buffers[entry.Buffer()]) for entry in entries))
        return {self.text(entry.Name()): self.buffers[entry.Buffer()] for entry in entries}

    def buffer(self, buffer: Table) -> memoryview:
        # Large models keep their weights behind the flatbuffer. An offset of 1 is a placeholder.
        if buffer.Offset() > 1:
            return self.span(buffer.Offset(), buffer.Size())
        if not buffer.DataLength():
            return self.data[:0]
        return self.span(buffer._tab.Vector(buffer._tab.Offset(_BUFFER_DATA)), buffer.DataAsNumpy().size)

    def kind(self, code: Table) -> tuple[str, bool]:
        # The accessor hides the wide field when it holds a small number, and some writers set no other.
        number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(10, 0, Int32Flags))
        if number == tflite.BuiltinOperator.CUSTOM:
            return self.text(code.CustomCode()), True
        return _names(tflite.BuiltinOperator).get(number, f"builtin number {number}"), False

    def subgraph(self, subgraph: Table) -> Subgraph:
        tables = self.tables(subgraph, "Tensors")
        plain = [self.tensor(table, index) for index, table in enumerate(tables)]
        tensors = tuple(_with_blocks(x, table.Quantization(), plain) for x, table in zip(plain, tables, strict=True))
        operators = tuple(self.operator(operator, tensors) for operator in self.tables(subgraph, "Operators"))
        return Subgraph(
            tensors, self.picked(subgraph, "Inputs", tensors), self.picked(subgraph, "Outputs", tensors), operators
        )

    def tensor(self, tensor: Table, index: int) -> TensorRecord:
        name = self.text(tensor.Name()) or f"tensor_{index}"
        shape = self.numbers(tensor, "Shape")
        signature = self.numbers(tensor, "ShapeSignature") or shape
        if min(shape, default=0) < -1 or len(shape) > MOST_AXES or len(signature) != len(shape):
            raise ModelError(f"tensor {name!r} has the impossible shape {list(shape[: MOST_AXES + 1])}")
        if tensor._tab.Offset(_EXTERNAL_BUFFER):
            raise UnsupportedError(f"tensor {name!r} keeps its data in another file, which is not supported")
        return TensorRecord(
            name,
            tensor.Type(),
            shape,
            tuple(None if min(pair) < 0 else pair[0] for pair in zip(shape, signature, strict=True)),
            _pick(self.buffers, tensor.Buffer(), "buffer") if tensor.Buffer() else self.data[:0],
            self.quantization(tensor.Quantization(), name),
            self.sparsity(tensor.Sparsity()),
            tensor.IsVariable(),
            tensor.HasRank(),
        )

    def quantization(self, table: Table, name: str) -> Quantization | None:
        if table and table.DetailsType() not in (0, BLOCKWISE):
            raise UnsupportedError(f"tensor {name!r} has custom quantisation, which is not supported")
        if not (table and table.ScaleLength() and (scale := self.vector(table, "Scale")).any()):
            return None
        zero_point = self.vector(table, "ZeroPoint")
        if len(zero_point) not in (1, len(scale)):
            raise ModelError(f"tensor {name!r} has {len(scale)} scales but {len(zero_point)} zero points")
        return Quantization(scale, np.broadcast_to(zero_point, scale.shape), table.QuantizedDimension())

    def sparsity(self, table: Table) -> Sparsity | None:
        if table is None:
            return None
        levels = tuple(map(self.level, self.tables(table, "DimMetadata")))
        return Sparsity(self.numbers(table, "TraversalOrder"), self.numbers(table, "BlockMap"), levels)

    def level(self, table: Table) -> Level:
        if table.Format() == tflite.DimensionType.DENSE:
            return Level(table.DenseSize())
        segments, indices = (
            _member(table, field, tflite.SparseIndexVector) for field in ("ArraySegments", "ArrayIndices")
        )
        if segments is None or indices is None:
            raise ModelError("a sparse tensor lacks its segments or its indices")
        return Level(0, self.vector(segments, "Values").astype(I64), self.vector(indices, "Values").astype(I64))

    def operator(self, operator: Table, tensors: Sequence[TensorRecord]) -> Operator:
        kind, is_custom = _pick(self.kinds, operator.OpcodeIndex(), "operator code")
        if operator.LargeCustomOptionsOffset() > 1:
            custom = self.span(operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize()).tobytes()
            self.spend(len(custom))
        else:
            custom = self.vector(operator, "CustomOptions").tobytes()
        return Operator(
            kind,
            is_custom,
            tuple(None if i == -1 else _pick(tensors, i, "tensor") for i in self.numbers(operator, "Inputs")),
            self.picked(operator, "Outputs", tensors),
            self.options(operator),
            custom,
            self.picked(operator, "Intermediates", tensors),
        )

    def options(self, operator: Table) -> dict[str, Any]:
        table = _member(operator, "BuiltinOptions", tflite.BuiltinOptions) or _member(
            operator, "BuiltinOptions2", tflite.BuiltinOptions2
        )
        if isinstance(table, tflite.FullyConnectedOptions) and table._tab.Offset(_QUANT_SPEC):
            raise UnsupportedError("FULLY_CONNECTED with a quant_spec is not supported")
        return (
            {name: self.option(table, field) for name, field in _fields(type(table).__name__).items()} if table else {}
        )

    def option(self, table: Table, field: str) -> Any:
        if hasattr(table, f"{field}Length"):
            return self.numbers(table, field)
        value = getattr(table, field)()
        return self.text(value) if value is None or isinstance(value, bytes) else value

    def signature(self, table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
        tensors = _pick(subgraphs, table.SubgraphIndex(), "subgraph").tensors
        inputs, outputs = (
            {self.text(entry.Name()): _pick(tensors, entry.TensorIndex(), "tensor") for entry in self.tables(table, f)}
            for f in ("Inputs", "Outputs")
        )
        return Signature(self.text(table.SignatureKey()), table.SubgraphIndex(), inputs, outputs)

    def tables(self, table: Table, field: str) -> list[Table]:
        count = getattr(table, f"{field}Length")()
        self.spend(16 * count)
        return [getattr(table, field)(index) for index in range(count)]

    def vector(self, table: Table, field: str) -> Array:
        count = getattr(table, f"{field}Length")()
        self.spend(count)
        return getattr(table, f"{field}AsNumpy")() if count else np.empty(0, I64)

    def numbers(self, table: Table, field: str) -> tuple[Any, ...]:
        return tuple(self.vector(table, field).tolist())

    def picked(self, table: Table, field: str, tensors: Sequence[TensorRecord]) -> tuple[TensorRecord, ...]:
        return tuple(_pick(tensors, index, "tensor") for index in self.numbers(table, field))

    def text(self, raw: bytes | None) -> str:
        self.spend(len(raw or b""))
        return (raw or b"").decode(errors="replace")

    def span(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self.data):
            raise ModelError(f"the TFLite file is truncated: it has {len(self.data)} bytes of {offset + size} or more")
        return self.mapped(offset, size).data if size >= MAPPED_BYTES else self.data[offset : offset + size]

    def spend(self, cost: int) -> None:
        self.budget -= cost
        if self.budget < 0:
            raise ModelError("the TFLite file is truncated or damaged: it describes more than it can hold")


def _with_blocks(tensor: TensorRecord, table: Table, others: Sequence[TensorRecord]) -> TensorRecord:
    """A tensor with its blockwise quantisation, if it has one. The scales are another tensor."""
    if not (table and table.DetailsType() == BLOCKWISE):
        return tensor
    if (details := table.Details()) is None:
        raise ModelError(f"tensor {tensor.name!r} lacks the details of its blockwise quantisation")
    scales_at, zeros_at, block = (details.GetSlot(field, 0, Int32Flags) for field in _BLOCK_FIELDS)
    scales = _pick(others, scales_at, "tensor")
    # 0 is also what a writer leaves there if it has no zero points.
    has_zeros = zeros_at > 0 and np.frombuffer(_pick(others, zeros_at, "tensor").data, U8).any()
    is_plain = tensor.type == INT4 and len(tensor.shape) == 2 and tensor.data and scales.type == FLOAT16
    if not is_plain or has_zeros or scales.sparsity or details.Offset(_BLOCK_SHAPE):
        raise UnsupportedError(
            f"tensor {tensor.name!r} has blockwise quantisation, which is only supported for a constant int4 matrix "
            "with a block_size, float16 scales and no zero points"
        )
    rows, length = tensor.shape
    if min(rows, length, block) < 1 or length % block or len(scales.data) != 2 * rows * (length // block):
        raise ModelError(f"tensor {tensor.name!r} of {rows} x {length} lacks one scale for each block of {block}")
    scale = np.frombuffer(scales.data, F16).reshape(rows, -1)
    allows_rounding = scales.name.startswith(ALLOWS_ROUNDING)
    return replace(tensor, quantization=Quantization(scale, np.zeros(1, I64), 1, block, allows_rounding))


def _pick(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise ModelError(f"the TFLite file refers to {what} {index}, but has only {len(items)}")
    return items[index]


def _member(table: Table, field: str, union: type) -> Table | None:
    """The table that a union field holds, behind the accessor of its type."""
    raw, name = getattr(table, field)(), _names(union).get(getattr(table, f"{field}Type")(), "NONE")
    if raw is None or name == "NONE":
        return None
    member = getattr(tflite, name)()
    member.Init(raw.Bytes, raw.Pos)
    return member


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


@cache
def _fields(table: str) -> dict[str, str]:
    """The methods that read a table's fields, by the schema's name for each."""
    machinery = re.compile(r"^(_|GetRootAs|Init$)|(BufferHasIdentifier|Length|IsNone|AsNumpy)$")
    methods = (name for name in vars(getattr(tflite, table)) if not machinery.search(name))
    return {re.sub(r"\B([A-Z])", r"_\1", name).lower(): name for name in methods}
