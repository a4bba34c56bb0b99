"""`lissom.pad`: the padding kernel, for NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lissom import ops
from lissom.compiler import Options, compile_graph
from lissom.errors import InputError
from lissom.graph import Graph
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, F64, I8, I16, I32, I64, Array, DType
from lissom.ir.foreign import NOT_AN_ARRAY, as_array
from lissom.ir.padding import Mode, Padding, PaddingMode, Pads, fill_value, pad_widths, padding_mode
from lissom.runtime.cores import thread_count
from lissom.runtime.program import Program

Widths = Sequence[tuple[int, int]]

# The result's size, a polynomial in the lengths and widths, has three times the terms with each further axis.
_MOST_AXES = 5
_BITS = {dtype.itemsize: dtype for dtype in (I8, I16, I32, I64)}
_NEGATED_BY_KERNEL = (I8, I16, I32, I64, F32, F64)


def pad(array: ArrayLike, pads: Pads, mode: Mode = "constant", value: Any = 0) -> Array:
    """A new array with cells added at the edges.

    `pads` is as for `numpy.pad`, but a negative width crops, before any padding. `mode` is a `PaddingMode` or its
    name here, in NumPy, in ONNX or in PyTorch. `value` fills the cells in CONSTANT mode.
    """
    try:
        x = as_array(array)
    except NOT_AN_ARRAY as error:
        raise InputError(f"pad takes an array: {error}") from None
    mode = padding_mode(mode)
    x, widths = _cropped(x, pad_widths(pads, x.ndim))
    fill = _fill(mode, value, x.dtype)
    if mode is PaddingMode.ANTI_PERIODIC and not (dtypes.is_signed(x.dtype) or x.dtype.kind in "cm"):
        raise InputError(f"{mode.name} padding negates values, which {x.dtype} cannot hold")
    if not any(map(any, widths)):
        return x.copy()
    if mode is not PaddingMode.ANTI_PERIODIC:
        return _moved(x, widths, PaddingMode.CONSTANT if mode is PaddingMode.ZERO else mode, fill)
    if x.dtype in _NEGATED_BY_KERNEL:
        return _run(x, widths, mode, fill)
    signs = _run(np.ones(x.shape, I8), widths, mode, np.zeros((), I8))
    padded = _moved(x, widths, PaddingMode.PERIODIC, fill)
    np.negative(padded, out=padded, where=signs < 0)
    return padded


def _cropped(x: Array, widths: Widths) -> tuple[Array, Widths]:
    """A view without the cells that negative widths remove, and the widths that remain."""
    cuts = []
    for axis, (length, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        front, back = max(-before, 0), max(-after, 0)
        if front + back > length:
            raise InputError(f"cannot crop {front + back} cells from axis {axis}, which has {length}")
        cuts.append(slice(front, length - back))
    return x[tuple(cuts)] if cuts else x, [(max(before, 0), max(after, 0)) for before, after in widths]


def _fill(mode: PaddingMode, value: Any, dtype: DType) -> Array:
    return fill_value(value, dtype) if mode is PaddingMode.CONSTANT else np.zeros((), dtype)


def _moved(x: Array, widths: Widths, mode: PaddingMode, fill: Array) -> Array:
    """Padding that only copies cells, and so need not know what they mean."""
    if x.itemsize in _BITS and not x.dtype.hasobject:
        bits = _BITS[x.itemsize]
        return _run(x.view(bits), widths, mode, fill.view(bits)).view(x.dtype)
    # Cells that fit no register are fetched by their padded positions.
    positions = _run(np.arange(x.size, dtype=I64).reshape(x.shape), widths, mode, np.array(x.size, I64))
    cells: Array = np.concatenate([x.ravel(), fill.ravel()], dtype=x.dtype)[positions]
    return cells


def _run(x: Array, widths: Widths, mode: PaddingMode, fill: Array) -> Array:
    if x.ndim > _MOST_AXES:
        for axis, pair in enumerate(widths):
            outer, length, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            if any(pair):
                folded = x.reshape(math.prod(outer), length, math.prod(inner))
                x = _run(folded, [(0, 0), pair, (0, 0)], mode, fill).reshape(*outer, length + sum(pair), *inner)
        return x
    try:
        befores, afters = (np.empty((0, *side), I8) for side in zip(*widths, strict=True))
        return _program(x.ndim, x.dtype, mode)([x, befores, afters, fill.reshape((1,) * x.ndim)])[0]
    except ValueError:
        raise InputError(f"pads of {list(widths)} make an array too large") from None


@cache
def _program(rank: int, dtype: DType, mode: PaddingMode) -> Program:
    """The kernel for every shape, width and fill. The widths reach it as the shapes of two empty arrays."""
    graph, threads = Graph(), thread_count(None)
    x = graph.input("x", dtype, ["length"] * rank)
    befores, afters = (graph.input(side, I8, [0, *[side] * rank]).shape[1:] for side in ("before", "after"))
    fill = graph.input("fill", dtype, [1] * rank)
    with graph.at("pad"):
        op = ops.Pad(Padding(tuple(zip(befores, afters, strict=True)), mode))
        graph.output("padded", graph.add(op, x, fill) if mode is PaddingMode.CONSTANT else graph.add(op, x))
    return Program(compile_graph(graph, Options(threads)), threads)
