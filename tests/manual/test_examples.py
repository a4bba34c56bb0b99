"""Each page's examples run in order, in a folder of their own.

A new example fails here until it runs with what stand_ins.py provides, or NOT_RUN says why it cannot.
"""

import doctest
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cli.conftest import _quick_and_in_a_scratch_folder  # noqa: F401
from engine.toolchain import call, tool
from lissom.cli import main
from manual import stand_ins
from manual.pages import PAGES, PYTHON, ROOT, SHELL, Block, blocks, commands

# A Python block, or a command beside one of Lissom's, is left out if it holds one of these.
NOT_RUN = {"torch.": "needs PyTorch, so `make pytorch` runs it"}

LENIENCE = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
LISSOM = re.compile(r"((?:\w+=\S+ )*)(?:python -m )?lissom (.*)")


@pytest.fixture(autouse=True)
def _beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    # The examples download nothing.
    monkeypatch.setattr("huggingface_hub.hf_hub_download", stand_ins.download)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def examples(page):
    """The page's Python blocks, and its shell blocks that call Lissom."""
    return [
        block
        for block in blocks(page)
        if block.language in PYTHON or (block.language in SHELL and any(LISSOM.match(c) for c, _ in commands(block)))
    ]


def is_left_out(text):
    return any(mark in text for mark in NOT_RUN)


def run_python(block, page, variables):
    stand_ins.provide(block.text)
    if block.text.startswith(">>>"):
        run_session(block, page, variables)
    elif ".install()" in block.text:
        # This replaces another engine's modules for the rest of the process.
        call(sys.executable, "-c", block.text)
    else:
        exec(compile("\n" * block.offset + block.text, page, "exec"), variables)


def run_session(block, page, variables):
    session = doctest.DocTestParser().get_doctest(block.text, variables, page.name, str(page), block.offset)
    failed, _ = doctest.DocTestRunner(verbose=False, optionflags=LENIENCE).run(session, clear_globs=False)
    assert not failed, f"{page}:{block.offset}"
    variables |= session.globs


def run_command(command, shown, page):
    parts = LISSOM.match(command)
    assert parts, f"{page.name}: {command!r} is neither run nor listed in NOT_RUN"
    stand_ins.provide(command)
    if "wasm32" in command:
        tool("wasm-ld", "lld")
    # Absolute paths, as in a container, lead into the scratch folder.
    arguments = [Path(word).name if word.startswith("/") else word for word in shlex.split(parts[2], comments=True)]
    settings = dict(setting.split("=", 1) for setting in parts[1].split())
    result = CliRunner().invoke(main, arguments, env=settings, catch_exceptions=False)
    assert result.exit_code == 0, f"{page.name}: {command}\n{result.output}"
    if shown.strip():
        assert doctest.OutputChecker().check_output(shown, result.output, LENIENCE), f"{command}\n{result.output}"


def build_the_c_program(command, page):
    Path("main.c").write_text(next(block.text for block in blocks(page) if "int main(" in block.text))
    call(tool("cc", "gcc"), *shlex.split(command, comments=True)[1:], "-o", "main")
    call("./main")


def run(block, page, variables):
    if block.language not in PYTHON:
        for command, shown in commands(block):
            if command.startswith("cc "):
                build_the_c_program(command, page)
            elif not is_left_out(command):
                run_command(command, shown, page)
    elif not is_left_out(block.text):
        run_python(block, page, variables)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page):
    variables = stand_ins.variables()
    for block in examples(page):
        run(block, page, variables)


def test_all_that_is_left_out_is_in_the_manual():
    text = "".join(block.text for page in PAGES for block in examples(page))
    assert [mark for mark in NOT_RUN if mark not in text] == []


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("python", "assert lissom.pad([1], 1).size == 2"),
        ("pycon", ">>> lissom.pad([1], 1).size\n2\n"),
        ("sh", "lissom inspect model.onnx --no-such-flag"),
        ("sh", "lissom inspect absent.onnx"),
        ("sh", "unheard-of"),
        ("console", "$ lissom inspect model.onnx\nsomething else\n"),
    ],
)
def test_a_wrong_example_is_noticed(language, text):
    with pytest.raises(AssertionError):
        run(Block(language, text, 0), PAGES[0], stand_ins.variables())
