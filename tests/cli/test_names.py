"""Whatever a model calls things stays text."""

import io
import re
import subprocess
import sys
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import onnx
import pytest

import lissom
from engine.systems import on_posix
from lissom.cli.outputs import write_npz
from lissom.cli.profile.page import HEAD

NASTY = (
    "[red]a[/blue]:smile:\x1b[2J\x9b\a\r\nError: forged\u202e\u2028"
    '</title></style>"><script>alert(1)</script>&lt;*/??/\\{0}{x}%s@words@\\22 ret void }/../'
).encode()
# The writers refuse some names, so these are put into the finished files.
BLANK = "Z" * (len(NASTY) + 2)
ENDINGS = {"nul": b"\0z", "invalid": b"\xff\xfe"}
# An integer input of this name is given zeros.
TEXT = "(float[n, 3] x, int64[2] type) => (float[2, 2] y) { p = MatMul(x, w) y = Gather(p, type) }"


def hostile(path, ending=b"zz"):
    data = path.read_bytes()
    if path.suffix == ".onnx" and ending == ENDINGS["invalid"]:
        # There it is refused in the names of inputs and outputs.
        for name in b"x", b"type", b"y":
            data = data.replace(BLANK.encode() + name, NASTY + b"zz" + name)
    path.write_bytes(data.replace(BLANK.encode(), NASTY + ending))
    return path


def with_blanks(path):
    model = onnx.load(path)
    graph = model.graph
    for node in graph.node:
        node.name = BLANK + node.op_type
        for names in node.input, node.output:
            names[:] = [BLANK + name for name in names]
    for thing in (*graph.input, *graph.output, *graph.initializer):
        thing.name = BLANK + thing.name
    graph.name = graph.input[0].type.tensor_type.shape.dim[0].dim_param = BLANK
    onnx.save(model, path)
    return path


@pytest.fixture(params=["onnx", "tflite"])
def blank(request, save_model):
    path = with_blanks(save_model(TEXT, w=np.eye(3, 2, dtype="f")))
    lissom.write(lissom.read(path), other := Path("model.tflite"))
    return path if request.param == "onnx" else other


def assert_harmless(text):
    assert text.replace("\n", "").isprintable()
    assert "\nError: forged" not in text


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text.replace(HEAD, ""))

    def handle_starttag(self, tag, attrs):
        self.tags |= {tag, *(name for name, _ in attrs)}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("ending", ENDINGS)
def test_in_the_terminal(cli, blank, ending):
    path = hostile(blank, ENDINGS[ending])
    for command in ["run", "-o", "out.npz"], ["inspect", "--graph", "--plan"], ["bench", "--profile"], ["check"]:
        result = cli(*command, path)
        assert_harmless(result.output)
        assert r"[red]a[/blue]:smile:\x1b[2J" in result.stdout
        assert cli(*command, path, "--json").stdout.replace("\n", "").isprintable()


def test_in_the_commands_that_write_models(cli, blank):
    path = hostile(blank)
    for arguments in ["convert", path, "new.onnx"], ["convert", path, "new.tflite"], ["prune", path, "new.onnx"]:
        assert_harmless(cli(*arguments, *["--sparsity", "0.5"] * ("prune" in arguments)).output)


def test_in_errors(cli, blank):
    path = hostile(blank)
    x, index = (x.name for x in lissom.load(path).inputs)
    for arguments in ["--shape", "a=1"], ["--shape", f"{x}=1x4"], ["--value", f"{index}=[0,7]"], ["--tensor", "a"]:
        assert_harmless(cli("run", path, *arguments, status=1).output)


def test_an_operator_of_that_name(cli, save_model):
    path = hostile(save_model(f"(float[2] x) => (float[2] y) {{ y = acme.{BLANK}(x) }}"))
    assert_harmless(message := cli("run", path, status=1).output)
    assert "forged" in message


def test_an_onnx_input_whose_name_is_not_text(cli, save_model):
    path = save_model(f"(float[2] {BLANK}) => (float[2] y) {{ y = Neg({BLANK}) }}")
    assert "not UTF-8" in cli("run", hostile(path, ENDINGS["invalid"]), status=1).stderr


@on_posix
def test_in_the_page(cli, blank):
    cli("bench", hostile(blank).rename("<b onclick=a>.onnx"), "--html", "page.html")
    assert_harmless(text := Path("page.html").read_text("utf-8"))
    page = Page(text.replace("\n", ""))
    assert page.tags.isdisjoint({"script", "onclick", "src"})
    assert '</title></style>"><script>alert(1)</script>&lt;' in page.text
    assert "<b onclick=a>.onnx" in page.text


@pytest.mark.parametrize("ending", ENDINGS)
def test_in_llvm_and_the_header(cli, blank, ending, monkeypatch):
    cli("compile", blank, "-o", "net.o")
    harmless = Path("net.h").read_text("ascii")
    monkeypatch.setenv("LISSOM_DEBUG", "graph,plan,llvm,asm")
    path = hostile(blank, ENDINGS[ending])
    dump = cli("compile", path, "-o", "net.o").stderr
    assert_harmless(dump.replace("\t", " "))
    assert "define " in dump
    assert "<script>" not in cli("run", path).stderr.split("target triple")[1].split("Using seeded")[0]

    def without_comments(header):
        return re.sub(r"(?s)/\*.*?\*/", "", header)

    assert "??/" not in (header := Path("net.h").read_text("ascii"))
    assert without_comments(header) == without_comments(harmless)


def test_in_warnings():
    code = """if True:
        import logging, warnings, lissom.model, lissom.cli
        def load(*_, **__):
            logging.getLogger("lissom").warning("%s", "\\x1b[2J one")
            warnings.warn("\\x1b[2J two")
            raise lissom.ModelError("\\u6a21")
        lissom.model.load = load
        lissom.cli.main(["run", "model.onnx"])"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert result.stderr.decode().splitlines() == [r"Warning: \x1b[2J one", r"Warning: \x1b[2J two", "Error: \u6a21"]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("file", "file"),
        ("model/dense/BiasAdd:0", "model/dense/BiasAdd:0"),
        ("../../up", "%2E%2E/%2E%2E/up"),
        ("/etc/x", "%2Fetc/x"),
        ("C:\\x", "C%3A%5Cx"),
        ("a\0b\x1b%", "a%00b%1B%25"),
    ],
)
def test_in_an_archive(name, key):
    write_npz(path := Path("out.npz"), {name: np.arange(2)})
    assert zipfile.ZipFile(io.BytesIO(path.read_bytes())).namelist() == [f"{key}.npy"]
    assert unquote(key) == name
