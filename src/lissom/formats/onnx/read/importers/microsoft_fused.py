"""The fused operators that ONNX Runtime's optimiser writes, taken apart again. The compiler does its own fusing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lissom import ops
from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers.convolution import AutoPad, Ints, conv
from lissom.formats.onnx.read.importers.matmul import gemm
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir.dtypes import F32, I32, DType

MICROSOFT = "com.microsoft"

# Each activation, and the defaults of its parameters.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "": (lambda x: x, ()),
    "Relu": (lambda x: pointwise("relu", x), ()),
    "Tanh": (lambda x: pointwise("tanh", x), ()),
    "Sigmoid": (lambda x: pointwise("sigmoid", x), ()),
    "Softplus": (lambda x: pointwise("softplus", x), ()),
    "HardSwish": (lambda x: pointwise("hard_swish", x), ()),
    "LeakyRelu": (lambda x, slope: pointwise("prelu", x, slope), (0.01,)),
    "Clip": (lambda x, low, high: pointwise("clip", x, low, high), (-float("inf"), float("inf"))),
    "HardSigmoid": (lambda x, alpha, beta: pointwise("clip", x * alpha + beta, 0, 1), (0.2, 0.5)),
    "Softsign": (lambda x: x / (pointwise("abs", x) + 1), ()),
    "Elu": (lambda x, alpha: build.where(x < 0, (pointwise("exp", x) - 1) * alpha, x), (1.0,)),
    "ThresholdedRelu": (lambda x, alpha: build.where(x > alpha, x, 0), (1.0,)),
}


@importer("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Value,
    w: Value,
    bias: Value | None,
    residual: Value | None,
    *,
    node: Context,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: USize = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    y = conv(
        x,
        w,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _activated(node, _plus(y, residual), activation, activation_params)


@importer("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None,
    *,
    node: Context,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    y = gemm(a, b, c, node=node, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
    return _activated(node, y, activation, (activation_alpha, activation_beta))


@importer("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    trans_batch_a: bool = False,
    trans_batch_b: bool = False,
) -> Value:
    def arranged(x: Value, batch: bool, matrix: bool) -> Value:
        x = x.move_axis(0, -2) if batch else x
        return x.move_axis(-1, -2) if matrix and x.rank > 1 else x

    product = arranged(a, trans_batch_a, trans_a) @ arranged(b, trans_batch_b, trans_b)
    return product if alpha == 1 else product * alpha


@importer("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(x: Value, bias: Value | None) -> Value:
    return pointwise("gelu", _plus(x, bias))


@importer("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Value, bias: Value | None) -> Value:
    return pointwise("gelu_tanh", _plus(x, bias))


@importer("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * pointwise("sigmoid", x if alpha == 1 else x * alpha)


@importer("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Value, skip: Value, gamma: Value, beta: Value | None, bias: Value | None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = _plus(x, bias) + skip
    mean = build.reduce("mean", total.cast(F32), [-1])
    y = _plus(_normalised(total, [-1], epsilon, centred=True) * gamma, beta)
    return y, mean, _inverse_rms(total.cast(F32) - mean, [-1], epsilon), total


@importer("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Value, skip: Value, gamma: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = _plus(x, bias) + skip
    y, inverse_rms = rms_norm(total, gamma, epsilon=epsilon)
    return y, build.full(x.graph, inverse_rms.shape, 0, F32), inverse_rms, total


# ONNX Runtime puts this one in the standard domain, although the standard does not have it.
@importer("SimplifiedLayerNormalization")
def rms_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType = F32
) -> tuple[Value, Value]:
    axes = range(x.axis(axis), x.rank)
    y = _normalised(x, axes, epsilon, centred=False).cast(scale.dtype) * scale
    return y, _inverse_rms(x.cast(stash_type), axes, epsilon)


@importer("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    positions: Value | None,
    *,
    node: Context,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    node.require(tokens.rank == 2, f"the tokens must be [batch, length], not {tokens.type}")
    node.require((segments is None) == (segment_table is None), "segment ids and their embedding go together")
    places = build.gather(position_table, positions, 0) if positions else position_table.narrow(0, 0, tokens.shape[1])
    total = build.gather(token_table, tokens, 0) + places
    if segments and segment_table:
        total = total + build.gather(segment_table, segments, 0)
    kept = pointwise("equal", mask or build.full(node.graph, tokens.shape, 0, I32), 1).cast(I32)
    lengths = build.reduce("sum", kept, [1], keep_axes=False)
    return _normalised(total, [-1], epsilon, centred=True) * gamma + beta, lengths, total


def _plus(x: Value, term: Value | None) -> Value:
    return x + term if term else x


def _activated(node: Context, x: Value, name: str, parameters: Sequence[float | None]) -> Value:
    if name not in _ACTIVATIONS:
        node.refuse(f"the fused activation {name!r}")
    function, defaults = _ACTIVATIONS[name]
    given = {place: number for place, number in enumerate(parameters) if number is not None}
    return function(x, *(given.get(place, default) for place, default in enumerate(defaults)))


def _normalised(x: Value, axes: Sequence[int], epsilon: float, centred: bool) -> Value:
    return x.graph.add(ops.Norm(x.axes(axes), epsilon, centred), x)


def _inverse_rms(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return 1 / pointwise("sqrt", build.reduce("mean", x * x, axes) + epsilon)
