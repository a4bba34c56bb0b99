"""What `lissom compile` writes, and what it refuses."""

from pathlib import Path

import numpy as np
import pytest

from engine.systems import on_posix
from export.programs import classifier, compile_model, save
from lissom.export import library


def negation():
    return save("(float[2] x) => (float[] y) { y = Neg(x) }")


def refusal(model, *arguments, **options):
    before = set(Path().iterdir())
    message = compile_model(model, *arguments, status=1, **options)
    assert set(Path().iterdir()) == before
    return message


def test_host_steps_are_listed():
    path = save("""(float[3, 3] x) => (float[] z) {
        [speller] words = Cast<to = 8>(x)
        [distinct] fewer = Unique(words)
        z = Cast<to = 1>(fewer)
    }""")
    _, *steps = refusal(path).splitlines()
    assert any("speller" in step for step in steps)
    assert any("distinct" in step for step in steps)


def test_a_structure_that_hangs_on_an_input_asks_for_its_value():
    path = save("(float[2, 3] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    assert "depends on the value of 'axes'; to export it, give that with --shape or --value" in refusal(path)


@pytest.mark.parametrize("kind", ["string[2]", "seq(float[2])"])
def test_what_c_has_no_type_for(kind):
    complaint = refusal(save(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"))
    assert "input 'x'" in complaint and "takes only tensors of numbers" in complaint


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--cpu", "pentium9"], "'pentium9' is not a known CPU"),
        (["--target", "riscv64-linux-gnu"], "armv7, wasm32, and not for riscv64"),
        (["--target", "aarch64"], "must name a system"),
        (["--name", "2fast"], "C identifier"),
        (["--name", "a; b"], "C identifier"),
        (["--name", "pthread"], "C identifier"),
        (["--shape", "z=1"], "no input 'z'"),
        (["--shape", "x=3x3"], "does not fit"),
    ],
)
def test_bad_options(arguments, complaint):
    assert complaint in refusal(negation(), *arguments)


@pytest.mark.parametrize(("output", "complaint"), [("net.h", "must end in"), ("nowhere/net.o", "no folder")])
def test_bad_outputs(output, complaint):
    assert complaint in refusal(negation(), output=output)


@pytest.mark.parametrize(("output", "triple"), [("net.dll", "x86_64-linux-gnu"), ("libnet.so", "x86_64-windows")])
def test_a_library_has_its_systems_suffix(output, triple):
    assert "must end in" in refusal(negation(), "--target", triple, output=output)


def test_weights_beyond_the_reach_of_the_code(monkeypatch):
    monkeypatch.setattr(library, "MOST_WEIGHT_BYTES", 1000)
    assert "at most 1000 bytes of weights" in refusal(classifier())


@pytest.mark.parametrize(("compiler", "complaint"), [("./no-such-cc", "cannot run"), ("false", "could not link")])
@on_posix
def test_only_a_library_needs_a_toolchain(compiler, complaint, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    Path("libnet.so").write_text("earlier")
    assert complaint in refusal(negation(), output="libnet.so")
    assert Path("libnet.so").read_text() == "earlier"
    monkeypatch.setenv("PATH", "")
    compile_model(negation())


@pytest.mark.parametrize(
    ("stem", "prefix"),
    [("my-net v2", "my_net_v2"), ("50", "model_50"), ("é", "model"), ("res", "model_res"), ("library", "library")],
)
def test_the_name_follows_the_output(stem, prefix):
    compile_model(negation(), output=f"{stem}.o")
    assert f"int {prefix}_run({prefix}_context *context);" in Path(f"{stem}.h").read_text()


@pytest.mark.parametrize(
    ("triple", "magic"),
    [
        ("x86_64-apple-darwin", b"\xcf\xfa\xed\xfe\x07"),
        ("arm64-apple-macos", b"\xcf\xfa\xed\xfe\x0c"),
        ("x86_64-pc-windows-msvc", b"\x64\x86"),
        ("aarch64-pc-windows-msvc", b"\x64\xaa"),
        ("x86_64-unknown-freebsd", b"\x7fELF"),
        ("aarch64-none-elf", b"\x7fELF"),
    ],
)
def test_other_systems_get_their_own_format(triple, magic):
    compile_model(classifier(), "--target", triple)
    assert Path("net.o").read_bytes().startswith(magic)


def test_only_a_header_of_ours_is_replaced():
    compile_model(negation())
    compile_model(negation())
    Path("net.h").write_text("int mine;")
    assert "Lissom did not make" in refusal(negation())
    assert Path("net.h").read_text() == "int mine;"


@pytest.mark.parametrize(("second", "is_shared"), [(0.5, True), (0.25, False)])
def test_a_scale_is_defined_only_if_all_of_the_tensor_has_it(second, is_shared):
    text = """(int8[2] x) => (int8[] y) {
        both = Concat<axis = 0>(c, x) a = DequantizeLinear(both, s, z) b = Neg(a)
        p = QuantizeLinear(a, s, z) q = QuantizeLinear(b, t, z) y = Concat<axis = 0>(p, q)
    }"""
    compile_model(save(text, c=np.int8([1]), s=np.float32(0.5), t=np.float32(second), z=np.int8(0)))
    assert "NET_INPUT_0_SCALE 5.00000000e-01f" in Path("net.h").read_text()
    assert ("NET_OUTPUT_0_SCALE" in Path("net.h").read_text()) == is_shared
