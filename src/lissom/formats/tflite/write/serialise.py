"""From a draft to the bytes of a flatbuffer."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tflite

from lissom.formats.tflite.schema import BLOCKWISE, INT4, RESOURCE, Level, Sparsity
from lissom.formats.tflite.write.draft import BlockScales, DraftOperator, DraftSubgraph, DraftTensor, Grid
from lissom.formats.tflite.write.type_numbers import TYPE_NUMBERS
from lissom.formats.tflite.write.versions import version
from lissom.ir import dims
from lissom.ir.dtypes import F32, I32, I64, U8, Array

# A flatbuffer ends at 2 GB. With more constants than this, they follow it in the file.
MOST_INLINE_BYTES = 1_900_000_000
_ALIGNMENT = 16
# Engines read shapes and other small constants while they parse.
_ALWAYS_INLINE_BYTES = 256

# The options tables that are not named after their operator.
_TABLES = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"], "Reducer"),
    **dict.fromkeys(["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"], "Random"),
    "CONV_3D_TRANSPOSE": "Conv3D",
    "BATCH_MATMUL": "BatchMatMul",
}


class DraftSignature(NamedTuple):
    key: str
    inputs: Mapping[str, DraftTensor]
    outputs: Mapping[str, DraftTensor]


def serialise(
    main: DraftSubgraph, signature: DraftSignature, metadata: Mapping[str, bytes], sizes: Mapping[str, int]
) -> bytes:
    """The bytes of the file. `sizes` gives the main subgraph's symbols their values until a caller resizes."""
    subgraphs = main.with_callees()
    total = sum(x.data.nbytes for subgraph in subgraphs for x in subgraph.tensors() if x.data is not None)
    if total <= MOST_INLINE_BYTES:
        return _Serialiser(subgraphs, total).model(signature, metadata, sizes)
    # Offsets have a fixed width, so any will do to find where the flatbuffer ends.
    end = _aligned(len(_Serialiser(subgraphs, 0, _ALIGNMENT).model(signature, metadata, sizes)))
    serialiser = _Serialiser(subgraphs, 0, end)
    head = serialiser.model(signature, metadata, sizes)
    return b"".join([head.ljust(end, b"\0"), *serialiser.tail])


class _Serialiser:
    def __init__(self, subgraphs: Sequence[DraftSubgraph], room: int, tail_offset: int = 0) -> None:
        self.builder = flatbuffers.Builder(room + (1 << 20))
        self.subgraphs, self.tail_offset = subgraphs, tail_offset
        self.tail: list[bytes | memoryview] = []
        self.buffers = [self.table("Buffer")]
        self.buffer_numbers: dict[bytes, int] = {}
        self.codes: dict[tuple[str, int], int] = {}

    def model(self, signature: DraftSignature, metadata: Mapping[str, bytes], sizes: Mapping[str, int]) -> bytes:
        main, *called = self.subgraphs
        subgraphs = [self.subgraph(main, sizes), *(self.subgraph(subgraph, {}) for subgraph in called)]
        entries = [
            self.table("Metadata", name=name, buffer=self.buffer(np.frombuffer(content, U8)))
            for name, content in metadata.items()
        ]
        root = self.table(
            "Model",
            version=3,
            description="Lissom",
            operator_codes=[self.code(*code) for code in self.codes],
            subgraphs=subgraphs,
            buffers=self.buffers,
            metadata=entries,
            signature_defs=[self.signature(signature, main)],
        )
        self.builder.Finish(root, b"TFL3")
        return bytes(memoryview(self.builder.Bytes)[self.builder.Head() :])

    def code(self, kind: str, version: int) -> int:
        number = getattr(tflite.BuiltinOperator, kind)
        return self.table(
            "OperatorCode", deprecated_builtin_code=min(number, 127), builtin_code=number, version=version
        )

    def signature(self, signature: DraftSignature, main: DraftSubgraph) -> int:
        tensors = main.tensors()
        inputs, outputs = (
            [self.table("TensorMap", name=alias, tensor_index=tensors.index(x)) for alias, x in side.items()]
            for side in (signature.inputs, signature.outputs)
        )
        return self.table("SignatureDef", inputs=inputs, outputs=outputs, signature_key=signature.key)

    def subgraph(self, subgraph: DraftSubgraph, sizes: Mapping[str, int]) -> int:
        numbers = {x: number for number, x in enumerate(subgraph.tensors())}
        return self.table(
            "SubGraph",
            name="main" if subgraph is self.subgraphs[0] else f"subgraph_{self.subgraphs.index(subgraph)}",
            tensors=[self.tensor(x, sizes, numbers) for x in numbers],
            inputs=_numbered(subgraph.inputs, numbers),
            outputs=_numbered(subgraph.outputs, numbers),
            operators=[self.operator(operator, numbers) for operator in subgraph.operators],
        )

    def tensor(self, x: DraftTensor, sizes: Mapping[str, int], numbers: Mapping[DraftTensor, int]) -> int:
        at_first = [dims.substitute(dim, sizes) for dim in x.shape]
        signature = np.array([dim if isinstance(dim, int) else -1 for dim in x.shape], I32)
        return self.table(
            "Tensor",
            name=x.name,
            type=RESOURCE if x.is_resource else INT4 if x.blocks else TYPE_NUMBERS[x.dtype],
            shape=np.array([max(dim, 0) if isinstance(dim, int) else 1 for dim in at_first], I32),
            shape_signature=None if dims.is_static(x.shape) else signature,
            has_rank=True,
            buffer=0 if x.data is None else self.buffer(x.data),
            quantization=self.blocks(x.blocks, numbers) if x.blocks else x.grid and self.grid(x.grid),
            sparsity=x.sparsity and self.sparsity(x.sparsity),
        )

    def buffer(self, data: Array) -> int:
        raw = np.ascontiguousarray(data).reshape(-1).view(U8).data
        key = hashlib.sha256(raw).digest()
        if key not in self.buffer_numbers:
            self.buffer_numbers[key] = len(self.buffers)
            self.buffers.append(self.contents(raw))
        return self.buffer_numbers[key]

    def contents(self, raw: memoryview) -> int:
        if self.tail_offset and len(raw) > _ALWAYS_INLINE_BYTES:
            offset, self.tail_offset = self.tail_offset, self.tail_offset + _aligned(len(raw))
            self.tail += [raw, bytes(-len(raw) % _ALIGNMENT)]
            return self.table("Buffer", offset=offset, size=len(raw))
        builder = self.builder
        builder.StartVector(1, len(raw), _ALIGNMENT)
        builder.head -= len(raw)
        memoryview(builder.Bytes)[builder.head : builder.head + len(raw)] = raw
        return self.table("Buffer", data=builder.EndVector())

    def grid(self, grid: Grid) -> int:
        scale, zero = np.array(grid.scales, F32), np.array(grid.zeros, I64)
        return self.table("QuantizationParameters", scale=scale, zero_point=zero, quantized_dimension=grid.axis)

    def blocks(self, blocks: BlockScales, numbers: Mapping[DraftTensor, int]) -> int:
        # The `tflite` package lacks this table. Its fields are the tensors of scales and of zero points, and the size.
        fields = numbers[blocks.scales], -1, blocks.size
        self.builder.StartObject(len(fields))
        for slot, value in enumerate(fields):
            self.builder.PrependInt32Slot(slot, value, 0)
        return self.table("QuantizationParameters", details_type=BLOCKWISE, details=self.builder.EndObject())

    def sparsity(self, sparsity: Sparsity) -> int:
        order, levels = np.array(sparsity.traversal_order, I32), [self.level(level) for level in sparsity.levels]
        return self.table("SparsityParameters", traversal_order=order, dim_metadata=levels)

    def level(self, level: Level) -> int:
        if level.segments is None or level.indices is None:
            return self.table("DimensionMetadata", format=tflite.DimensionType.DENSE, dense_size=level.size)
        fields = {}
        for field, values in (("array_segments", level.segments), ("array_indices", level.indices)):
            vector = f"{values.dtype.name.title()}Vector"
            fields[field] = self.table(vector, values=values)
            fields[f"{field}_type"] = getattr(tflite.SparseIndexVector, vector)
        return self.table("DimensionMetadata", format=tflite.DimensionType.SPARSE_CSR, **fields)

    def operator(self, operator: DraftOperator, numbers: Mapping[DraftTensor, int]) -> int:
        options = {}
        if operator.options:
            name = f"{_TABLES.get(operator.kind) or _camel(operator.kind)}Options"
            fields = {
                k: self.subgraphs.index(v) if isinstance(v, DraftSubgraph) else v for k, v in operator.options.items()
            }
            options["builtin_options"] = self.table(name, **fields)
            options["builtin_options_type"] = getattr(tflite.BuiltinOptions, name)
        return self.table(
            "Operator",
            opcode_index=self.codes.setdefault((operator.kind, version(operator)), len(self.codes)),
            inputs=_numbered(operator.inputs, numbers),
            outputs=_numbered(operator.outputs, numbers),
            **options,
        )

    def table(self, table: str, /, **fields: Any) -> int:
        """Write a table, with fields by the schema's names. A list holds tables, and None leaves a field out."""
        values = {field: self.placed(value) for field, value in fields.items() if value is not None}
        getattr(tflite, f"{table}Start")(self.builder)
        for field, value in values.items():
            getattr(tflite, f"{table}Add{_camel(field)}")(self.builder, value)
        return int(getattr(tflite, f"{table}End")(self.builder))

    def placed(self, value: Any) -> Any:
        """A scalar as it is; for anything else, its offset once it is written."""
        if isinstance(value, str):
            return self.builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return self.builder.CreateNumpyVector(value)
        if isinstance(value, list):
            self.builder.StartVector(4, len(value), 4)
            for offset in reversed(value):
                self.builder.PrependUOffsetTRelative(offset)
            return self.builder.EndVector()
        return value


def _numbered(tensors: Sequence[DraftTensor], numbers: Mapping[DraftTensor, int]) -> Array:
    return np.array([numbers[x] for x in tensors], I32)


def _camel(name: str) -> str:
    return name.title().replace("_", "")


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
