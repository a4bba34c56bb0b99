"""Floats of 8 bits or fewer and integers of 4 or 2, held bit for bit to ml_dtypes, and operators on 16-bit floats."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

from engine.harness import Compiled, Machine, float16_ties, graph_of, noise
from lissom import ops
from lissom.formats.onnx.read.importers.casts import bit_cast
from lissom.graph import build
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import BOOL, F16, F32, F64, I8, I64, U8, U16, U32
from lissom.ir.padding import PaddingMode
from lissom.lowerings.quantization import dequantize, quantize
from ops.single_node import compiled


def named(*names):
    return [np.dtype(getattr(ml_dtypes, name)) for name in names]


FLOATS = named("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn")
FLOATS += named("float6_e2m3fn", "float6_e3m2fn")
INTEGERS = named("int4", "uint4", "int2", "uint2")
BF16, POWERS_OF_TWO = named("bfloat16", "float8_e8m0fnu")
BYTES = np.arange(256, dtype=U8)
two_targets = pytest.mark.parametrize("target", ["host", "baseline"])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(problem, *arrays, target="host", exact=True):
    """Tensors go in and out as unsigned integers. The emulator passes no narrow type, and NumPy knows no NaN of one."""

    def on_bits(*inputs):
        results = problem(*(bit_cast(x, to=array.dtype) for x, array in zip(inputs, arrays, strict=True)))
        return tuple(bit_cast(x, to=unsigned(x)) for x in results)

    feeds = [x.view(unsigned(x)) for x in arrays]
    results = Compiled(on_bits, *feeds, machine=Machine(target, exact=exact)).run(*feeds)
    typed = graph_of(problem, *arrays).outputs.values()
    return [result.view(x.dtype) for result, x in zip(results, typed, strict=True)]


def unsigned(x):
    return np.dtype(f"u{x.dtype.itemsize}")


def assert_same_bits(results, answers):
    for result, answer in zip(results, answers, strict=True):
        assert result.dtype == answer.dtype
        np.testing.assert_array_equal(result.view(unsigned(result)), answer.view(unsigned(answer)), str(answer.dtype))


def assert_meaning(problem, *arrays, exact=True):
    graph = graph_of(problem, *arrays)
    answers = interpret(graph, dict(zip(graph.inputs, arrays, strict=True)))
    assert_same_bits(run(problem, *arrays, exact=exact), answers.values())


def casts_to(dtypes):
    return lambda x: tuple(x.cast(dtype) for dtype in dtypes)


@two_targets
def test_every_byte_is_read(target):
    arrays = [BYTES.view(dtype) for dtype in (*FLOATS, POWERS_OF_TWO, *INTEGERS)]
    results = run(lambda *inputs: tuple(x.cast(F32) for x in inputs), *arrays, target=target)
    assert_same_bits(results, [x.astype(F32) for x in arrays])


@two_targets
def test_every_tie_and_its_neighbours_are_rounded(target):
    """No format keeps more than a float32's upper half, and the lower half only says whether there is more."""
    upper = np.arange(1 << 16, dtype=U32) << 16
    x = np.concatenate([upper, upper + 1, upper + 0xFFFF]).view(F32)[:-1]
    assert_same_bits(run(casts_to(FLOATS), x, target=target), [x.astype(dtype) for dtype in FLOATS])


@pytest.mark.parametrize("dtype", FLOATS[:4], ids=str)
def test_onnx_saturates(dtype):
    x = np.arange(1 << 16, dtype=U16).view(F16)
    (result,) = compiled("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))
    np.testing.assert_array_equal(result.astype(F32), numpy_helper.saturate_cast(x.astype(F32), dtype).astype(F32))


def test_onnx_finds_nan():
    x = BYTES.view(FLOATS[1])
    np.testing.assert_array_equal(*compiled("IsNaN", x), BYTES == 128)


def test_float64_is_rounded_once():
    numbers = BYTES[:127].view(FLOATS[0])
    ties = (numbers[:-1].astype(F64) + numbers[1:].astype(F64)) / 2
    x = np.concatenate([np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert_same_bits(run(casts_to(FLOATS[:1]), x), [np.concatenate([numbers[:-1], numbers[1:]])])
    assert_meaning(casts_to(FLOATS), np.concatenate([x, -x, [1e300, 1e-300]]))


@pytest.mark.parametrize("x", [np.arange(-300, 300), np.arange(-300, 300, 0.25, F16)], ids=["int64", "float16"])
def test_integers_truncate_and_wrap(x):
    assert_same_bits(run(casts_to(INTEGERS), x), [x.astype(dtype) for dtype in INTEGERS])


@pytest.mark.parametrize("dtype", [INTEGERS[0], FLOATS[4]], ids=str)
def test_one_narrow_type_to_others(dtype):
    assert_meaning(casts_to([BOOL, I64, F16, BF16, F64, FLOATS[2], INTEGERS[3]]), BYTES[:15].view(dtype))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("real", [F32, F16, BF16], ids=str)
def test_quantising(real, exact):
    def problem(x):
        scale, zeros = x.graph.constant(0.3, real), [x.graph.constant(1, dtype) for dtype in (*INTEGERS[:3], I8, U16)]
        stored = [quantize(x, scale, zero, "half_even") for zero in zeros]
        again = dequantize(quantize(x, scale, zeros[0], "half_away"), scale, zeros[0])
        return *stored, again

    assert_meaning(problem, (np.arange(1 << 16, dtype=U16).view(F16)).astype(real), exact=exact)


@pytest.mark.parametrize(
    ("stored", "real"),
    [
        (FLOATS[0], F32),
        pytest.param(FLOATS[2], F16, marks=float16_ties),
        (FLOATS[4], BF16),
        (INTEGERS[0], F16),
        (I8, F16),
    ],
    ids=str,
)
def test_dequantising_in_blocks(stored, real):
    x, zero = (3 * noise((5, 19))).astype(stored), noise((5, 3)).astype(stored)
    assert_meaning(lambda *inputs: (dequantize(*inputs, axis=1, block=8),), x, noise((5, 3)).astype(real), zero)


@pytest.mark.parametrize("dtype", [FLOATS[2], INTEGERS[0], BF16], ids=str)
def test_padding_and_scattering(dtype):
    def problem(x, rows):
        padded = build.pad(x, ((1, 0), (2, 3)), value=-3), build.pad(x, ((0, 1), (2, 0)), PaddingMode.REFLECT)
        return *padded, x.graph.add(ops.Scatter(), x, x.narrow(0, 0, 2), rows)

    assert_meaning(problem, (3 * noise((4, 21))).astype(dtype), np.array([3, -3]))


@pytest.mark.parametrize("dtype", [pytest.param(F16, marks=float16_ties), BF16], ids=str)
def test_16_bit_floats_in_order(dtype):
    def problem(x, rows):
        add = x.graph.add
        summed = add(ops.Cumulative("sum", 1), x), add(ops.Scatter("add"), x, x, rows)
        return *summed, *x.graph.add_many(ops.TopK(5, 1), x)

    assert_meaning(problem, noise((4, 99), dtype), np.array([3, 0, 3, 3]), exact=False)


def test_a_16_bit_recurrent_layer():
    weights, arrays = noise((8, 8), F16) / 4, (noise((5, 2, 8), F16), noise((2, 8), F16))
    op = ops.Recurrent("rnn")
    results = run(lambda x, hidden: x.graph.add_many(op, x, x.graph.constant(weights), hidden), *arrays)
    for result, answer in zip(results, op.evaluate(arrays[0], weights, arrays[1]), strict=True):
        np.testing.assert_allclose(result, answer, atol=2**-10, strict=True)
