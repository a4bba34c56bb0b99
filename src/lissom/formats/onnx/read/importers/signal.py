"""Fourier transforms and mel filters."""

from __future__ import annotations

import numpy as np

from lissom.formats.onnx.read.importers.arithmetic import widened
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build
from lissom.graph.structure import constant_of, ints_of
from lissom.ir import dtypes, limits
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, F64, I64, DType
from lissom.lowerings import fourier


@importer("DFT", since=17)
def dft_17(
    x: Value, length: Value | None, *, node: Context, axis: int = 1, inverse: bool = False, onesided: bool = False
) -> Value:
    return dft(x, length, node.graph.constant(axis, I64), node=node, inverse=inverse, onesided=onesided)


@importer("DFT", since=20)
def dft(
    x: Value, length: Value | None, axis: Value | None, *, node: Context, inverse: bool = False, onesided: bool = False
) -> Value:
    along = x.axis(_number(node, axis) if axis else -2)
    node.require(along < x.rank - 1, "the last axis holds real and imaginary parts")
    signal = _signal(node, x).move_axis(along, -2)
    given = signal.shape[-2]
    points = _positive(node, length or (2 * (given - 1) if inverse and onesided else given))
    if inverse:
        result = (fourier.inverse_real_dft if onesided else fourier.inverse_dft)(signal, points)
    else:
        result = _spectrum(node, signal, points, onesided)
    return result.move_axis(-2, along).cast(x.dtype)


@importer("STFT")
def stft(
    x: Value, step: Value, window: Value | None, length: Value | None, *, node: Context, onesided: bool = True
) -> Value:
    node.require(x.rank in (2, 3), f"a signal must be [batch, length, parts], not {x.type}")
    signal, graph = _signal(node, x if x.rank == 3 else x.unsqueeze(2)), node.graph
    points, hop = _positive(node, length or (window.type.size if window else x.shape[1])), _positive(node, step)
    graph.checks.at_least(x.shape[1], points, "a signal of {} samples is shorter than a frame of {}")
    starts = build.arange(graph, (x.shape[1] - points) // hop + 1) * hop
    frames = build.gather(signal, starts.unsqueeze(1) + build.arange(graph, points), 1)
    if window:
        frames = frames * window.reshape((points, 1)).cast(frames.dtype)
    return _spectrum(node, frames, points, onesided).cast(x.dtype)


@importer("MelWeightMatrix")
def mel_weight_matrix(
    bands: Value,
    length: Value,
    rate: Value,
    lowest: Value,
    highest: Value,
    *,
    node: Context,
    output_datatype: DType = F32,
) -> Value:
    count, points, hertz = (_positive(node, operand) for operand in (bands, length, rate))
    limits.check_table(count * (points // 2 + 1))
    ends = np.array([constant_of(edge.reshape(())) for edge in (lowest, highest)], F64)
    node.require(0 <= ends[0] <= ends[1] <= hertz / 2, f"a band of {ends.tolist()} Hz does not fit a rate of {hertz}")
    low_mel, high_mel = np.log1p(ends / 700)
    edges = (points + 1) * 700 * np.expm1(np.linspace(low_mel, high_mel, count + 2, endpoint=False)) // hertz
    bins, left, peak, right = np.arange(points // 2 + 1)[:, None], edges[:-2], edges[1:-1], edges[2:]
    slope_width = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    return node.graph.constant(np.maximum(1 - abs(bins - peak) / slope_width, 0).astype(output_datatype))


def _spectrum(node: Context, signal: Value, points: int, onesided: bool) -> Value:
    spectrum = fourier.dft(signal, points, points // 2 + 1 if onesided else points)
    node.scope.library.spectra.add(spectrum)
    return spectrum


def _signal(node: Context, x: Value) -> Value:
    node.require(dtypes.is_float(x.dtype), f"a signal must be floats, not {x.dtype}")
    parts = _number(node, x.shape[-1])
    node.require(parts in (1, 2), f"a number has one part or two, not {parts}")
    return widened(x.reshape((*x.shape[:-1], parts)))


def _number(node: Context, size: Value | Dim) -> int:
    return ints_of(size.reshape([1]) if isinstance(size, Value) else node.graph.sizes([size]))[0]


def _positive(node: Context, size: Value | Dim) -> int:
    number = _number(node, size)
    node.require(number > 0, f"a length, step or rate must be positive, not {number}")
    return number
