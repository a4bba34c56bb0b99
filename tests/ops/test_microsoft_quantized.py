"""ONNX Runtime's own quantised operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import lissom
from formats.onnx.models import array, noise
from lissom import ops
from lissom.formats import Request, read
from ops.single_node import Fixed, compiled, integers, interpreted, single_node

MICROSOFT = {"domain": "com.microsoft"}
both = pytest.mark.parametrize("by", [interpreted, compiled])
either_sign = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def peer(*arguments, **attributes):
    proto, feeds = single_node(*arguments, **attributes)
    for attribute in proto.graph.node[0].attribute:
        # Tests write `opset_`, since `opset` is the model's. Lissom ignores underscores.
        attribute.name = attribute.name.rstrip("_")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def assert_close(actual, expected, share=1e-5):
    """Integers to one step, and floats to a share of the largest."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        allowed = share * np.abs(theirs).max() if theirs.dtype.kind == "f" else 1
        assert np.abs(ours.astype(float) - theirs).max() <= allowed


def agrees(by, *arguments, share=1e-5, **attributes):
    expected = peer(*arguments, **attributes, **MICROSOFT)
    assert len(np.unique(expected[0])) > min(8, expected[0].size // 3), "the outputs saturate"
    assert_close(by(*arguments, **attributes, **MICROSOFT), expected, share)


def stored(dtype, *shape):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def weights(*shape):
    """Seven bits, so that ONNX Runtime's sums cannot saturate."""
    return Fixed(integers(-64, 64, *shape, dtype=np.int8))


def scales(*shape):
    return Fixed(np.abs(noise(*shape)) / 100 + 0.002)


def steps(dtype, scale, zero=0):
    """A scale, and a zero point that counts from the middle of the range."""
    return Fixed(scale), Fixed(dtype(zero + 128 * (dtype == np.uint8)))


@both
@either_sign
@pytest.mark.parametrize("operator", ["QLinearAdd", "QLinearMul"])
def test_arithmetic_broadcasts(by, dtype, operator):
    a, b = stored(dtype, 3, 4, 19), stored(dtype, 19)
    agrees(by, operator, a, *steps(dtype, 0.02, 5), b, *steps(dtype, 0.013, -9), *steps(dtype, 0.03, 3))
    # ONNX Runtime refuses to do without the zero points that its specification calls optional.
    absent, zeros = ((Fixed(b), Fixed(0.01), x, a, Fixed(0.02), x, Fixed(0.05), x) for x in (None, Fixed(dtype(0))))
    assert_close(by(operator, *absent, **MICROSOFT), peer(operator, *zeros, **MICROSOFT))


@both
@either_sign
def test_activations(by, dtype):
    x = np.arange(256).astype(dtype), *steps(dtype, 0.05, 7)
    agrees(by, "QLinearSigmoid", *x, *steps(dtype, 1 / 256, -128))
    agrees(by, "QLinearLeakyRelu", *x, *steps(dtype, 0.03, -70), alpha=0.2)


@both
@either_sign
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax(by, dtype, opset):
    x = stored(dtype, 3, 4, 5), *steps(dtype, 0.02)
    agrees(by, "QLinearSoftmax", *x, *steps(dtype, 1 / 256, -128), axis=1, opset_=opset)


@both
@either_sign
def test_where_and_concat_requantise(by, dtype):
    a, b = (stored(dtype, 4, 9), *steps(dtype, 0.02, 5)), (stored(dtype, 1, 9), *steps(dtype, 0.01, -20))
    agrees(by, "QLinearWhere", noise(4, 9) > 0, *a, Fixed(b[0]), *b[1:], *steps(dtype, 0.03, 1))
    agrees(by, "QLinearConcat", *steps(dtype, 0.02, 5), *a, *b, *a, axis=-2)


@both
@either_sign
@pytest.mark.parametrize("channels_last", [0, 1])
def test_pools(by, dtype, channels_last):
    operands = stored(dtype, 2, 7, 6, 9), *steps(dtype, 0.02, 15), *steps(dtype, 0.008, -3)
    agrees(by, "QLinearGlobalAveragePool", *operands, channels_last=channels_last)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1], "channels_last": channels_last}
    for counts in 0, 1:
        agrees(by, "QLinearAveragePool", *operands, **window, count_include_pad=counts)


@both
def test_reduce_mean(by):
    """ONNX Runtime specifies this one, but has no kernel for it."""
    x = stored(np.uint8, 4, 5, 6)
    operands = x, *steps(np.uint8, 0.5), *steps(np.uint8, 0.25, 2)
    actual = by("QLinearReduceMean", *operands, axes=[1], keepdims=0, **MICROSOFT)
    assert_close(actual, [np.rint((x.mean(1) - 128) * 2 + 130).clip(0, 255).astype(np.uint8)])


@both
def test_convolution_with_channels_last(by):
    x, w = (stored(np.uint8, 2, 6, 5, 4), *steps(np.uint8, 0.02, 9)), (weights(6, 2, 3, 3), scales(6))
    rest = Fixed(np.zeros(6, np.int8)), *steps(np.uint8, 0.05), Fixed(integers(-999, 999, 6, dtype=np.int32))
    agrees(by, "QLinearConv", *x, *w, *rest, channels_last=1, group=2, pads=[1, 0, 1, 1])


@both
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_quantize_and_dequantize(by, dtype):
    parameters = scales(7), Fixed(integers(90, 150, 7, dtype=dtype))
    agrees(by, "QuantizeLinear", noise(5, 7), *parameters, axis=1)
    agrees(by, "DequantizeLinear", stored(dtype, 5, 7), *parameters, axis=1)


@both
@pytest.mark.parametrize("output", [(), steps(np.uint8, 0.04, 4)], ids=["float", "uint8"])
@pytest.mark.parametrize(("turned", "bias"), [(0, (9,)), (1, (5, 1)), (1, ())])
def test_gemm(by, output, turned, bias):
    a, b = stored(np.uint8, 5, 33), weights(33, 9).data
    a, b = (a.T.copy(), b.T.copy()) if turned else (a, b)
    c = Fixed(integers(-9999, 9999, 1, *bias, dtype=np.int32)[0])
    operands = a, *steps(np.uint8, 0.02, -8), Fixed(b), scales(9), Fixed(integers(-3, 3, 9, dtype=np.int8)), c
    agrees(by, "QGemm", *operands, *output, alpha=0.5, transA=turned, transB=turned)


@both
@pytest.mark.parametrize("columns", [1, 9])
def test_products_that_give_floats(by, columns):
    b, scale, zero = weights(33, 9), scales(columns), Fixed(integers(-3, 3, columns, dtype=np.int8))
    a, (a_scale, a_zero) = stored(np.uint8, 2, 5, 33), steps(np.uint8, 0.02, -8)
    agrees(by, "MatMulIntegerToFloat", a, b, a_scale, scale, a_zero, zero, Fixed(noise(9)))
    agrees(by, "DynamicQuantizeMatMul", noise(2, 5, 33), b, scale, zero, Fixed(noise(9)))
    agrees(by, "DynamicQuantizeMatMul", noise(1, 33), b, scale)


@both
@pytest.mark.parametrize(("direction", "sides", "channels"), [("forward", 1, ()), ("bidirectional", 2, (24,))])
def test_lstm(by, direction, sides, channels):
    x, w, r = noise(5, 3, 10), weights(sides, 10, 24), weights(sides, 6, 24)
    scale, zero = scales(sides, *channels), Fixed(np.zeros((sides, *channels), np.int8))
    rest = Fixed(noise(sides, 48)), np.int32([5, 2, 4]), Fixed(np.tanh(noise(sides, 3, 6))), None, None
    layer = {"direction": direction, "hidden_size": 6, "outputs": 3}
    actual = by("DynamicQuantizeLSTM", x, w, r, *rest, scale, zero, scale, zero, **layer, **MICROSOFT)

    rounded, x_scale, x_zero = peer("DynamicQuantizeLinear", x, outputs=3)
    real = (Fixed((m.data * scale.data.reshape(sides, 1, -1)).transpose(0, 2, 1)) for m in (w, r))
    assert_close(actual, peer("LSTM", (rounded.astype(np.float32) - x_zero) * x_scale, *real, *rest, **layer))
    # ONNX Runtime also rounds the hidden state, which lies in -1..1, to 255 steps.
    expected = peer("DynamicQuantizeLSTM", x, w, r, *rest, scale, zero, scale, zero, **layer, **MICROSOFT)
    assert np.abs(actual[0] - expected[0]).max() <= 2 / 255


@both
def test_attention(by):
    x, (x_scale, x_zero) = stored(np.uint8, 2, 5, 8), steps(np.uint8, 0.01, 3)
    operands = x, weights(8, 24), Fixed(noise(24)), x_scale, scales(24)
    agrees(by, "QAttention", *operands, np.int32([5, 3]), x_zero, num_heads=2)
    past = Fixed(noise(2, 2, 2, 3, 4))
    agrees(by, "QAttention", *operands, None, x_zero, None, past, num_heads=2, unidirectional=1, outputs=2)


@both
def test_embedding(by):
    ids = integers(0, 11, 2, 5, dtype=np.int32), integers(0, 2, 2, 5, dtype=np.int32)
    tables = [Fixed(stored(np.uint8, *shape)) for shape in [(11, 8), (7, 8), (2, 8), (8,)]]
    mask = np.int32([[1, 1, 1, 0, 0], [1] * 5])
    parameters = zip(*(steps(np.uint8, 0.01 * place, place) for place in range(1, 6)), strict=True)
    operands = *ids, *tables, tables[-1], mask, *(x for kind in parameters for x in kind)
    agrees(by, "QEmbedLayerNormalization", *operands, outputs=2)


def few_bits(k, n, bits, size, zeros=None):
    """The operands of MatMulNBits that hold the weights, and its attributes."""
    blocks = -(-k // size)
    packed = Fixed(stored(np.uint8, n, blocks, size * bits // 8))
    choices = {"packed": stored(np.uint8, n, -(-blocks * bits // 8)), "float": noise(n, blocks) + 2 ** (bits - 1)}
    layout = {"K": k, "N": n, "bits": bits, "block_size": size}
    return (packed, scales(n, blocks), zeros and Fixed(choices[zeros])), layout


@both
@pytest.mark.parametrize(("k", "size"), [(96, 32), (70, 16), (40, 128)])
@pytest.mark.parametrize(("bits", "zeros"), [*((b, z) for b in (2, 4, 8) for z in (None, "packed")), (4, "float")])
def test_few_bits(by, k, size, bits, zeros):
    operands, layout = few_bits(k, 19, bits, size, zeros)
    agrees(by, "MatMulNBits", noise(2, 3, k), *operands, None, Fixed(noise(19)), **layout)


@both
def test_few_bits_with_scattered_blocks(by):
    (packed, scale, zero), layout = few_bits(64, 19, 4, 16, "packed")
    operands, groups = (noise(3, 64), packed, scale), Fixed(np.argsort(noise(64)).astype(np.int32) // 16)
    floats = Fixed(np.stack([zero.data & 15, zero.data >> 4], -1).reshape(19, 4).astype(np.float32))
    for zeros in None, floats:
        agrees(by, "MatMulNBits", *operands, zeros, groups, **layout)
    # Given g_idx, ONNX Runtime ignores zero points that are packed.
    expected = peer("MatMulNBits", *operands, floats, groups, **layout, **MICROSOFT)
    assert_close(by("MatMulNBits", *operands, zero, groups, **layout, **MICROSOFT), expected)


@both
def test_few_bits_in_half_precision(by):
    (packed, scale, zero), layout = few_bits(64, 19, 4, 32, "packed")
    halves = noise(3, 64).astype(np.float16), packed, Fixed(scale.data.astype(np.float16)), zero
    agrees(by, "MatMulNBits", *halves, **layout, share=2 * np.finfo(np.float16).eps)


@pytest.mark.parametrize(("bits", "size", "zeros"), [(4, 32, None), (4, 128, "packed"), (8, 32, None)])
def test_few_bits_round_their_inputs_as_onnx_runtime_does(bits, size, zeros):
    operands, layout = few_bits(200, 19, bits, size, zeros)
    operands, layout = (noise(2, 3, 200), *operands, None, Fixed(noise(19))), layout | MICROSOFT
    (floats,) = peer("MatMulNBits", *operands, **layout)
    ours, theirs = (run("MatMulNBits", *operands, **layout, accuracy_level=4)[0] for run in (compiled, peer))
    assert 1e-3 < np.linalg.norm(ours - floats) / np.linalg.norm(floats) < 1e-2
    if not np.allclose(theirs, floats, 1e-4, 1e-4):
        assert np.linalg.norm(ours - floats) < 1.05 * np.linalg.norm(theirs - floats)


def test_few_bits_round_half_precision_inputs_too():
    (packed, scale, zero), layout = few_bits(64, 19, 4, 32, "packed")
    halves = noise(3, 64).astype(np.float16), packed, Fixed(scale.data.astype(np.float16)), zero
    agrees(compiled, "MatMulNBits", *halves, **layout, accuracy_level=4, share=0.02)


def test_few_bits_stay_integers_next_to_their_product():
    operands, layout = few_bits(70, 19, 4, 16)
    proto, _ = single_node("MatMulNBits", noise(3, 70), *operands, **layout, **MICROSOFT)
    (y,) = read(proto, Request()).outputs.values()
    assert y.operands[1].op == ops.Dequantize(blocks=ops.Blocks(0, 16))
    held = [(x.constant.dtype, x.shape) for x in y.operands[1].operands]
    assert held == [(ml_dtypes.uint4, (70, 19)), (np.float32, (5, 19)), (ml_dtypes.uint4, (1, 1))]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"N": 18}, lissom.ModelError),
        ({"N": 0}, lissom.ModelError),
        ({"bits": 8}, lissom.ModelError),
        ({"bits": 2}, lissom.ModelError),
        ({"block_size": 0}, lissom.ModelError),
        ({"bits": 3}, lissom.UnsupportedError),
    ],
)
def test_few_bits_that_do_not_fit_their_attributes(change, error):
    operands, layout = few_bits(64, 19, 4, 32)
    with pytest.raises(error):
        compiled("MatMulNBits", noise(3, 64), *operands, **layout | change, **MICROSOFT)


@pytest.mark.parametrize("levels", [0, 1], ids=["FP4", "NF4"])
@pytest.mark.parametrize(("k", "n"), [(64, 19), (21, 19)])
def test_weights_from_bitsandbytes(levels, k, n):
    operands = noise(2, 3, k), Fixed(stored(np.uint8, (k * n + 1) // 2)), scales(-(-k * n // 32))
    layout = {"K": k, "N": n, "block_size": 32, "quant_type": levels}
    agrees(interpreted, "MatMulBnb4", *operands, **layout)
    # ONNX Runtime's CPU kernel gives no meaningful result for transB=0, so it only supplies the weights.
    (columns,) = peer("MatMulBnb4", np.eye(k, dtype=np.float32), *operands[1:], **layout, **MICROSOFT)
    backward = interpreted("MatMulBnb4", noise(3, n), *operands[1:], transB=0, **layout, **MICROSOFT)
    assert_close(backward, [noise(3, n) @ columns.T])
    with pytest.raises(lissom.ModelError, match="but need"):
        interpreted("MatMulBnb4", *operands, **layout | {"N": n + 1}, **MICROSOFT)


@pytest.mark.parametrize("table", [stored(np.uint8, 7, 16), integers(-8, 8, 7, 32).astype(ml_dtypes.int4)])
def test_a_table_of_nibbles_stays_packed(table):
    operands = Fixed(table), array([6, 0]), scales(7, 2)
    proto, _ = single_node("GatherBlockQuantized", *operands, block_size=16, **MICROSOFT)
    gathered = [node.inputs[0] for node in read(proto, Request()).nodes if node.op == ops.Gather(0)]
    assert [x.constant.nbytes for x in gathered if x.dtype.itemsize == 1] == [7 * 16]


@both
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", [False, True])
def test_gather_from_bytes(by, bits, zeros):
    table, zero = Fixed(stored(np.uint8, 7, 48 * bits // 8)), Fixed(stored(np.uint8, 7, -(-3 * bits // 8)))
    operands = table, array([[6, 0, -2], [3, 7, -8]]), scales(7, 3), zero if zeros else None
    agrees(by, "GatherBlockQuantized", *operands, bits=bits, block_size=16)


@both
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("axis", "blocked"), [(0, 1), (1, 1), (1, 0)])
def test_gather_from_nibbles(by, dtype, axis, blocked):
    shape = (20, 3) if blocked else (2, 40)
    table, zero = (Fixed(integers(0, 16, *size).astype(dtype)) for size in [(20, 40), shape])
    layout = {"block_size": 16, "gather_axis": axis, "quantize_axis": blocked}
    for zeros in zero, None:
        agrees(by, "GatherBlockQuantized", table, array([[19, 0], [-2, 16]]), scales(*shape), zeros, **layout)
