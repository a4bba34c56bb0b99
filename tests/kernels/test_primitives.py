"""Every pointwise primitive that has code, in every dtype, on the values where arithmetic goes wrong."""

import itertools

import numpy as np
import pytest

from engine.harness import EXACT, Compiled, Free, Machine, check, flushed, noise
from lissom import ops
from lissom.graph import pointwise
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import BOOL, F32
from lissom.kernels.core.arithmetic import has_code
from lissom.ops.primitives import PRIMITIVES

DTYPES = [np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")]
# No standard fixes the last bit of these. All others must give NumPy's very result.
APPROXIMATE = {"exp", "log", "pow", "erf", "sigmoid", "softplus", "gelu", "gelu_tanh", "hard_swish", "atan2"} | {
    form.format(name) for name in ("sin", "cos", "tan") for form in ("{}", "a{}", "{}h", "a{}h")
}
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def edges(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = np.array([0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2.5, 2**23 + 1, info.max, np.inf], dtype)
        return flushed(np.array([*sizes, *-sizes, np.nan], dtype))
    info = np.iinfo(dtype)
    values = {info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max - 1, info.max}
    return np.array(sorted(value for value in values if value >= info.min), dtype)


def native(dtype, arity):
    return [
        name
        for name, primitive in PRIMITIVES.items()
        if primitive.arity == arity
        and name not in ("where", "cast", "bitcast")
        and primitive.domain.admits(dtype)
        and has_code(ops.Pointwise(name, dtype), [dtype])
    ]


def assert_meanings(names, operands, arrays, target="host"):
    def apply_all(*inputs):
        return tuple(pointwise(name, *operands(*inputs)) for name in names)

    compiled = Compiled(apply_all, *arrays, machine=Machine(target, exact=True))
    answers = interpret(compiled.graph, dict(zip(compiled.graph.inputs, arrays, strict=True))).values()
    for name, result, answer in zip(names, compiled.run(*arrays), answers, strict=True):
        if name in APPROXIMATE and answer.dtype.kind == "f":
            # Where NumPy multiplies minus infinity by zero, the limit is as good an answer.
            defined = ~(np.isneginf(arrays[0]) & np.isnan(answer) & (np.abs(result) < 1e-30))
            # A GELU of a negative number is a difference of larger ones, in the NumPy meaning too.
            least = 2**-23 if name.startswith("gelu") else 1e-30
            np.testing.assert_allclose(result[defined], answer[defined], 2e-6, least, err_msg=name)
        else:
            np.testing.assert_array_equal(flushed(result), flushed(answer), name, strict=True)


@every_dtype
@pytest.mark.parametrize("target", ["host", "baseline"])
def test_every_combination_of_edge_values(dtype, target):
    for arity in (1, 2, 3):
        if names := native(dtype, arity):
            arrays = [grid.ravel() for grid in np.meshgrid(*[edges(dtype)] * arity)]
            assert_meanings(names, lambda *inputs: inputs, arrays, target)


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        ("f4", 0),
        ("f4", 1),
        ("f4", np.nan),
        ("f4", -np.inf),
        ("f8", np.nan),
        ("i4", 0),
        ("i4", -1),
        ("i8", -(2**63)),
        ("i1", -128),
        ("u1", 255),
        ("u2", 40000),
        ("u8", 2**64 - 1),
        ("?", True),
    ],
)
def test_literal_operands(dtype, number):
    dtype = np.dtype(dtype)
    assert_meanings(native(dtype, 2), lambda x: (x, number), [edges(dtype)])
    assert_meanings(native(dtype, 2), lambda x: (number, x), [edges(dtype)])


@every_dtype
def test_where(dtype):
    values = edges(dtype)
    inputs = noise(values.shape, BOOL), values, values[::-1].copy()
    check(lambda *inputs: pointwise("where", *inputs), *inputs, tolerance=EXACT, peer=False)


@every_dtype
def test_casts(dtype):
    values = edges(dtype)

    def within(target):
        if dtype.kind != "f" or target.kind not in "iu":
            return values
        info = np.iinfo(target)
        large = np.array([0.75 * info.min, 0.75 * info.max], dtype)
        return np.concatenate([values[(values >= info.min) & (values <= info.max)], large])

    def casts(*inputs):
        return tuple(x.cast(target) for x, target in zip(inputs, DTYPES, strict=True))

    check(casts, *map(within, DTYPES), machine=Machine(exact=True), tolerance=EXACT, peer=False)


@pytest.mark.parametrize("codes", [("i1", "u1"), ("i4", "u4", "f4"), ("i8", "u8", "f8")], ids=str)
def test_bit_casts(codes):
    for source, target in itertools.permutations(map(np.dtype, codes), 2):
        bitcast = ops.Pointwise("bitcast", target)
        check(lambda x, op=bitcast: x.graph.add(op, x), edges(source), tolerance=EXACT, peer=False)


@pytest.mark.parametrize("arity", [1, 2, 3])
def test_the_peer_agrees_on_ordinary_floats(arity):
    names = [name for name in native(F32, arity) if name not in ("trunc", "atan2", "mod")]
    check(lambda *inputs: tuple(pointwise(name, *inputs) for name in names), *[(Free(101),)] * arity)
