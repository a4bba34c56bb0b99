"""Quantised operators with random scales, zero points and fused activations."""

import numpy as np

from formats.tflite.builder import (
    NONE,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    TANH,
    VALID,
    Tensor,
    fed,
    op,
    variable,
    weights,
)

BYTES, SIGNED, ALL = ("int8", "uint8"), ("int8", "int16"), ("int8", "uint8", "int16")
# For each name, a function of a Draw, and the types that LiteRT has a kernel for.
CASES = {}


class Draw:
    """Odd seeds make every scale a power of two, so that ties are common."""

    def __init__(self, dtype, seed):
        self.dtype, self.rng, self.is_plain = dtype, np.random.default_rng(seed), seed % 2
        self.low, self.high = np.iinfo(dtype).min, np.iinfo(dtype).max

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def scale(self, typical, count=None):
        scale = typical * 2 ** self.rng.uniform(-1, 1, count)
        return np.float32(2 ** np.round(np.log2(scale)) if self.is_plain else scale)

    def tensor(self, *shape, reach=4, make=fed):
        """Real numbers of about this reach on either side."""
        zero = 0 if self.dtype == "int16" else int(self.rng.integers(self.low + 20, self.high - 20))
        scale = self.scale(2 * reach / (self.high - self.low))
        return make(*shape, dtype=self.dtype, span=(self.low, self.high), scale=scale, zero=zero)

    def positive(self, *shape, least=0):
        x = self.tensor(*shape)
        x.span = (x.zero + least, self.high)
        return x

    def out(self, reach=4):
        x = self.tensor(reach=reach)
        return Tensor(self.dtype, scale=x.scale, zero=x.zero)

    def unit(self, signed):
        """The output of a function that lies within [0, 1] or [-1, 1]."""
        if self.dtype == "int16":
            return Tensor("int16", scale=2**-15)
        return Tensor(self.dtype, scale=2.0 ** (signed - 8), zero=self.low + 128 * signed)

    def kernel(self, *shape, axis=0, per_channel=True, dtype="int8"):
        if self.dtype == "uint8":
            return self.tensor(*shape, reach=0.3, make=weights)
        most = 7 if dtype == "int4" else 127
        scale = self.scale(0.3 / most, shape[axis] if per_channel else None)
        return weights(*shape, dtype=dtype, span=(-most, most), scale=scale, axis=axis)

    def bias(self, count, x, kernel, dtype=None):
        dtype = dtype or ("int64" if self.dtype == "int16" else "int32")
        return weights(count, dtype=dtype, span=(-40 * self.high, 40 * self.high), scale=x.scale * kernel.scale)

    def fused(self):
        return {"fused_activation_function": self.pick(NONE, NONE, RELU, RELU6, RELU_N1_TO_1)}

    def window(self):
        return {"padding": self.pick(SAME, VALID), "stride_h": self.pick(1, 2), "stride_w": self.pick(1, 2)}


def case(dtypes, *kinds, variant=""):
    def register(function):
        for kind in kinds:
            CASES[kind + variant] = (lambda draw, kind=kind: function(draw, kind)), dtypes
        return function

    return register


def _product(d, kind, x, kernel, count, bias=None, **options):
    inputs = x, kernel, d.bias(count, x, kernel, bias)
    return op(kind, *inputs, out=d.out(), **d.fused(), **options)


@case(ALL, "CONV_2D")
def _(d, kind):
    return _product(d, kind, d.tensor(2, 12, 11, 6), d.kernel(18, 3, 2, d.pick(3, 6)), 18, **d.window())


@case(["int8"], "CONV_2D", variant="-int4")
def _(d, kind):
    return _product(d, kind, d.tensor(2, 12, 11, 6), d.kernel(18, 3, 2, 6, dtype="int4"), 18, **d.window())


@case(["int16"], "CONV_2D", variant="-bias32")
def _(d, kind):
    x, kernel = d.tensor(2, 12, 11, 6), d.kernel(18, 3, 2, 6)
    return _product(d, kind, x, kernel, 18, "int32", quantized_bias_type=2, **d.window())


@case(ALL, "DEPTHWISE_CONV_2D")
def _(d, kind):
    times = d.pick(1, 2)
    x, kernel = d.tensor(2, 14, 13, 18 // times), d.kernel(1, 3, 3, 18, axis=3)
    return _product(d, kind, x, kernel, 18, depth_multiplier=times, **d.window())


@case(ALL, "TRANSPOSE_CONV")
def _(d, kind):
    x, kernel = d.tensor(1, 8, 9, 5), d.kernel(10, 3, 3, 5)
    options = {"padding": SAME, "stride_h": 2, "stride_w": 2} | d.fused()
    return op(kind, [1, 16, 18, 10], kernel, x, d.bias(10, x, kernel), out=d.out(), **options)


@case(ALL, "FULLY_CONNECTED")
def _(d, kind):
    return _product(d, kind, d.tensor(100, 2, 4), d.kernel(70, 8), 70)


@case(SIGNED, "FULLY_CONNECTED", variant="-per-tensor")
def _(d, kind):
    return _product(d, kind, d.tensor(50, 2, 8), d.kernel(70, 8, per_channel=False), 70, keep_num_dims=True)


@case(SIGNED, "BATCH_MATMUL")
def _(d, kind):
    b = d.tensor(12, 12, reach=0.5, make=d.pick(fed, weights))
    return op(kind, d.tensor(20, 12, 12), b, out=d.out(), adj_x=d.pick(False, True), adj_y=d.pick(False, True))


@case(ALL, "ADD", "SUB", "MUL")
def _(d, kind):
    options = d.fused() | ({} if kind == "MUL" else {"pot_scale_int16": False})
    return op(kind, d.tensor(60, 50), d.tensor(*d.pick((50,), (60, 50)), reach=2), out=d.out(), **options)


@case(["int16"], "ADD", "SUB", variant="-shifted")
def _(d, kind):
    a, b = d.tensor(999), d.tensor(999)
    a.scale, b.scale = d.pick((2**-12, 2**-14), (2**-13, 2**-12))
    return op(kind, a, b, out=Tensor("int16", scale=2**-12), pot_scale_int16=True, **d.fused())


@case(["int16"], "MUL", variant="-to-int8")
def _(d, kind):
    a, b = d.tensor(999), d.tensor(999)
    a.scale = b.scale = 2**-15
    return op(kind, a, b, out=Tensor("int8", scale=2**-7, zero=3), **d.fused())


@case(ALL, "DIV")
def _(d, kind):
    a, b = d.tensor(60, 50), d.positive(60, 50, least=1)
    # For tiny quotients the kernel shifts by more than 31 bits, which is undefined.
    a.span = d.pick((d.low, a.zero - 9), (a.zero + 9, d.high))
    b.span = d.pick(b.span, (d.low, b.zero - 1))
    return op(kind, a, b, out=d.out(), **d.fused())


@case(["int8"], "SQUARED_DIFFERENCE")
def _(d, kind):
    return op(kind, d.tensor(60, 50), d.tensor(50), out=d.out(20))


@case(ALL, "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def _(d, kind):
    a, b = d.tensor(60, 50, reach=0.2), d.tensor(50, reach=0.2)
    if d.dtype == "int16":
        a.span = b.span = (-900, 900) if kind in ("EQUAL", "NOT_EQUAL") else (-9, 9)
    return op(kind, a, b, out="bool")


@case(ALL, "MAXIMUM", "MINIMUM")
def _(d, kind):
    a = d.tensor(9, 50)
    return op(kind, a, fed(50, dtype=d.dtype, span=a.span, scale=a.scale, zero=a.zero))


@case(ALL, "RELU", "RELU6", "GELU")
@case(BYTES, "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH")
@case(SIGNED, "ABS", "EXP", "LOG")
@case(["int8"], "ELU")
def _(d, kind):
    return op(kind, d.tensor(3000, reach=d.pick(1, 4, 8)), out=d.out())


@case(ALL, "GELU", variant="-tanh")
def _(d, kind):
    return op(kind, d.tensor(3000), out=d.out(), approximate=True)


@case(SIGNED, "SQRT", "RSQRT")
def _(d, kind):
    out = d.out(2)
    out.zero = 0 if d.dtype == "int16" else -120
    return op(kind, d.positive(3000), out=out)


@case(ALL, "LEAKY_RELU")
def _(d, kind):
    return op(kind, d.tensor(3000), out=d.out(), alpha=d.pick(0.2, -0.5, 1.5))


@case(ALL, "PRELU")
def _(d, kind):
    return op(kind, d.tensor(1, 20, 20, 8), d.kernel(1, 1, 8, per_channel=False), out=d.out())


@case(ALL, "LOGISTIC", "TANH")
def _(d, kind):
    return op(kind, d.tensor(9000, reach=d.pick(4, 8, 16)), out=d.unit(kind == "TANH"))


@case(ALL, "SOFTMAX")
def _(d, kind):
    x = d.tensor(200, d.pick(3, 21), reach=d.pick(2, 8, 40))
    return op(kind, x, out=d.unit(False), beta=d.pick(1.0, 0.7))


@case(["int8"], "SOFTMAX", variant="-to-int16")
def _(d, kind):
    return op(kind, d.tensor(200, 9), out=Tensor("int16", scale=2**-16, zero=-32768), beta=1.0)


@case(BYTES, "LOG_SOFTMAX")
def _(d, kind):
    x = d.tensor(300, d.pick(3, 21), reach=d.pick(2, 8, 40))
    return op(kind, x, out=Tensor(d.dtype, scale=1 / 16, zero=d.high))


@case(BYTES, "L2_NORMALIZATION")
def _(d, kind):
    return op(kind, d.tensor(300, d.pick(2, 30)), out=d.unit(True), fused_activation_function=NONE)


@case(ALL, "AVERAGE_POOL_2D", "MAX_POOL_2D")
def _(d, kind):
    return op(kind, d.tensor(2, 12, 11, 9), filter_height=d.pick(2, 3, 7), filter_width=2, **d.window(), **d.fused())


@case(ALL, "MEAN", "SUM")
def _(d, kind):
    x, out = d.tensor(9, 7, 6, 40), d.out(2 if kind == "MEAN" else 20)
    reach = min(x.zero - d.low, d.high - x.zero)
    x.span = (x.zero - reach, x.zero + reach)
    return op(kind, x, d.pick([1, 2], [-1], [2]), out=out, keep_dims=d.pick(False, True))


@case(ALL, "REDUCE_MAX", "REDUCE_MIN")
def _(d, kind):
    return op(kind, d.tensor(5, 7, 6), [1], keep_dims=d.pick(False, True))


@case(SIGNED, "REDUCE_PROD")
def _(d, kind):
    return op(kind, d.tensor(2, 300, 2, reach=2), d.pick([0, 2], [2]), out=d.out(), keep_dims=d.pick(False, True))


@case(ALL, "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _(d, kind):
    mode = d.pick("align_corners", "half_pixel_centers", None)
    size = [28, 52] if d.is_plain else [46, 22]
    return op(kind, d.tensor(2, 14, 26, 3), size, **{"align_corners": False} | ({mode: True} if mode else {}))


@case(ALL, "QUANTIZE")
def _(d, kind):
    other = Draw(d.pick(*(SIGNED if d.dtype == "int16" else ALL)), d.rng.integers(99) * 2 + d.is_plain)
    return op(kind, d.tensor(3000), out=other.out())


@case(ALL, "QUANTIZE", variant="-floats")
def _(d, kind):
    return op(kind, fed(3000, span=(-5, 5)), out=d.out())


@case(ALL, "DEQUANTIZE")
def _(d, kind):
    return op(kind, d.tensor(3000), out="float32")


@case(["uint8"], "CONCATENATION")
def _(d, kind):
    return op(kind, d.tensor(30, 30), d.tensor(30, 40), out=d.out(), axis=1)


@case(["int8"], "SVDF")
def _(d, kind):
    x, state = d.tensor(3, 7), variable(3, 80, dtype="int16", scale=d.scale(3e-4))
    filters = weights(20, 4, dtype="int16", span=(-9000, 9000), scale=d.scale(1e-4))
    bias = weights(10, dtype="int32", span=(-9e6, 9e6), scale=state.scale * filters.scale)
    inputs = x, d.kernel(20, 7, per_channel=False), filters, bias, state
    return op(kind, *inputs, out=d.out(), rank=2, fused_activation_function=RELU)


def integer_lstm(d, kind, steps=3, coupled=False, peepholes=False, norms=False, projection=False):
    batch, depth, units, time_major = 2, 7, 16, d.pick(False, True)

    def gates(make, count=4, present=True):
        return [make() if present and not (coupled and gate == 0) else None for gate in range(count)]

    def words(scale):
        return weights(units, dtype="int16", span=(-20000, 20000), scale=d.scale(scale))

    def bias():
        return weights(units, dtype="int32", span=(-5000, 5000), scale=1e-4)

    shape = (batch,) if kind == "LSTM" else (steps, batch) if time_major else (batch, steps)
    x, out = d.tensor(*shape, depth), d.out(1)
    inputs = [
        x,
        *gates(lambda: d.kernel(units, depth, per_channel=False)),
        *gates(lambda: d.kernel(units, units, per_channel=False)),
        *gates(lambda: words(3e-5), 3, peepholes),
        *gates(bias),
        *([d.kernel(units, units, per_channel=False), bias()] if projection else [None] * 2),
        variable(batch, units, dtype="int8", scale=out.scale, zero=out.zero),
        variable(batch, units, dtype="int16", scale=2.0 ** d.pick(-9, -11, -12, -14)),
        *gates(lambda: words(6e-5), 4, norms),
    ]
    inner = [*(Tensor("int16", scale=d.scale(2**-12)) for _ in range(4)), d.out(1) if projection else out]
    options = {"cell_clip": d.pick(0.0, 0.9), "proj_clip": d.pick(0.0, 0.4) * projection}
    options |= {} if kind == "LSTM" else {"time_major": time_major}
    return op(kind, *inputs, out=out, intermediates=inner, fused_activation_function=TANH, **options)


case(["int8"], "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")(integer_lstm)
for feature in ("coupled", "peepholes", "norms", "projection"):
    case(["int8"], "LSTM", variant=f"-{feature}")(lambda d, kind, name=feature: integer_lstm(d, kind, **{name: True}))


def hybrid_products(seed):
    d = Draw("int8", 2 * seed)
    image, rows, way = fed(2, 7, 6, 5, span=(-1, 3)), fed(9, 24, span=(-3, 1)), {"asymmetric_quantize_inputs": seed % 2}
    return [
        *(
            op("CONV_2D", image, d.kernel(8, 3, 3, 5, per_channel=each), weights(8), **d.window(), **d.fused())
            for each in (False, True)
        ),
        op("DEPTHWISE_CONV_2D", image, d.kernel(1, 3, 3, 5, axis=3), weights(5), depth_multiplier=1, **d.window()),
        *(
            op("FULLY_CONNECTED", rows, d.kernel(10, 24, per_channel=each), weights(10), **way, **d.fused())
            for each in (False, True)
        ),
        op("BATCH_MATMUL", fed(2, 9, 9), d.kernel(9, 6, per_channel=False), adj_x=seed > 1, **way),
    ]
