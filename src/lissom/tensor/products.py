"""Products of a tensor and a dense operand: as nodes of a graph, and as programs of their own."""

from __future__ import annotations

import math

import numpy as np

from lissom import ops
from lissom.compiler import Options, compile_graph
from lissom.errors import InputError
from lissom.graph import Graph, Value
from lissom.ir.dtypes import BOOL, F32, I64, Array, DType, is_float
from lissom.runtime.cores import thread_count
from lissom.runtime.memory import plain
from lissom.runtime.program import Program
from lissom.tensor.layout import Layout
from lissom.tensor.storage import Storage


def add_product(storage: Storage, x: Value, on_left: bool) -> Value:
    """`storage @ x` or `x @ storage`, in the dtype of `x`. The graph gets copies of the arrays."""
    graph, dtype = x.graph, x.dtype
    working = I64 if dtype == BOOL else F32 if is_float(dtype) and dtype.itemsize < 4 else dtype
    if storage.layout is Layout.STRIDED:
        dense = graph.constant(storage.values.astype(working, order="C"))
        return (dense @ x.cast(working) if on_left else x.cast(working) @ dense).cast(dtype)
    matrix = storage.converted(Layout.SPARSE_CSR).transposed() if on_left else storage.converted(Layout.SPARSE_CSC)
    # Nobody else holds this copy, so what is checked here is what the kernel reads.
    matrix.check()
    operands = map(graph.constant, (*matrix.structure, matrix.values.astype(working)))
    depth, columns = matrix.shape
    op = ops.SparseMatMul(depth, columns, transposed=on_left and x.rank > 1)
    return graph.add(op, x.cast(working), *operands).cast(dtype)


class Product:
    """Multiplies arrays by a tensor that stands on one side of them.

    A program holds a checked, packed copy of the tensor, so it serves only while the contents stay as they were.
    """

    def __init__(self, storage: Storage, on_left: bool) -> None:
        if not storage.shape:
            raise InputError("a scalar has no matrix product")
        self._storage, self._on_left = storage, on_left
        self._programs: dict[tuple[DType, tuple[int | str, ...]], tuple[bytes, Program]] = {}
        # The axes over which the sum runs, in the tensor and in a matrix beside it.
        own_axis, self._axis = (-1, -2) if on_left else (-2, -1)
        self._depth = storage.shape[max(own_axis, -len(storage.shape))]

    def __call__(self, x: Array) -> Array:
        if x.ndim == 0 or x.shape[max(self._axis, -x.ndim)] != self._depth:
            raise self._mismatch(x)
        x = plain(x.astype(np.promote_types(x.dtype, self._storage.values.dtype), copy=False))
        if len(self._storage.shape) != 2:
            return self._broadcasting(x)
        depth, (height, width) = self._depth, self._storage.shape
        if not self._on_left:
            rows = x.reshape(1, math.prod(x.shape[:-1]), depth)
            return self._run(rows, (1, "rows", depth)).reshape(*x.shape[:-1], width)
        batch, columns = x.shape[:-2], x.shape[-1:] if x.ndim > 1 else ()
        matrices = x.reshape(math.prod(batch), depth, math.prod(columns))
        return self._run(matrices, ("batch", depth, "columns")).reshape(*batch, height, *columns)

    def _broadcasting(self, x: Array) -> Array:
        """The product with a dense vector or stack of matrices, whose program depends on the batch axes of `x`."""
        try:
            np.broadcast_shapes(x.shape[:-2], self._storage.shape[:-2])
        except ValueError:
            raise self._mismatch(x) from None
        matrix = (self._depth, "columns") if self._on_left else ("rows", self._depth)
        return self._run(x, (*x.shape[:-2], *matrix) if x.ndim > 1 else x.shape)

    def _run(self, x: Array, shape: tuple[int | str, ...]) -> Array:
        digest = self._storage.digest()
        compiled_from, program = self._programs.get((x.dtype, shape), (None, None))
        if program is None or compiled_from != digest:
            graph, threads = Graph(), thread_count(None)
            with graph.at("matmul"):
                graph.output("product", add_product(self._storage, graph.input("x", x.dtype, shape), self._on_left))
            # As in NumPy, denormals count, and so do the zeros of a dense tensor.
            program = Program(compile_graph(graph, Options(threads, exact=True)), threads)
            self._programs[x.dtype, shape] = digest, program
        return program.run([x])[0]

    def _mismatch(self, x: Array) -> InputError:
        left, right = (self._storage.shape, x.shape) if self._on_left else (x.shape, self._storage.shape)
        return InputError(f"cannot multiply {list(left)} by {list(right)}")
