"""ONNX Runtime's 8-bit operators, each a float operator between Dequantize and Quantize."""

from __future__ import annotations

from collections.abc import Sequence

from lissom import ops
from lissom.formats.onnx.read.importers.convolution import AutoPad, Ints
from lissom.formats.onnx.read.importers.microsoft_attention import multi_head_attention
from lissom.formats.onnx.read.importers.microsoft_fused import MICROSOFT
from lissom.formats.onnx.read.importers.pooling import average_pool
from lissom.formats.onnx.read.importers.quantization import matmul_integer_to_float
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dtypes import I32
from lissom.ir.guards import OpError
from lissom.lowerings.quantization import dequantize, quantize


@importer("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    node: Context,
) -> Value:
    rank = max(a.rank, b.rank)
    left, right = dequantize(a.with_rank(rank), a_scale, a_zero), dequantize(b.with_rank(rank), b_scale, b_zero)
    return _stored(left + right if node.operator == "QLinearAdd" else left * right, scale, zero, like=a)


@importer("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None) -> Value:
    return _stored(pointwise("sigmoid", dequantize(x, x_scale, x_zero)), scale, zero, like=x)


@importer("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None, *, alpha: float = 0.01
) -> Value:
    return _stored(pointwise("prelu", dequantize(x, x_scale, x_zero), alpha), scale, zero, like=x)


@importer("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value, *, opset: int, axis: int = -1
) -> Value:
    """A quantised softmax. Before opset 13, all axes from `axis` on count as one."""
    axis = x.axis(axis)
    rows = x.reshape((*x.shape[:axis], dims.product(x.shape[axis:]))) if opset < 13 else x
    y = x.graph.add(ops.Softmax(axis), dequantize(rows, x_scale, x_zero))
    return _stored(y, scale, zero, like=x).reshape(x.shape)


@importer("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    y = build.where(condition, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return _stored(y, scale, zero, like=a)


@importer("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Value, zero: Value, *parts: Value, node: Context, axis: int) -> Value:
    node.require(len(parts) > 0 == len(parts) % 3, "each part needs a tensor, a scale and a zero point")
    reals = map(dequantize, parts[::3], parts[1::3], parts[2::3])
    return _stored(build.concat(list(reals), axis), scale, zero, like=zero)


@importer("QLinearReduceMean", domain=MICROSOFT)
def qlinear_reduce_mean(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    axes: Sequence[int] = (),
    keepdims: bool = True,
) -> Value:
    y = build.reduce("mean", dequantize(x, x_scale, x_zero), axes or range(x.rank), keepdims)
    return _stored(y, scale, zero, like=x)


@importer("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: bool = False
) -> Value:
    return _stored(build.global_pool("mean", dequantize(x, x_scale, x_zero), channels_last), scale, zero, like=x)


@importer("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    node: Context,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = False,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    channels = -1 if channels_last else 1
    if auto_pad == "VALID":
        # Here ceil mode holds all the same.
        auto_pad, pads = "NOTSET", ()
    y = average_pool(
        dequantize(x.move_axis(channels, 1), x_scale, x_zero),
        node=node,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return _stored(y, scale, zero, like=x).move_axis(1, channels)


@importer("QGemm", domain=MICROSOFT)
def qgemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    bias: Value | None,
    scale: Value | None,
    zero: Value | None,
    *,
    node: Context,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    """A quantised Gemm. The bias has the scale of the integer sums, so alpha scales it too."""
    node.require(a.rank == b.rank == 2, f"cannot multiply {a.type} by {b.type}")
    a, b, b_scale = a.move_axis(int(trans_a), 0), b.move_axis(int(trans_b), 0), b_scale * alpha
    y = dequantize(a, a_scale, a_zero) @ dequantize(b, b_scale, b_zero, 1)
    if bias:
        node.require(bias.rank <= 2, f"cannot add {bias.type} to {y.type}")
        y = y + dequantize(bias.expand((bias.with_rank(2).shape[0], y.shape[1])), a_scale * b_scale, axis=1)
    return _stored(y, scale, zero, like=a) if scale else y


@importer("QAttention", domain=MICROSOFT)
def qattention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None,
    x_zero: Value | None,
    weight_zero: Value | None,
    past: Value | None,
    *,
    node: Context,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: bool = False,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value, ...]:
    if do_rotary or past_present_share_buffer:
        node.refuse("a rotary embedding or a shared cache")
    node.require(x.rank == 3 and weights.rank == 2, f"cannot project {x.type} with {weights.type}")
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    query, key, value = build.split(projected, 2, [weights.shape[1] // 3] * 3)
    past_key, past_value = build.unstack(past, 0, 2) if past else (None, None)
    y, key, value, _ = multi_head_attention(
        *(query, key, value, None, mask, None, past_key, past_value, None, None),
        node=node,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return (y, build.stack([key, value], 0)) if node.wants(1) else (y,)


@importer("QEmbedLayerNormalization", domain=MICROSOFT)
def qembed_layer_norm(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    *parameters: Value | None,
    node: Context,
    epsilon: float = 1e-12,
) -> tuple[Value, Value]:
    """EmbedLayerNormalization in 8 bits. `parameters`: the scales of tables, gamma and beta, then their zero points."""
    node.require(len(parameters) == 10, f"expected 10 scales and zero points, not {len(parameters)}")
    node.require(tokens.rank == 2, f"the tokens must be [batch, length], not {tokens.type}")
    node.require((segments is None) == (segment_table is None), "segment ids and their embedding go together")

    def real(stored: Value, place: int) -> Value:
        if (scale := parameters[place]) is None:
            raise OpError(f"input {8 + place} (a scale) is required")
        return dequantize(stored, scale, parameters[place + 5])

    # Rows are picked first, so that the tables stay integers.
    total = real(build.gather(token_table, tokens, 0), 0) + real(position_table.narrow(0, 0, tokens.shape[1]), 1)
    if segments and segment_table:
        total = total + real(build.gather(segment_table, segments, 0), 2)
    kept = pointwise("equal", mask or build.full(node.graph, tokens.shape, 0, I32), 1).cast(I32)
    y = node.graph.add(ops.Norm((2,), epsilon, True), total) * real(gamma, 3) + real(beta, 4)
    return y, build.reduce("sum", kept, [1], keep_axes=False)


def _stored(y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return quantize(y, scale, zero or y.graph.constant(0, like.dtype), "half_even")
