"""Exported programs for Windows, linked by MinGW and run under Wine, and for the other architecture under QEMU."""

from pathlib import Path

import onnx
import pytest

from engine.toolchain import OTHER, call, tool
from export.programs import EXAMPLE, STRICT, build_example, classifier, compile_model, run_example
from export.test_command import negation, refusal
from formats.onnx.models import assert_same, noise, onnx_runtime

WINDOWS = "--target", "x86_64-windows"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mingw():
    return tool("x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64-win32")


def assert_classifies(emulator):
    x = noise(3, 3, 20, 20)
    outputs = run_example([x], ["f4", "f4"], "-n", 20, emulator=emulator)
    assert_same(outputs, onnx_runtime(onnx.load("model.onnx"), x=x))


@pytest.mark.parametrize(("product", "options"), [("net.o", ("--cpu", "x86-64-v3", "--threads", 3)), ("net.dll", ())])
def test_windows(wine, mingw, monkeypatch, product, options):
    monkeypatch.setenv("CC", mingw)
    compile_model(classifier("n"), *WINDOWS, *options, output=product)
    if product == "net.o":
        assert call("x86_64-w64-mingw32-nm", "--undefined-only", product) == ""
    call(mingw, "-std=c99", *STRICT, "-O2", "-I.", EXAMPLE, product, "-o", "example.exe")
    Path("example.exe").rename("example")
    assert_classifies(wine.launcher)


@pytest.mark.parametrize("headers", [["net.h"], ["net.h", "windows.h"]])
def test_the_header_needs_no_windows_h_and_suits_one_that_follows(mingw, headers):
    compile_model(negation(), *WINDOWS, "--threads", 2)
    includes = "".join(f"#include <{name}>\n" for name in headers)
    Path("main.c").write_text(f"{includes}int main(void) {{ return net_set_threads(NULL, 2); }}\n")
    call(mingw, "-std=c99", *STRICT, "-I.", "main.c", "net.o")


def test_a_linker_for_linux_makes_no_dll(monkeypatch):
    monkeypatch.setenv("CC", tool("cc", "gcc"))
    assert "set CC to a C compiler for the target" in refusal(negation(), *WINDOWS, output="net.dll")


def test_the_other_architecture():
    compile_model(classifier("n"), "--target", OTHER.triple, "--cpu", OTHER.usual[0], "--threads", 3)
    build_example(architecture=OTHER)
    assert_classifies(OTHER.qemu(OTHER.usual[1]))
