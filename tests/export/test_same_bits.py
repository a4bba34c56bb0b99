"""The C program in examples/ gets what `lissom.load` gets."""

import re
from pathlib import Path

import numpy as np
import pytest

import lissom
from engine.harness import ROUNDING, assert_close, noise
from engine.toolchain import ARM, OTHER, OWN, X86, call, tool
from export.programs import (
    assert_same_bits,
    build_example,
    classifier,
    compile_model,
    run_example,
    save,
    save_tflite,
)
from formats.tflite.builder import RELU6, SAME, Model, Tensor, fed, op, weights
from lissom.codegen.target import host


def check(path, calls, *arguments, output="net.o", **options):
    """`calls` has the inputs of each run."""
    compile_model(path, *arguments, output=output)
    build_example(Path(output).absolute())
    model = lissom.load(path, **{"threads": 1, **options})
    for arrays in calls:
        answers = list(model.run({x.name: array for x, array in zip(model.inputs, arrays, strict=True)}).values())
        assert_same_bits(run_example(arrays, [x.dtype for x in answers], "-n", 2), answers)
    return model


def quantised():
    scales = np.linspace(0.001, 0.003, 24)
    image = fed(1, 12, 10, 8, dtype="int8", scale=0.02, zero=-5)
    kernel = weights(24, 3, 3, 8, dtype="int8", span=(-127, 127), scale=scales)
    bias = weights(24, dtype="int32", span=(-9000, 9000), scale=0.02 * scales)
    window = {"padding": SAME, "stride_h": 1, "stride_w": 1, "fused_activation_function": RELU6}
    features = op("CONV_2D", image, kernel, bias, out=Tensor("int8", scale=0.04, zero=7), **window)
    return save_tflite(Model(op("RESHAPE", features, [1, -1])))


def test_a_float_model():
    check(classifier(), [[noise((1, 3, 20, 20))]])
    assert call(tool("nm", "binutils"), "--undefined-only", "net.o") == ""


def test_half_precision():
    path = save("(float[n, 200] x) => (float[] y) { y = MatMul(x, w) }", w=noise((200, 130)))
    model = check(path, [[noise((rows, 200))] for rows in (1, 9)], "--precision", "half", precision="half")
    is_rounded = "round" in [step.kernel for step in model.profile({"x": noise((1, 200))})]
    assert is_rounded == bool(host().arch.half_dot)
    assert call(tool("nm", "binutils"), "--undefined-only", "net.o") == ""


@pytest.mark.parametrize("dense", [False, True])
def test_a_sparse_model(dense):
    matrix = np.where(noise((256, 256), seed=1) > 1.5, noise((256, 256)), 0)
    path, x = save("(float[128, 256] x) => (float[] y) { y = MatMul(x, w) }", w=matrix), noise((128, 256))
    model = check(path, [[x]], *["--dense"] * dense, sparse=not dense)
    assert any("sparse" in step.kernel + step.detail for step in model.profile({"x": x})) != dense


@pytest.mark.parametrize("exact", [False, True])
def test_an_int8_model_and_its_scales(exact):
    check(quantised(), [[noise((1, 12, 10, 8), "i1")]], *["--exact"] * exact, exact=exact)
    defined = dict(re.findall(r"#define (\w+) (.+)", Path("net.h").read_text()))
    scales = [np.float32(defined[f"NET_{role}_0_SCALE"].rstrip("f")) for role in ("INPUT", "OUTPUT")]
    assert scales == [np.float32(0.02), np.float32(0.04)]
    assert (defined["NET_INPUT_0_ZERO_POINT"], defined["NET_OUTPUT_0_ZERO_POINT"]) == ("(-5)", "(7)")


@pytest.mark.parametrize(
    ("architecture", "cpu"),
    [(X86, "x86-64"), (X86, "x86-64-v4"), (X86, "alderlake"), (X86, "znver4"), (ARM, "generic"), (ARM, "neoverse-v2")],
    ids=lambda value: getattr(value, "name", None),
)
def test_an_int8_model_needs_no_library_on_any_cpu(architecture, cpu):
    compile_model(quantised(), "--target", architecture.triple, "--cpu", cpu)
    assert call(tool("nm", "binutils"), "--undefined-only", "net.o") == ""


def test_an_int8_model_for_the_baseline():
    path, x = quantised(), noise((1, 12, 10, 8), "i1")
    compile_model(path, "--target", OWN.triple)
    build_example()
    (result,) = run_example([x], ["i1"])
    # A product that is not fused with its sum may tip a tie.
    np.testing.assert_allclose(result.astype(int), lissom.load(path)(x), atol=1, strict=False)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_symbolic_model(threads):
    calls = [[noise((batch, 3, side, side))] for batch, side in [(1, 3), (2, 41), (0, 9), (5, 12)]]
    check(classifier("batch", "side"), calls, "--threads", threads)
    assert call(tool("nm", "binutils"), "--undefined-only", "net.o") == ""


def test_shapes_values_and_layout():
    path = save(
        """(float[n, 3, h, w] x, int64[1] axes) => (float[] y) {
            features = Conv(x, k)
            y = ReduceSum(features, axes)
        }""",
        k=noise((8, 3, 3, 3)),
    )
    options = {"shapes": {"x": (1, 7, 9, 3)}, "values": {"axes": 2}, "layout": lissom.CpuLayout.NCHW_TO_NHWC}
    arguments = "--shape", "x=1x7x9x3", "--value", "axes=2", "--layout", "nchw-to-nhwc"
    check(path, [[noise((1, 7, 9, 3))]], *arguments, **options)


def test_exact_keeps_denormal_weights():
    path = save(
        "(float[2] x) => (float[] y) { w = Constant<value = float[2, 1] {1e-20, 0}>() t = Mul(w, w) y = MatMul(x, t) }"
    )
    ones = np.ones(2, "f4")
    for exact in (False, True):
        assert check(path, [[ones]], *["--exact"] * exact, exact=exact)(ones).all() == exact


def test_outputs_that_are_constants_inputs_or_repeats():
    path = save(
        """(float[n, 7] x, int16 unused) => (float[] a, float[] b, float[] same, int8[] c, int64[] size, int8[] d) {
            a = Neg(x)
            b = Identity(a)
            same = Identity(x)
            c = Identity(k)
            size = Shape(x)
            d = Transpose(k)
        }""",
        k=noise((5, 11), "i1"),
    )
    check(path, [[noise((n, 7)), np.array(3, "i2")] for n in (0, 1, 9)])


def test_a_model_without_a_step():
    path = save("(bool[n] x) => (bool[] y, double z) { y = Identity(x) z = Identity(k) }", k=np.array(2.5))
    check(path, [[noise((37,), bool)]])


def test_a_shared_library(monkeypatch):
    monkeypatch.setenv("CC", OWN.cc())
    compile_model(classifier(), output="libnet.so")
    Path("net.h").symlink_to("libnet.h")
    check(classifier(), [[noise((1, 3, 20, 20))]], "--threads", 2, output="libnet.so")
    symbols = call(tool("nm", "binutils"), "--dynamic", "--defined-only", "--format=just-symbols", "libnet.so").split()
    assert "net_run" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith(("net_", "_"))] == []


@pytest.mark.parametrize("cpu", [OTHER.usual, OTHER.oldest], ids=["usual", "oldest"])
def test_the_other_architecture(cpu):
    path, x = classifier("batch", "side"), noise((2, 3, 17, 17))
    compile_model(path, "--target", OTHER.triple, "--cpu", cpu[0], "--threads", 2)
    build_example(architecture=OTHER)
    results = run_example([x], ["f4", "f4"], emulator=OTHER.qemu(cpu[1]))
    for result, answer in zip(results, lissom.load(path)(x), strict=True):
        assert_close(result, answer, ROUNDING)
