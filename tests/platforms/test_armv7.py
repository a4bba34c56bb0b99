"""Objects for 32-bit Arm, linked into C programs and run under QEMU."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from engine.harness import ROUNDING, Compiled, Machine, assert_close, noise
from engine.toolchain import ARMV7, call, tool
from export.programs import STRICT, build_example, classifier, compile_model, run_example, save
from lissom.graph import pointwise
from lissom.ir.dtypes import F32, F64, I32, I64, U32, U64

TARGET = "--target", "armv7-linux-gnueabihf"
BASELINE = Machine(ARMV7.target(None))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_c(body, cpu):
    Path("main.c").write_text(f'#include <stdio.h>\n#include "net.h"\nint main(void) {{ net_context *model; {body} }}')
    call(ARMV7.cc(), "-std=c99", *STRICT, "main.c", "net.o", "-o", "main")
    return call(*ARMV7.qemu(cpu), "./main")


@pytest.mark.parametrize(("cpu", "threads"), [(ARMV7.oldest, 1), (ARMV7.usual, 3)], ids=["oldest", "usual"])
def test_the_example_gives_what_onnx_runtime_gives(cpu, threads):
    compile_model(path := classifier("n", "s"), *TARGET, "--cpu", cpu[0], "--threads", threads)
    build_example(architecture=ARMV7)
    assert call(tool(f"{ARMV7.triple}-nm", f"binutils-{ARMV7.triple}"), "-u", "net.o") == ""
    results = run_example([x := noise((2, 3, 21, 21))], ["f4", "f4"], emulator=ARMV7.qemu(cpu[1]))
    for result, answer in zip(results, onnxruntime.InferenceSession(path).run(None, {"x": x}), strict=True):
        assert_close(result, answer, 10 * ROUNDING)


def test_an_older_cpu_is_told_what_it_lacks():
    compile_model(classifier(), "--cpu", "cortex-a7")
    assert "lacks vfp4" in in_c("net_create(&model); puts(net_error(model));", "cortex-a8")
    assert in_c('printf("%d", net_create(&model));', "cortex-a7") == "0"


def test_sizes_beyond_32_bits_are_refused():
    outer = save("(float[n, 1] a, float[1, m] b) => (float[] y) { y = Mul(a, b) }")
    fixed = ["--shape", "a=32768x1", "--shape", "b=1x32768"]
    assert "output 'y' takes 4294967296 bytes" in compile_model(outer, *TARGET, *fixed, status=1)
    compile_model(outer, *TARGET)
    body = """
        int64_t a[] = {32768, 1}, b[] = {1, 32768};
        net_create(&model), net_set_shape(model, 0, a, 2), net_set_shape(model, 1, b, 2);
        if (net_allocate(model) == NET_BAD_SHAPE) puts(net_error(model));
        b[1] = 3, net_set_shape(model, 1, b, 2), net_allocate(model);
        printf("%s %zu", net_output(model, 0)->name, net_output(model, 0)->capacity);"""
    assert in_c(body, "cortex-a8") == f"these shapes need more memory than 32 bits can count\ny {32768 * 3 * 4}"


def of_every_length(dtype, seed):
    """Integers of any number of bits, with the ends of the range, and some just beside a tie between float32s."""
    random, info = np.random.default_rng(seed), np.iinfo(dtype)
    drawn = random.integers(info.min, info.max, 500, dtype) >> random.integers(0, info.bits, 500).astype(dtype)
    ties = [(1 << top) + (1 << top - 24) + nudge for top in range(24, info.bits - 1) for nudge in (-1, 0, 1)]
    return random.permutation(np.concatenate([drawn, np.array([info.min, info.max, *ties], dtype)]))


@pytest.mark.parametrize("dtype", [I32, U32, I64, U64], ids=str)
def test_the_objects_own_division_and_conversions_are_exact(dtype):
    a, b = of_every_length(dtype, 0), of_every_length(dtype, 1) | 1
    doubles, singles = (a // 2).astype(F64) * 0.999, (a // 2).astype(F32) * np.float32(0.999)

    def all_of(a, b, doubles, singles):
        divided = pointwise("floor_div", a, b), pointwise("mod", a, b)
        return *divided, a.cast(F32), a.cast(F64), doubles.cast(dtype), singles.cast(dtype)

    results = Compiled(all_of, a, b, doubles, singles, machine=BASELINE).run(a, b, doubles, singles)
    with np.errstate(over="ignore"):
        answers = a // b, a % b, a.astype(F32), a.astype(F64), doubles.astype(dtype), singles.astype(dtype)
    for result, answer in zip(results, answers, strict=True):
        np.testing.assert_array_equal(result, answer, strict=True)
